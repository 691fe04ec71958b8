#include "engine/errors.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>

#include "absl/strings/cord.h"
#include "engine/base/status.h"

namespace reprise {
namespace {

constexpr char kReasonKey[] = "reprise-reason";
constexpr char kRetryKey[] = "reprise-retry-ms";

struct Row {
  const char* name;
  absl::StatusCode code;
};

// In the order of ErrorReason.
constexpr std::array kReasons = {
    Row{"BAD_REQUEST", absl::StatusCode::kInvalidArgument},
    Row{"CONTEXT_LENGTH", absl::StatusCode::kInvalidArgument},
    Row{"UNSUPPORTED", absl::StatusCode::kFailedPrecondition},
    Row{"UNKNOWN_MODEL", absl::StatusCode::kNotFound},
    Row{"NOT_READY", absl::StatusCode::kUnavailable},
    Row{"ENGINE_FAULT", absl::StatusCode::kInternal},
    Row{"BAD_KEY", absl::StatusCode::kUnauthenticated},
    Row{"QUEUE_FULL", absl::StatusCode::kResourceExhausted},
    Row{"DRAIN_TIMEOUT", absl::StatusCode::kUnavailable},
    Row{"SLOW_READER", absl::StatusCode::kAborted},
};

}  // namespace

absl::Status Error(ErrorReason reason, std::string_view message) {
  const Row& row = kReasons[static_cast<size_t>(reason)];
  absl::Status status(row.code, std::string(message));
  status.SetPayload(kReasonKey, absl::Cord(row.name));
  return status;
}

absl::Status QueueFull(std::string_view message, std::chrono::nanoseconds turnover) {
  using std::chrono::milliseconds;
  const milliseconds retry_after =
      std::clamp(std::chrono::ceil<milliseconds>(turnover), milliseconds(100), milliseconds(5000));
  absl::Status status = Error(ErrorReason::kQueueFull, message);
  status.SetPayload(kRetryKey, absl::Cord(std::to_string(retry_after.count())));
  return status;
}

absl::Status WaitedTooLong(std::string_view goal, std::chrono::nanoseconds limit) {
  return QueueFull(
      Cat("the request could not ", goal, " within ", std::chrono::duration<double>(limit).count(),
          " s (--max-queue-time); try again later"),
      limit);
}

std::optional<std::chrono::milliseconds> RetryAfter(const absl::Status& status) {
  const auto text = status.GetPayload(kRetryKey);
  if (!text) return std::nullopt;
  return std::chrono::milliseconds(std::stoll(std::string(*text)));
}

std::optional<ErrorReason> ReasonOf(const absl::Status& status) {
  const auto name = status.GetPayload(kReasonKey);
  for (size_t i = 0; name && i < kReasons.size(); ++i) {
    if (*name == kReasons[i].name) return static_cast<ErrorReason>(i);
  }
  return std::nullopt;
}

std::string_view NameOf(ErrorReason reason) { return kReasons[static_cast<size_t>(reason)].name; }

}  // namespace reprise
