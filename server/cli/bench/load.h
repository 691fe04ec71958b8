// Puts a running server under load, and times its answers as its clients would.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "engine/bench/in_process.h"
#include "server/cli/bench/tally.h"
#include "server/cli/client/client.h"

namespace reprise {

// With a rate, an arrival past this counts as an error, so that memory is bounded.
inline constexpr int kMaxOpenCalls = 10'000;

struct LoadCase {
  BenchCase shape;
  // Requests a second, at random times, whatever the server does. It replaces the concurrency.
  std::optional<double> rate;
};

struct LoadOptions {
  // Requests start for so long, or until there have been so many. Each then runs to its end.
  Clock::duration duration = std::chrono::seconds(10);
  std::optional<int> requests;
  Clock::duration timeout = std::chrono::seconds(600);  // For each call.
  int connections = 4;
};

// As GetModel gives them.
struct RemoteModel {
  std::string name;
  std::string backend;
  std::string device;
};

using LoadSink = std::function<void(const RemoteModel&, const LoadCase&, const LoadResult&)>;

// Runs the cases in turn, with distinct random prompts and no prefix reuse. It fails before the
// first if the server cannot be reached, or a case does not suit it. Failed calls are results.
absl::Status RunLoad(const Target& target, const std::vector<LoadCase>& cases,
                     const LoadOptions& options, const LoadSink& sink);

}  // namespace reprise
