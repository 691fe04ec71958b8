#include "server/hub/client.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "engine/base/status.h"
#include "engine/checkpoint/folder_files.h"
#include "nlohmann/json.hpp"
#include "server/base/log.h"
#include "server/hub/backoff.h"
#include "server/hub/gguf_files.h"

namespace reprise {
namespace {

// Leaves out a name that would lead out of the cache.
absl::StatusOr<Listing> ParseListing(const std::string& text) {
  nlohmann::json json = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object() || !json["sha"].is_string() || !json["siblings"].is_array() ||
      !IsCommit(json["sha"].get<std::string>())) {
    return absl::UnavailableError("the hub gave no commit and list of files; check HF_ENDPOINT");
  }
  Listing listing{.commit = json["sha"]};
  for (nlohmann::json& sibling : json["siblings"]) {
    if (!sibling.is_object() || !sibling["rfilename"].is_string()) continue;
    const std::string file = sibling["rfilename"];
    if (IsConfinedPath(file)) listing.files.push_back(file);
  }
  return listing;
}

// Whether a HEAD gave a file's metadata. The storage server that the hub redirects to may refuse
// the HEAD, which does not matter if the hub's own headers have the metadata.
bool DescribesFile(const HttpResponse& head) {
  return head.status == 200 || head.headers.contains("x-linked-size");
}

}  // namespace

bool Listing::Has(std::string_view file) const { return std::ranges::count(files, file) > 0; }

bool Listing::HasOnlyGguf() const {
  return !Has(kWeightsFile) && !Has(kShardIndexFile) && std::ranges::any_of(files, IsGgufModelFile);
}

HubClient::HubClient(HubOptions options, std::string repo)
    : options_(std::move(options)), repo_(std::move(repo)) {}

absl::StatusOr<Listing> HubClient::List(const std::string& revision) {
  constexpr size_t kMaxBytes = 16 << 20;
  std::string text;
  const auto append = [&](int64_t offset, std::string_view bytes) {
    text.resize(offset);  // A retry starts again.
    text += bytes;
    if (text.size() <= kMaxBytes) return absl::OkStatus();
    return absl::OutOfRangeError("its list of files is over 16 MiB");
  };
  ASSIGN_OR_RETURN(
      const HttpResponse response,
      SendWithRetries(
          Cat(options_.endpoint, "/api/models/", repo_, "/revision/", EscapeSegment(revision)),
          [&](const HttpRequest& request) { return Get(request, {}, append); }));
  if (response.status == 200) return ParseListing(text);
  return WithContext(ErrorForHttpStatus(response.status),
                     Cat("listing the files of revision ", revision));
}

absl::StatusOr<std::string> HubClient::ResolveCommit(const std::string& revision,
                                                     const std::string& file) {
  absl::StatusOr<HttpResponse> head = HeadFile(revision, file);
  if (absl::IsNotFound(head.status())) {
    return absl::NotFoundError(Cat(head.status().message(), ": no model of this name has a ", file,
                                   " at revision ", revision));
  }
  RETURN_IF_ERROR(head.status());
  const std::string& commit = head->headers["x-repo-commit"];
  if (IsCommit(commit)) return commit;
  return absl::UnavailableError(Cat(options_.endpoint, " named no commit; check HF_ENDPOINT"));
}

absl::StatusOr<Blob> HubClient::Describe(const std::string& commit, const std::string& file) {
  ASSIGN_OR_RETURN(HttpResponse head, HeadFile(commit, file));
  const auto either = [&](const char* first, const char* second) {
    return head.headers[head.headers.contains(first) ? first : second];
  };
  Blob blob{.hash = std::string(absl::StripPrefix(either("x-linked-etag", "etag"), "W/"))};
  std::erase(blob.hash, '"');
  const bool sized = absl::SimpleAtoi(either("x-linked-size", "content-length"), &blob.bytes);
  if (sized && blob.bytes >= 0 && IsBlobHash(blob.hash)) return blob;
  return absl::UnavailableError(
      Cat(options_.endpoint, " gave no size and checksum; check HF_ENDPOINT"));
}

