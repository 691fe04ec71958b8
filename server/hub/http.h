// The two HTTP requests that downloading takes. Both follow redirects, and libcurl keeps the token
// from any scheme, host or port but the first.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace reprise {

struct HttpRequest {
  std::string url;
  std::string token;                  // Sent as a bearer token, unless empty.
  std::chrono::seconds patience{30};  // How long the server may stay silent.
};

struct HttpHead {
  int status = 0;  // Of the last response.
  // By lower-case name. The hub's own x- headers come from the first response that has them, since
  // it redirects to storage that knows nothing of commits. The others come from the last.
  std::map<std::string, std::string> headers;
};

// Takes the body's bytes from `offset` on.
using HttpSink = std::function<absl::Status(int64_t offset, std::string_view bytes)>;

// UNAVAILABLE if no response came.
absl::StatusOr<HttpHead> Head(const HttpRequest& request);

// Asks for the body from `offset` on, and gives the HTTP status. A server may start from 0 instead.
// `sink` sees only the body of a success. UNAVAILABLE if the transfer broke off.
absl::StatusOr<int> Get(const HttpRequest& request, int64_t offset, const HttpSink& sink);

// Percent-encodes one segment of a URL's path.
std::string EscapeSegment(std::string_view text);

}  // namespace reprise
