// Per-head norm, RoPE and the KV write: a warp for each head of each row.
#include "kernels/cuda/fp8_cache.cuh"

namespace reprise::cuda {
namespace {

using Part = TransformHeadsArgs::Part;

constexpr int kWarps = 4;

constexpr int CountHeads(const TransformHeadsArgs& args) {
  return args.parts[0].heads + args.parts[1].heads + args.parts[2].heads;
}

// The norm weights and the rotation for values i and i + half of a head. They do not depend on the
// previous kernel, so they are computed before waiting for it.
struct PairFactors {
  float weights[2] = {1, 1};
  float sine = 0;
  float cosine = 1;
};

__device__ PairFactors FactorsOf(const Part& part, int position, int i, int half) {
  PairFactors factors;
  if (part.norm_weight != nullptr) {
    factors.weights[0] = part.norm_weight[i];
    factors.weights[1] = part.norm_weight[i + half];
  }
  if (part.frequencies != nullptr) {
    // Whole turns are dropped in double precision, so far positions are as exact as near ones.
    constexpr double kTurnsPerRadian = 0.15915494309189535;
    const double turns = (position * part.frequencies[i]) * kTurnsPerRadian;
    sincospif(2.0F * static_cast<float>(turns - rint(turns)), &factors.sine, &factors.cosine);
  }
  return factors;
}

__device__ int PageOfRow(const TransformHeadsArgs& args, const StepRow& row) {
  return args.step->PagesFor(args.window)[row.first_page + row.position / kPagePositions];
}

// Where one head goes, unless to an FP8 cache, described as a single row of head_size values.
__device__ OutputRows Destination(const TransformHeadsArgs& args, const Part& part, int row,
                                  int head) {
  if (part.out.data != nullptr) {
    const int64_t at = (int64_t{row} * part.heads + head) * args.head_size;
    const int value_bytes = part.out.type == Encoding::kF32 ? 4 : 2;
    return {static_cast<std::byte*>(part.out.data) + at * value_bytes, args.head_size,
            part.out.type};
  }
  const DeviceStep& step = *args.step;
  const StepRow& place = step[step.rows][row];
  const int page = PageOfRow(args, place);
  return {args.pool.Page(page, head, part.half) + place.position % kPagePositions * args.head_size,
          args.head_size, Encoding::kF16};
}

// Stores a head at one place of a page. Of each kWarpSize pairs, a lane has one.
template <int kLanePairs>
__device__ void StoreFp8(const float2 (&pairs)[kLanePairs], int half, const KvPool::Fp8Page& page,
                         int place) {
  // As integers, magnitudes keep their order, and NaN is the largest.
  const auto magnitude = [](float x) { return static_cast<int>(__float_as_uint(x) & 0x7fffffff); };
  int largest = 0;
#pragma unroll
  for (int p = 0; p < kLanePairs; ++p) {
    if (Lane() + p * kWarpSize >= half) break;
    largest = max(largest, max(magnitude(pairs[p].x), magnitude(pairs[p].y)));
  }
  largest = WarpReduce(largest, [](int a, int b) { return max(a, b); });
  const float scale = Fp8CacheScale(__uint_as_float(largest));
  if (Lane() == 0) page.scales[place] = StoredFp8Scale(scale);
  const float inverse = 1 / scale;  // Exact.
  uint8_t* codes = static_cast<uint8_t*>(page.codes) + place * 2 * half;
#pragma unroll
  for (int p = 0; p < kLanePairs; ++p) {
    const int i = Lane() + p * kWarpSize;
    if (i >= half) break;
    codes[i] = FloatToE4m3(pairs[p].x * inverse);
    codes[i + half] = FloatToE4m3(pairs[p].y * inverse);
  }
}

// With no least number of blocks stated (0), ptxas spills an FP8 kernel's register to fit more.
template <int kMaxHeadSize, KvCacheType kCache>
__global__ void __launch_bounds__(kWarps* kWarpSize, kCache == KvCacheType::kFp8 ? 1 : 0)
    TransformHeadsKernel(const __grid_constant__ TransformHeadsArgs args) {
  constexpr int kLanePairs = kMaxHeadSize / 2 / kWarpSize;
  ReleaseNextKernel();
  const DeviceStep& step = *args.step;
  const int index = blockIdx.x * kWarps + Warp();
  const int row = index / CountHeads(args);
  if (row >= step.rows.count) return WaitForPreviousKernel();
  int head = index % CountHeads(args);
  const Part* part = args.parts;
  for (; head >= part->heads; ++part) head -= part->heads;

  const int half = args.head_size / 2;
  const int position = step[step.rows][row].position;
  const bool goes_to_fp8 = kCache == KvCacheType::kFp8 && part->out.data == nullptr;
  const OutputRows out = goes_to_fp8 ? OutputRows{} : Destination(args, *part, row, head);
  const int page = goes_to_fp8 ? PageOfRow(args, step[step.rows][row]) : 0;
  PairFactors factors[kLanePairs];
#pragma unroll
  for (int p = 0; p < kLanePairs; ++p) {
    factors[p] = FactorsOf(*part, position, min(Lane() + p * kWarpSize, half - 1), half);
  }
  WaitForPreviousKernel();

  const auto load = [&](int i) { return part->x.At(row, head * args.head_size + i); };
  float2 pairs[kLanePairs];
  float squares = 0;
#pragma unroll
  for (int p = 0; p < kLanePairs; ++p) {
    const int i = Lane() + p * kWarpSize;
    pairs[p] = i < half ? make_float2(load(i), load(i + half)) : make_float2(0, 0);
    squares += fmaf(pairs[p].x, pairs[p].x, pairs[p].y * pairs[p].y);
  }
  float scale = 1;
  if (part->norm_weight != nullptr) {
    scale = 1.0F / sqrtf(WarpReduce(squares, Plus()) / args.head_size + part->epsilon);
  }
#pragma unroll
  for (int p = 0; p < kLanePairs; ++p) {
    const int i = Lane() + p * kWarpSize;
    if (i >= half) break;
    const PairFactors& f = factors[p];
    const float a = pairs[p].x * scale * f.weights[0];
    const float b = pairs[p].y * scale * f.weights[1];
    const bool turn = part->frequencies != nullptr;
    pairs[p] = make_float2(turn ? fmaf(a, f.cosine, -b * f.sine) : a,
                           turn ? fmaf(b, f.cosine, a * f.sine) : b);
    if (goes_to_fp8) continue;
    Store(out, 0, i, pairs[p].x);
    Store(out, 0, i + half, pairs[p].y);
  }
  if (goes_to_fp8) {
    StoreFp8(pairs, half, args.pool.PageOfFp8(page, head, part->half), position % kPagePositions);
  }
}

// The smallest that fits, because a kernel computes the rotations for its largest head.
template <KvCacheType kCache>
auto KernelFor(int head_size) {
  if (head_size <= 128) return TransformHeadsKernel<128, kCache>;
  if (head_size <= 256) return TransformHeadsKernel<256, kCache>;
  return TransformHeadsKernel<TransformHeadsArgs::kMaxHeadSize, kCache>;
}

}  // namespace

cudaError_t TransformHeads(const Queue& queue, const TransformHeadsArgs& args) {
  const dim3 grid(CountTiles(args.max_rows * CountHeads(args), kWarps));
  const auto kernel = args.pool.type == KvCacheType::kFp8
                          ? KernelFor<KvCacheType::kFp8>(args.head_size)
                          : KernelFor<KvCacheType::kF16>(args.head_size);
  return Launch(queue, kernel, grid, kWarps * kWarpSize, 0, args);
}

}  // namespace reprise::cuda