absl::Status HubClient::Transfer(const std::string& commit, const std::string& file,
                                 const Blob& blob, int64_t start, int64_t end,
                                 const HttpSink& sink) {
  int64_t reached = start;
  const auto take = [&](int64_t offset, std::string_view bytes) {
    RETURN_IF_ERROR(sink(offset, bytes));
    reached = std::max(reached, offset + std::ssize(bytes));
    return absl::OkStatus();
  };
  Backoff backoff(options_);
  while (reached < end) {
    const ByteRange range = {reached, end < blob.bytes ? std::optional(end) : std::nullopt};
    const absl::StatusOr<HttpResponse> response =
        SendOnce(FileUrl(commit, file), options_.download_timeout,
                 [&](const HttpRequest& request) { return Get(request, range, take); });
    const bool is_success = response.ok() && response->status / 100 == 2;
    absl::Status failure = is_success      ? absl::UnavailableError("no more bytes came")
                           : response.ok() ? ErrorForHttpStatus(response->status)
                                           : response.status();
    if (!is_success && !IsTransient(response)) return failure;
    if (reached > range.start) {
      backoff.Reset();
      continue;
    }
    RETURN_IF_ERROR(backoff.Wait(
        WithContext(failure, Cat("the download broke off at byte ", reached, " of ", blob.bytes)),
        response.ok() ? response->retry_after : std::chrono::seconds(0)));
  }
  return absl::OkStatus();
}

std::string HubClient::FileUrl(const std::string& revision, const std::string& file) const {
  std::string url = Cat(options_.endpoint, "/", repo_, "/resolve/", EscapeSegment(revision));
  for (const auto& part : std::filesystem::path(file)) url += "/" + EscapeSegment(part.string());
  return url;
}

absl::StatusOr<HttpResponse> HubClient::SendOnce(const std::string& url,
                                                 std::chrono::seconds timeout, const Sender& send) {
  if (!std::ranges::all_of(options_.token, absl::ascii_isgraph)) {
    return absl::UnauthenticatedError(
        Cat(options_.token_source, " has a space or a character that no token has"));
  }
  HttpRequest request = {url, options_.token, options_.authorities, timeout};
  absl::StatusOr<HttpResponse> response = send(request);
  has_answered_ |= response.ok();
  if (!response.ok() || response->status != 401 || DescribesFile(*response)) return response;
  if (request.token.empty()) return response;

  // The hub refuses an expired or revoked token even for a public model.
  request.token.clear();
  absl::StatusOr<HttpResponse> anonymous = send(request);
  if (IsTransient(anonymous) || !anonymous.ok()) return anonymous;
  if (anonymous->status == 401 || anonymous->status == 403) return response;
  LogWarning(Cat(options_.endpoint, " refused the token in ", options_.token_source,
                 "; going on without it"));
  options_.token.clear();
  return anonymous;
}

absl::StatusOr<HttpResponse> HubClient::SendWithRetries(const std::string& url,
                                                        const Sender& send) {
  for (Backoff backoff(options_);;) {
    absl::StatusOr<HttpResponse> response = SendOnce(url, options_.metadata_timeout, send);
    if (!response.ok() && !absl::IsUnauthenticated(response.status())) {
      response = WithContext(response.status(), Cat("cannot reach ", options_.endpoint));
    }
    if (!IsTransient(response)) return response;
    RETURN_IF_ERROR(response.ok()
                        ? backoff.Wait(ErrorForHttpStatus(response->status), response->retry_after)
                        : backoff.Wait(response.status()));
  }
}

absl::StatusOr<HttpResponse> HubClient::HeadFile(const std::string& revision,
                                                 const std::string& file) {
  ASSIGN_OR_RETURN(HttpResponse head, SendWithRetries(FileUrl(revision, file), Head));
  if (DescribesFile(head)) return head;
  return ErrorForHttpStatus(head.status);
}

// A failure to connect is transient only if the hub has answered before. Otherwise the endpoint is
// most likely wrong or unreachable, which is best reported at once.
bool HubClient::IsTransient(const absl::StatusOr<HttpResponse>& response) const {
  if (!response.ok()) {
    return absl::IsAborted(response.status()) ||
           (absl::IsUnavailable(response.status()) && has_answered_);
  }
  const int status = response->status;
  return (status == 408 || status == 429 || status / 100 == 5) && !DescribesFile(*response);
}

absl::Status HubClient::ErrorForHttpStatus(int status) const {
  const std::string answer = Cat(options_.endpoint, " answered ", status);
  switch (status) {
    case 401:
      return absl::UnauthenticatedError(Cat(
          answer, ": the model is private, gated or does not exist; check its name, and ",
          options_.token.empty() ? "set HF_TOKEN"
                                 : Cat("that the token in ", options_.token_source, " is valid")));
    case 403:
      return absl::PermissionDeniedError(
          Cat(answer, ": access is refused; for a gated model, accept its terms on its page and ",
              "set HF_TOKEN to a token of that account"));
    case 404:
      return absl::NotFoundError(Cat(answer, ": not found"));
    default:
      return absl::UnavailableError(answer);
  }
}

}  // namespace reprise
