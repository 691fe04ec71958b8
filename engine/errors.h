// The reasons for which a request can fail, under the names that clients see. A reason travels as a
// payload of an absl::Status.
#pragma once

#include <chrono>
#include <optional>
#include <string>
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

// A status that carries `reason`, and has the status code that belongs to it.
absl::Status Error(ErrorReason reason, std::string_view message);

// QUEUE_FULL, with a hint of when to try again. The hint is `turnover`, the time that a request
// takes to get through the queue, clamped to between 0.1 and 5 s.
absl::Status QueueFull(std::string_view message, std::chrono::nanoseconds turnover);
// The QUEUE_FULL of a request that could not `goal` ("start", for example) within `limit`.
absl::Status WaitedTooLong(std::string_view goal, std::chrono::nanoseconds limit);
// The hint that QueueFull attached to `status`, if there is one.
std::optional<std::chrono::milliseconds> RetryAfter(const absl::Status& status);

// The same status, which also records the request's field that is at fault.
absl::Status WithField(absl::Status status, std::string_view field);
// The field that WithField recorded, or "".
std::string FieldOf(const absl::Status& status);
// An Error about the field with which `message` begins, such as "tools[2].name".
absl::Status FieldError(ErrorReason reason, std::string_view message);

// Empty for a status that Error did not make, such as a cancel or a missed deadline.
std::optional<ErrorReason> ReasonOf(const absl::Status& status);

// "BAD_REQUEST", for example.
std::string_view NameOf(ErrorReason reason);

}  // namespace reprise
