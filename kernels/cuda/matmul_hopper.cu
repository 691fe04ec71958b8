// The matmul for 16-bit weights on Hopper. It gives the same bits as matmul.cuh: each sum is one
// chain of tensor-core steps, 16 terms at a time from left to right.
//
// One warp of a block asks the copy engine for slices of x and of the weights, and one or two
// warpgroups multiply them, 64 rows each. The blocks of a cluster work on neighbouring tiles, and
// each loads a share of what they have in common. That matters from about 64 rows, where the L2
// cache could not otherwise feed every block its own copy of x.
#include <algorithm>
#include <string>

#include "kernels/cuda/hopper_pipeline.cuh"
#include "kernels/cuda/matmul_tile.cuh"

namespace reprise::cuda {
namespace {

constexpr int kWarpRows = 16;
constexpr int kWarpgroupRows = kWarpgroupWarps * kWarpRows;
constexpr int kMaxRows = 2 * kWarpgroupRows;
[[maybe_unused]] constexpr int kMaxThreads = (kMaxRows / kWarpRows + 1) * kWarpSize;

struct Tiling {
  int rows;  // Rows of x in a tile. A warpgroup always reads 64, and drops the extra sums.
  int stages;
  int x_sharers;       // How many blocks of a cluster share the same rows of x.
  int weight_sharers;  // How many share the same weights: 1 or 2.

  constexpr int cluster_blocks() const { return x_sharers * weight_sharers; }
  constexpr int multiplying_warps() const {
    return kWarpgroupWarps * CountTiles(rows, kWarpgroupRows);
  }
};

struct HopperArgs {
  TensorMap x;
  TensorMap weights[MatmulArgs::kMaxParts];  // One for each part, or the gate's and `up`'s.
  MatmulArgs matmul;
  Tiling tiling;
};

constexpr bool IsGated(const MatmulArgs& args) { return args.parts[0].up_weight != nullptr; }

// A gated tile is a box of the gate's rows, then a box of the same rows of `up`.
constexpr int WeightBoxes(const MatmulArgs& args, const Tiling& tiling) {
  return IsGated(args) ? 2 : tiling.weight_sharers;
}

constexpr int CountRowPatches(const Tiling& tiling, int rows) {
  return CountTiles(rows, tiling.rows * tiling.weight_sharers);
}
constexpr int CountPatches(const MatmulArgs& args, const Tiling& tiling, int weights, int rows) {
  return CountRowPatches(tiling, rows) *
         CountTiles(CountWeightTiles(args, weights), tiling.x_sharers);
}

// A stage has a slice of x, a slice of the weights and two barriers.
constexpr int StageBytes(int rows, int weights) {
  return (rows + weights) * kBoxRowBytes + StageRing::kBarrierBytes;
}

// One block's work: its tile in each of its cluster's patches, as one long pipeline. A tile has
// kWeights weight rows.
template <Encoding kType, int kWeights>
class HopperBlock {
 public:
  __device__ explicit HopperBlock(const HopperArgs& args)
      : args_(args),
        tiling_(args.tiling),
        live_rows_(*args.matmul.rows.live),
        slices_(CountTiles(args.matmul.depth, kBoxWidth)),
        patches_(CountPatches(args.matmul, tiling_, kWeights, live_rows_)) {}

  __device__ void Run() const {
    StageRing ring(WeightRow(tiling_.stages, 0), tiling_.stages, tiling_.multiplying_warps(),
                   tiling_.cluster_blocks());
    if (Warp() < tiling_.multiplying_warps()) {
      Multiply(ring);
    } else {
      Load(ring);
    }
    ring.SyncBeforeExit();
  }

 private:
  using Sums = float[kWeights / 8][4];

  // Shared memory has every stage's x, then every stage's weights, then the barriers.
  __device__ std::byte* XRow(int stage, int row) const {
    return SharedMemory<std::byte>() + (stage * tiling_.rows + row) * kBoxRowBytes;
  }
  __device__ std::byte* WeightRow(int stage, int row) const {
    return XRow(tiling_.stages, stage * kWeights + row);
  }

  // The block's index among the blocks of its cluster that share x, and among those that share
  // weights.
  __device__ int XShare() const { return blockIdx.x % tiling_.x_sharers; }
  __device__ int WeightShare() const {
    return blockIdx.x / tiling_.x_sharers % tiling_.weight_sharers;
  }

  __device__ int FirstPatch() const { return blockIdx.x / tiling_.cluster_blocks(); }
  __device__ int Clusters() const { return gridDim.x / tiling_.cluster_blocks(); }

  // Patches that share weights have consecutive numbers, so those weights are read from device
  // memory once. A tile past the last has no columns, but its block still loads its share for the
  // rest of the cluster.
  __device__ TilePosition Locate(int patch) const {
    const int row_patches = CountRowPatches(tiling_, live_rows_);
    const int row_tile = patch % row_patches * tiling_.weight_sharers + WeightShare();
    return LocateTile(args_.matmul, kWeights, patch / row_patches * tiling_.x_sharers + XShare(),
                      row_tile * tiling_.rows);
  }

