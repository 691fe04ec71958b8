// Judges a step's results by running the same step on `reference`.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "engine/verify/error_model.h"
#include "engine/verify/graph_runner.h"
#include "engine/verify/narrowing.h"

namespace reprise::verify {

// An Oracle has a KV pool of its own, so it must judge every step that writes to the pool under
// test.
class Oracle {
 public:
  // `rounding` is that of the back end under test. `heads` and `pages` are its pool's, or zero.
  static absl::StatusOr<Oracle> Create(const Rounding& rounding, Shape heads, int pages);

  // Returns an INTERNAL error that names the first number of `found` that is not finite or is out
  // of tolerance. Sampled tokens must be equal, so a Sample op's logits must be exact inputs.
  absl::Status Judge(Problem problem, const StepResult& found);

 private:
  Oracle(const Rounding& rounding, Shape heads, int pages) : errors_(rounding, heads, pages) {}

  std::unique_ptr<Backend> reference_;
  std::unique_ptr<Buffer> pool_;
  ErrorModel errors_;
};

}  // namespace reprise::verify
