// The flags that say what `reprise bench` sends.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "server/cli/bench/load.h"
#include "server/cli/flags/parser.h"

namespace reprise {

struct BenchFlags {
  std::vector<int> prompt_tokens = {BenchCase().prompt_tokens};
  std::vector<int> output_tokens = {BenchCase().output_tokens};
  std::vector<int> concurrency = {BenchCase().concurrency};
  std::vector<double> rates;
  LoadOptions load;
  bool json = false;

  // Zips the lists: case i takes entry i of each list. A list of one entry applies to every case.
  absl::StatusOr<std::vector<LoadCase>> Cases() const;
};

// `target` is the --target flag, which the load generator's flags require.
void AddBenchFlags(Command command, BenchFlags& bench, Flag target);

}  // namespace reprise
