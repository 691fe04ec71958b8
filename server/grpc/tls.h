// Between gRPC's TLS and the gatekeeper.
#pragma once

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_context.h>

#include <memory>
#include <string>

#include "server/access/gatekeeper.h"

namespace reprise {

// Each handshake uses the certificates that `gatekeeper` has at the time. It must outlive the
// server.
std::shared_ptr<grpc::ServerCredentials> ServerCredentialsOf(const Gatekeeper& gatekeeper);

// The PEM text of the certificate that the call's client proved itself with, or nothing.
std::string ClientCertificateOf(const grpc::CallbackServerContext& context);

}  // namespace reprise
