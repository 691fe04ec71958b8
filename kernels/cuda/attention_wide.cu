// Paged attention for heads of 256 and 512 values. attention.cuh has the arithmetic.
//
// One warp lacks the registers for 16 such queries and their outputs, and shared memory lacks the
// room for a chunk's keys. So four warps share 16 queries, and a chunk passes through shared memory
// in slices of 64 values of each position: first the keys, then the values.
//
// Each of the four warps scores a quarter of the chunk's positions, adding over the whole head from
// left to right. The warps exchange their scores, and all compute the same weights. Each warp then
// computes a quarter of the columns of every slice of the output.
#include <type_traits>

#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/fp8_cache.cuh"

namespace reprise::cuda {
namespace {

constexpr int kSharers = 4;                              // Warps with the same queries.
constexpr int kTeams = kWideTaskQueries / kWarpQueries;  // Sets of sharers in a block.
constexpr int kThreads = kTeams * kSharers * kWarpSize;
constexpr int kSliceWidth = 16 * kSharers;
constexpr int kScoreTiles = kChunkPositions / 8;
constexpr int kOwnScoreTiles = kScoreTiles / kSharers;
static_assert(kTeams * kSharers == kChunkPages, "each warp loads one page of a slice");

using Slice = SharedTile<kChunkPositions, kSliceWidth>;

// With an FP8 cache the stages hold codes, and a slice is widened just before its use.
template <int kStages>
struct Fp8Slices {
  Slice widened;
  SharedFp8Page<kSliceWidth> pages[kStages][kChunkPages];
};

// A block's shared memory. The queries and scores are stored as the lanes hold them.
template <int kHeadSize, KvCacheType kCache>
struct WideStorage {
  static constexpr bool kIsFp8 = kCache == KvCacheType::kFp8;
  static constexpr int kStages = (kHeadSize == 256 ? 4 : 3) + (kIsFp8 ? 1 : 0);

  std::conditional_t<kIsFp8, Fp8Slices<kStages>, Slice[kStages]> stages;
  uint4 queries[kTeams][kHeadSize / 16][kWarpSize];
  float4 scores[kTeams][kScoreTiles][kWarpSize];
};

// One HeadTask. Its slices are numbered from the first of chunk 0's keys.
template <int kHeadSize, KvCacheType kCache>
class WideAttentionBlock {
 public:
  __device__ WideAttentionBlock(const AttentionArgs& args, const HeadTask& head_task)
      : args_(args),
        head_task_(head_task),
        task_(head_task.task),
        warp_(args, head_task),
        next_slice_(task_.first_chunk * 2 * kSlices) {}

  __device__ void Run() {
    // Keys of earlier steps can load while the previous kernel is still running.
    if ((task_.first_chunk + 1) * kChunkPositions > head_task_.first_position) {
      WaitForPreviousKernel();
    }
#pragma unroll 1
    for (int i = 0; i < kStages - 1; ++i) LoadSlice(next_slice_ + i);
    WaitForPreviousKernel();
    if (HasQueries()) ShareQueries();

#pragma unroll 1
    for (int chunk = task_.first_chunk; chunk < task_.end_chunk; ++chunk) {
      ShareScores();
      typename State::Weights weights = {};
#pragma unroll
      for (int i = 0; i < kSlices; ++i) {
        Slice& values = NextSlice();
        if (!HasQueries()) continue;
        if (i == 0) Weigh(chunk, weights);
        FoldValues(values, i, weights);
      }
      if (HasQueries()) warp_.EndChunk(chunk);
    }
    if (HasQueries()) warp_.EndTask();
    __syncthreads();  // The next task's first slices may go to any stage.
  }

 private:
  using State = WarpQueries<kHeadSize, kSharers>;
  using Storage = WideStorage<kHeadSize, kCache>;
  static_assert(sizeof(Storage) <= 99 * 1024);
  static constexpr int kStages = Storage::kStages;
  static constexpr int kSlices = kHeadSize / kSliceWidth;  // In a chunk's keys, or its values.
  static_assert(kStages - 1 <= kSlices, "only the first chunk loads early");

  __device__ static Storage& Shared() { return *SharedMemory<Storage>(); }
  __device__ static int Team() { return Warp() / kSharers; }
  __device__ static int Share() { return Warp() % kSharers; }
  __device__ bool HasQueries() const { return Team() * kWarpQueries < task_.queries; }

  __device__ void LoadSlice(int slice) const {
    const int chunk = slice / (2 * kSlices);
    if (chunk < task_.end_chunk) {
      const int first_place = Warp() * kPagePositions;
      const int first_position = chunk * kChunkPositions + first_place;
      const int page = head_task_.PageAt(first_position);
      const KvPool::Half half = slice / kSlices % 2 == 0 ? KvPool::kKeys : KvPool::kValues;
      if constexpr (Storage::kIsFp8) {
        Shared().stages.pages[slice % kStages][Warp()].Load(
            args_.pool.PageOfFp8(page, head_task_.kv_head, half), kHeadSize,
            slice % kSlices * kSliceWidth, head_task_.SeenInPage(first_position));
      } else {
        const int piece = Lane() % Slice::kRowPieces;
        const uint16_t* from = args_.pool.Page(page, head_task_.kv_head, half) +
                               slice % kSlices * kSliceWidth + piece * kPieceValues;
#pragma unroll
        for (int first = 0; first < kPagePositions; first += kWarpSize / Slice::kRowPieces) {
          const int place = first + Lane() / Slice::kRowPieces;
          CopyAsync(Shared().stages[slice % kStages].Piece(first_place + place, piece),
                    from + place * kHeadSize, head_task_.Sees(first_position + place));
        }
      }
    }
    CommitCopies();
  }

