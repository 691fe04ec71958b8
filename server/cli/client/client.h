// The calls that commands make to a running server.
#pragma once

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "engine/request.h"
#include "server/access/credentials.h"

namespace reprise {

// A server, and how to connect to it.
struct Target {
  std::string address;  // HOST:PORT, or for `bench` also a URL.
  CredentialFlags credentials;
  bool tls = false;  // Implied by any of the other TLS settings.
  // The name that the server's certificate must have. If empty, the address's host.
  std::string tls_server_name;
};

inline bool IsUrl(const std::string& address) {
  return address.starts_with("http://") || address.starts_with("https://");
}

using AnswerSink = std::function<void(const std::string& reasoning, const std::string& text)>;

// Streams an answer to `sink`. Returns whether the model ended the answer itself, with an EOS
// token.
absl::StatusOr<bool> CallGenerate(const Target& target, const Request& request,
                                  const AnswerSink& sink);

// OK if the server is ready.
absl::Status CallHealthCheck(const Target& target);

}  // namespace reprise
