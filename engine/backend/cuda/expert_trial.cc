#include "engine/backend/cuda/expert_trial.h"

#include <algorithm>
#include <set>

#include "engine/backend/cuda/trial.h"
#include "engine/base/status.h"
#include "engine/graph/expert_shape.h"

namespace reprise::cuda {
namespace {

// Each row takes consecutive experts from a random one on. The weights are not used.
std::vector<float> RandomRoutes(const ExpertShape& shape, int rows) {
  std::vector<float> routes(size_t{2} * rows * shape.chosen);
  for (int choice = 0; choice < rows * shape.chosen; ++choice) {
    const uint64_t first = MixBits(choice / shape.chosen) % shape.experts;
    routes[shape.RouteIndex(choice)] =
        static_cast<float>((first + choice % shape.chosen) % shape.experts);
  }
  return routes;
}

Work WorkOf(const ExpertUse& use, const ExpertShape& shape, std::span<const float> routes) {
  const int64_t choices = std::ssize(routes) / 2;
  std::set<float> used;
  for (int64_t choice = 0; choice < choices; ++choice)
    used.insert(routes[shape.RouteIndex(choice)]);
  Work work;
  for (const op::ExpertLinear& linear : use.op.linears) {
    const int64_t bytes = use.operands->binding(linear.weights).buffer->description().bytes;
    work.bytes += static_cast<double>(bytes) / shape.experts * std::ssize(used);
    work.operations += 2.0 * choices * shape.columns * shape.depth;
  }
  return work;
}

}  // namespace

absl::StatusOr<ExpertKernel> ChooseExpertKernel(const Queue& queue, const Program& program,
                                                const KernelJob& job,
                                                std::span<const ExpertUse> uses,
                                                const LibraryMatmul& library,
                                                KernelChoices& choices) {
  const op::FusedExpertLinear& op = uses[0].op;
  const ExpertShape shape(uses[0].operands->graph(), op.linears[0]);
  const std::vector<float> random_routes = RandomRoutes(shape, job.rows);
  const Work work = WorkOf(uses[0], shape, random_routes);
  uses = uses.first(UsesToTime(queue, work, uses.size()));
  for (const auto& [operands, own] : uses) {
    RETURN_IF_ERROR(FillWithProbes(queue, operands->Output(own.linears[0].x), job.rows));
    RETURN_IF_ERROR(CopyAndWait(AddressOf(operands->binding(own.linears[0].routes)),
                                random_routes.data(), std::span(random_routes).size_bytes(),
                                cudaMemcpyHostToDevice, queue.stream));
  }
  ASSIGN_OR_RETURN(const DeviceMemory step, StepOfRows(queue, job.rows));
  const LaunchContext context = {
      queue, program, library, reinterpret_cast<DeviceStep*>(step.get()), {job.rows, job.rows}};

  const std::vector<ExpertKernel> kernels = ExpertKernels(*uses[0].operands, op, job.rows);
  const SlotId result = op.result();
  const Operands in_f32 = uses[0].operands->WithF32({&result, 1});
  const OutputRows out = in_f32.Output(result);
  const auto digest = [&](int i) {
    return DigestOf(queue, {&out, 1}, job.rows,
                    [&] { return LaunchExperts(context, in_f32, op, kernels[i]); });
  };
  const auto microseconds = [&](int i) -> absl::StatusOr<double> {
    ASSIGN_OR_RETURN(const double all, MicrosecondsOf(queue, [&] {
                       for (const ExpertUse& use : uses) {
                         RETURN_IF_ERROR(LaunchExperts(context, *use.operands, use.op, kernels[i]));
                       }
                       return absl::OkStatus();
                     }));
    return all / std::ssize(uses);
  };
  Candidates candidates = {.work = work,
                           .digest = digest,
                           .microseconds = microseconds,
                           .runs_per_timing = kTimingRuns * static_cast<int>(uses.size())};
  for (const ExpertKernel& kernel : kernels) candidates.names.push_back(kernel.name);
  ASSIGN_OR_RETURN(const int chosen, choices.Choose(job, candidates));
  return kernels[chosen];
}

}  // namespace reprise::cuda