  __device__ void Load(StageRing& ring) const {
    if (FirstPatch() >= patches_) return WaitForPreviousKernel();
    // Weights do not depend on the previous kernel, so they load while it is still running.
    const int early_slices = min(tiling_.stages, slices_);
    const TilePosition first = Locate(FirstPatch());
    for (int slice = 0; slice < early_slices; ++slice) LoadWeights(first, slice, ring, slice);
    WaitForPreviousKernel();

    for (int patch = FirstPatch(); patch < patches_; patch += Clusters()) {
      const TilePosition position = Locate(patch);
      for (int slice = 0; slice < slices_; ++slice, ring.Advance()) {
        if (patch != FirstPatch() || slice >= early_slices) {
          ring.WaitUntilEmptied();
          LoadWeights(position, slice, ring, ring.stage());
        }
        LoadX(position, slice, ring);
      }
    }
    ReleaseNextKernel();  // The next kernel's weight loads start as this kernel's end.
  }

  __device__ void LoadWeights(const TilePosition& position, int slice, const StageRing& ring,
                              int stage) const {
    if (Lane() != 0) return;
    ArriveAndExpect(ring.Filled(stage), (tiling_.rows + kWeights) * kBoxRowBytes);
    const int boxes = WeightBoxes(args_.matmul, tiling_);
    const int sharers = (tiling_.weight_sharers == 1 ? 1 : 1 | 1 << tiling_.x_sharers) << XShare();
    const bool read_once = live_rows_ <= tiling_.rows * tiling_.weight_sharers;
    for (int box = WeightShare(); box < boxes; box += tiling_.weight_sharers) {
      const int row = box * (kWeights / 2);
      CopyBox(WeightRow(stage, row),
              args_.weights[position.gated() ? box : position.part - args_.matmul.parts],
              position.first_column + (position.gated() ? 0 : row), slice * kBoxWidth,
              ring.Filled(stage), sharers, read_once);
    }
  }

  __device__ void LoadX(const TilePosition& position, int slice, const StageRing& ring) const {
    if (Lane() != 0) return;
    const int row = XShare() * (tiling_.rows / tiling_.x_sharers);
    const int sharers = ((1 << tiling_.x_sharers) - 1) << WeightShare() * tiling_.x_sharers;
    CopyBox(XRow(ring.stage(), row), args_.x, position.first_row + row, slice * kBoxWidth,
            ring.Filled(ring.stage()), sharers, /*read_once=*/false);
  }

  __device__ void Multiply(StageRing& ring) const {
    WaitForPreviousKernel();
    for (int patch = FirstPatch(); patch < patches_; patch += Clusters()) {
      Sums sums = {};
      int stage_in_use = 0;
#pragma unroll 1
      for (int slice = 0; slice < slices_; ++slice, ring.Advance()) {
        ring.WaitUntilFilled();
        StartProduct<kType>(sums, XRow(ring.stage(), Warp() / kWarpgroupWarps * kWarpgroupRows),
                            WeightRow(ring.stage(), 0));
        WaitForProducts<1>(sums);
        if (slice > 0) ring.Free(stage_in_use);
        stage_in_use = ring.stage();
      }
      WaitForProducts<0>(sums);
      ring.Free(stage_in_use);
      const TilePosition position = Locate(patch);
      if (position.gated()) {
        FinishRows<true>(position, sums);
      } else {
        FinishRows<false>(position, sums);
      }
    }
  }

  // Applies the epilogue and stores. A thread holds two rows, and two adjacent columns out of every
  // 8.
  template <bool kGated>
  __device__ void FinishRows(const TilePosition& position, const Sums& sums) const {
    constexpr int kPairs = kWeights / (kGated ? 16 : 8);
    constexpr int kBatch = kWeights > 224 ? 4 : 8;  // Loads in flight, as registers allow.
    // Restating the kind in terms of kGated lets the compiler drop the impossible branches.
    using enum Epilogue::Kind;
    Epilogue epilogue = position.part->epilogue;
    epilogue.kind = kGated ? kGate : (epilogue.kind == kAdd ? kAdd : kStore);
    const int first_column = position.first_column + Lane() % 4 * 2;
    const int columns_left = epilogue.out.width - first_column;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int tile_row = Warp() * kWarpRows + 8 * half + Lane() / 4;
      const int row = position.first_row + tile_row;
      if (tile_row >= tiling_.rows || row >= live_rows_) break;
#pragma unroll
      for (int first = 0; first < kPairs; first += kBatch) {
        float2 others[kBatch] = {};
#pragma unroll
        for (int i = first; i < std::min(first + kBatch, kPairs); ++i) {
          if constexpr (kGated) {
            others[i - first] = {sums[kPairs + i][2 * half], sums[kPairs + i][2 * half + 1]};
          } else if (8 * i < columns_left) {
            others[i - first] = LoadOtherPair(epilogue, row, first_column + 8 * i);
          }
        }
#pragma unroll
        for (int i = first; i < std::min(first + kBatch, kPairs); ++i) {
          if (8 * i >= columns_left) break;
          FinishPair(epilogue, row, first_column + 8 * i,
                     {sums[i][2 * half], sums[i][2 * half + 1]}, others[i - first]);
        }
      }
    }
  }

