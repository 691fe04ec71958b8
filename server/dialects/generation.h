// What a dialect makes of a request for steps: the engine's Request, and a writer that turns
// the engine's events into the dialect's response.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/request.h"
#include "server/dialects/errors.h"

namespace reprise {

// Used by one thread at a time.
class ResponseWriter {
 public:
  virtual ~ResponseWriter() = default;

  // Called once, before any event.
  virtual absl::Status Begin(std::span<const TokenizedRequest> prompts) = 0;
  // Returns the server-sent events for `event`, which is no error. If the response is not streamed,
  // it returns nothing until the final event, and then the whole body.
  virtual std::string Add(const Event& event) = 0;
  // The server-sent events that end a stream with an error.
  virtual std::string Fail(const absl::Status& status) = 0;
  // About how much memory the writer holds for the end of the response.
  size_t kept_bytes() const { return kept_bytes_; }

 protected:
  void CountAsKept(size_t bytes) { kept_bytes_ += bytes; }

 private:
  size_t kept_bytes_ = 0;
};

struct Generation {
  using Preparer = std::function<absl::StatusOr<TokenizedRequest>(Request)>;

  // Moves the request out, once for each of its prompts, through `prepare`, which is as
  // Engine::Prepare. Then it begins the writer.
  absl::StatusOr<std::vector<TokenizedRequest>> PreparePrompts(const Preparer& prepare);

  Request request;
  std::vector<Input> more_prompts;  // For a batch. Each is asked with the fields of `request`.
  std::string batch_field;          // If not empty, errors name a prompt as an item of this field.
  bool stream = false;
  FieldNames names;
  std::unique_ptr<ResponseWriter> writer;
};

}  // namespace reprise
