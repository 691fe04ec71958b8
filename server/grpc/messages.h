// Conversions between the API's protobuf messages and the engine's plain structs.
#pragma once

#include <string>

#include "engine/engine.h"
#include "reprise/v1/inference.pb.h"

namespace reprise {

// The message must come from ParseRequest, which refuses unknown enum values.
Request FromMessage(const v1::GenerateRequest& message);
Input FromMessage(const v1::TokenizeRequest& message);

v1::GenerateRequest ToMessage(const Request& request);
v1::GetModelResponse ToMessage(const std::string& name, const EngineInfo& info);
v1::Finish ToMessage(const Finish& finish, const std::string& fingerprint);
// Leaves out `event.end`.
v1::GenerateResponse ToMessage(const Event& event);

}  // namespace reprise
