// HEAD and GET, over libcurl. Both follow redirects, and libcurl sends the token only to the
// scheme, host and port of the first URL.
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

// The authorities that a server's certificate must come from. If both fields are empty, the
// system's are used.
struct TrustedAuthorities {
  std::string file;    // In PEM.
  std::string folder;  // As `openssl rehash` leaves it.
};

struct HttpRequest {
  std::string url;
  std::string token;  // Sent as a bearer token, unless empty.
  TrustedAuthorities authorities;
  std::chrono::seconds timeout{30};  // How long the server may stay silent.
};

struct HttpResponse {
  int status = 0;  // Of the last response.
  // How long the server asks the client to wait, in Retry-After or the hub's RateLimit header.
  std::chrono::seconds retry_after{0};
  // Set only by Head, with lower-case names. Each x- header comes from the first response that has
  // it, because the hub redirects to a storage server that knows nothing of commits. The other
  // headers come from the last response.
  std::map<std::string, std::string> headers;
};

struct ByteRange {
  int64_t start = 0;
  std::optional<int64_t> end;  // Past the last byte.
};

// Receives one piece of a body, and the piece's offset in the file.
using HttpSink = std::function<absl::Status(int64_t offset, std::string_view bytes)>;

// Head and Get return UNAVAILABLE if no connection was made, ABORTED if the connection broke or
// timed out, and FAILED_PRECONDITION if a retry would not help, as with an untrusted certificate.
absl::StatusOr<HttpResponse> Head(const HttpRequest& request);

// A server may ignore the range, and send the body from byte 0. `sink` gets only the body of a
// successful response, and nothing past the range's end. An error from `sink` is returned.
absl::StatusOr<HttpResponse> Get(const HttpRequest& request, ByteRange range, const HttpSink& sink);

// Percent-encodes one segment of a URL's path.
std::string EscapeSegment(std::string_view text);

}  // namespace reprise
