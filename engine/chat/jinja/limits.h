// The limits on a template's time, memory and stack, and the two kinds of error that a template can
// give.
#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/base/status.h"

namespace reprise::jinja {

inline constexpr size_t kMaxSourceBytes = 1 << 20;
// Limits the nesting of blocks, expressions, macro calls and containers.
inline constexpr int kMaxDepth = 200;
// A value's cost approximates its size: its bytes of text, plus kStepCost for each value nested in
// it. kMaxCost limits every value, and the output.
inline constexpr size_t kMaxCost = 32 << 20;
// One step of the interpreter evaluates one expression, or reads or writes kStepCost of a value.
inline constexpr size_t kMaxSteps = 10'000'000;
inline constexpr size_t kStepCost = 64;
inline constexpr size_t kMaxElements = kMaxCost / kStepCost;

// FAILED_PRECONDITION, for a template that is wrong or uses a feature that this interpreter lacks.
// Exceeding the limit on size or steps, or raise_exception, is instead blamed on the request:
// INVALID_ARGUMENT.
template <typename... Pieces>
absl::Status TemplateError(const Pieces&... pieces) {
  return absl::FailedPreconditionError(Cat(pieces...));
}

inline absl::Status TooDeep() { return TemplateError("nested more than ", kMaxDepth, " deep"); }

inline absl::Status TooLarge() {
  return InvalidArgument("a value or the output passes the limit of ", kMaxCost >> 20, " MiB");
}

// Counts the steps of one rendering against kMaxSteps.
class Budget {
 public:
  // Counts one step, plus one for each kStepCost of `cost`.
  absl::Status Spend(size_t cost = 0) {
    steps_ += 1 + cost / kStepCost;
    if (steps_ <= kMaxSteps) return absl::OkStatus();
    return InvalidArgument("rendering passes the limit of ", kMaxSteps, " steps");
  }

 private:
  size_t steps_ = 0;
};

// Counts a level of recursion for as long as it lives.
class Nesting {
 public:
  explicit Nesting(int& depth) : depth_(depth) { ++depth_; }
  Nesting(const Nesting&) = delete;
  ~Nesting() { --depth_; }

  absl::Status status() const { return depth_ > kMaxDepth ? TooDeep() : absl::OkStatus(); }

 private:
  int& depth_;
};

}  // namespace reprise::jinja
