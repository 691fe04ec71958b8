// The queue between the engine and one streaming client.
#pragma once

#include <cstddef>
#include <deque>
#include <map>
#include <optional>
#include <string>

#include "engine/request.h"

namespace reprise {

inline constexpr size_t kMaxResponseBytes = 1 << 20;

// Holds the events of one stream that have not been sent yet. The events of each answer are merged,
// so that a slow reader gets fewer, longer messages, each within kMaxResponseBytes. A tool call is
// never split: the engine produces none that would not fit in a message.
class Outbox {
 public:
  void Push(Event event);
  // Removes the oldest events of one answer, merged into one. The final event comes last. An error
  // is never merged.
  std::optional<Event> Pop();

  // An upper bound on the encoded size of all queued events.
  size_t bytes() const { return bytes_; }

 private:
  struct Merged {
    Event event;
    size_t bytes = 0;
  };

  void Append(Event event);
  // The queued event that `event` can be merged into, or null.
  Merged* MergeTarget(const Event& event, size_t bytes);

  std::deque<Merged> merged_;
  std::map<int, Merged*> newest_;  // By Event::index, the answer's last entry of merged_.
  size_t bytes_ = 0;
};

}  // namespace reprise
