// Paged attention on the tensor cores of any card, for prompt rows and generated rows alike, with
// heads of 64 or 128 values. attention.cuh has the arithmetic.
#include <algorithm>
#include <iterator>

#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/fp8_cache.cuh"

namespace reprise::cuda {
namespace {

// One HeadTask, on a block of kWarps warps. Shared memory holds the keys and values of kStages
// chunks. The more warps share a chunk, the less a prompt reads from the L2 cache.
//
// With an FP8 cache the stages hold codes. Those are widened to one F16 tile just before their use,
// which frees their stage at once.
template <int kHeadSize, int kWarps, int kStages, KvCacheType kCache>
class AttentionBlock {
 public:
  using Tile = SharedTile<kChunkPositions, kHeadSize>;
  using Fp8Chunk = SharedFp8Page<kHeadSize>[kChunkPages];
  static constexpr bool kIsFp8 = kCache == KvCacheType::kFp8;
  static constexpr int kSharedBytes =
      kIsFp8 ? sizeof(Tile) + 2 * kStages * sizeof(Fp8Chunk) : 2 * kStages * sizeof(Tile);

  __device__ AttentionBlock(const AttentionArgs& args, const HeadTask& head_task)
      : args_(args), head_task_(head_task), task_(head_task.task), warp_(args, head_task) {}

  __device__ void Run() {
    const bool has_queries = Warp() * kWarpQueries < task_.queries;
    // Keys and values of earlier steps can load while the previous kernel is still running.
    if ((task_.first_chunk + kStages) * kChunkPositions > head_task_.first_position) {
      WaitForPreviousKernel();
    }
#pragma unroll 1
    for (int stage = 0; stage < kStages; ++stage) {
      LoadChunk(KvPool::kKeys, task_.first_chunk + stage);
      LoadChunk(KvPool::kValues, task_.first_chunk + stage);
    }
    WaitForPreviousKernel();
    if (has_queries) warp_.Load(queries_);

    // Later keys load while the values are in use, and later values while the keys are.
    for (int chunk = task_.first_chunk; chunk < task_.end_chunk; ++chunk) {
      typename State::Scores scores = {};
      Acquire(KvPool::kKeys, chunk);
      if (has_queries) Score(Shared(KvPool::kKeys, chunk), scores);
      Release(KvPool::kKeys, chunk);

      typename State::Weights weights =
          {};  // Left unset, they would keep their registers throughout.
      if (has_queries) warp_.Weigh(chunk, scores, weights);
      Acquire(KvPool::kValues, chunk);
      if (has_queries) FoldValues(Shared(KvPool::kValues, chunk), weights);
      Release(KvPool::kValues, chunk);
      if (has_queries) warp_.EndChunk(chunk);
    }
    if (has_queries) warp_.EndTask();
  }

 private:
  using State = WarpQueries<kHeadSize>;

  static constexpr int kWarpPages = kChunkPages / kWarps;

  __device__ static Tile& Shared(KvPool::Half half, int chunk) {
    return SharedMemory<Tile>()[kIsFp8 ? 0 : chunk % kStages * 2 + half];
  }
  __device__ static Fp8Chunk& SharedCodes(KvPool::Half half, int chunk) {
    return reinterpret_cast<Fp8Chunk*>(SharedMemory<Tile>() + 1)[chunk % kStages * 2 + half];
  }

  // Shared(half, chunk) may be read between Acquire and Release. One of the two refills the stage.
  __device__ void Acquire(KvPool::Half half, int chunk) const {
    WaitForCopies<2 * kStages - 1>();
    __syncthreads();
    if constexpr (kIsFp8) {
#pragma unroll 1
      for (int page = Warp() * kWarpPages; page < (Warp() + 1) * kWarpPages; ++page) {
        const int place = page * kPagePositions;
        SharedCodes(half, chunk)[page].Widen(
            Shared(half, chunk), place, head_task_.SeenInPage(chunk * kChunkPositions + place));
      }
      __syncthreads();
      LoadChunk(half, chunk + kStages);
    }
  }

  __device__ void Release(KvPool::Half half, int chunk) const {
    __syncthreads();  // With FP8, it only keeps the compiler from a schedule that spills.
    if constexpr (!kIsFp8) LoadChunk(half, chunk + kStages);
  }

  __device__ void LoadChunk(KvPool::Half half, int chunk) const
    requires(kIsFp8)
  {
    if (chunk < task_.end_chunk) {
      const int first_position = chunk * kChunkPositions + Warp() * kWarpPages * kPagePositions;
      int pages[kWarpPages];
#pragma unroll
      for (int p = 0; p < kWarpPages; ++p)
        pages[p] = head_task_.PageAt(first_position + p * kPagePositions);
#pragma unroll
      for (int p = 0; p < kWarpPages; ++p) {
        SharedCodes(half, chunk)[Warp() * kWarpPages + p].Load(
            args_.pool.PageOfFp8(pages[p], head_task_.kv_head, half), kHeadSize, 0,
            head_task_.SeenInPage(first_position + p * kPagePositions));
      }
    }
    CommitCopies();
  }

  __device__ void LoadChunk(KvPool::Half half, int chunk) const
    requires(!kIsFp8)
  {
    if (chunk < task_.end_chunk) {
      const int first_place = Warp() * kWarpPages * kPagePositions;
      const int first_position = chunk * kChunkPositions + first_place;
      const uint16_t* pages[kWarpPages];
#pragma unroll
      for (int p = 0; p < kWarpPages; ++p) {
        pages[p] = args_.pool.Page(head_task_.PageAt(first_position + p * kPagePositions),
                                   head_task_.kv_head, half);
      }
#pragma unroll
      for (int p = 0; p < kWarpPages; ++p) {
#pragma unroll
        for (int first = 0; first < kPagePositions * Tile::kRowPieces; first += kWarpSize) {
          const int place = p * kPagePositions + (first + Lane()) / Tile::kRowPieces;
          CopyAsync(Shared(half, chunk).Piece(first_place + place, Lane() % Tile::kRowPieces),
                    pages[p] + (first + Lane()) * kPieceValues,
                    head_task_.Sees(first_position + place));
        }
      }
    }
    CommitCopies();
  }

