// Loads and checks the API keys, certificates and private key of a server or a client.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace reprise {

// Paths, each empty if its flag is not given.
struct CredentialFlags {
  std::string api_key_file;
  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;  // Servers only: the authorities that sign clients' certificates.
  std::string tls_ca;         // Clients only: the authorities that sign the server's certificate.
};

struct Credentials {
  std::vector<std::string> api_keys;
  // The rest is PEM text, or empty if the flag was not given.
  std::string chain;  // This end's certificate, then any intermediate ones.
  std::string private_key;
  std::string authorities;  // The authorities that the peer's certificate must come from.
};

// An error names the flag and the file, and never quotes the file's contents.
absl::StatusOr<Credentials> LoadCredentials(const CredentialFlags& flags);

}  // namespace reprise
