#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace reprise {

// One key a line, but for blank lines and those that start with #. Gives at least one key. An error
// names a line, and never quotes it.
absl::StatusOr<std::vector<std::string>> ParseKeys(std::string_view text);

class ApiKeys {
 public:
  // With no keys, everyone is accepted.
  explicit ApiKeys(const std::vector<std::string>& keys);

  // BAD_KEY unless the header is "Bearer KEY". The time taken says nothing of any key.
  absl::Status Check(std::string_view authorization) const;

 private:
  // Digests are compared, because they have one length.
  using Digest = std::array<unsigned char, 32>;
  static Digest DigestOf(std::string_view key);

  std::vector<Digest> digests_;
};

}  // namespace reprise
