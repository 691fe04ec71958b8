// A deterministic limit on work. A schema is untrusted input, so compiling a grammar and making a
// mask both charge their work to a Budget.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "engine/base/status.h"

namespace reprise::constraint {

// Work is counted in steps, as in the error messages: one is about 10 ns of computing, or a few
// bytes allocated. They have nothing to do with the model's forward passes. A function that
// exhausts its budget returns early with a meaningless result, so call Check before keeping one.
class Budget {
 public:
  // The limit for compiling one grammar, with all its schemas.
  static constexpr int64_t kMaxSteps = 30'000'000;

  Budget() = default;
  explicit Budget(int64_t steps) : left_(steps) {}
  // For a caller that would rather give up than wait: the budget is also exhausted once `allowance`
  // steps of work have really been done.
  Budget(int64_t steps, int64_t allowance)
      : left_(std::min(steps, allowance)), withheld_(steps - left_) {}

  // Returns false once the budget is exhausted.
  bool Spend(int64_t steps) { return (left_ -= steps) >= 0; }
  // Says that `steps` of the next charge are for a cached result, and so are not really done.
  void Excuse(int64_t steps) {
    const int64_t released = std::min(steps, withheld_);
    left_ += released;
    withheld_ -= released;
  }
  bool exhausted() const { return left_ < 0; }
  int64_t left() const { return left_ + withheld_; }

  absl::Status Check() const {
    if (!exhausted()) return absl::OkStatus();
    return InvalidArgument("compiling takes more than the limit of ", kMaxSteps,
                           " steps; use fewer alternatives, or smaller counts in patterns");
  }

 private:
  int64_t left_ = kMaxSteps;
  int64_t withheld_ = 0;  // The part of the limit that lies beyond the allowance.
};

}  // namespace reprise::constraint
