#include "server/access/gatekeeper.h"

#include <utility>

#include "engine/base/status.h"
#include "server/access/pem.h"

namespace reprise {

Gatekeeper::Gatekeeper(CredentialFlags files, bool share_caches)
    : files_(std::move(files)), share_caches_(share_caches), loaded_(std::make_shared<Loaded>()) {}

absl::Status Gatekeeper::Load() {
  auto fresh = std::make_shared<Loaded>();
  ASSIGN_OR_RETURN(fresh->credentials, LoadCredentials(files_));
  const Credentials& credentials = fresh->credentials;
  fresh->keys = ApiKeys(credentials.api_keys);
  if (!credentials.chain.empty()) {
    fresh->expiry = HandshakeExpiry(credentials.chain, credentials.authorities);
  }
  const std::lock_guard lock(mutex_);
  loaded_ = std::move(fresh);
  return absl::OkStatus();
}

std::shared_ptr<const Gatekeeper::Loaded> Gatekeeper::loaded() const {
  const std::lock_guard lock(mutex_);
  return loaded_;
}

absl::StatusOr<std::string> Gatekeeper::Admit(std::string_view authorization,
                                              std::string_view certificate) const {
  ASSIGN_OR_RETURN(const std::string key, loaded()->keys.Check(authorization));
  if (share_caches_) return "";
  // A digest has one length, and a server needs a key either of all calls or of none.
  return certificate.empty() ? key : key + DigestOf(certificate);
}

}  // namespace reprise
