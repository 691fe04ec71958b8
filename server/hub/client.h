// The requests to the hub about one repository. Each outlasts a passing error, and a token that the
// hub no longer accepts.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/hub/cache.h"
#include "server/hub/http.h"
#include "server/hub/options.h"

namespace reprise {

struct Listing {
  std::string commit;
  std::vector<std::string> files;

  bool Has(std::string_view file) const;
  bool HasOnlyGguf() const;
};

class HubClient {
 public:
  HubClient(HubOptions options, std::string repo);

  absl::StatusOr<Listing> List(const std::string& revision);
  // NOT_FOUND unless the revision has a config.json.
  absl::StatusOr<std::string> ResolveCommit(const std::string& revision);
  // NOT_FOUND if the commit has no such file.
  absl::StatusOr<Blob> Describe(const std::string& commit, const std::string& file);

  // Gives `sink` the bytes of a file from `start`, or from before it, up to `end`. A transfer that
  // breaks is taken up again where it broke.
  absl::Status Transfer(const std::string& commit, const std::string& file, const Blob& blob,
                        int64_t start, int64_t end, const HttpSink& sink);

 private:
  using Send = std::function<absl::StatusOr<HttpResponse>(const HttpRequest&)>;

  std::string FileUrl(const std::string& revision, const std::string& file) const;
  // One try, and another without the token if the hub refuses the token.
  absl::StatusOr<HttpResponse> Try(const std::string& url, std::chrono::seconds patience,
                                   const Send& send);
  // Tries until there is a response that is no passing error.
  absl::StatusOr<HttpResponse> Ask(const std::string& url, const Send& send);
  absl::StatusOr<HttpResponse> HeadFile(const std::string& revision, const std::string& file);
  bool IsPassing(const absl::StatusOr<HttpResponse>& response) const;
  absl::Status Refusal(int status) const;

  HubOptions options_;  // Loses its token once the hub has refused the token and answered without.
  const std::string repo_;
  bool has_answered_ = false;
};

}  // namespace reprise
