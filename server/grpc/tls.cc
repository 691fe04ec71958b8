#include "server/grpc/tls.h"

#include <grpc/grpc.h>
#include <grpc/grpc_security.h>

#include <utility>
#include <vector>

#include "engine/base/check.h"

namespace reprise {
namespace {

// Uses gRPC's C API, which calls a function for the certificates before each handshake. The C++ API
// can only watch files, and would load a certificate and key that are half replaced.
class ReloadingCredentials final : public grpc::ServerCredentials {
 public:
  explicit ReloadingCredentials(const Authenticator& authenticator)
      : authenticator_(authenticator) {}

  // The server checks keys itself, and so has no processor.
  void SetAuthMetadataProcessor(
      const std::shared_ptr<grpc::AuthMetadataProcessor>& processor) override {
    REPRISE_CHECK(processor == nullptr);
  }

 private:
  int AddPortToServer(const std::string& address, grpc_server* server) override {
    const bool is_mutual = !authenticator_.loaded()->credentials.authorities.empty();
    grpc_server_credentials* credentials = grpc_ssl_server_credentials_create_with_options(
        grpc_ssl_server_credentials_create_options_using_config_fetcher(
            is_mutual ? GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY
                      : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE,
            &ReloadingCredentials::Fetch, this));
    const int port = grpc_server_add_http2_port(server, address.c_str(), credentials);
    grpc_server_credentials_release(credentials);
    return port;
  }

  // gRPC calls this under its own lock, which protects given_.
  static grpc_ssl_certificate_config_reload_status Fetch(
      void* self_pointer, grpc_ssl_server_certificate_config** config) {
    auto& self = *static_cast<ReloadingCredentials*>(self_pointer);
    const std::shared_ptr<const Authenticator::Loaded> loaded = self.authenticator_.loaded();
    if (std::exchange(self.given_, loaded) == loaded) {
      return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
    }
    const Credentials& pem = loaded->credentials;
    const grpc_ssl_pem_key_cert_pair identity = {pem.private_key.c_str(), pem.chain.c_str()};
    // gRPC asserts that there are authorities even if it asks no client for a certificate. The
    // server's own chain then stands in, and is never used.
    const std::string& authorities = pem.authorities.empty() ? pem.chain : pem.authorities;
    *config = grpc_ssl_server_certificate_config_create(authorities.c_str(), &identity, 1);
    return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
  }

  const Authenticator& authenticator_;
  std::shared_ptr<const Authenticator::Loaded> given_;  // The snapshot that gRPC last got.
};

}  // namespace

std::shared_ptr<grpc::ServerCredentials> ServerCredentialsOf(const Authenticator& authenticator) {
  if (authenticator.loaded()->credentials.chain.empty()) return grpc::InsecureServerCredentials();
  return std::make_shared<ReloadingCredentials>(authenticator);
}

std::string ClientCertificateOf(const grpc::CallbackServerContext& context) {
  const std::shared_ptr<const grpc::AuthContext> peer = context.auth_context();
  if (peer == nullptr) return "";
  const std::vector<grpc::string_ref> found =
      peer->FindPropertyValues(GRPC_X509_PEM_CERT_PROPERTY_NAME);
  return found.empty() ? "" : std::string(found[0].begin(), found[0].end());
}

}  // namespace reprise
