// Why a request failed, in the words that clients see. It travels inside an absl::Status.
#pragma once

#include <chrono>
#include <optional>
#include <string_view>

#include "absl/status/status.h"

namespace reprise {

enum class ErrorReason {
  kBadRequest,
  kContextLength,
  kUnsupported,
  kUnknownModel,
  kNotReady,
  kEngineFault,
  kBadKey,
  kQueueFull,
  kDrainTimeout,
  kSlowReader,
};

// A status with the code that goes with `reason`.
absl::Status Error(ErrorReason reason, std::string_view message);

// QUEUE_FULL, with a hint of when to try again, which RetryAfter reads. The hint is the time that
// the queue takes to turn over, kept within 0.1 to 5 s.
absl::Status QueueFull(std::string_view message, std::chrono::nanoseconds turnover);
// The QUEUE_FULL of a request that could not `goal` ("start", for example) within `limit`.
absl::Status WaitedTooLong(std::string_view goal, std::chrono::nanoseconds limit);
std::optional<std::chrono::milliseconds> RetryAfter(const absl::Status& status);

// Nothing for a status that Error did not make, such as a cancel or a missed deadline.
std::optional<ErrorReason> ReasonOf(const absl::Status& status);

// "BAD_REQUEST", for example.
std::string_view NameOf(ErrorReason reason);

}  // namespace reprise
