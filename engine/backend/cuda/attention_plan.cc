#include "engine/backend/cuda/attention_plan.h"

#include <algorithm>

#include "engine/base/arithmetic.h"

namespace reprise::cuda {
namespace {

// With this many tasks each, blocks end at nearly the same time.
constexpr int kTasksPerBlock = 4;

int ChunksThrough(int position) { return position / kChunkPositions + 1; }
int ChunksOf(const AttentionTask& task) { return task.end_chunk - task.first_chunk; }

void AddWholeTasks(const StepBatch::Span& span, int group, std::vector<AttentionTask>& tasks) {
  for (int first = 0; first < span.rows * group; first += kTaskQueries) {
    const int queries = std::min(kTaskQueries, span.rows * group - first);
    tasks.push_back(
        {.first_row = span.first_row,
         .first_query = first,
         .queries = queries,
         .first_chunk = 0,
         .end_chunk = ChunksThrough(span.first_position + (first + queries - 1) / group),
         .first_partial = AttentionTask::kWhole});
  }
}

// Cuts plan.tasks[index], which has all of a span's rows, into tasks of `length` chunks.
void Split(int index, int rows, int length, int first_partial, AttentionPlan& plan) {
  AttentionTask piece = plan.tasks[index];
  const int chunks = piece.end_chunk;
  piece.first_partial = first_partial;
  piece.partials_per_row = chunks;
  for (piece.first_chunk = 0; piece.first_chunk < chunks; piece.first_chunk += length) {
    piece.end_chunk = std::min(chunks, piece.first_chunk + length);
    (piece.first_chunk == 0 ? plan.tasks[index] : plan.tasks.emplace_back()) = piece;
  }
  for (int row = 0; row < rows; ++row) {
    plan.folds.push_back(
        {piece.first_row + row, first_partial + row * chunks + length - 1, chunks - length + 1});
  }
}

}  // namespace

int MaxPartials(const StepLimits& limits) {
  return std::min<int64_t>(4096, MaxFolds(limits.rows) * CeilDiv(limits.context, kChunkPositions));
}

int MaxFolds(int rows) { return std::min(rows, 128); }

int MaxAttentionTasks(const AttentionGeometry& geometry, const StepLimits& limits) {
  return limits.rows * geometry.group / kTaskQueries + limits.sequences + MaxPartials(limits);
}

void PlanAttention(const AttentionGeometry& geometry, const StepLimits& limits,
                   const StepBatch& batch, AttentionPlan& plan) {
  plan.tasks.clear();
  plan.folds.clear();
  if (geometry.kv_heads == 0) return;
  for (const StepBatch::Span& span : batch.spans) AddWholeTasks(span, geometry.group, plan.tasks);

  int64_t chunks = 0;
  for (const AttentionTask& task : plan.tasks) chunks += ChunksOf(task) * geometry.kv_heads;
  const int length = CeilDiv(chunks, kTasksPerBlock * geometry.blocks);

  // A sequence with few rows and a long past would keep a few blocks busy and the rest idle.
  int index = 0;
  int partials = 0;
  for (const StepBatch::Span& span : batch.spans) {
    const int tasks = CeilDiv(span.rows * geometry.group, kTaskQueries);
    const int needed = span.rows * ChunksOf(plan.tasks[index]);
    if (tasks == 1 && ChunksOf(plan.tasks[index]) > length &&
        partials + needed <= MaxPartials(limits) &&
        std::ssize(plan.folds) + span.rows <= MaxFolds(batch.rows())) {
      Split(index, span.rows, length, partials, plan);
      partials += needed;
    }
    index += tasks;
  }
  std::ranges::sort(plan.tasks, std::greater(), ChunksOf);
}

}  // namespace reprise::cuda
