// The matmul for quantised weights and many rows on Hopper. It gives the same bits as
// matmul_quantized.cu.
//
// One warp of a block asks the copy engine for slabs (see panels.cuh) of x and of the weights. In
// each of one or two warpgroups, a warp decodes 16 weight rows into registers, and the warpgroup
// multiplies them by x in shared memory. A lane's weights are 32 consecutive terms, but wgmma reads
// x in another order, so ReorderInput first makes a copy of x in the matching order.
#include <algorithm>
#include <string>

#include "kernels/cuda/hopper_pipeline.cuh"
#include "kernels/cuda/matmul_tile.cuh"
#include "kernels/cuda/run_decoder.cuh"

namespace reprise::cuda {
namespace {

constexpr int kWarpWeights = 2 * kPanelRows;
constexpr int kSlabBoxes = kSlabDepth / kBoxWidth;

struct Tiling {
  int weights;  // Weight rows in a tile: 64 or 128.
  int stages;
  int x_sharers;     // Blocks in a cluster. They share the same rows of x.
  int extent_bytes;  // The largest among the parts' formats.

  constexpr int panels() const { return weights / kPanelRows; }
  constexpr int StageBytes(int rows) const {
    return kSlabBoxes * rows * kBoxRowBytes + panels() * extent_bytes + StageRing::kBarrierBytes;
  }
  constexpr int CountPatches(const MatmulArgs& args, int row_tiles) const {
    return row_tiles * CountTiles(CountWeightTiles(args, weights), x_sharers);
  }
};

struct QuantizedHopperArgs {
  TensorMap reordered_x;
  MatmulArgs matmul;
  Tiling tiling;
};

// One block's work: its tile in each of its cluster's patches. A tile has kRows rows of x.
template <int kRows>
class QuantizedHopperBlock {
 public:
  __device__ explicit QuantizedHopperBlock(const QuantizedHopperArgs& args)
      : args_(args), tiling_(args.tiling), chains_(args.matmul.chains) {}

  // With so many formats, nvcc would call this and Multiply, which would serialise the products.
  __device__ __forceinline__ void Run() const {
    const int multiplying_warps = tiling_.weights / kWarpWeights;
    StageRing ring(Extent(tiling_.stages, 0), tiling_.stages, multiplying_warps, tiling_.x_sharers);
    WaitForPreviousKernel();
    if (Warp() >= kLoadingWarp) {
      GiveUpRegisters<56>();
      if (Warp() == kLoadingWarp) Load(ring);
    } else {
      TakeRegisters<224>();
      if (Warp() < multiplying_warps) Multiply(ring);
    }
    ring.SyncBeforeExit();
  }

 private:
  using Sums = float[kRows / 8][4];

  // Shared memory has every stage's x, then every stage's weights, then the barriers.
  __device__ std::byte* XRow(int stage, int box, int row) const {
    return SharedMemory<std::byte>() + ((stage * kSlabBoxes + box) * kRows + row) * kBoxRowBytes;
  }
  __device__ std::byte* Extent(int stage, int panel) const {
    return XRow(tiling_.stages, 0, 0) + (stage * tiling_.panels() + panel) * tiling_.extent_bytes;
  }

  // Recomputed on each use, because members would spill when the warpgroups trade registers.
  __device__ int RowTiles() const { return CountTiles(*args_.matmul.rows.live, kRows); }
  __device__ int Patches() const { return tiling_.CountPatches(args_.matmul, RowTiles()); }

  __device__ int Rank() const { return blockIdx.x % tiling_.x_sharers; }
  __device__ int FirstPatch() const { return blockIdx.x / tiling_.x_sharers; }
  __device__ int Clusters() const { return gridDim.x / tiling_.x_sharers; }

  // Patches that share weights have consecutive numbers, so those weights are read from device
  // memory once.
  __device__ TilePosition Locate(int patch) const {
    return LocateTile(args_.matmul, tiling_.weights,
                      patch / RowTiles() * tiling_.x_sharers + Rank(), patch % RowTiles() * kRows);
  }

  __device__ void Load(StageRing& ring) const {
    for (int patch = FirstPatch(); patch < Patches(); patch += Clusters()) {
      const TilePosition position = Locate(patch);
      WithFormat(position.part->encoding, [&]<typename F>(F) { LoadTile<F>(position, ring); });
    }
    ReleaseNextKernel();
  }

  // Lane p loads panel p. Past the last panel, that panel is repeated and its sums are dropped.
  template <typename F>
  __device__ void LoadTile(const TilePosition& position, StageRing& ring) const {
    const int column =
        min(position.Column(Lane() * kPanelRows), position.part->epilogue.out.width - 1);
    const bool is_up = position.gated() && Lane() % 2 == 1;
    const std::byte* panel =
        static_cast<const std::byte*>(is_up ? position.part->up_weight : position.part->weight) +
        column / kPanelRows * F::PanelBytes(args_.matmul.depth);
    const int row = Rank() * (kRows / tiling_.x_sharers);
    int place = 0;  // Of the slab in the reordered x.
#pragma unroll 1
    for (int chain = 0; chain < chains_.count; ++chain) {
#pragma unroll 1
      for (int slab = chain; slab < chains_.slabs; slab += chains_.count, ++place, ring.Advance()) {
        ring.WaitUntilEmptied();
        PhaseBarrier& filled = ring.Filled(ring.stage());
        if (Lane() == 0) {
          ArriveAndExpect(filled,
                          kSlabBoxes * kRows * kBoxRowBytes + tiling_.panels() * F::kExtentBytes);
          for (int box = 0; box < kSlabBoxes; ++box) {
            CopyBox(XRow(ring.stage(), box, row), args_.reordered_x, position.first_row + row,
                    place * kSlabDepth + box * kBoxWidth, filled, (1 << tiling_.x_sharers) - 1,
                    /*read_once=*/false);
          }
        }
        if (Lane() < tiling_.panels()) {
          CopyBytes(Extent(ring.stage(), Lane()), panel + F::ExtentStart(slab), F::kExtentBytes,
                    filled);
        }
      }
    }
  }

