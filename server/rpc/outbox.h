#pragma once

#include <cstddef>
#include <deque>
#include <optional>
#include <string>

#include "engine/request.h"

namespace reprise {

inline constexpr size_t kMaxResponseBytes = 1 << 20;

// The events of one stream that its client has not been sent. It merges them, so that a slow reader
// gets fewer, longer messages, each within kMaxResponseBytes.
class Outbox {
 public:
  void Push(Event event);
  // The oldest events as one. An error comes alone, after all that went before it.
  std::optional<Event> Pop();

 private:
  void Append(Event event);

  std::deque<Event> merged_;
  size_t last_bytes_ = 0;  // No less than the last of merged_ takes in a message.
};

}  // namespace reprise
