// The two products of an adapter (kernels/lora.h). Each stream of a step may have an adapter of its
// own, so the work is mostly reading weights. Both kernels read a few of the matrix's rows at a
// time, from start to end, and prefetch the next few.
#pragma once

#include <cstdint>
#include <cstring>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/rowwise.h"
#include "kernels/cpu/simd.h"

namespace reprise::cpu::REPRISE_CPU_PATH {

// kRows of the step's rows against kRanks of the matrix's. A result's bits depend on neither
// number.
template <Encoding kEncoding, int kRows, int kRanks>
class LoraTile {
 public:
  LoraTile(const LoraProduct& product, int64_t row, int64_t rank)
      : width_(product.width),
        row_(row),
        rank_(rank),
        weights_(product.matrix + rank * width_ * kValueBytes),
        shrunk_(product.shrunk + row * product.shrunk_stride + rank),
        shrunk_stride_(product.shrunk_stride) {}

  void Shrink(const float* x, const float* scales) const {
    Vec sums[kRows][kRanks] = {};
    ForEachVector({0, width_}, [&](int64_t column, int64_t left) {
      Vec inputs[kRows];
      REPRISE_UNROLL
      for (int r = 0; r < kRows; ++r) inputs[r] = LoadUpTo(x + IndexOf(r, column), left);
      REPRISE_UNROLL
      for (int i = 0; i < kRanks; ++i) {
        const Vec weights = WeightsAt(i, column, left);
        REPRISE_UNROLL
        for (int r = 0; r < kRows; ++r) sums[r][i] = MulAdd(inputs[r], weights, sums[r][i]);
      }
    });
    REPRISE_UNROLL
    for (int i = 0; i < kRows * kRanks; ++i) {
      shrunk_[i / kRanks * shrunk_stride_ + i % kRanks] =
          scales[rank_ + i % kRanks] * SumOfLanes(sums[i / kRanks][i % kRanks]);
    }
  }

  // The tile with the matrix's first rows adds to `y`, and the later ones to what is in `out`.
  void Expand(const float* y, Range columns, float* out) const {
    const float* from = rank_ == 0 ? y : out;
    Vec factors[kRows][kRanks];
    REPRISE_UNROLL
    for (int i = 0; i < kRows * kRanks; ++i) {
      factors[i / kRanks][i % kRanks] = Splat(shrunk_[i / kRanks * shrunk_stride_ + i % kRanks]);
    }
    ForEachVector(columns, [&](int64_t column, int64_t left) {
      Vec sums[kRows];
      REPRISE_UNROLL
      for (int r = 0; r < kRows; ++r) sums[r] = LoadUpTo(from + IndexOf(r, column), left);
      REPRISE_UNROLL
      for (int i = 0; i < kRanks; ++i) {
        const Vec weights = WeightsAt(i, column, left);
        REPRISE_UNROLL
        for (int r = 0; r < kRows; ++r) sums[r] = MulAdd(factors[r][i], weights, sums[r]);
      }
      REPRISE_UNROLL
      for (int r = 0; r < kRows; ++r) StoreUpTo(sums[r], out + IndexOf(r, column), left);
    });
  }

 private:
  static constexpr int64_t kValueBytes = kEncoding == Encoding::kF32 ? 4 : 2;

  // Calls visit(column, left), where `left` is kLanes for all but a last, partial vector.
  template <typename Visit>
  [[gnu::flatten]] static void ForEachVector(Range columns, Visit visit) {
    int64_t column = columns.first;
    for (; column + kLanes <= columns.end(); column += kLanes) visit(column, kLanes);
    if (column < columns.end()) visit(column, columns.end() - column);
  }

  static Vec Widen(const std::byte* values) {
    if constexpr (kEncoding == Encoding::kF32) return Load(values);
    if constexpr (kEncoding == Encoding::kF16) return LoadF16(values);
    return reinterpret_cast<Vec>(LoadUint16(values) << 16);
  }

  Vec WeightsAt(int rank, int64_t column, int64_t left) const {
    const std::byte* values = weights_ + (rank * width_ + column) * kValueBytes;
    if constexpr (kRows == 1) __builtin_prefetch(values + kRanks * width_ * kValueBytes);
    if (left >= kLanes) return Widen(values);
    std::byte padded[sizeof(Vec)] = {};
    std::memcpy(padded, values, left * kValueBytes);
    return Widen(padded);
  }

  int64_t IndexOf(int row, int64_t column) const { return (row_ + row) * width_ + column; }

  const int64_t width_, row_, rank_;
  const std::byte* const weights_;
  float* const shrunk_;
  const int64_t shrunk_stride_;
};

template <Encoding kEncoding, int kRows, typename Visit>
void ForEachLoraTileOfRows(const LoraProduct& product, int64_t row, Visit visit) {
  constexpr int kRanks = 4;
  int64_t rank = 0;
  for (; rank + kRanks <= product.rank; rank += kRanks)
    visit(LoraTile<kEncoding, kRows, kRanks>(product, row, rank));
  for (; rank < product.rank; ++rank) visit(LoraTile<kEncoding, kRows, 1>(product, row, rank));
}

template <Encoding kEncoding, typename Visit>
void ForEachLoraTileIn(const LoraProduct& product, Visit visit) {
  constexpr int kRows = 3;  // The largest tile that fits 16 registers.
  int64_t row = 0;
  for (; row + kRows <= product.rows; row += kRows)
    ForEachLoraTileOfRows<kEncoding, kRows>(product, row, visit);
  for (; row < product.rows; ++row) ForEachLoraTileOfRows<kEncoding, 1>(product, row, visit);
}

template <typename Visit>
void ForEachLoraTile(const LoraProduct& product, Visit visit) {
  if (product.encoding == Encoding::kBf16)
    return ForEachLoraTileIn<Encoding::kBf16>(product, visit);
  if (product.encoding == Encoding::kF16) return ForEachLoraTileIn<Encoding::kF16>(product, visit);
  ForEachLoraTileIn<Encoding::kF32>(product, visit);
}

inline void Shrink(const LoraProduct& product, const float* x, const float* scales) {
  ForEachLoraTile(product,
                  [=](const auto& tile) __attribute__((flatten)) { tile.Shrink(x, scales); });
}

inline void Expand(const LoraProduct& product, const float* y, Range columns, float* out) {
  ForEachLoraTile(product,
                  [=](const auto& tile) __attribute__((flatten)) { tile.Expand(y, columns, out); });
  for (int64_t row = 0; product.rank == 0 && row < product.rows; ++row) {
    const int64_t first = row * product.width + columns.first;
    Copy(y + first, columns.count, out + first);
  }
}

}  // namespace reprise::cpu::REPRISE_CPU_PATH
