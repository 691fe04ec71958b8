// Conversions between the API's protobuf messages and the engine's plain structs.
#pragma once

#include <string>
#include <vector>

#include "engine/engine.h"
#include "reprise/v1/inference.pb.h"

namespace reprise {

// The message must come from ParseRequest, which refuses unknown enum values. The caller resolves
// its `model`.
Request FromMessage(const v1::GenerateRequest& message);
Input FromMessage(const v1::TokenizeRequest& message);
// BAD_REQUEST if there is no input, if one is empty, or if the response would be
// too large.
absl::StatusOr<std::vector<Input>> InputsOf(const v1::EmbedRequest& message,
                                            const EngineInfo& info);

v1::GenerateRequest ToMessage(const Request& request);
v1::GetModelResponse ToMessage(const std::string& name, const EngineInfo& info);
v1::Finish ToMessage(const Finish& finish);
// Leaves out `event.end`.
v1::GenerateResponse ToMessage(const Event& event);

}  // namespace reprise
