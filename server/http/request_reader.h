// Turns the bytes of a connection into one HTTP/1 request. It does no input or output itself.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/http/message.h"

namespace reprise {

inline constexpr size_t kMaxHeadBytes = 32 << 10;

// Each Read method removes the bytes that it uses from the front of `input`, and returns whether
// its part is complete. If not, call it again when there are more. An error is an HttpError, after
// which the connection's next request cannot be found.
class RequestReader {
 public:
  RequestReader();
  ~RequestReader();

  absl::StatusOr<bool> ReadHead(std::string& input);
  // Call it once the head is complete. It refuses a body over kMaxRequestBytes as soon as it can.
  absl::StatusOr<bool> ReadBody(std::string& input);

  const RequestHead& head() const { return head_; }
  // As much of the body as has been read. It may be moved away once it is complete.
  std::string& body();

 private:
  struct Parser;

  // Gives the parser `input` until it needs more or has finished the current part.
  absl::Status Feed(std::string& input);

  std::unique_ptr<Parser> parser_;
  size_t head_bytes_ = 0;
  RequestHead head_;
};

}  // namespace reprise
