// The commands of `reprise`, and what their flags say. Results go to standard output.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "engine/bench.h"
#include "engine/request.h"
#include "server/address.h"
#include "server/model_source.h"

namespace reprise {

struct ServeFlags {
  std::string served_model_name;  // Empty: from the model's own name.
  Address listen = {"127.0.0.1", 50051};
  Address metrics_listen = {"127.0.0.1", 9464};
};

// Returns after SIGINT or SIGTERM. Call it before any other thread starts.
absl::Status Serve(const ModelFlags& model, const ServeFlags& flags);

absl::Status GenerateInProcess(ModelFlags model, Request request);
absl::Status GenerateAt(const std::string& target, const Request& request);

absl::Status Bench(const ModelFlags& model, const std::vector<BenchCase>& cases, bool json);
absl::Status Inspect(const ModelFlags& model, bool dot);
absl::Status VerifyBackend(const ModelFlags& model);
absl::Status Pull(const ModelFlags& model);
absl::Status Health(const std::string& target);

}  // namespace reprise
