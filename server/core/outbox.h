#pragma once

#include <cstddef>
#include <deque>
#include <optional>
#include <string>

#include "engine/request.h"

namespace reprise {

inline constexpr size_t kMaxResponseBytes = 1 << 20;

// The events of one stream that its client has not been sent. It merges them, so that a slow reader
// gets fewer, longer messages, each within kMaxResponseBytes. A tool call is never split: the
// engine gives none that would not fit.
class Outbox {
 public:
  void Push(Event event);
  // The oldest events as one. An error comes alone, after all that went before it.
  std::optional<Event> Pop();

  // No less than all that it holds would take in messages.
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
