// What all the attention kernels share, and so why they give the same bits.
//
// Each chunk of positions is reduced to (maximum, sum, output) from a fresh state, and Fold joins
// the chunks from left to right. A task (see kernels/device_step.h) that has all of its sequence's
// chunks folds them in registers. When a sequence is split among tasks, the first task stores the
// fold of its chunks, the others store each chunk, and FoldPartials folds those partials. Both ways
// do the same arithmetic. A sliding window does not move chunk boundaries: a chunk that a row
// cannot see is empty for that row. A sink is folded in last, just before the division by the sum.
//
// The kernels differ only in how many queries share a chunk, how the chunk reaches shared memory,
// and which instruction multiplies.
#pragma once

#include "kernels/cuda/common.cuh"

namespace reprise::cuda {

inline constexpr int kWarpQueries = 16;
inline constexpr int kChunkPages = kChunkPositions / kPagePositions;

// The candidates that attention_hopper.cu and attention_wide.cu contribute to AttentionKernels.
std::vector<AttentionKernel> HopperAttentionKernels(const Queue& queue);
AttentionKernel WideHeadsKernel(const Queue& queue, int head_size, KvCacheType cache);

// The earliest position that a row sees. A window of 0 has no limit.
__device__ inline int FirstSeen(const AttentionArgs& args, int position) {
  return max(args.window > 0 ? position - args.window + 1 : 0, args.first_position);
}

// The running state of a softmax, in base 2. The initial maximum is finite, so that folding two
// empty states gives no NaN.
struct Softmax {
  float maximum = -1e30F;
  float sum = 0;
};

// Joins a chunk to the total so far. An empty total or chunk leaves the other exactly as it is.
class Fold {
 public:
  Fold() = default;
  __device__ Fold(Softmax& total, const Softmax& chunk) {
    const float maximum = fmaxf(total.maximum, chunk.maximum);
    total_scale_ = FastExp2(total.maximum - maximum);
    chunk_scale_ = FastExp2(chunk.maximum - maximum);
    total = {maximum, (*this)(total.sum, chunk.sum)};
  }

  __device__ float operator()(float total, float chunk) const {
    return fmaf(total, total_scale_, chunk * chunk_scale_);
  }

 private:
  float total_scale_ = 1;
  float chunk_scale_ = 0;
};

// What a head's output is multiplied by, once all of its chunks are folded. A sink is a chunk of
// one position, whose value is zero.
__device__ inline float ResultScale(const AttentionArgs& args, int head, Softmax total) {
  const Fold fold = args.sinks != nullptr ? Fold(total, {args.sinks[head] * kLog2E, 1}) : Fold();
  return fold(1, 0) / total.sum;
}

__device__ inline float2* PartialOf(const AttentionArgs& args, int partial, int head) {
  const int64_t at = (int64_t{partial} * args.heads + head) * PartialFloats(args.pool.head_size);
  return reinterpret_cast<float2*>(args.partials + at);
}

// One task for one KV head: what a block works on at a time.
struct HeadTask {
  __device__ HeadTask(const AttentionArgs& args, const AttentionTask& whole, int head)
      : task(whole), kv_head(head), group(args.heads / args.pool.heads) {
    const DeviceStep& step = *args.step;
    const StepRow first = step[step.rows][task.first_row];
    first_position = first.position;
    pages = step.PagesFor(args.window) + first.first_page;
    start_position = FirstSeen(args, first.position + task.first_query / group);
    end_position = first.position + (task.first_query + task.queries - 1) / group + 1;
  }

  // Keys and values at positions that no query sees must reach the tensor cores as zeros, because
  // the cache may hold NaN there.
  __device__ bool Sees(int position) const {
    return position >= start_position && position < end_position;
  }

  // A bit for each position of the page from `first` that Sees accepts.
  __device__ uint32_t SeenInPage(int first) const {
    const auto before = [&](int position) {
      return (1U << min(max(position - first, 0), kPagePositions)) - 1;
    };
    return before(end_position) & ~before(start_position);
  }

  // Past the last position, the last page.
  __device__ int PageAt(int position) const {
    return pages[min(position, end_position - 1) / kPagePositions];
  }

