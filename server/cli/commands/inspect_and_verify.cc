// The two commands that look at a model without loading it.

#include <iostream>
#include <utility>

#include "engine/backend/registry.h"
#include "engine/base/status.h"
#include "engine/loader/inspect.h"
#include "engine/loader/kernel_table.h"
#include "engine/loader/loading.h"
#include "engine/loader/planned_models.h"
#include "engine/verify/verify.h"
#include "server/base/log.h"
#include "server/cli/commands/commands.h"

namespace reprise {
namespace {

absl::StatusOr<PlannedModel> Plan(const ModelFlags& flags, const Backend& backend) {
  ASSIGN_OR_RETURN(const EngineOptions options, LocateFiles(flags));
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, OpenModel(options));
  ASSIGN_OR_RETURN(const auto codec, LoadCodec(checkpoint));
  ASSIGN_OR_RETURN(PlannedModels planned, PlanModels(backend, checkpoint, *codec, options));
  return std::move(planned.model);
}

}  // namespace

absl::Status Inspect(const ModelFlags& model, bool dot) {
  const EngineOptions& options = model.engine;
  ASSIGN_OR_RETURN(const auto backend, CreateBackend(options.backend, options.backend_options));
  ASSIGN_OR_RETURN(const PlannedModel planned, Plan(model, *backend));
  const auto& [recorded, limits, plan] = planned;
  std::cout << (dot ? InspectAsDot(recorded, plan)
                    : InspectAsText(recorded, plan) + KernelTable(*backend, recorded, plan));
  return absl::OkStatus();
}

absl::Status VerifyBackend(const ModelFlags& model) {
  BackendOptions options = model.engine.backend_options;
  ASSIGN_OR_RETURN(const auto fused, CreateBackend(model.engine.backend, options));
  options.eager = true;
  ASSIGN_OR_RETURN(const auto eager, CreateBackend(fused->info().name, options));
  ASSIGN_OR_RETURN(const PlannedModel planned, Plan(model, *fused));
  RETURN_IF_ERROR(Verify(*fused, *eager, planned.recorded, LogInfo));
  std::cout << fused->info().name << " (" << fused->info().device << ") agrees with reference on "
            << model.engine.model << '\n';
  return absl::OkStatus();
}

}  // namespace reprise
