// The two HTTP requests that downloading takes. Both follow redirects, and libcurl keeps the token
// from any scheme, host or port but the first.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace reprise {

// The authorities that a server's certificate must come from. With neither, the system's.
struct TrustedAuthorities {
  std::string file;    // In PEM.
  std::string folder;  // As `openssl rehash` leaves it.
};

struct HttpRequest {
  std::string url;
  std::string token;  // Sent as a bearer token, unless empty.
  TrustedAuthorities authorities;
  std::chrono::seconds patience{30};  // How long the server may stay silent.
};

struct HttpResponse {
  int status = 0;  // Of the last response.
  // How long the server asks to be left alone, by Retry-After or by the hub's RateLimit header.
  std::chrono::seconds retry_after{0};
  // Of a HEAD only, by lower-case name. The hub's own x- headers come from the first response that
  // has them, since it redirects to storage that knows nothing of commits. The others come from the
  // last.
  std::map<std::string, std::string> headers;
};

struct ByteRange {
  int64_t start = 0;
  std::optional<int64_t> end;  // Past the last byte.
};

// Takes the body's bytes from `offset` on.
using HttpSink = std::function<absl::Status(int64_t offset, std::string_view bytes)>;

// Both requests give UNAVAILABLE if no connection was made, ABORTED if one broke or fell silent,
// and FAILED_PRECONDITION for what another try would not mend, such as an untrusted certificate.
absl::StatusOr<HttpResponse> Head(const HttpRequest& request);

// A server may send the body from byte 0 instead of the range's start. `sink` sees only the body of
// a success, and nothing past the range's end. An error of the sink's is passed on.
absl::StatusOr<HttpResponse> Get(const HttpRequest& request, ByteRange range, const HttpSink& sink);

// Percent-encodes one segment of a URL's path.
std::string EscapeSegment(std::string_view text);

}  // namespace reprise
