// Adds LoRA adapters to a recorded model, so that no family has to know of them.
#pragma once

#include <span>
#include <string>

#include "absl/status/status.h"
#include "engine/checkpoint/adapter.h"
#include "engine/models/recorded_model.h"

namespace reprise {

// Each group of Linears that share an input, and of which some adapter changes any, is followed by
// a LoraShrink and a LoraExpand for each changed one. The Linears stay as they are, so rows with no
// adapter keep their bits.
//
// Fails, naming the adapter and the module, unless every module fits a layer's Linear or one of the
// `unread` matrices.
absl::Status AddAdapters(std::span<const Adapter> adapters, std::span<const std::string> unread,
                         RecordedModel& model);

}  // namespace reprise
