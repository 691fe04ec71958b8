// Why a request failed, in the words that clients see. It travels inside an absl::Status.
#pragma once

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
};

// A status with the code that goes with `reason`.
absl::Status Error(ErrorReason reason, std::string_view message);

// Nothing for a status that Error did not make, such as a cancel or a missed deadline.
std::optional<ErrorReason> ReasonOf(const absl::Status& status);

// "BAD_REQUEST", for example.
std::string_view NameOf(ErrorReason reason);

}  // namespace reprise
