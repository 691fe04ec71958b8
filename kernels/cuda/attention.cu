// Paged attention on the tensor cores, for prompt rows and generated rows alike.
//
// Each chunk of positions is reduced to (maximum, sum, output) from a fresh state, and Fold joins
// the chunks from left to right. A task (see kernels/device_step.h) that has all of its sequence's
// chunks folds them in registers. When a sequence is split among tasks, the first task stores the
// fold of its chunks, the others store each chunk, and FoldKernel folds those partials. Both ways
// do the same arithmetic, so they give the same bits. A sliding window does not move chunk
// boundaries: a chunk that a row cannot see is empty for that row.
#include "kernels/cuda/common.cuh"

namespace reprise::cuda {
namespace {

constexpr int kWarpQueries = 16;
constexpr int kThreads = kTaskQueries / kWarpQueries * kWarpSize;
constexpr int kBlocksPerMultiprocessor = 2;
constexpr Encoding kF16 = Encoding::kF16;

// The earliest position that a row sees. A window of 0 has no limit.
constexpr int WindowStart(int position, int window) {
  return window > 0 && position >= window ? position - window + 1 : 0;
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
  float total_scale_;
  float chunk_scale_;
};

__device__ void StoreResult(const OutputRows& out, int row, int column, const Softmax& softmax,
                            float a, float b) {
  const float scale = 1.0F / softmax.sum;
  StorePair(out, row, column, a * scale, b * scale);
}

__device__ float2* PartialOf(const AttentionArgs& args, int partial, int head) {
  const int64_t at = (int64_t{partial} * args.heads + head) * PartialFloats(args.pool.head_size);
  return reinterpret_cast<float2*>(args.partials + at);
}

// One task for one KV head. Each warp takes 16 queries, and a thread holds parts of two of them.
template <int kHeadSize>
class AttentionBlock {
 public:
  using Tile = SharedTile<kChunkPositions, kHeadSize>;

  __device__ AttentionBlock(const AttentionArgs& args, const AttentionTask& task, int kv_head)
      : args_(args), task_(task), kv_head_(kv_head), group_(args.heads / args.pool.heads) {
    const DeviceStep& step = *args.step;
    const StepRow first = step[step.rows][task.first_row];
    first_position_ = first.position;
    pages_ = step[step.pages] + first.first_page;
    start_position_ = WindowStart(first.position + task.first_query / group_, args.window);
    end_position_ = first.position + (task.first_query + task.queries - 1) / group_ + 1;
  }

  __device__ void Run() {
    const bool has_queries = Warp() * kWarpQueries < task_.queries;
    const bool is_split = task_.first_partial != AttentionTask::kWhole;
    // Keys and values of earlier steps can load while the previous kernel is still running.
    if ((task_.first_chunk + 1) * kChunkPositions > first_position_) WaitForPreviousKernel();
    LoadChunk(KvPool::kKeys, task_.first_chunk);
    LoadChunk(KvPool::kValues, task_.first_chunk);
    WaitForPreviousKernel();
    if (has_queries) LoadQueries();

    // The next keys load while the values are in use, and the next values while the keys are.
    for (int chunk = task_.first_chunk; chunk < task_.end_chunk; ++chunk) {
      Scores scores = {};
      WaitForCopies<1>();
      __syncthreads();
      if (has_queries) Score(scores);
      __syncthreads();
      LoadChunk(KvPool::kKeys, chunk + 1);

      Weights weights;
      Softmax softmax[2];
      if (has_queries && IsCutByWindow(chunk)) MaskBeforeWindow(chunk, scores);
      if (has_queries) Exponentiate(chunk, scores, weights, softmax);
      WaitForCopies<1>();
      __syncthreads();
      if (has_queries) FoldValues(weights, softmax);
      __syncthreads();
      LoadChunk(KvPool::kValues, chunk + 1);
      const bool keeps_folding =
          task_.first_chunk == task_.base_chunk && chunk + 1 < task_.end_chunk;
      if (has_queries && is_split && !keeps_folding) MoveToPartials(chunk - task_.base_chunk);
    }
    if (has_queries && !is_split) StoreResults();
  }