  // Waits for the next slice, and refills the stage of the previous one. On return, what any warp
  // stored to shared memory before the call is visible.
  __device__ Slice& NextSlice() {
    WaitForCopies<kStages - 2>();
    __syncthreads();
    LoadSlice(next_slice_ + kStages - 1);
    const int slice = next_slice_++;
    auto& stages = Shared().stages;
    if constexpr (Storage::kIsFp8) {
      const int place = Warp() * kPagePositions;
      stages.pages[slice % kStages][Warp()].Widen(
          stages.widened, place,
          head_task_.SeenInPage(slice / (2 * kSlices) * kChunkPositions + place));
      __syncthreads();
      return stages.widened;
    } else {
      return stages[slice % kStages];
    }
  }

  __device__ void ShareQueries() const {
    typename State::Queries own;
    warp_.Load(own);
#pragma unroll
    for (int i = 0; i < kSlices; ++i) {
      const uint32_t(&step)[4] = own[i / 4][i % 4];
      Shared().queries[Team()][i * kSharers + Share()][Lane()] = {step[0], step[1], step[2],
                                                                  step[3]};
    }
  }

  // Takes a chunk's keys, and leaves the scores of this warp's positions in shared memory.
  __device__ void ShareScores() {
    float scores[kOwnScoreTiles][4] = {};
#pragma unroll 1
    for (int i = 0; i < kSlices; ++i) {
      Slice& keys = NextSlice();
      if (HasQueries()) Score(keys, i, scores);
    }
#pragma unroll
    for (int p = 0; p < kOwnScoreTiles; ++p) {
      Shared().scores[Team()][Share() * kOwnScoreTiles + p][Lane()] =
          make_float4(scores[p][0], scores[p][1], scores[p][2], scores[p][3]);
    }
  }

  __device__ static void Score(Slice& slice, int index, float (&scores)[kOwnScoreTiles][4]) {
#pragma unroll
    for (int d = 0; d < kSliceWidth / 16; ++d) {
      const uint4 stored = Shared().queries[Team()][index * kSliceWidth / 16 + d][Lane()];
      const uint32_t queries[4] = {stored.x, stored.y, stored.z, stored.w};
#pragma unroll
      for (int p = 0; p < kOwnScoreTiles; p += 2) {
        const int tile = Share() * kOwnScoreTiles + p + Lane() / 16;
        uint32_t keys[4];
        LoadTiles(keys, slice.Piece(8 * tile + Lane() % 8, 2 * d + Lane() / 8 % 2));
        MultiplyTiles<Encoding::kF16>(scores[p], queries, keys[0], keys[1]);
        MultiplyTiles<Encoding::kF16>(scores[p + 1], queries, keys[2], keys[3]);
      }
    }
  }

  __device__ void Weigh(int chunk, typename State::Weights& weights) {
    typename State::Scores scores;
#pragma unroll
    for (int p = 0; p < kScoreTiles; ++p) {
      const float4 stored = Shared().scores[Team()][p][Lane()];
      scores[p][0] = stored.x;
      scores[p][1] = stored.y;
      scores[p][2] = stored.z;
      scores[p][3] = stored.w;
    }
    warp_.Weigh(chunk, scores, weights);
  }

  __device__ void FoldValues(Slice& slice, int index, const typename State::Weights& weights) {
    float columns[2][4] = {};
#pragma unroll
    for (int p = 0; p < kChunkPositions / 16; ++p) {
      uint32_t values[4];
      LoadTilesTransposed(values, slice.Piece(16 * p + Lane() % 16, 2 * Share() + Lane() / 16));
      MultiplyTiles<Encoding::kF16>(columns[0], weights[p / 4][p % 4], values[0], values[1]);
      MultiplyTiles<Encoding::kF16>(columns[1], weights[p / 4][p % 4], values[2], values[3]);
    }
    warp_.FoldColumns(2 * index, columns);
  }

  const AttentionArgs& args_;
  const HeadTask& head_task_;
  const AttentionTask& task_;
  State warp_;
  int next_slice_;  // To be used. The kStages - 2 after it are loading too.
};

template <int kHeadSize, KvCacheType kCache>
__global__ void __launch_bounds__(kThreads, 1)
    WideAttentionKernel(const __grid_constant__ AttentionArgs args) {
  ForEachHeadTask(args, [&](const HeadTask& head_task) {
    WideAttentionBlock<kHeadSize, kCache>(args, head_task).Run();
  });
  WaitForPreviousKernel();
}

template <int kHeadSize, KvCacheType kCache>
AttentionKernel KernelOf(const Queue& queue) {
  using Storage = WideStorage<kHeadSize, kCache>;
  const auto launch = [](const Queue& on, const AttentionArgs& args) {
    return Launch(on, WideAttentionKernel<kHeadSize, kCache>, dim3(on.multiprocessors), kThreads,
                  sizeof(Storage), args);
  };
  return {"wide " + TileName(kWideTaskQueries, kChunkPositions, Storage::kStages), launch,
          kWideTaskQueries, queue.multiprocessors};
}

}  // namespace

AttentionKernel WideHeadsKernel(const Queue& queue, int head_size, KvCacheType cache) {
  constexpr KvCacheType kF16 = KvCacheType::kF16, kFp8 = KvCacheType::kFp8;
  if (cache == kFp8)
    return head_size == 256 ? KernelOf<256, kFp8>(queue) : KernelOf<512, kFp8>(queue);
  return head_size == 256 ? KernelOf<256, kF16>(queue) : KernelOf<512, kF16>(queue);
}

}  // namespace reprise::cuda
