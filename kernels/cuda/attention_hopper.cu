// Paged attention on Hopper. It gives the same bits as attention.cu, whose arithmetic it shares.
//
// One warp of a block asks the copy engine for pages, and two warpgroups of 64 queries multiply.
// A stage of the pipeline is one chunk's keys, or its values. The warpgroups do not wait for each
// other, so one uses the tensor cores while the other computes its softmax.
#include <algorithm>

#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/hopper_pipeline.cuh"

namespace reprise::cuda {
namespace {

constexpr int kWarpgroupQueries = kWarpgroupWarps * kWarpQueries;

struct HopperAttentionArgs {
  TensorMap pool;  // Each row is one head's key or value at one position. A box is a page's rows.
  AttentionArgs attention;
  int stages;
};

// A box as high as a chunk. A stage has one for each kBoxWidth values of a head.
using ChunkBox = SharedTile<kChunkPositions, kBoxWidth>;

constexpr int StageBytes(int head_size) {
  return head_size / kBoxWidth * sizeof(ChunkBox) + StageRing::kBarrierBytes;
}

constexpr int RowsOf(const KvPool& pool) { return pool.pages * pool.heads * 2 * kPagePositions; }

template <int kHeadSize>
class HopperAttentionBlock {
 public:
  __device__ explicit HopperAttentionBlock(const HopperAttentionArgs& args)
      : map_(args.pool), args_(args.attention), stages_(args.stages) {}

  __device__ void Run() const {
    // Shared memory has every stage's boxes, then the barriers.
    StageRing ring(reinterpret_cast<std::byte*>(&Box(stages_, 0)), stages_, kLoadingWarp, 1);
    WaitForPreviousKernel();
    if (Warp() >= kLoadingWarp) {
      GiveUpRegisters<40>();
      if (Warp() != kLoadingWarp) return;
      ForEachHeadTask(args_, [&](const HeadTask& head_task) { Load(head_task, ring); });
    } else {
      TakeRegisters<232>();
      ForEachHeadTask(args_, [&](const HeadTask& head_task) { Attend(head_task, ring); });
    }
  }

 private:
  static constexpr int kBoxes = kHeadSize / kBoxWidth;
  using State = WarpQueries<kHeadSize>;

  __device__ static ChunkBox& Box(int stage, int box) {
    return SharedMemory<ChunkBox>()[stage * kBoxes + box];
  }

  // Whether the task sees some of the page that starts at `position`, but not all.
  __device__ static bool SeesPartOfPage(const HeadTask& head_task, int position) {
    const auto is_inside = [&](int edge) {
      return edge > position && edge < position + kPagePositions;
    };
    return is_inside(head_task.start_position) || is_inside(head_task.end_position);
  }

  __device__ const uint16_t* PageAt(const HeadTask& head_task, int position,
                                    KvPool::Half half) const {
    return args_.pool.Page(head_task.pages[position / kPagePositions], head_task.kv_head, half);
  }

  __device__ void Load(const HeadTask& head_task, StageRing& ring) const {
#pragma unroll 1
    for (int i = 2 * head_task.task.first_chunk; i < 2 * head_task.task.end_chunk; ++i) {
      ring.WaitUntilEmptied();
      LoadChunk(head_task, i / 2, i % 2 == 0 ? KvPool::kKeys : KvPool::kValues, ring);
      ring.Advance();
    }
  }

  // A lane asks for one box of one page. A page that is not seen is fetched from past the pool's
  // end, and so arrives as zeros. The copy engine cannot leave out a part of a page, so the warp
  // copies such a page itself.
  __device__ void LoadChunk(const HeadTask& head_task, int chunk, KvPool::Half half,
                            const StageRing& ring) const {
    const int first_position = chunk * kChunkPositions;
    const int lane_place = Lane() / kBoxes * kPagePositions;
    const int lane_position = first_position + lane_place;
    if (lane_place < kChunkPositions && !SeesPartOfPage(head_task, lane_position)) {
      const int row = head_task.Sees(lane_position)
                          ? (PageAt(head_task, lane_position, half) - args_.pool.data) / kHeadSize
                          : RowsOf(args_.pool);
      CopyBox(Box(ring.stage(), Lane() % kBoxes).pieces[lane_place], map_, row,
              Lane() % kBoxes * kBoxWidth, ring.Filled(ring.stage()), /*blocks=*/1,
              /*read_once=*/false);
    }
    int fetched_pages = kChunkPages;
#pragma unroll 1
    for (int place = 0; place < kChunkPositions; place += kPagePositions) {
      if (!SeesPartOfPage(head_task, first_position + place)) continue;
      CopyPartOfPage(head_task, first_position + place, half, ring.stage());
      --fetched_pages;
    }
    PublishSharedStores();
    if (Lane() == 0) {
      ArriveAndExpect(ring.Filled(ring.stage()),
                      fetched_pages * kPagePositions * kBoxes * kBoxRowBytes);
    }
  }