 private:
  using Scores = float[kChunkPositions / 8][4];
  using Weights = uint32_t[kChunkPositions / 16][4];

  struct Query {
    bool live;
    int row;  // Counted from the sequence's first in the step.
    int head;
  };

  // The first or second of this thread's two queries. Past the task's end, the last query is
  // repeated and its results are dropped.
  __device__ Query ThreadQuery(int which) const {
    const int index = Warp() * kWarpQueries + 8 * which + Lane() / 4;
    const int query = task_.first_query + min(index, task_.queries - 1);
    return {index < task_.queries, query / group_, kv_head_ * group_ + query % group_};
  }

  __device__ static Tile& Shared(KvPool::Half half) { return SharedMemory<Tile>()[half]; }

  // Positions that no query sees become zeros: the cache may hold NaN there.
  __device__ void LoadChunk(KvPool::Half half, int chunk) const {
    constexpr int kWarpPages = kChunkPositions / kPagePositions / (kThreads / kWarpSize);
    if (chunk < task_.end_chunk) {
      const int first_place = Warp() * kWarpPages * kPagePositions;
      const int first_position = chunk * kChunkPositions + first_place;
      const uint16_t* pages[kWarpPages];
#pragma unroll
      for (int p = 0; p < kWarpPages; ++p) {
        const int position = min(first_position + p * kPagePositions, end_position_ - 1);
        pages[p] = args_.pool.Page(pages_[position / kPagePositions], kv_head_, half);
      }
#pragma unroll
      for (int p = 0; p < kWarpPages; ++p) {
#pragma unroll
        for (int first = 0; first < kPagePositions * Tile::kRowPieces; first += kWarpSize) {
          const int place = p * kPagePositions + (first + Lane()) / Tile::kRowPieces;
          const int position = first_position + place;
          CopyAsync(Shared(half).Piece(first_place + place, Lane() % Tile::kRowPieces),
                    pages[p] + (first + Lane()) * kPieceValues,
                    position >= start_position_ && position < end_position_);
        }
      }
    }
    CommitCopies();
  }

  __device__ void LoadQueries() {
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const Query query = ThreadQuery(which);
      const int64_t head = int64_t{task_.first_row + query.row} * args_.heads + query.head;
      const auto* pairs = reinterpret_cast<const float2*>(args_.query + head * kHeadSize);
#pragma unroll
      for (int i = 0; i < kHeadSize / 8; ++i) {
        const float2 pair = pairs[4 * i + Lane() % 4];
        queries_[i / 2][i % 2 * 2 + which] = RoundPair<kF16>(pair.x, pair.y);
      }
    }
  }

  __device__ void Score(Scores& scores) const {
#pragma unroll
    for (int d = 0; d < kHeadSize / 16; ++d) {
#pragma unroll
      for (int p = 0; p < kChunkPositions / 8; p += 2) {
        uint32_t keys[4];
        LoadTiles(keys, Shared(KvPool::kKeys)
                            .Piece(8 * (p + Lane() / 16) + Lane() % 8, 2 * d + Lane() / 8 % 2));
        MultiplyTiles<kF16>(scores[p], queries_[d], keys[0], keys[1]);
        MultiplyTiles<kF16>(scores[p + 1], queries_[d], keys[2], keys[3]);
      }
    }
  }

  __device__ bool IsCutByWindow(int chunk) const {
    return chunk * kChunkPositions < WindowStart(end_position_ - 1, args_.window);
  }

