// The two commands that look at a model without loading it.

#include <iostream>

#include "engine/backend/registry.h"
#include "engine/base/status.h"
#include "engine/loader/inspect.h"
#include "engine/loader/kernel_table.h"
#include "engine/loader/loading.h"
#include "engine/verify/verify.h"
#include "server/base/log.h"
#include "server/cli/commands/commands.h"

namespace reprise {
namespace {

absl::StatusOr<RecordedModel> Record(const ModelFlags& flags) {
  EngineOptions options = flags.engine;
  ASSIGN_OR_RETURN(options.model, LocateModel(flags));
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, OpenModel(options));
  ASSIGN_OR_RETURN(const auto codec, LoadCodec(checkpoint));
  return RecordModel(checkpoint, codec->vocab_size());
}

}  // namespace

absl::Status Inspect(const ModelFlags& model, bool dot) {
  const EngineOptions& options = model.engine;
  ASSIGN_OR_RETURN(const auto backend, CreateBackend(options.backend, options.backend_options));
  ASSIGN_OR_RETURN(const RecordedModel recorded, Record(model));
  ASSIGN_OR_RETURN(const MemoryPlan plan, PlanMemory(*backend, recorded, LimitsOf(options)));
  std::cout << (dot ? InspectAsDot(recorded, plan)
                    : InspectAsText(recorded, plan) + KernelTable(*backend, recorded, plan));
  return absl::OkStatus();
}

absl::Status VerifyBackend(const ModelFlags& model) {
  BackendOptions options = model.engine.backend_options;
  ASSIGN_OR_RETURN(const auto fused, CreateBackend(model.engine.backend, options));
  options.eager = true;
  ASSIGN_OR_RETURN(const auto eager, CreateBackend(fused->info().name, options));
  ASSIGN_OR_RETURN(const RecordedModel recorded, Record(model));
  RETURN_IF_ERROR(Verify(*fused, *eager, recorded, LogInfo));
  std::cout << fused->info().name << " (" << fused->info().device << ") agrees with reference on "
            << model.engine.model << '\n';
  return absl::OkStatus();
}

}  // namespace reprise
