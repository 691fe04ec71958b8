#include "engine/backend/cuda/program_launcher.h"

#include "engine/backend/cuda/linear_tuning.h"
#include "engine/base/status.h"

namespace reprise::cuda {

ProgramLauncher::ProgramLauncher(const Queue& queue, const Program& program,
                                 const BackendOptions& options)
    : queue_(queue), program_(program), library_(queue.stream, options.fast_matmul) {
  for (const auto& [graph, bindings] : program.replays) {
    replays_.emplace_back(program.graphs[graph], bindings);
  }
}

absl::StatusOr<std::unique_ptr<ProgramLauncher>> ProgramLauncher::Create(
    const Queue& queue, const Program& program, const BackendOptions& options,
    KernelChoices& choices) {
  for (const Graph& graph : program.graphs) RETURN_IF_ERROR(CheckSupported(graph));
  std::unique_ptr<ProgramLauncher> launcher(new ProgramLauncher(queue, program, options));
  ASSIGN_OR_RETURN(launcher->geometry_, GeometryOf(program.graphs, AttentionBlocks(queue)));
  ASSIGN_OR_RETURN(launcher->routes_, ChooseLinearRoutes(queue, program, launcher->replays_,
                                                         launcher->library_, choices));
  return launcher;
}

const AttentionGeometry& ProgramLauncher::GeometryFor(const Bucket& /*bucket*/) const {
  return geometry_;
}

absl::Status ProgramLauncher::Launch(const DeviceStep* step, const Bucket& bucket,
                                     StepPart part) const {
  const LaunchContext context = {queue_, program_, library_, step, bucket};
  for (const Operands& replay : replays_) {
    for (const Op& op : replay.graph().ops) {
      const bool samples = std::holds_alternative<op::Sample>(op);
      if (part == (samples ? StepPart::kBody : StepPart::kSample)) continue;
      RETURN_IF_ERROR(LaunchOp(context, replay, op, routes_));
    }
  }
  return absl::OkStatus();
}

}  // namespace reprise::cuda
