#include "engine/backend/cuda/attention_trial.h"

#include <algorithm>

#include "engine/backend/cuda/trial.h"
#include "engine/backend/gpu/step_packer.h"
#include "engine/base/status.h"
#include "kernels/arithmetic.h"

namespace reprise::cuda {
namespace {

constexpr int kStreamPosition = 1000;
constexpr int kPromptPosition = 4090;
constexpr int kStreamsBesideAPrompt = 16;

// Probe values are large. Scores that differ little let every position affect the result.
constexpr float kProbeScoreScale = 1.0F / 256;

// A step of up to `rows` rows: a row for each stream if there can be so many, and otherwise a piece
// of a long prompt beside a few streams. Its pages count up from 0.
StepBatch TypicalStep(int rows, const StepLimits& limits) {
  StepBatch batch;
  const auto add_span = [&](int span_rows, int wanted_position) {
    const int position = std::min(wanted_position, limits.context - span_rows);
    batch.spans.push_back(
        {batch.rows(), span_rows, position, static_cast<int>(batch.pages.size())});
    batch.tokens.resize(batch.rows() + span_rows);
    for (int page = 0; page < CeilDiv(position + span_rows, kPageTokens); ++page) {
      batch.pages.push_back(static_cast<int>(batch.pages.size()));
    }
  };
  const int streams =
      rows <= limits.sequences ? rows : std::min(kStreamsBesideAPrompt, limits.sequences - 1);
  for (int i = 0; i < streams; ++i) add_span(1, kStreamPosition);
  if (streams < rows) add_span(std::min(rows - streams, limits.context), kPromptPosition);
  return batch;
}

Work WorkOf(const StepBatch& batch, const AttentionArgs& args) {
  const auto seen_of = [&](int positions) {
    return args.window > 0 ? std::min(positions, args.window) : positions;
  };
  const double position_bytes = static_cast<double>(args.pool.page_bytes()) / kPagePositions;
  Work work;
  for (const StepBatch::Span& span : batch.spans) {
    work.bytes += position_bytes * (seen_of(span.first_position + 1) + span.rows - 1);
    for (int row = 0; row < span.rows; ++row) {
      work.operations +=
          4.0 * args.heads * args.pool.head_size * seen_of(span.first_position + row + 1);
    }
  }
  return work;
}

class AttentionTrial {
 public:
  AttentionTrial(const Queue& queue, const Program& program, const AttentionGeometry& geometry,
                 int rows)
      : queue_(queue),
        geometry_(geometry),
        batch_(TypicalStep(rows, program.limits)),
        packer_({}, program.limits, {&geometry, 1}),
        host_step_(packer_.MaxBytes()) {}

  absl::Status Prepare(LaunchContext context, const AttentionUse& use) {
    ASSIGN_OR_RETURN(step_, AllocateDevice(packer_.MaxBytes()));
    context.step = reinterpret_cast<const DeviceStep*>(step_.get());
    const Operands operands = use.operands->WithF32({&use.op.out, 1});
    args_ = AttentionArgsOf(context, operands, use.op);
    args_.scale *= kProbeScoreScale;
    RETURN_IF_ERROR(FillWithProbes(queue_, operands.Output(use.op.query), batch_.rows()));

    // The trial has its own pool. Pages repeat once they have left the L2 cache.
    KvPool& pool = args_.pool;
    const int64_t page_bytes = pool.page_bytes();
    pool.pages = std::min<int64_t>(
        std::ssize(batch_.pages),
        kChunkPositions / kPagePositions + CeilDiv(3 * queue_.l2_cache_bytes, page_bytes));
    for (int32_t& page : batch_.pages) page %= pool.pages;
    ASSIGN_OR_RETURN(pool_, AllocateDevice(pool.pages * page_bytes));
    pool.data = reinterpret_cast<uint16_t*>(pool_.get());
    if (pool.type == KvCacheType::kFp8)
      return Launched(MakeFp8ProbePool(queue_.WithoutOverlap(), pool));
    const int page_values = page_bytes / sizeof(uint16_t);
    return FillWithProbes(queue_, {pool.data, page_values, Encoding::kF16}, pool.pages);
  }

  Work work() const { return WorkOf(batch_, args_); }

  absl::StatusOr<uint64_t> Digest(const AttentionKernel& kernel) {
    RETURN_IF_ERROR(SendStep(kernel));
    return DigestOf(queue_, {&args_.out, 1}, batch_.rows(),
                    [&] { return LaunchAttention(queue_, kernel, args_); });
  }

  absl::StatusOr<double> Microseconds(const AttentionKernel& kernel) {
    RETURN_IF_ERROR(SendStep(kernel));
    ASSIGN_OR_RETURN(const double microseconds, MicrosecondsOf(queue_, [&] {
                       for (int i = 0; i < kLaunchesPerGraph; ++i) {
                         RETURN_IF_ERROR(LaunchAttention(queue_, kernel, args_));
                       }
                       return absl::OkStatus();
                     }));
    return microseconds / kLaunchesPerGraph;
  }

  // A few, since one short launch would mostly time the start of a graph.
  static constexpr int kLaunchesPerGraph = 3;

 private:
  absl::Status SendStep(const AttentionKernel& kernel) {
    const AttentionGeometry geometry = GeometryOfKernel(geometry_, kernel);
    const int64_t bytes = packer_.Pack(batch_, {&geometry, 1}, {}, host_step_.data());
    return CopyAndWait(step_.get(), host_step_.data(), bytes, cudaMemcpyHostToDevice,
                       queue_.stream);
  }

  const Queue& queue_;
  const AttentionGeometry geometry_;
  StepBatch batch_;
  StepPacker packer_;
  std::vector<std::byte> host_step_;
  DeviceMemory step_;
  DeviceMemory pool_;
  AttentionArgs args_ = {};
};

}  // namespace

AttentionGeometry GeometryOfKernel(AttentionGeometry geometry, const AttentionKernel& kernel) {
  geometry.blocks = kernel.blocks;
  geometry.task_queries = kernel.task_queries;
  return geometry;
}

std::string DescribeTypicalStep(int rows, const StepLimits& limits) {
  if (rows <= limits.sequences)
    return Cat("streams at ", std::min(kStreamPosition, limits.context - 1));
  return Cat("a prompt at ", std::clamp(limits.context - rows, 0, kPromptPosition));
}

absl::StatusOr<AttentionKernel> ChooseAttention(const Queue& queue, const Program& program,
                                                const KernelJob& job, const AttentionUse& use,
                                                std::span<const AttentionKernel> kernels,
                                                const LibraryMatmul& library,
                                                KernelChoices& choices) {
  const AttentionKernel& finest =
      *std::ranges::min_element(kernels, {}, &AttentionKernel::task_queries);
  const AttentionGeometry geometry =
      GeometryOfKernel(GeometryOf(use.operands->graph(), use.op), finest);
  AttentionTrial trial(queue, program, geometry, job.rows);
  RETURN_IF_ERROR(trial.Prepare({queue, program, library, nullptr, {job.rows, 0}}, use));
  Candidates candidates = {.work = trial.work(),
                           .digest = [&](int i) { return trial.Digest(kernels[i]); },
                           .microseconds = [&](int i) { return trial.Microseconds(kernels[i]); },
                           .runs_per_timing = kTimingRuns * AttentionTrial::kLaunchesPerGraph};
  for (const AttentionKernel& kernel : kernels) candidates.names.push_back(kernel.name);
  ASSIGN_OR_RETURN(const int chosen, choices.Choose(job, candidates));
  return kernels[chosen];
}

}  // namespace reprise::cuda