  __device__ __forceinline__ void Multiply(StageRing& ring) const {
    for (int patch = FirstPatch(); patch < Patches(); patch += Clusters()) {
      float totals[1][kRows / 8][4] = {};
      WithFormat(Locate(patch).part->encoding,
                 [&]<typename F>(F) { AddChains<F>(ring, totals[0]); });
      FinishTile(Locate(patch), Warp() * kWarpWeights, 0, *args_.matmul.rows.live, totals);
    }
  }

  template <typename F>
  __device__ void AddChains(StageRing& ring, Sums& totals) const {
#pragma unroll 1
    for (int chain = 0; chain < chains_.count; ++chain) {
      Sums sums = {};
#pragma unroll 1
      for (int slab = chain; slab < chains_.slabs; slab += chains_.count, ring.Advance()) {
        ring.WaitUntilFilled();
        AddSlab<F>(ring.stage(), slab, sums);
        ring.Free(ring.stage());
      }
#pragma unroll
      for (int i = 0; i < kRows / 2; ++i) totals[i / 4][i % 4] += sums[i / 4][i % 4];
    }
  }

  // The second box's weights are decoded while the first box's are multiplied.
  template <typename F>
  __device__ void AddSlab(int stage, int slab, Sums& sums) const {
    const RunDecoder<F> runs[2] = {
        RunDecoder<F>(F::Load(Extent(stage, 2 * Warp()), slab, Lane())),
        RunDecoder<F>(F::Load(Extent(stage, 2 * Warp() + 1), slab, Lane()))};
    uint32_t weights[kSlabBoxes][4][4];
#pragma unroll
    for (int box = 0; box < kSlabBoxes; ++box) {
#pragma unroll
      for (int i = 0; i < 16; ++i) weights[box][i / 4][i % 4] = runs[i % 2].Pair(8 * box + i / 2);
      StartProduct<Encoding::kBf16>(sums, weights[box], XRow(stage, box, 0));
    }
    WaitForProducts<0>(sums);
  }

  const QuantizedHopperArgs& args_;
  const Tiling& tiling_;
  const Chains& chains_;
};

template <int kRows>
__global__ void __launch_bounds__(kSpecializedThreads, 1)
    QuantizedHopperKernel(const __grid_constant__ QuantizedHopperArgs args) {
  QuantizedHopperBlock<kRows>(args).Run();
}

template <int kRows>
cudaError_t LaunchTiled(const Queue& queue, const MatmulArgs& matmul, const Tiling& tiling) {
  const int rows = matmul.rows.max_rows;
  QuantizedHopperArgs args = {.matmul = matmul, .tiling = tiling};
  cudaError_t error = MakeTensorMap(matmul.spare_x, rows, matmul.chains.padded_depth(),
                                    kRows / tiling.x_sharers, args.reordered_x);
  if (error == cudaSuccess) {
    error =
        ReorderInput(queue, {matmul.rows, matmul.depth, matmul.chains, matmul.x, matmul.spare_x});
  }
  if (error != cudaSuccess) return error;
  return Launch(
      queue, QuantizedHopperKernel<kRows>,
      GridFor(queue, tiling.CountPatches(matmul, CountTiles(rows, kRows)), tiling.x_sharers),
      kSpecializedThreads, tiling.stages * tiling.StageBytes(kRows), args, tiling.x_sharers);
}

template <int kRows>
void AddTilings(const Queue& queue, const MatmulArgs& args, std::vector<MatmulKernel>& kernels) {
  for (const int weights : {64, 128}) {
    for (const int x_sharers : {1, 2}) {
      Tiling tiling = {weights, 0, x_sharers, LargestExtentBytes(args)};
      tiling.stages = std::min(kMaxStages, queue.shared_bytes / tiling.StageBytes(kRows));
      if (tiling.stages < kMinStages || x_sharers > queue.multiprocessors) continue;
      kernels.push_back({"hopper " + TileName(kRows, weights, tiling.stages) + ", cluster 1x" +
                             std::to_string(x_sharers),
                         [tiling](const Queue& on, const MatmulArgs& matmul) {
                           return LaunchTiled<kRows>(on, matmul, tiling);
                         }});
    }
  }
}

}  // namespace

std::vector<MatmulKernel> QuantizedHopperMatmuls(const Queue& queue, const MatmulArgs& args) {
  std::vector<MatmulKernel> kernels;
  const int rows = args.rows.max_rows;
  if (rows > 8 && rows <= 128) AddTilings<32>(queue, args, kernels);
  if (rows > 32 && rows <= 512) AddTilings<64>(queue, args, kernels);
  if (rows > 64) AddTilings<128>(queue, args, kernels);
  return kernels;
}

}  // namespace reprise::cuda
