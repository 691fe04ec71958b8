// Which kernels a GPU back end has chosen for a program, and how close they come to the card's
// limits.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

namespace reprise {

// What any kernel for a job has to do, at the least.
struct Work {
  double bytes = 0;       // Read from device memory, or written to it.
  double operations = 0;  // Multiplications and additions.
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

struct KernelChoice {
  std::string kernel;
  double microseconds = 0;
  double baseline_microseconds = 0;
};

struct KernelReport {
  // One op of one shape, in one bucket.
  struct Job {
    std::string op;
    int rows = 0;
    Work work;
    KernelChoice choice;  // Its kernel is empty if the job has not been timed on this card.
  };

  CardLimits limits;
  std::vector<Job> jobs;  // None if the back end has no kernels to choose among.
};

}  // namespace reprise
