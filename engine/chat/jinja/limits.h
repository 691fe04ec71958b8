// What bounds a template's time, memory and stack, and the two kinds of error that it can give.
#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/base/status.h"

namespace reprise::jinja {

inline constexpr size_t kMaxSourceBytes = 1 << 20;
// Of blocks, expressions, macro calls, and containers.
inline constexpr int kMaxDepth = 200;
// A value's weight is its bytes of text, plus kStepWeight for each value inside it. The limit
// holds for the output too.
inline constexpr size_t kMaxWeight = 32 << 20;
// A step evaluates one expression, or reads or writes kStepWeight of a value.
inline constexpr size_t kMaxSteps = 10'000'000;
inline constexpr size_t kStepWeight = 64;
inline constexpr size_t kMaxElements = kMaxWeight / kStepWeight;

// The template is at fault: it is wrong, or uses what this interpreter lacks. A limit that is
// passed, or a template that raises an exception, is the request's fault: INVALID_ARGUMENT.
template <typename... Pieces>
absl::Status TemplateError(const Pieces&... pieces) {
  return absl::FailedPreconditionError(Cat(pieces...));
}

inline absl::Status TooDeep() { return TemplateError("nested more than ", kMaxDepth, " deep"); }

inline absl::Status TooLarge() {
  return InvalidArgument("a value or the output passes the limit of ", kMaxWeight >> 20, " MiB");
}

class Budget {
 public:
  // Counts one step, and the steps of handling `weight`.
  absl::Status Spend(size_t weight = 0) {
    steps_ += 1 + weight / kStepWeight;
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