  __device__ void Score(Tile& tile, typename State::Scores& scores) const {
#pragma unroll
    for (int d = 0; d < kHeadSize / 16; ++d) {
#pragma unroll
      for (int p = 0; p < kChunkPositions / 8; p += 2) {
        uint32_t keys[4];
        LoadTiles(keys, tile.Piece(8 * (p + Lane() / 16) + Lane() % 8, 2 * d + Lane() / 8 % 2));
        MultiplyTiles<Encoding::kF16>(scores[p], queries_[d / 4][d % 4], keys[0], keys[1]);
        MultiplyTiles<Encoding::kF16>(scores[p + 1], queries_[d / 4][d % 4], keys[2], keys[3]);
      }
    }
  }

  __device__ void FoldValues(Tile& tile, const typename State::Weights& weights) {
    constexpr int kTiles = 4;
#pragma unroll
    for (int first = 0; first < kHeadSize / 8; first += kTiles) {
      float columns[kTiles][4] = {};
#pragma unroll
      for (int p = 0; p < kChunkPositions / 16; ++p) {
#pragma unroll
        for (int d = 0; d < kTiles; d += 2) {
          uint32_t values[4];
          LoadTilesTransposed(values, tile.Piece(16 * p + Lane() % 16, first + d + Lane() / 16));
          MultiplyTiles<Encoding::kF16>(columns[d], weights[p / 4][p % 4], values[0], values[1]);
          MultiplyTiles<Encoding::kF16>(columns[d + 1], weights[p / 4][p % 4], values[2],
                                        values[3]);
        }
      }
      warp_.FoldColumns(first, columns);
    }
  }

  const AttentionArgs& args_;
  const HeadTask& head_task_;
  const AttentionTask& task_;
  State warp_;
  typename State::Queries queries_ = {};
};

// A multiprocessor has the registers for this many warps of attention.
constexpr int kResidentWarps = 8;

template <int kHeadSize, int kWarps, int kStages, KvCacheType kCache>
__global__ void __launch_bounds__(kWarps* kWarpSize, kResidentWarps / kWarps)
    AttentionTasksKernel(const __grid_constant__ AttentionArgs args) {
  ForEachHeadTask(args, [&](const HeadTask& head_task) {
    AttentionBlock<kHeadSize, kWarps, kStages, kCache>(args, head_task).Run();
  });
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
  const Section<FoldTask>& folds = step.attention[args.geometry].folds;
  if (index >= folds.count || column >= args.out.width) return WaitForPreviousKernel();
  const FoldTask task = step[folds][index];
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
  const float scale = ResultScale(args, column / head_size, total);
  StorePair(args.out, task.row, column, pair.x * scale, pair.y * scale);
}

template <int kWarps, int kStages, KvCacheType kCache = KvCacheType::kF16>
void AddKernel(const Queue& queue, int head_size, std::vector<AttentionKernel>& kernels) {
  const int shared_bytes = head_size == 64
                               ? AttentionBlock<64, kWarps, kStages, kCache>::kSharedBytes
                               : AttentionBlock<128, kWarps, kStages, kCache>::kSharedBytes;
  if (shared_bytes > queue.shared_bytes) return;
  const int blocks = kResidentWarps / kWarps * queue.multiprocessors;
  const auto launch = [=](const Queue& on, const AttentionArgs& args) {
    return Launch(on,
                  head_size == 64 ? AttentionTasksKernel<64, kWarps, kStages, kCache>
                                  : AttentionTasksKernel<128, kWarps, kStages, kCache>,
                  dim3(blocks), kWarps * kWarpSize, shared_bytes, args);
  };
  kernels.push_back({"mma " + TileName(kWarps * kWarpQueries, kChunkPositions, 2 * kStages), launch,
                     kWarps * kWarpQueries, blocks});
}

}  // namespace

std::vector<AttentionKernel> AttentionKernels(const Queue& queue, int head_size,
                                              KvCacheType cache) {
  if (IsWideHead(head_size)) return {WideHeadsKernel(queue, head_size, cache)};
  std::vector<AttentionKernel> kernels;
  if (cache == KvCacheType::kFp8) {
    // Two stages of codes fit on every card. Hopper's kernel has no step in which to widen them.
    AddKernel<kTaskQueries / kWarpQueries, 1, KvCacheType::kFp8>(queue, head_size, kernels);
    AddKernel<8, 2, KvCacheType::kFp8>(queue, head_size, kernels);
    return kernels;
  }
  AddKernel<kTaskQueries / kWarpQueries, 1>(queue, head_size, kernels);
  AddKernel<8, 1>(queue, head_size, kernels);
  AddKernel<8, 2>(queue, head_size, kernels);
#ifndef REPRISE_NO_HOPPER_CODE
  if (queue.is_hopper)
    std::ranges::move(HopperAttentionKernels(queue), std::back_inserter(kernels));
#endif
  return kernels;
}

cudaError_t FoldPartials(const Queue& queue, const AttentionArgs& args) {
  const dim3 grid(CountTiles(args.out.width / 2, kFoldThreads), args.max_folds);
  return Launch(queue, FoldKernel, grid, kFoldThreads, 0, args);
}

}  // namespace reprise::cuda
