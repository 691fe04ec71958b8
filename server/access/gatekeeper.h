// A running server's keys and certificates, for every transport.
#pragma once

#include <ctime>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/access/api_keys.h"
#include "server/access/credentials.h"

namespace reprise {

// Any thread may call any method.
class Gatekeeper {
 public:
  // What one Load found. It never changes.
  struct Loaded {
    Credentials credentials;
    ApiKeys keys;
    std::optional<std::time_t> expiry;  // With TLS, when handshakes will begin to fail.
  };

  // Until the first Load it has no TLS, and admits everyone.
  explicit Gatekeeper(CredentialFlags files = {}, bool share_caches = false);

  // Reads the files, again if need be. If any of them is bad, nothing changes.
  absl::Status Load();
  std::shared_ptr<const Loaded> loaded() const;

  // Checks a call's `authorization` header, and gives its Request::cache_scope, which differs
  // whenever the key or the client's certificate does. `certificate` is empty if there is none.
  absl::StatusOr<std::string> Admit(std::string_view authorization,
                                    std::string_view certificate) const;

 private:
  const CredentialFlags files_;
  const bool share_caches_;
  mutable std::mutex mutex_;
  std::shared_ptr<const Loaded> loaded_;  // Guarded by mutex_.
};

}  // namespace reprise
