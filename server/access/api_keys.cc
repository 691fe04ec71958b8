#include "server/access/api_keys.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "engine/base/status.h"
#include "engine/errors.h"

namespace reprise {
namespace {

// Well within the 8 KiB that gRPC allows all of a call's headers.
constexpr size_t kMaxKeyBytes = 4096;

absl::Status CheckKey(absl::string_view key) {
  if (!std::ranges::all_of(key, absl::ascii_isgraph)) {
    return InvalidArgument("expected one key of printable ASCII, with no space in it");
  }
  if (key.front() == key.back() && (key.front() == '"' || key.front() == '\'')) {
    return InvalidArgument("the key is in quotes; remove them");
  }
  if (key.size() > kMaxKeyBytes) {
    return InvalidArgument("the key has ", key.size(), " bytes; the limit is ", kMaxKeyBytes);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ParseKeys(std::string_view text) {
  const std::string lines =
      absl::StrReplaceAll(Cat(text), {{"\xEF\xBB\xBF", ""}, {"\r\n", "\n"}, {"\r", "\n"}});
  std::vector<std::string> keys;
  int number = 0;
  for (const absl::string_view line : absl::StrSplit(lines, '\n')) {
    ++number;
    const absl::string_view key = absl::StripAsciiWhitespace(line);
    if (key.empty() || key.front() == '#') continue;
    RETURN_IF_ERROR(WithContext(CheckKey(key), Cat("line ", number)));
    keys.emplace_back(key);
  }
  if (keys.empty()) return InvalidArgument("it has no key; write one key a line");
  return keys;
}

std::string DigestOf(std::string_view text) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return digest;
}

ApiKeys::ApiKeys(const std::vector<std::string>& keys) {
  for (const std::string& key : keys) digests_.push_back(DigestOf(key));
}

absl::StatusOr<std::string> ApiKeys::Check(std::string_view authorization) const {
  if (digests_.empty()) return "";
  constexpr absl::string_view kScheme = "Bearer ";
  const absl::string_view header(authorization.data(), authorization.size());
  if (!absl::StartsWithIgnoreCase(header, kScheme)) {
    return Error(ErrorReason::kBadKey,
                 "this server needs a key; send the header `authorization: Bearer KEY`");
  }
  const absl::string_view key = absl::StripAsciiWhitespace(header.substr(kScheme.size()));
  std::string given = DigestOf({key.data(), key.size()});
  bool known = false;
  for (const std::string& digest : digests_) {
    known |= CRYPTO_memcmp(digest.data(), given.data(), given.size()) == 0;
  }
  if (!known) return Error(ErrorReason::kBadKey, "this server has no such key");
  return given;
}

}  // namespace reprise