  const AttentionTask& task;  // Not a copy, for which the kernels have no registers to spare.
  int kv_head;
  int group;           // Query heads per KV head.
  int first_position;  // Of the sequence's first row in the step.
  int start_position;
  int end_position;
  const int32_t* pages;
};

// Calls run(HeadTask) for this block's share of the step's tasks.
template <typename Run>
__device__ void ForEachHeadTask(const AttentionArgs& args, Run run) {
  const DeviceStep& step = *args.step;
  const Section<AttentionTask>& tasks = step.attention[args.geometry].tasks;
  const int items = tasks.count * args.pool.heads;
  const int blocks = gridDim.x;
  // Tasks are sorted longest first. Dealing them to the blocks in alternating directions balances
  // the load.
  for (int round = 0; round * blocks < items; ++round) {
    const int item = round * blocks + (round % 2 == 0 ? blockIdx.x : blocks - 1 - blockIdx.x);
    if ((round + 1) * blocks >= items) ReleaseNextKernel();
    if (item >= items) break;
    run(HeadTask(args, step[tasks][item / args.pool.heads], item % args.pool.heads));
  }
}

// The state of one warp's 16 queries, in MultiplyTiles' layouts: a thread holds parts of two
// queries. For each chunk, a kernel multiplies `queries` by the keys and calls Weigh, multiplies
// the weights by the values and calls FoldColumns, and calls EndChunk. Last, it calls EndTask.
//
// kSharers consecutive warps have the same queries, and take turns to own 16 columns of the head. A
// warp loads only its own columns of the queries, and holds only those of the output.
template <int kHeadSize, int kSharers = 1>
class WarpQueries {
 public:
  static constexpr int kOwnTiles = kHeadSize / kSharers / 8;  // Of 8 columns.

  // Left operands are in groups of four tensor-core steps, or 64 terms.
  using Queries = uint32_t[kOwnTiles / 8][4][4];
  using Weights = uint32_t[kChunkPositions / 64][4][4];
  using Scores = float[kChunkPositions / 8][4];

  __device__ WarpQueries(const AttentionArgs& args, const HeadTask& head_task)
      : args_(args), head_task_(head_task), task_(head_task.task) {}

  __device__ void Load(Queries& queries) const {
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const Query query = ThreadQuery(which);
      const int64_t head = int64_t{task_.first_row + query.row} * args_.heads + query.head;
      const auto* pairs = reinterpret_cast<const float2*>(args_.query + head * kHeadSize);
#pragma unroll
      for (int i = 0; i < kOwnTiles; ++i) {
        const float2 pair = pairs[ThreadPair(i)];
        queries[i / 8][i / 2 % 4][i % 2 * 2 + which] = RoundPair<Encoding::kF16>(pair.x, pair.y);
      }
    }
  }

