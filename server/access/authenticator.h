// Authenticates calls. It keeps the server's keys and certificates for every transport, and reloads
// them while the server runs.
#pragma once

#include <ctime>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "engine/base/mutex.h"
#include "server/access/api_keys.h"
#include "server/access/credentials.h"

namespace reprise {

// Any thread may call any method.
class Authenticator {
 public:
  // An immutable snapshot of the files, made by one call to Load.
  struct Loaded {
    Credentials credentials;
    ApiKeys keys;
    std::optional<std::time_t> expiry;  // With TLS, when handshakes will begin to fail.
  };

  // Until the first Load, there is no TLS and every call is admitted. With `share_caches`, all
  // clients get the same cache scope.
  explicit Authenticator(CredentialFlags files = {}, bool share_caches = false);

  // Reads or rereads the files. If any file is bad, the previous snapshot stays in use.
  absl::Status Load();
  std::shared_ptr<const Loaded> loaded() const;

  // Checks a call's `authorization` header, and returns the call's Request::cache_scope. Calls with
  // different keys or client certificates get different scopes, and so share no cached prefix.
  // `certificate` is empty if the client sent none.
  absl::StatusOr<std::string> Admit(std::string_view authorization,
                                    std::string_view certificate) const;

 private:
  const CredentialFlags files_;
  const bool share_caches_;
  mutable Mutex mutex_;
  std::shared_ptr<const Loaded> loaded_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace reprise
