// Connects OpenSSL to the server's reloadable certificates.
#pragma once

#include <openssl/types.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/access/authenticator.h"

namespace reprise {

using TlsContext = std::shared_ptr<SSL_CTX>;

// For one thread at a time.
class TlsContexts {
 public:
  explicit TlsContexts(const Authenticator& authenticator) : authenticator_(authenticator) {}

  // A context with the certificates that the authenticator has now, or null if it has none.
  absl::StatusOr<TlsContext> Current();

 private:
  const Authenticator& authenticator_;
  std::shared_ptr<const Authenticator::Loaded> loaded_;  // What context_ was made from.
  TlsContext context_;
};

// The PEM text of the certificate that the peer presented, or "". gRPC gives the same text, so a
// client has one cache scope over both protocols.
std::string PeerCertificateOf(const SSL* connection);

}  // namespace reprise
