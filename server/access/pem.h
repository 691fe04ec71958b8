// Checks certificates and private keys before gRPC gets them, because gRPC does not say what is
// wrong with a bad one. No error quotes the PEM text.
#pragma once

#include <ctime>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace reprise {

// Checks that `pem` has at least one certificate, and no damaged one.
absl::Status CheckCertificates(const std::string& pem);
// Also checks that the first certificate has not expired, and is strong enough for OpenSSL.
absl::Status CheckChain(const std::string& pem);

// In the functions below, `chain` must have passed CheckChain.

// Checks that `pem` is the private key of the chain's first certificate, with no passphrase.
absl::Status CheckPrivateKey(const std::string& pem, const std::string& chain);
// When handshakes will begin to fail: as soon as any certificate of `chain` has expired, or all of
// `authorities` have. `authorities` may be empty.
std::time_t HandshakeExpiry(const std::string& chain, const std::string& authorities);
// The hosts that the chain's first certificate is valid for, in the form of Address::host.
std::vector<std::string> CertifiedHosts(const std::string& chain);

}  // namespace reprise
