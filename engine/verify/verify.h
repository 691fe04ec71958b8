// Compares a back end with `reference` on a model's own shapes and weights, op by op. The model
// need not be loaded: only one layer's weights are on the device at a time.
#pragma once

#include <functional>
#include <string>

#include "absl/status/status.h"
#include "engine/backend/backend.h"
#include "engine/models/recorded_model.h"

namespace reprise {

// Receives a line of text, such as "layer 3: 20 ops agree", as each part of the model passes.
using VerifyProgress = std::function<void(const std::string& line)>;

// Checks every layer on two instances of one back end, of which `eager` has BackendOptions::eager.
// A difference is an INTERNAL error that names the first layer, op and row count to show it.
absl::Status Verify(Backend& fused, Backend& eager, const RecordedModel& model,
                    const VerifyProgress& progress);

// A short check for start-up, of the embedding, the first layer and the head. It frees all that it
// allocates.
absl::Status VerifyBriefly(Backend& backend, const RecordedModel& model);

}  // namespace reprise
