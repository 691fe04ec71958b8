#include "server/access/authenticator.h"

#include <utility>

#include "engine/base/status.h"
#include "server/access/pem.h"

namespace reprise {

Authenticator::Authenticator(CredentialFlags files, bool share_caches)
    : files_(std::move(files)), share_caches_(share_caches), loaded_(std::make_shared<Loaded>()) {}

absl::Status Authenticator::Load() {
  auto fresh = std::make_shared<Loaded>();
  ASSIGN_OR_RETURN(fresh->credentials, LoadCredentials(files_));
  const Credentials& credentials = fresh->credentials;
  fresh->keys = ApiKeys(credentials.api_keys);
  if (!credentials.chain.empty()) {
    fresh->expiry = HandshakeExpiry(credentials.chain, credentials.authorities);
  }
  const MutexLock lock(mutex_);
  loaded_ = std::move(fresh);
  return absl::OkStatus();
}

std::shared_ptr<const Authenticator::Loaded> Authenticator::loaded() const {
  const MutexLock lock(mutex_);
  return loaded_;
}

absl::StatusOr<std::string> Authenticator::Admit(std::string_view authorization,
                                                 std::string_view certificate) const {
  ASSIGN_OR_RETURN(const std::string key, loaded()->keys.Check(authorization));
  if (share_caches_) return "";
  // The concatenation is unambiguous: digests have a fixed length, and a server requires a key of
  // either all calls or none.
  return certificate.empty() ? key : key + DigestOf(certificate);
}

}  // namespace reprise
