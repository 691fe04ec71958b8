// The calls that commands make to a running server, at HOST:PORT.
#pragma once

#include <functional>
#include <string>

#include "absl/status/status.h"
#include "engine/request.h"

namespace reprise {

using AnswerSink = std::function<void(const std::string& reasoning, const std::string& text)>;

absl::Status CallGenerate(const std::string& target, const Request& request,
                          const AnswerSink& sink);

// OK if the server accepts requests.
absl::Status CallHealthCheck(const std::string& target);

}  // namespace reprise
