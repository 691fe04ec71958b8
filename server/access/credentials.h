// What one end of a connection proves itself with, and whom it trusts.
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
  std::string tls_client_ca;  // A server's flag.
  std::string tls_ca;         // A client's.
};

struct Credentials {
  std::vector<std::string> api_keys;
  // PEM, or empty.
  std::string chain;
  std::string private_key;
  std::string authorities;  // Those who may certify the other end.
};

// An error names the flag and the file, and never quotes what is in it.
absl::StatusOr<Credentials> LoadCredentials(const CredentialFlags& flags);

}  // namespace reprise