  __device__ void CopyPartOfPage(const HeadTask& head_task, int position, KvPool::Half half,
                                 int stage) const {
    constexpr int kRowPieces = kHeadSize / kPieceValues;
    const auto* page = reinterpret_cast<const uint4*>(PageAt(head_task, position, half));
#pragma unroll 4
    for (int i = Lane(); i < kPagePositions * kRowPieces; i += kWarpSize) {
      const int row = position + i / kRowPieces;
      const int piece = i % kRowPieces;
      *Box(stage, piece / ChunkBox::kRowPieces)
           .Piece(row % kChunkPositions, piece % ChunkBox::kRowPieces) =
          head_task.Sees(row) ? page[i] : uint4{};
    }
  }

  __device__ void Attend(const HeadTask& head_task, StageRing& ring) const {
    const AttentionTask& task = head_task.task;
    if (Warp() / kWarpgroupWarps * kWarpgroupQueries >= task.queries) {
      for (int i = 2 * task.first_chunk; i < 2 * task.end_chunk; ++i) UseStage(ring, [](int) {});
      return;
    }
    State warp(args_, head_task);
    typename State::Queries queries;
    warp.Load(queries);
#pragma unroll 1
    for (int chunk = task.first_chunk; chunk < task.end_chunk; ++chunk) {
      typename State::Scores scores = {};
      UseStage(ring, [&](int stage) {
#pragma unroll
        for (int box = 0; box < kBoxes; ++box) {
          StartProduct<Encoding::kF16>(scores, queries[box], &Box(stage, box));
        }
        WaitForProducts<0>(scores);
      });
      typename State::Weights weights;
      warp.Weigh(chunk, scores, weights);
      UseStage(ring, [&](int stage) { FoldValues(stage, weights, warp); });
      warp.EndChunk(chunk);
    }
    warp.EndTask();
  }

  template <typename Use>
  __device__ static void UseStage(StageRing& ring, Use use) {
    ring.WaitUntilFilled();
    use(ring.stage());
    ring.Free(ring.stage());
    ring.Advance();
  }

  __device__ static void FoldValues(int stage, typename State::Weights& weights, State& warp) {
    constexpr int kTerms = 64;  // In one product.
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) {
      float columns[kBoxWidth / 8][4] = {};
#pragma unroll
      for (int part = 0; part < kChunkPositions / kTerms; ++part) {
        StartProduct<Encoding::kF16, /*kTransposed=*/true>(columns, weights[part],
                                                           Box(stage, box).pieces[part * kTerms]);
      }
      WaitForProducts<0>(columns);
      warp.FoldColumns(box * kBoxWidth / 8, columns);
    }
  }

  const TensorMap& map_;
  const AttentionArgs& args_;
  const int stages_;
};

template <int kHeadSize>
__global__ void __launch_bounds__(kSpecializedThreads, 1)
    HopperAttentionKernel(const __grid_constant__ HopperAttentionArgs args) {
  HopperAttentionBlock<kHeadSize>(args).Run();
}

cudaError_t LaunchTasks(const Queue& queue, const AttentionArgs& attention) {
  const KvPool& pool = attention.pool;
  HopperAttentionArgs args = {
      .attention = attention,
      .stages = std::min(kMaxStages, queue.shared_bytes / StageBytes(pool.head_size))};
  const cudaError_t error =
      MakeTensorMap(pool.data, RowsOf(pool), pool.head_size, kPagePositions, args.pool);
  if (error != cudaSuccess) return error;
  return Launch(queue,
                pool.head_size == 64 ? HopperAttentionKernel<64> : HopperAttentionKernel<128>,
                dim3(queue.multiprocessors), kSpecializedThreads,
                args.stages * StageBytes(pool.head_size), args);
}

}  // namespace

std::vector<AttentionKernel> HopperAttentionKernels(const Queue& queue) {
  return {{"hopper 128x128", LaunchTasks, 2 * kWarpgroupQueries, queue.multiprocessors}};
}

}  // namespace reprise::cuda
