// API keys: the format of a key file, and the check of a call's `authorization` header.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace reprise {

// Parses a key file: one key a line, ignoring blank lines and lines that start with #. A file with
// no key is an error. An error gives the line's number, and never quotes the line.
absl::StatusOr<std::vector<std::string>> ParseKeys(std::string_view text);

// SHA-256, as 32 bytes.
std::string DigestOf(std::string_view text);

class ApiKeys {
 public:
  // With no keys, every call is accepted.
  ApiKeys() = default;
  explicit ApiKeys(const std::vector<std::string>& keys);

  // Fails with BAD_KEY unless the header is "Bearer KEY" with a known key. Returns the key's
  // digest, or "" if the server needs no key. Compares in constant time, so timing reveals no key.
  absl::StatusOr<std::string> Check(std::string_view authorization) const;

 private:
  // Digests are compared in place of the keys, because all digests have the same length.
  std::vector<std::string> digests_;
};

}  // namespace reprise
