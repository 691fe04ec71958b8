// Which kernels a GPU back end has chosen for a program, and how close they come to the card's
// limits.
#pragma once

#include <algorithm>
#include <compare>
#include <optional>
#include <string>
#include <vector>

namespace reprise {

// One op of one shape in one bucket. A kernel is chosen for each job.
struct KernelJob {
  std::string op;  // Holds everything else on which the choice depends, such as shapes.
  int rows = 0;

  auto operator<=>(const KernelJob&) const = default;
};

// What any kernel for a job has to do, at the least.
struct Work {
  double bytes = 0;       // Read from device memory.
  double operations = 0;  // Multiplications and additions.
};

struct KernelChoice {
  std::string kernel;
  double microseconds = 0;
  double baseline_microseconds = 0;
  Work work;  // What was done in that time.
};

// The rates that the card reached in a plain copy, and in one large matmul. 0 if not measured.
struct CardLimits {
  double bytes_per_microsecond = 0;
  double operations_per_microsecond = 0;

  double LeastMicroseconds(const Work& work) const {
    const auto time = [](double amount, double rate) { return rate > 0 ? amount / rate : 0; };
    return std::max(time(work.bytes, bytes_per_microsecond),
                    time(work.operations, operations_per_microsecond));
  }
};

struct KernelReport {
  struct Entry {
    KernelJob job;
    std::optional<KernelChoice> choice;  // Empty if the job has not been timed on this card.
  };

  CardLimits limits;
  std::vector<Entry> entries;  // None if the back end has no kernels to choose among.
};

}  // namespace reprise
