#include "engine/backend/cuda/tuning.h"

#include <algorithm>

#include "engine/backend/cuda/attention_trial.h"
#include "engine/backend/cuda/card_limits.h"
#include "engine/backend/cuda/expert_trial.h"
#include "engine/backend/cuda/linear_trial.h"
#include "engine/base/status.h"

namespace reprise::cuda {
namespace {

// A program's jobs, and the ops that belong to them.
struct Jobs {
  std::vector<KernelJob> all;  // With the fewest rows first.
  std::map<KernelJob, std::vector<LinearUse>> linears;
  std::map<KernelJob, std::vector<ExpertUse>> experts;
  std::map<KernelJob, AttentionUse> attention;  // The first op of the job's geometry.
};

int HeadSizeOf(const AttentionUse& use) { return use.operands->width(use.op.pool); }

std::string DescribeAttention(const AttentionUse& use, int rows, const StepLimits& limits) {
  const auto& [operands, op] = use;
  return Cat("attention, ", operands->width(op.query) / HeadSizeOf(use), " heads of ",
             HeadSizeOf(use), " on ", operands->graph()[op.pool].shape.rows,
             op.window > 0 ? Cat(", window ", op.window) : "",
             operands->kv_cache_type() == KvCacheType::kFp8 ? ", fp8 cache, " : ", ",
             DescribeTypicalStep(rows, limits));
}

Jobs JobsOf(const Program& program, std::span<const Operands> replays) {
  Jobs jobs;
  for (const Operands& operands : replays) {
    for (const Op& op : operands.graph().ops) {
      if (const auto* attention = std::get_if<op::Attention>(&op)) {
        const AttentionUse use = {&operands, *attention};
        for (const int rows : PaddedSizes(program.limits.rows)) {
          jobs.attention.try_emplace({DescribeAttention(use, rows, program.limits), rows}, use);
        }
      }
      if (const auto experts = AsFusedExpertLinear(op)) {
        for (const int rows : PaddedSizes(program.limits.rows)) {
          jobs.experts[{DescribeExperts(operands, *experts), rows}].push_back(
              {&operands, *experts});
        }
      }
      const std::optional<op::FusedLinear> linear = AsFusedLinear(op);
      if (!linear) continue;
      const int most_rows = program.limits.RowsOf(operands.graph()[linear->input()]);
      for (const op::FusedLinear& piece : SplitByKernel(operands, *linear)) {
        const std::string description = DescribeLinear(operands, piece);
        for (const int rows : PaddedSizes(most_rows)) {
          jobs.linears[{description, rows}].push_back({&operands, piece});
        }
      }
    }
  }
  for (const auto& [job, uses] : jobs.linears) jobs.all.push_back(job);
  for (const auto& [job, uses] : jobs.experts) jobs.all.push_back(job);
  for (const auto& [job, use] : jobs.attention) jobs.all.push_back(job);
  std::ranges::stable_sort(jobs.all, {}, &KernelJob::rows);
  return jobs;
}

}  // namespace

std::vector<Operands> OperandsOf(const Program& program, KvCacheType kv_cache_type) {
  std::vector<Operands> replays;
  replays.reserve(program.replays.size());
  for (const auto& [graph, bindings] : program.replays) {
    replays.emplace_back(program.graphs[graph], bindings, kv_cache_type);
  }
  return replays;
}

std::vector<KernelJob> KernelJobsOf(const Program& program, KvCacheType kv_cache_type) {
  return JobsOf(program, OperandsOf(program, kv_cache_type)).all;
}

absl::StatusOr<ChosenKernels> ChooseKernels(const Queue& queue, const Program& program,
                                            std::span<const Operands> replays,
                                            LibraryMatmul& library, KernelChoices& choices) {
  ChosenKernels chosen;
  ASSIGN_OR_RETURN(chosen.geometries, FinestGeometriesOf(program.graphs));
  const Jobs jobs = JobsOf(program, replays);
  const bool is_worth_timing = IsWorthTiming(program, queue.l2_cache_bytes);
  choices.AllowTiming(is_worth_timing ? static_cast<int>(jobs.all.size()) : 0);
  for (const KernelJob& job : jobs.all) {
    const bool needs_trial = is_worth_timing || choices.Knows(job);
    if (const auto linear = jobs.linears.find(job); linear != jobs.linears.end()) {
      const std::vector<LinearUse>& uses = linear->second;
      ASSIGN_OR_RETURN(chosen.linears[job],
                       needs_trial ? ChooseRoute(queue, program, job, uses, library, choices)
                                   : OwnRoutes(queue, *uses[0].operands, uses[0].op, job.rows)[0]);
    } else if (const auto experts = jobs.experts.find(job); experts != jobs.experts.end()) {
      const std::vector<ExpertUse>& uses = experts->second;
      ASSIGN_OR_RETURN(chosen.experts[job],
                       needs_trial ? ChooseExpertKernel(queue, program, job, uses, library, choices)
                                   : ExpertKernels(*uses[0].operands, uses[0].op, job.rows)[0]);
    } else {
      const AttentionUse& use = jobs.attention.at(job);
      std::vector<AttentionKernel>& by_geometry = chosen.attention[job.rows];
      by_geometry.resize(chosen.geometries.size());
      const std::vector<AttentionKernel> kernels =
          AttentionKernels(queue, HeadSizeOf(use), use.operands->kv_cache_type());
      ASSIGN_OR_RETURN(
          by_geometry[GeometryIndexOf(chosen.geometries, use.operands->graph(), use.op)],
          needs_trial ? ChooseAttention(queue, program, job, use, kernels, library, choices)
                      : kernels[0]);
    }
  }
  if (choices.has_unsaved_choices()) {
    // Only `inspect` needs the limits, so a card without room to measure them still starts.
    const absl::StatusOr<CardLimits> limits = MeasureLimits(queue, library);
    if (!limits.ok() && !absl::IsResourceExhausted(limits.status())) return limits.status();
    choices.Save(limits.value_or(CardLimits()));
  }
  return chosen;
}

}  // namespace reprise::cuda
