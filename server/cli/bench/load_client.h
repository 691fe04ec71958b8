// What the load generator needs of a protocol: many streaming calls at once, on one thread.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/cli/bench/load.h"

namespace reprise {

// It is sampled at temperature 1, and ignores EOS.
struct LoadRequest {
  std::vector<uint32_t> prompt;
  int output_tokens = 0;
  uint64_t seed = 0;
  std::string cache_salt;
  std::string json_schema;  // Empty for none.
};

struct EndedCall {
  Clock::time_point due;
  Clock::time_point end;
  std::vector<Delivery> deliveries;
  bool has_schema = false;
  bool has_finish = false;
  // Empty unless the call failed: the server's reason, or else the name of its status.
  std::string error;
  std::string error_message;
};

class LoadClient {
 public:
  virtual ~LoadClient() = default;

  virtual const RemoteModel& model() const = 0;
  virtual void Start(Clock::time_point due, const LoadRequest& request) = 0;
  // Makes some progress on the open calls, and returns a call if one has ended. It waits at most
  // until `deadline`.
  virtual std::optional<EndedCall> Advance(std::optional<Clock::time_point> deadline) = 0;
};

// Both ask the server for its model, and so fail if it cannot be reached.
absl::StatusOr<std::unique_ptr<LoadClient>> ConnectOverGrpc(const Target& target,
                                                            const LoadOptions& options);
// For any server with OpenAI's /v1/completions. The target's address is a URL.
absl::StatusOr<std::unique_ptr<LoadClient>> ConnectOverHttp(const Target& target,
                                                            const LoadOptions& options);

}  // namespace reprise
