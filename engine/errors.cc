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
constexpr char kFieldKey[] = "reprise-field";
constexpr char kRetryKey[] = "reprise-retry-ms";

struct ReasonInfo {
  const char* name;
  absl::StatusCode code;
};

// In the order of ErrorReason.
constexpr std::array kReasons = {
    ReasonInfo{"BAD_REQUEST", absl::StatusCode::kInvalidArgument},
    ReasonInfo{"CONTEXT_LENGTH", absl::StatusCode::kInvalidArgument},
    ReasonInfo{"UNSUPPORTED", absl::StatusCode::kFailedPrecondition},
    ReasonInfo{"UNKNOWN_MODEL", absl::StatusCode::kNotFound},
    ReasonInfo{"NOT_READY", absl::StatusCode::kUnavailable},
    ReasonInfo{"ENGINE_FAULT", absl::StatusCode::kInternal},
    ReasonInfo{"BAD_KEY", absl::StatusCode::kUnauthenticated},
    ReasonInfo{"QUEUE_FULL", absl::StatusCode::kResourceExhausted},
    ReasonInfo{"DRAIN_TIMEOUT", absl::StatusCode::kUnavailable},
    ReasonInfo{"SLOW_READER", absl::StatusCode::kAborted},
};

}  // namespace

absl::Status Error(ErrorReason reason, std::string_view message) {
  const ReasonInfo& info = kReasons[static_cast<size_t>(reason)];
  absl::Status status(info.code, std::string(message));
  status.SetPayload(kReasonKey, absl::Cord(info.name));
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

absl::Status WithField(absl::Status status, std::string_view field) {
  status.SetPayload(kFieldKey, absl::Cord(Cat(field)));
  return status;
}

std::string FieldOf(const absl::Status& status) {
  return std::string(status.GetPayload(kFieldKey).value_or(absl::Cord()));
}

absl::Status FieldError(ErrorReason reason, std::string_view message) {
  return WithField(Error(reason, message), message.substr(0, message.find_first_of(" :,")));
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