  // Turns the scores into weights relative to the chunk's own maximum.
  __device__ void Weigh(int chunk, Scores& scores, Weights& weights) {
    if (!AllQueriesSeeAllOf(chunk)) Mask(chunk, scores);
    const float scale = args_.scale * kLog2E;
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      Softmax own;
#pragma unroll
      for (int i = 0; i < kChunkPositions / 4; ++i) {
        float& score = scores[i / 2][2 * which + i % 2];
        score *= scale;
        own.maximum = fmaxf(own.maximum, score);
      }
      own.maximum = WarpReduce<4>(own.maximum, Max());
#pragma unroll
      for (int p = 0; p < kChunkPositions / 8; ++p) {
        const float a = FastExp2(scores[p][2 * which] - own.maximum);
        const float b = FastExp2(scores[p][2 * which + 1] - own.maximum);
        own.sum += a + b;
        weights[p / 8][p / 2 % 4][p % 2 * 2 + which] = RoundPair<Encoding::kF16>(a, b);
      }
      own.sum = WarpReduce<4>(own.sum, Plus());
      folds_[which] = Fold(softmax_[which], own);
    }
  }

  // Folds in the chunk's output for the own tiles from `first_tile`. The output comes a
  // few tiles at a time, because all of it would not fit in the registers.
  template <int kTiles>
  __device__ void FoldColumns(int first_tile, const float (&columns)[kTiles][4]) {
#pragma unroll
    for (int i = 0; i < 4 * kTiles; ++i) {
      float& total = output_[first_tile + i / 4][i % 4];
      total = folds_[i % 4 / 2](total, columns[i / 4][i % 4]);
    }
  }

  // Stores a partial, if one is due after this chunk.
  __device__ void EndChunk(int chunk) {
    const bool keeps_folding = task_.first_chunk == task_.base_chunk && chunk + 1 < task_.end_chunk;
    if (!IsWhole() && !keeps_folding) MoveToPartials(chunk - task_.base_chunk);
  }

  __device__ void EndTask() const {
    if (IsWhole()) StoreResults();
  }

 private:
  struct Query {
    bool live;
    int row;  // Counted from the sequence's first in the step.
    int head;
  };

  __device__ bool IsWhole() const { return task_.first_partial == AttentionTask::kWhole; }

  // Which of the head's pairs of columns this thread has in one of the warp's own tiles.
  __device__ static int ThreadPair(int tile) {
    return (tile / 2 * kSharers + Warp() % kSharers) * 8 + tile % 2 * 4 + Lane() % 4;
  }

  // The first or second of this thread's two queries. Past the task's end, the last query is
  // repeated and its results are dropped.
  __device__ Query ThreadQuery(int which) const {
    const int index = Warp() / kSharers * kWarpQueries + 8 * which + Lane() / 4;
    const int query = task_.first_query + min(index, task_.queries - 1);
    const int group = head_task_.group;
    return {index < task_.queries, query / group, head_task_.kv_head * group + query % group};
  }

  __device__ bool AllQueriesSeeAllOf(int chunk) const {
    const int earliest_query = head_task_.first_position + task_.first_query / head_task_.group;
    return chunk * kChunkPositions >= FirstSeen(args_, head_task_.end_position - 1) &&
           (chunk + 1) * kChunkPositions <= earliest_query + 1;
  }

  // Hides from each query the positions after its own, and those before its window.
  __device__ void Mask(int chunk, Scores& scores) const {
    const int thread_start = chunk * kChunkPositions + Lane() % 4 * 2;
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const int position = head_task_.first_position + ThreadQuery(which).row;
      const int first = FirstSeen(args_, position) - thread_start;
      const int last = position - thread_start;
#pragma unroll
      for (int i = 0; i < kChunkPositions / 4; ++i) {
        const int place = i / 2 * 8 + i % 2;
        if (place < first || place > last) scores[i / 2][2 * which + i % 2] = -INFINITY;
      }
    }
  }

  __device__ void MoveToPartials(int chunk) {
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const Query query = ThreadQuery(which);
      float2* partial = PartialOf(
          args_, task_.first_partial + query.row * task_.partials_per_row + chunk, query.head);
      if (query.live && ThreadPair(0) == 0) {
        partial[kHeadSize / 2] = make_float2(softmax_[which].maximum, softmax_[which].sum);
      }
      softmax_[which] = {};
#pragma unroll
      for (int d = 0; d < kOwnTiles; ++d) {
        float* pair = &output_[d][2 * which];
        if (query.live) partial[ThreadPair(d)] = make_float2(pair[0], pair[1]);
        pair[0] = pair[1] = 0;
      }
    }
  }

  __device__ void StoreResults() const {
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const Query query = ThreadQuery(which);
      if (!query.live) break;
      const float scale = ResultScale(args_, query.head, softmax_[which]);
#pragma unroll
      for (int d = 0; d < kOwnTiles; ++d) {
        StorePair(args_.out, task_.first_row + query.row,
                  query.head * kHeadSize + 2 * ThreadPair(d), output_[d][2 * which] * scale,
                  output_[d][2 * which + 1] * scale);
      }
    }
  }

  const AttentionArgs& args_;
  const HeadTask& head_task_;
  const AttentionTask& task_;
  Softmax softmax_[2];
  Fold folds_[2];  // For the chunk that was last weighed.
  float output_[kOwnTiles][4] = {};
};

}  // namespace reprise::cuda
