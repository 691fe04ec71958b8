// The commands of `reprise`, each a function of its parsed flags. Results go to standard output.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "engine/request.h"
#include "server/base/address.h"
#include "server/cli/bench/load.h"
#include "server/cli/client/client.h"
#include "server/cli/model_source.h"
#include "server/core/engine_watch.h"
#include "server/core/reader_limits.h"

namespace reprise {

struct ServeFlags {
  std::string served_model_name;  // If empty, ShortModelName of the model.
  Address listen = {"127.0.0.1", 50051};
  std::optional<Address> http_listen = Address{"127.0.0.1", 8000};
  // The default port may be taken, as by another replica. The server then goes on without HTTP.
  bool http_listen_is_default = true;
  std::vector<std::string> allowed_origins;
  Address metrics_listen = {"127.0.0.1", 9464};
  CredentialFlags credentials;
  ReaderLimits readers;
  bool no_prefix_cache = false;
  bool share_prefix_cache = false;
  Clock::duration drain_delay{};
  Clock::duration drain_timeout = std::chrono::seconds(30);
  EngineWatchOptions engine_watch;  // No flag sets this.
};

using EngineStarter = std::function<absl::StatusOr<std::unique_ptr<Engine>>(const ModelFlags&)>;

// Serves until SIGINT or SIGTERM, then drains and returns. If the engine fails, the process exits
// with status 1. Call this before any other thread starts.
absl::Status Serve(ModelFlags model, const ServeFlags& flags,
                   const EngineStarter& start_engine = StartEngine);

absl::Status GenerateInProcess(ModelFlags model, Request request);
absl::Status GenerateAt(const Target& target, const Request& request);

absl::Status Bench(const ModelFlags& model, const std::vector<LoadCase>& cases, bool json);
// Prints the results, and then fails if any request failed.
absl::Status BenchAt(const Target& target, const std::vector<LoadCase>& cases,
                     const LoadOptions& options, bool json);
absl::Status Inspect(const ModelFlags& model, bool dot);
absl::Status VerifyBackend(const ModelFlags& model);
absl::Status Pull(const ModelFlags& model, bool is_adapter);
absl::Status Health(const Target& target);

}  // namespace reprise
