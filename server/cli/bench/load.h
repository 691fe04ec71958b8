// The load generator of `reprise bench --target`. It times a running server's answers as a client
// sees them.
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

// Bounds the generator's memory. With a rate, a request that is due while this many calls are open
// is not sent, and counts as an error.
inline constexpr int kMaxOpenCalls = 10'000;

struct LoadCase {
  BenchCase shape;
  // If set, requests arrive at random times at this mean rate a second, whether or not earlier ones
  // have ended, and shape.concurrency is ignored.
  std::optional<double> rate;
};

struct LoadOptions {
  // New requests start for `duration`, or until `requests` have started if that is set. Every
  // request that has started runs to its end.
  Clock::duration duration = std::chrono::seconds(10);
  std::optional<int> requests;
  Clock::duration timeout = std::chrono::seconds(600);  // For each call.
  int connections = 4;                                  // Only for gRPC.
  // If not empty, a request gets this JSON Schema whenever no open call has it.
  std::string json_schema;
};

// The server's model, as it reports it. Other servers name no back end or device.
struct RemoteModel {
  std::string name;
  std::string backend;
  std::string device;
  uint32_t vocab_size = 0;
  std::optional<uint32_t> context_length;
};

using LoadSink = std::function<void(const RemoteModel&, const LoadCase&, const LoadResult&)>;

// Runs the cases in turn, with distinct random prompts and no prefix reuse, and gives each result
// to `sink`. Fails before the first case if the server cannot be reached, or any case exceeds a
// limit. A failed call is not an error here: it is counted in the result.
absl::Status RunLoad(const Target& target, const std::vector<LoadCase>& cases,
                     const LoadOptions& options, const LoadSink& sink);

}  // namespace reprise
