// Connects gRPC's TLS to the server's reloadable certificates.
#pragma once

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_context.h>

#include <memory>
#include <string>

#include "server/access/authenticator.h"

namespace reprise {

// Each handshake uses the certificates that `authenticator` has loaded at that time. Without a
// certificate, the server speaks plain text. `authenticator` must outlive the server.
std::shared_ptr<grpc::ServerCredentials> ServerCredentialsOf(const Authenticator& authenticator);

// The PEM text of the certificate that the call's client presented, or "".
std::string ClientCertificateOf(const grpc::CallbackServerContext& context);

}  // namespace reprise
