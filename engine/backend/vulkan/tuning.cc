#include "engine/backend/vulkan/tuning.h"

#include <algorithm>
#include <map>
#include <string>
#include <tuple>

#include "engine/backend/gpu/buckets.h"
#include "engine/backend/vulkan/stopwatch.h"

namespace reprise::vulkan {
namespace {

constexpr int64_t kCopyBytes = int64_t{256} << 20;

bool HaveSameSlots(const Matmul& a, const Matmul& b) {
  const auto weights = [](const Matmul::Product& product) { return product.first.weights; };
  return std::ranges::equal(a.products, b.products, {}, weights, weights);
}

// If several ops have one job, the first stands for them all.
std::map<KernelJob, MatmulUses> JobsOf(const Features& features, const Program& program) {
  std::map<KernelJob, MatmulUses> jobs;
  for (const auto& [index, bindings] : program.replays) {
    const Graph& graph = program.graphs[index];
    for (const Op& op : graph.ops) {
      for (const Matmul& matmul : MatmulsOf(features, graph, bindings, op)) {
        const std::string description = Describe(graph, matmul);
        for (const int rows : PaddedSizes(program.limits.RowsOf(graph[matmul.input]))) {
          MatmulUses& uses =
              jobs.try_emplace({description, rows}, MatmulUses{&graph, &op, matmul}).first->second;
          if (uses.op == &op && HaveSameSlots(uses.matmul, matmul))
            uses.replays.push_back(&bindings);
        }
      }
    }
  }
  return jobs;
}

// With the fewest rows first.
std::vector<KernelJob> InOrder(const std::map<KernelJob, MatmulUses>& jobs) {
  std::vector<KernelJob> all;
  all.reserve(jobs.size());
  for (const auto& [job, uses] : jobs) all.push_back(job);
  std::ranges::sort(all, {}, [](const KernelJob& job) { return std::tie(job.rows, job.op); });
  return all;
}

// Vulkan has no library of matmuls to measure, so the fastest of our own stands for the limit. Only
// `inspect` needs the limits, so a card without room to measure them still starts.
absl::StatusOr<CardLimits> MeasureLimits(Device& device, const KernelReport& report) {
  const absl::StatusOr<double> copy_rate = CopyRateOf(device, kCopyBytes);
  if (absl::IsResourceExhausted(copy_rate.status())) return CardLimits();
  RETURN_IF_ERROR(copy_rate.status());
  CardLimits limits = {*copy_rate, report.limits.operations_per_microsecond};
  for (const auto& [job, choice] : report.entries) {
    if (!choice) continue;
    limits.operations_per_microsecond =
        std::max(limits.operations_per_microsecond, choice->work.operations / choice->microseconds);
  }
  return limits;
}

}  // namespace

std::vector<KernelJob> KernelJobsOf(const Features& features, const Program& program) {
  return InOrder(JobsOf(features, program));
}

absl::StatusOr<ChosenKernels> ChooseKernels(const CardAccess& card, const Program& program,
                                            const TuningOptions& options, KernelChoices& choices) {
  const std::map<KernelJob, MatmulUses> jobs = JobsOf(card.device.card().features, program);
  const std::vector<KernelJob> order = InOrder(jobs);
  choices.AllowTiming(IsWorthTiming(program, options.min_timed_bytes) ? std::ssize(order) : 0);
  ChosenKernels chosen;
  for (const KernelJob& job : order) {
    const MatmulUses& uses = jobs.at(job);
    const std::vector<MatmulKernel> kernels = KernelsFor(card.device.card(), uses.matmul, job.rows);
    if (options.choose) {
      chosen.emplace(job, kernels.at(options.choose(job, kernels)));
    } else {
      ASSIGN_OR_RETURN(const int index, ChooseByTrial(card, program, job, uses, kernels, choices));
      chosen.emplace(job, kernels[index]);
    }
  }
  if (choices.has_unsaved_choices()) {
    ASSIGN_OR_RETURN(const CardLimits limits, MeasureLimits(card.device, choices.Report(order)));
    choices.Save(limits);
  }
  return chosen;
}

}  // namespace reprise::vulkan
