// Bounds the time and memory that compiling one grammar takes, whatever its schemas hold.
#pragma once

#include <cstdint>
#include <string_view>

#include "engine/base/status.h"

namespace reprise::constraint {

// A step is about 10 ns of work, or a few bytes kept. Code that runs out gives up with any result,
// so whoever keeps a result calls Check first.
class Budget {
 public:
  static constexpr int64_t kSteps = 30'000'000;

  Budget() = default;
  explicit Budget(int64_t steps) : left_(steps) {}

  // Whether there was enough.
  bool Spend(int64_t steps) { return (left_ -= steps) >= 0; }
  bool exhausted() const { return left_ < 0; }
  int64_t left() const { return left_; }

  absl::Status Check() const {
    if (!exhausted()) return absl::OkStatus();
    return InvalidArgument("compiling takes more than the limit of ", kSteps,
                           " steps; use fewer alternatives, or smaller counts in patterns");
  }

 private:
  int64_t left_ = kSteps;
};

}  // namespace reprise::constraint
