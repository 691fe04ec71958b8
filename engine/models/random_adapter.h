// Adapters with seeded random weights, for benchmarks. They take no download and no disk.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "engine/checkpoint/adapter.h"
#include "engine/models/recorded_model.h"

namespace reprise {

// Adapts each projection of attention and the dense MLPs that `model` has as it is published.
// `kind` is "random:RANK", which has BF16 weights, or "random:RANK:f32". The values depend on
// `name`.
absl::StatusOr<Adapter> RandomAdapter(std::string name, std::string_view kind,
                                      const RecordedModel& model);

}  // namespace reprise
