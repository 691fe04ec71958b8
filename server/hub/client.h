// The requests to the Hugging Face hub about one repository. Each is retried after a transient
// error, and sent again without the token if the hub refuses the token.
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

// All the files of one commit.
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
  // NOT_FOUND unless the revision has `file`.
  absl::StatusOr<std::string> ResolveCommit(const std::string& revision, const std::string& file);
  // Returns a file's hash and size, or NOT_FOUND if the commit has no such file.
  absl::StatusOr<Blob> Describe(const std::string& commit, const std::string& file);

  // Sends `sink` the bytes of a file up to `end`, starting at `start` or earlier. A transfer that
  // breaks resumes where it broke.
  absl::Status Transfer(const std::string& commit, const std::string& file, const Blob& blob,
                        int64_t start, int64_t end, const HttpSink& sink);

 private:
  using Sender = std::function<absl::StatusOr<HttpResponse>(const HttpRequest&)>;

  std::string FileUrl(const std::string& revision, const std::string& file) const;
  // Sends the request once, and again without the token if the hub refuses the token.
  absl::StatusOr<HttpResponse> SendOnce(const std::string& url, std::chrono::seconds timeout,
                                        const Sender& send);
  // Retries, with backoff, until the result is not a transient error or the retries run out.
  absl::StatusOr<HttpResponse> SendWithRetries(const std::string& url, const Sender& send);
  absl::StatusOr<HttpResponse> HeadFile(const std::string& revision, const std::string& file);
  bool IsTransient(const absl::StatusOr<HttpResponse>& response) const;
  absl::Status ErrorForHttpStatus(int status) const;

  // The token is cleared once the hub has refused it and then answered without it.
  HubOptions options_;
  const std::string repo_;
  bool has_answered_ = false;  // Whether any request has had a response.
};

}  // namespace reprise
