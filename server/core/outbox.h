// The queue between the engine and one streaming client.
#pragma once

#include <cstddef>
#include <deque>
#include <optional>
#include <string>

#include "engine/request.h"

namespace reprise {

inline constexpr size_t kMaxResponseBytes = 1 << 20;

// Holds the events of one stream that have not been sent yet. Consecutive events are merged, so
// that a slow reader gets fewer, longer messages, each within kMaxResponseBytes. A tool call is
// never split: the engine produces none that would not fit in a message.
class Outbox {
 public:
  void Push(Event event);
  // Removes the oldest events, merged into one. An error is never merged: it comes alone, after all
  // earlier results.
  std::optional<Event> Pop();

  // An upper bound on the encoded size of all queued events.
  size_t bytes() const { return bytes_; }

 private:
  void Append(Event event);

  struct Merged {
    Event event;
    size_t bytes = 0;
  };

  std::deque<Merged> merged_;
  size_t bytes_ = 0;
};

}  // namespace reprise
