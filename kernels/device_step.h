// The description of one step that GPU kernels read. A CUDA graph or a Vulkan command buffer fixes
// kernel arguments when it is recorded, so everything that changes between steps lives in one
// buffer at a fixed address: a DeviceStep, followed by the arrays that it refers to. The host fills
// that buffer with one copy before each step, but may send the masks later.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/delta_net.h"
#include "kernels/sampling.h"

namespace reprise {

// The token positions in one page of the KV cache.
inline constexpr int kPagePositions = 16;
// Attention reads a sequence's positions in chunks of this length, starting at position 0. The
// chunks do not depend on the batch, so neither do the bits of a result.
inline constexpr int kChunkPositions = 128;
// The most queries in one AttentionTask, which one thread block computes. A query is one head of
// one row.
inline constexpr int kTaskQueries = 64;
// The most kinds of attention op in one program, which differ in their heads or their window.
inline constexpr int kMaxAttentionGeometries = 4;

// One token position in the step.
struct StepRow {
  int32_t token;  // A token id, or ~i to stand for sample i of the previous step.
  int32_t position;
  int32_t first_page;  // Where the sequence's page table starts in `pages` and `window_pages`.
  int32_t adapter;     // Or kNoAdapter.
};

// A row to sample from: the device's form of StepBatch::Output, which describes the fields. The
// `first_` fields index `seen`, `biases` and `masks` of the DeviceStep.
struct StepOutput {
  int32_t row;
  int32_t first_seen;
  int32_t seen_count;
  int32_t given_token;
  SamplingSettings settings;
  int32_t first_bias;
  int32_t bias_count;
  int32_t first_mask_word;
};

// A range of one sequence's queries against a range of its chunks, computed once for each KV head.
// When a query's chunks are split over several tasks, each task stores partials (the maximum score,
// sum of weights and weighted values of some chunks), and a FoldTask combines them.
struct AttentionTask {
  static constexpr int32_t kWhole = -1;

  int32_t first_row;  // The sequence's first row in the step.
  // Queries are numbered from first_row, row by row, over the query heads that share one KV head.
  int32_t first_query;
  int32_t queries;
  int32_t first_chunk;
  int32_t end_chunk;
  // The first chunk that any of these queries sees. It is 0 unless there is a sliding window.
  int32_t base_chunk;
  // kWhole if the task covers all of its queries' chunks, and so writes final results. Otherwise
  // the partial of chunk base_chunk + c for the sequence's row r has the index first_partial + r *
  // partials_per_row + c. A task that starts at base_chunk folds its own chunks into one partial,
  // and stores it at the index of its last chunk.
  int32_t first_partial;
  int32_t partials_per_row;
};

// Folds a range of partials, from left to right, into one row's attention result.
struct FoldTask {
  int32_t row;
  int32_t first_partial;
  int32_t partials;
};

// One sequence's rows, as the ops with states see them. The sequences' runs (see StateUse) follow
// each other, so that a kernel can prepare the inputs of all their rows at once.
struct RecurrentSpan {
  int32_t first_row;
  int32_t rows;
  int32_t first_run_row;
  StateUse use;
};

// An array that follows the DeviceStep in its buffer.
template <typename T>
struct Section {
  int32_t offset;  // In bytes from the start of the DeviceStep.
  int32_t count;
};

// The work of every attention op of one geometry (see engine/backend/gpu/attention_plan.h).
struct AttentionSections {
  Section<AttentionTask> tasks;  // Longest first.
  Section<FoldTask> folds;
};

struct DeviceStep {
  Section<StepRow> rows;
  Section<StepOutput> outputs;
  Section<int32_t> pages;
  Section<int32_t> window_pages;  // The same section as `pages` if the batch has none.
  Section<SeenToken> seen;
  Section<LogitBias> biases;
  Section<uint32_t> masks;
  // Both are empty if the batch has no StateUses.
  Section<RecurrentSpan> recurrent_spans;
  Section<int32_t> run_rows;  // For each row of each run, an index into recurrent_spans.
  std::array<AttentionSections, kMaxAttentionGeometries> attention;  // By the geometry's index.
  // Two arrays that swap roles at each step. Both are null on Vulkan, which binds them as buffers.
  // On CUDA, Sample does nothing while `samples` is null, so that one graph can also run a step's
  // body alone.
  const SampledToken* previous_samples;
  SampledToken* samples;

  template <typename T>
  constexpr const T* operator[](const Section<T>& section) const {
    return static_cast<const T*>(At(section.offset));
  }

  // The page tables of a KvWrite or Attention with this window.
  constexpr const int32_t* PagesFor(int window) const {
    return (*this)[window > 0 ? window_pages : pages];
  }

  // The row's token id. The next step may already be in flight when a sample fails, so a failed
  // sample reads as token 0, which keeps that step's embedding lookup in bounds.
  constexpr int32_t TokenOf(const StepRow& row) const {
    if (row.token >= 0) return row.token;
    const int32_t token = previous_samples[~row.token].token;
    return token == SampledToken::kNotFinite ? 0 : token;
  }

 private:
  constexpr const void* At(int32_t offset) const {
    // NOLINTNEXTLINE(bugprone-casting-through-void): reinterpret_cast is not constexpr.
    return static_cast<const std::byte*>(static_cast<const void*>(this)) + offset;
  }
};

}  // namespace reprise
