// Checks certificates and private keys before gRPC gets them, since it does not say what is wrong
// with one. No error quotes the text.
#pragma once

#include <ctime>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace reprise {

// One or more, none of them damaged.
absl::Status CheckCertificates(const std::string& pem);
// As CheckCertificates, and the first is in date and strong enough.
absl::Status CheckChain(const std::string& pem);

// These take a chain that has passed.

absl::Status CheckPrivateKey(const std::string& pem, const std::string& chain);
// When handshakes will begin to fail: the first certificate of `chain` to expire, or the last of
// `authorities`, which may be empty.
std::time_t HandshakeExpiry(const std::string& chain, const std::string& authorities);
// The hosts that the first certificate is for, written as in an Address.
std::vector<std::string> CertifiedHosts(const std::string& chain);

}  // namespace reprise
