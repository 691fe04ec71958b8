// The calls that commands make to a running server.
#pragma once

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "engine/request.h"
#include "server/access/credentials.h"

namespace reprise {

struct Target {
  std::string address;  // HOST:PORT.
  CredentialFlags credentials;
  bool tls = false;             // Any other TLS flag implies it.
  std::string tls_server_name;  // Empty: the certificate must be for the host.
};

using AnswerSink = std::function<void(const std::string& reasoning, const std::string& text)>;

// Gives whether the model ended the answer itself, with an EOS token.
absl::StatusOr<bool> CallGenerate(const Target& target, const Request& request,
                                  const AnswerSink& sink);

// OK if the server is ready.
absl::Status CallHealthCheck(const Target& target);

}  // namespace reprise