  __device__ void MaskBeforeWindow(int chunk, Scores& scores) const {
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const int first_visible =
          WindowStart(first_position_ + ThreadQuery(which).row, args_.window) -
          chunk * kChunkPositions - Lane() % 4 * 2;
#pragma unroll
      for (int i = 0; i < kChunkPositions / 4; ++i) {
        if (i / 2 * 8 + i % 2 < first_visible) scores[i / 2][2 * which + i % 2] = -INFINITY;
      }
    }
  }

  // Masks later positions, and turns the scores into weights relative to the chunk's own maximum.
  __device__ void Exponentiate(int chunk, Scores& scores, Weights& weights,
                               Softmax (&softmax)[2]) const {
    const float scale = args_.scale * 1.4426950408889634F;
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const int last_visible =
          first_position_ + ThreadQuery(which).row - chunk * kChunkPositions - Lane() % 4 * 2;
      auto& [maximum, sum] = softmax[which];
#pragma unroll
      for (int i = 0; i < kChunkPositions / 4; ++i) {
        float& score = scores[i / 2][2 * which + i % 2];
        score = i / 2 * 8 + i % 2 <= last_visible ? score * scale : -INFINITY;
        maximum = fmaxf(maximum, score);
      }
      maximum = WarpReduce<4>(maximum, Max());
#pragma unroll
      for (int p = 0; p < kChunkPositions / 8; ++p) {
        const float a = FastExp2(scores[p][2 * which] - maximum);
        const float b = FastExp2(scores[p][2 * which + 1] - maximum);
        sum += a + b;
        weights[p / 2][p % 2 * 2 + which] = RoundPair<kF16>(a, b);
      }
      sum = WarpReduce<4>(sum, Plus());
    }
  }

  // Multiplies the weights by the chunk's values and folds the result into output_. It works on a
  // slice of columns at a time, because the chunk's whole output would not fit in the registers.
  __device__ void FoldValues(const Weights& weights, const Softmax (&softmax)[2]) {
    constexpr int kSliceTiles = 4;
    const Fold folds[2] = {Fold(softmax_[0], softmax[0]), Fold(softmax_[1], softmax[1])};
#pragma unroll
    for (int first = 0; first < kHeadSize / 8; first += kSliceTiles) {
      float slice[kSliceTiles][4] = {};
#pragma unroll
      for (int p = 0; p < kChunkPositions / 16; ++p) {
#pragma unroll
        for (int d = 0; d < kSliceTiles; d += 2) {
          uint32_t values[4];
          LoadTilesTransposed(
              values, Shared(KvPool::kValues).Piece(16 * p + Lane() % 16, first + d + Lane() / 16));
          MultiplyTiles<kF16>(slice[d], weights[p], values[0], values[1]);
          MultiplyTiles<kF16>(slice[d + 1], weights[p], values[2], values[3]);
        }
      }
#pragma unroll
      for (int i = 0; i < 4 * kSliceTiles; ++i) {
        float& total = output_[first + i / 4][i % 4];
        total = folds[i % 4 / 2](total, slice[i / 4][i % 4]);
      }
    }
  }

  __device__ void MoveToPartials(int chunk) {
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const Query query = ThreadQuery(which);
      float2* partial = PartialOf(
          args_, task_.first_partial + query.row * task_.partials_per_row + chunk, query.head);
      if (query.live && Lane() % 4 == 0) {
        partial[kHeadSize / 2] = make_float2(softmax_[which].maximum, softmax_[which].sum);
      }
      softmax_[which] = {};
#pragma unroll
      for (int d = 0; d < kHeadSize / 8; ++d) {
        float* pair = &output_[d][2 * which];
        if (query.live) partial[4 * d + Lane() % 4] = make_float2(pair[0], pair[1]);
        pair[0] = pair[1] = 0;
      }
    }
  }

  __device__ void StoreResults() const {
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const Query query = ThreadQuery(which);
      if (!query.live) break;
#pragma unroll
      for (int d = 0; d < kHeadSize / 8; ++d) {
        StoreResult(args_.out, task_.first_row + query.row,
                    query.head * kHeadSize + 8 * d + Lane() % 4 * 2, softmax_[which],
                    output_[d][2 * which], output_[d][2 * which + 1]);
      }
    }
  }

  const AttentionArgs& args_;
  const AttentionTask task_;
  const int kv_head_;
  const int group_;  // Query heads per KV head.
  int first_position_;
  int start_position_;  // The task's queries see [start_position_, end_position_).
  int end_position_;
  const int32_t* pages_;
  uint32_t queries_[kHeadSize / 16][4] = {};
  Softmax softmax_[2];
  float output_[kHeadSize / 8][4] = {};
};

