#include "engine/backend/cuda/program_launcher.h"

#include <algorithm>
#include <iterator>

#include "engine/backend/cuda/attention_trial.h"
#include "engine/backend/cuda/tuning.h"
#include "engine/base/status.h"

namespace reprise::cuda {

ProgramLauncher::ProgramLauncher(const Queue& queue, const Program& program,
                                 const BackendOptions& options)
    : queue_(queue),
      program_(program),
      library_(queue.stream, options.fast_matmul),
      replays_(OperandsOf(program, options.kv_cache_type)) {}

absl::StatusOr<std::unique_ptr<ProgramLauncher>> ProgramLauncher::Create(
    const Queue& queue, const Program& program, const BackendOptions& options,
    KernelChoices& choices) {
  for (const Graph& graph : program.graphs) RETURN_IF_ERROR(CheckSupported(graph));
  std::unique_ptr<ProgramLauncher> launcher(new ProgramLauncher(queue, program, options));
  ASSIGN_OR_RETURN(launcher->kernels_,
                   ChooseKernels(queue, program, launcher->replays_, launcher->library_, choices));
  for (const auto& [rows, kernels] : launcher->kernels_.attention) {
    std::ranges::transform(launcher->kernels_.geometries, kernels,
                           std::back_inserter(launcher->geometries_[rows]), GeometryOfKernel);
  }
  return launcher;
}

std::span<const AttentionGeometry> ProgramLauncher::GeometriesFor(const Bucket& bucket) const {
  if (geometries_.empty()) return {};
  return geometries_.at(bucket.rows);
}

absl::Status ProgramLauncher::Launch(const DeviceStep* step, const Bucket& bucket,
                                     StepPart part) const {
  const LaunchContext context = {queue_, program_, library_, step, bucket};
  PendingEpilogues pending;
  for (const Operands& replay : replays_) {
    for (const Op& op : replay.graph().ops) {
      const bool samples = std::holds_alternative<op::Sample>(op);
      if (part == (samples ? StepPart::kBody : StepPart::kSample)) continue;
      RETURN_IF_ERROR(LaunchOp(context, replay, op, kernels_, pending));
    }
  }
  return pending.Flush(queue_);
}

}  // namespace reprise::cuda