  const HopperArgs& args_;
  const Tiling& tiling_;
  const int live_rows_;
  const int slices_;  // Slices of kBoxWidth terms in the whole depth.
  const int patches_;
};

template <Encoding kType, int kWeights>
__global__ void __launch_bounds__(kMaxThreads, 1)
    HopperMatmulKernel(const __grid_constant__ HopperArgs args) {
  HopperBlock<kType, kWeights>(args).Run();
}

template <int kWeights>
cudaError_t LaunchTiled(const Queue& queue, const MatmulArgs& matmul, const Tiling& tiling) {
  HopperArgs args = {.matmul = matmul, .tiling = tiling};
  cudaError_t error = MakeTensorMap(matmul.x, matmul.rows.max_rows, matmul.depth,
                                    tiling.rows / tiling.x_sharers, args.x);
  for (int i = 0; i < (IsGated(matmul) ? 2 : matmul.part_count) && error == cudaSuccess; ++i) {
    const MatmulArgs::Part& part = matmul.parts[IsGated(matmul) ? 0 : i];
    error = MakeTensorMap(IsGated(matmul) && i == 1 ? part.up_weight : part.weight,
                          part.epilogue.out.width, matmul.depth,
                          kWeights / WeightBoxes(matmul, tiling), args.weights[i]);
  }
  if (error != cudaSuccess) return error;

  const int patches = CountPatches(matmul, tiling, kWeights, matmul.rows.max_rows);
  return Launch(queue,
                matmul.type == Encoding::kBf16 ? HopperMatmulKernel<Encoding::kBf16, kWeights>
                                               : HopperMatmulKernel<Encoding::kF16, kWeights>,
                GridFor(queue, patches, tiling.cluster_blocks()),
                (tiling.multiplying_warps() + 1) * kWarpSize,
                tiling.stages * StageBytes(tiling.rows, kWeights), args, tiling.cluster_blocks());
}

bool IsPossible(const Queue& queue, const MatmulArgs& args, const Tiling& tiling, int weights) {
  return tiling.stages >= kMinStages && tiling.cluster_blocks() <= queue.multiprocessors &&
         tiling.rows % (kBoxRowMultiple * tiling.x_sharers) == 0 &&
         weights % (kBoxRowMultiple * WeightBoxes(args, tiling)) == 0 &&
         (tiling.weight_sharers == 1 || args.rows.max_rows > tiling.rows);
}

template <int kWeights>
void AddTilings(const Queue& queue, const MatmulArgs& args, std::vector<MatmulKernel>& kernels) {
  constexpr int kClusters[][2] = {{1, 1}, {2, 1}, {4, 1}, {1, 2}, {2, 2}};
  const int all_rows = CountTiles(args.rows.max_rows, kBoxRowMultiple) * kBoxRowMultiple;
  for (const int row_limit : {kWarpgroupRows, kMaxRows}) {
    const int rows = std::min(row_limit, all_rows);
    // With half of the shared memory, the next kernel's block can start beside this one's.
    for (const int shared_bytes : {queue.shared_bytes, queue.shared_bytes / 2 - 1024}) {
      const int stages = std::min(kMaxStages, shared_bytes / StageBytes(rows, kWeights));
      for (const auto& [x_sharers, weight_sharers] : kClusters) {
        const Tiling tiling = {rows, stages, x_sharers, weight_sharers};
        const std::string name = "hopper " + TileName(rows, kWeights, stages) + ", cluster " +
                                 std::to_string(weight_sharers) + "x" + std::to_string(x_sharers);
        if (!IsPossible(queue, args, tiling, kWeights) ||
            std::ranges::count(kernels, name, &MatmulKernel::name) > 0) {
          continue;
        }
        kernels.push_back({name, [tiling](const Queue& on, const MatmulArgs& matmul) {
                             return LaunchTiled<kWeights>(on, matmul, tiling);
                           }});
      }
    }
  }
}

}  // namespace

std::vector<MatmulKernel> HopperMatmuls(const Queue& queue, const MatmulArgs& args) {
  std::vector<MatmulKernel> kernels;
  const bool stores_pairs = std::all_of(args.parts, args.parts + args.part_count, [](auto& part) {
    return part.epilogue.out.width % 2 == 0;
  });
  if (!stores_pairs) return kernels;
  // Among these widths is one that divides the usual matrices evenly among a card's blocks.
  [&]<int... kWidths>(std::integer_sequence<int, kWidths...>) {
    (AddTilings<kWidths>(queue, args, kernels), ...);
  }(std::integer_sequence<int, 40, 56, 80, 112, 144, 160, 224, 256>());
  return kernels;
}

}  // namespace reprise::cuda