template <int kHeadSize>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    AttentionKernel(const __grid_constant__ AttentionArgs args) {
  const DeviceStep& step = *args.step;
  const int items = step.attention_tasks.count * args.pool.heads;
  const int blocks = gridDim.x;
  if (items <= blocks) ReleaseNextKernel();
  // Tasks are sorted longest first. Dealing them to the blocks in alternating directions balances
  // the load.
  for (int round = 0; round * blocks < items; ++round) {
    const int item = round * blocks + (round % 2 == 0 ? blockIdx.x : blocks - 1 - blockIdx.x);
    if ((round + 1) * blocks >= items) ReleaseNextKernel();
    if (item >= items) break;
    AttentionBlock<kHeadSize>(args, step[step.attention_tasks][item / args.pool.heads],
                              item % args.pool.heads)
        .Run();
  }
  WaitForPreviousKernel();
}

constexpr int kFoldThreads = 128;

// A thread folds one pair of columns of one row.
__global__ void __launch_bounds__(kFoldThreads)
    FoldKernel(const __grid_constant__ AttentionArgs args) {
  ReleaseNextKernel();
  const DeviceStep& step = *args.step;
  const int column = 2 * (blockIdx.x * kFoldThreads + threadIdx.x);
  const int index = blockIdx.y;
  if (index >= step.fold_tasks.count || column >= args.out.width) return WaitForPreviousKernel();
  const FoldTask task = step[step.fold_tasks][index];
  const int head_size = args.pool.head_size;
  WaitForPreviousKernel();

  constexpr int kBatch = 16;  // Partials loaded at once.
  Softmax total;
  float2 pair = make_float2(0, 0);
  for (int first = 0; first < task.partials; first += kBatch) {
    float2 softmaxes[kBatch];
    float2 outputs[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const float2* partial = PartialOf(
          args, task.first_partial + min(first + i, task.partials - 1), column / head_size);
      softmaxes[i] = partial[head_size / 2];
      outputs[i] = partial[column % head_size / 2];
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i >= task.partials) break;
      const Fold fold(total, {softmaxes[i].x, softmaxes[i].y});
      pair = make_float2(fold(pair.x, outputs[i].x), fold(pair.y, outputs[i].y));
    }
  }
  StoreResult(args.out, task.row, column, total, pair.x, pair.y);
}

template <int kHeadSize>
cudaError_t LaunchTasks(const Queue& queue, const AttentionArgs& args) {
  return Launch(queue, AttentionKernel<kHeadSize>, dim3(AttentionBlocks(queue)), kThreads,
                2 * sizeof(typename AttentionBlock<kHeadSize>::Tile), args);
}

}  // namespace

int AttentionBlocks(const Queue& queue) { return kBlocksPerMultiprocessor * queue.multiprocessors; }

cudaError_t Attention(const Queue& queue, const AttentionArgs& args) {
  const cudaError_t error =
      args.pool.head_size == 64 ? LaunchTasks<64>(queue, args) : LaunchTasks<128>(queue, args);
  if (error != cudaSuccess) return error;
  const dim3 grid(CountTiles(args.out.width / 2, kFoldThreads), args.max_folds);
  return Launch(queue, FoldKernel, grid, kFoldThreads, 0, args);
}

}  // namespace reprise::cuda
