#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace reprise {

// One key a line, but for blank lines and those that start with #. Gives at least one key. An error
// names a line, and never quotes it.
absl::StatusOr<std::vector<std::string>> ParseKeys(std::string_view text);

// SHA-256, as 32 bytes.
std::string DigestOf(std::string_view text);

class ApiKeys {
 public:
  // With no keys, everyone is accepted.
  ApiKeys() = default;
  explicit ApiKeys(const std::vector<std::string>& keys);

  // BAD_KEY unless the header is "Bearer KEY". Gives the key's digest, which is empty if no key is
  // needed. The time taken says nothing of any key.
  absl::StatusOr<std::string> Check(std::string_view authorization) const;

 private:
  std::vector<std::string>
      digests_;  // Compared in place of the keys, because they have one length.
};

}  // namespace reprise
