// The matmul of prepared rows with a packed weight matrix: the version for float weights, and the
// choice between it, strip_matmul.h, fp8_matmul.h and integer_matmul.h for each encoding.
#pragma once

#include <cstdint>

#include "kernels/cpu/epilogue.h"
#include "kernels/cpu/float_decoders.h"
#include "kernels/cpu/fp8_matmul.h"
#include "kernels/cpu/integer_matmul.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/rowwise.h"
#include "kernels/cpu/tile.h"

#ifdef REPRISE_CPU_HAS_BYTE_TABLES
#include "kernels/cpu/strip_matmul.h"
#endif

namespace reprise::cpu::REPRISE_CPU_PATH {

template <typename Activations>
void Prepare(const float* x, int64_t width, Norm norm, Range runs, float* out) {
  static_assert(kRunValues % (2 * kLanes) == 0);
  const NormalizedView row(x, width, norm);
  for (int64_t i = runs.first * kRunValues; i < runs.end() * kRunValues; i += 2 * kLanes) {
    Activations::StoreTwo(row.At(i), row.At(i + kLanes), i, out);
  }
}

// With one tile of rows, the weights stream from memory, so the tile prefetches just ahead of
// itself. With several, the weights are in the cache, and each tile prefetches a share of the next
// group, which keeps the memory bus busy throughout.
template <typename FloatTile>
Prefetch PrefetchFor(int64_t units, int64_t tile, int64_t tiles) {
  if (tiles == 1) return {kStreamAheadBytes / FloatTile::kPanels, FloatTile::kStepBytes};
  const int64_t panel_bytes = units * FloatTile::kStepBytes;
  return {panel_bytes + panel_bytes * tile / tiles, CeilDiv(FloatTile::kStepBytes, tiles)};
}

// Computes the `sums`, [rows, kGroupRows], of tile `index` of `tiles`. Its prepared rows start at
// `x`.
template <typename FloatTile>
[[gnu::noinline]] void SumTile(const float* x, int64_t x_stride, const std::byte* const* panels,
                               int64_t units, int64_t index, int64_t tiles, float* sums) {
  FloatTile tile;
  tile.Add(
      x, x_stride, [=](int p) { return panels[p]; }, units,
      PrefetchFor<FloatTile>(units, index, tiles));
  tile.StoreSums(sums, kGroupRows);
}

template <typename Decoder>
void Multiply(const Product& product, const MatmulTask& task) {
  const int64_t units = CeilDiv(product.layout.width, Decoder::kUnit.values);
  const int64_t tiles = CeilDiv(task.rows.count, kMaxTileRows);
  ForEachTile(task.rows, [&](Range tile, int64_t index) {
    alignas(64) float sums[kMaxTileRows * kGroupRows];
    const float* x = product.x + tile.first * product.x_stride;
    PrefetchResults(product, tile, task.outputs);
    WithConstantRows(tile.count, [&]<int kRows>() {
      ForEachPanelTile<PanelsFor(kRows)>(task.panel_count, [&]<int kPanels>(int first) {
        SumTile<Tile<Decoder, kRows, kPanels>>(x, product.x_stride, task.panels + first, units,
                                               index, tiles, sums + first * kPanelRows);
      });
    });
    FinishSums(product, tile, task.outputs, sums);
  });
}

template <typename Decoder>
inline constexpr MatmulKernels kMatmul = {Prepare<typename Decoder::Activations>, Multiply<Decoder>,
                                          Decoder::Activations::kBits};

// Whether one row reads its weights in one or two long streams through memory, not four short ones.
// Zen 5 is up to a tenth faster that way. Zen 3, which has only AVX2, is up to a quarter slower.
inline constexpr bool kPrefersFewStreams = kIsAvx512;

#ifdef REPRISE_CPU_HAS_BYTE_TABLES
// One panel alone would wait for the latency of its additions, so two take turns, strip by strip.
inline constexpr MatmulKernels kStripMatmul = {kMatmul<Bf16Decoder>.prepare, MultiplyStrips,
                                               kMatmul<Bf16Decoder>.activation_bits,
                                               kPrefersFewStreams ? 2 : kGroupPanels};
#else
inline constexpr MatmulKernels kStripMatmul = {};
#endif

template <typename Decoder>
inline constexpr MatmulKernels kIntegerMatmul = {PrepareIntegers<typename Decoder::Form>,
                                                 MultiplyIntegers<Decoder>, 8,
                                                 kPrefersFewStreams ? 1 : kGroupPanels};

inline MatmulKernels MatmulFor(const PanelLayout& layout) {
  switch (layout.encoding) {
    case Encoding::kF32:
      return kMatmul<F32Decoder>;
    case Encoding::kF16:
      return kMatmul<F16Decoder>;
    case Encoding::kBf16:
      return layout.in_strips ? kStripMatmul : kMatmul<Bf16Decoder>;
    case Encoding::kQ8_0:
      return kIntegerMatmul<Q8Decoder>;
    case Encoding::kQ4_0:
      return kIntegerMatmul<NibbleDecoder<block::Q4_0>>;
    case Encoding::kQ4_1:
      return kIntegerMatmul<NibbleDecoder<block::Q4_1>>;
    case Encoding::kQ5_0:
      return kIntegerMatmul<NibbleDecoder<block::Q5_0>>;
    case Encoding::kQ5_1:
      return kIntegerMatmul<NibbleDecoder<block::Q5_1>>;
    case Encoding::kQ4_K:
      return kIntegerMatmul<SixBitFactorDecoder<block::Q4_K>>;
    case Encoding::kQ5_K:
      return kIntegerMatmul<SixBitFactorDecoder<block::Q5_K>>;
    case Encoding::kQ6_K:
      return kIntegerMatmul<Q6Decoder>;
    case Encoding::kMxfp4:
      return kIntegerMatmul<Mxfp4Decoder>;
    case Encoding::kQ2_K:
      return kIntegerMatmul<Q2Decoder>;
    case Encoding::kQ3_K:
      return kIntegerMatmul<Q3Decoder>;
    case Encoding::kIq4_Nl:
      return kIntegerMatmul<Iq4Decoder<block::Iq4_Nl>>;
    case Encoding::kIq4_Xs:
      return kIntegerMatmul<Iq4Decoder<block::Iq4_Xs>>;
    case Encoding::kNvfp4:
      return kIntegerMatmul<Nvfp4Decoder>;
    case Encoding::kFp8:
    case Encoding::kFp8Block:
      return {kMatmul<Bf16Decoder>.prepare, MultiplyFp8, kMatmul<Bf16Decoder>.activation_bits};
    case Encoding::kInt4G32:
      return kIntegerMatmul<Int4Decoder<32>>;
    case Encoding::kInt4G64:
      return kIntegerMatmul<Int4Decoder<64>>;
    case Encoding::kInt4G128:
      return kIntegerMatmul<Int4Decoder<128>>;
  }
  return {};
}

}  // namespace reprise::cpu::REPRISE_CPU_PATH
