#include "engine/backend/vulkan/matrix.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "kernels/arithmetic.h"
#include "kernels/encodings/blocks.h"

namespace reprise::vulkan {
namespace {

constexpr int64_t kHalfPieceBytes = kPieceBytes / 2;

// How a row in the file divides into blocks, each with a body and a tail (see RowLayout). A row of
// floats is one long body.
struct Blocks {
  int64_t count;
  int64_t body_bytes;
  int64_t tail_bytes;
  bool tail_is_last;        // Whether the tail follows the body in the file's block.
  int64_t row_scale_bytes;  // What comes before the first block.
};

bool IsTailLast(Encoding encoding) {
  constexpr std::array kWithTailLast = {Encoding::kQ2_K,    Encoding::kQ3_K,
                                        Encoding::kQ6_K,    Encoding::kInt4G32,
                                        Encoding::kInt4G64, Encoding::kInt4G128};
  return std::ranges::count(kWithTailLast, encoding) > 0;
}

Blocks BlocksOf(Encoding encoding, int64_t width) {
  if (!IsQuantized(encoding)) return {1, EncodedBytes(encoding, width), 0, false, 0};
  const int64_t bytes = BlockBytes(encoding);
  return {width / BlockValues(encoding), bytes / kPieceBytes * kPieceBytes, bytes % kPieceBytes,
          IsTailLast(encoding), RowScaleBytes(encoding)};
}

// The rows of these encodings may exceed F16's range, so their tails begin with F16FactorOf.
int64_t F16FactorBytes(Encoding encoding) {
  return encoding == Encoding::kBf16 || encoding == Encoding::kFp8Block ? sizeof(float) : 0;
}

// `units` is a row of BF16, padded with zeros. Taking a unit at a time lets the compiler use
// vectors.
float LargestBf16(std::span<const std::byte> units) {
  int16_t largest = 0;  // Magnitudes order as their bits do.
  std::array<int16_t, kUnitValues> unit;
  for (size_t at = 0; at < units.size(); at += sizeof unit) {
    std::memcpy(unit.data(), &units[at], sizeof unit);
    for (const int16_t bits : unit)
      largest = std::max(largest, static_cast<int16_t>(bits & 0x7fff));
  }
  return Bf16ToFloat(largest);
}

// No less than the magnitude of any weight in a row of block FP8, as the file has it.
float LargestBlockFp8(std::span<const std::byte> row) {
  float largest = 0;
  for (size_t at = 0; at < row.size(); at += sizeof(block::Fp8Block)) {
    float scale = 0;
    std::memcpy(&scale, &row[at], sizeof scale);
    largest = std::max(largest, std::abs(scale));
  }
  return largest * E4m3ToFloat(0x7f);
}

// The power of 2 that gives a row's largest weight the exponent kF16TopExponent.
float F16FactorOf(float largest) {
  const int exponent = std::clamp(std::ilogb(largest), kMinFactorExponent + kF16TopExponent, 127);
  return std::ldexp(1.0F, exponent - kF16TopExponent);
}

int64_t PanelBytes(Encoding encoding, int64_t width) {
  const int64_t bytes = EncodedBytes(encoding, RoundUp(width, kUnitValues));
  return RoundUp(bytes + F16FactorBytes(encoding), kHalfPieceBytes) * kPanelRows;
}

void SplitBlocks(const Blocks& blocks, const std::byte* stored, std::byte* bodies,
                 std::byte* tails) {
  tails = std::copy_n(stored, blocks.row_scale_bytes, tails);
  stored += blocks.row_scale_bytes;
  for (int64_t b = 0; b < blocks.count; ++b) {
    const std::byte* block = stored + b * (blocks.body_bytes + blocks.tail_bytes);
    std::copy_n(block + (blocks.tail_is_last ? 0 : blocks.tail_bytes), blocks.body_bytes,
                bodies + b * blocks.body_bytes);
    std::copy_n(block + (blocks.tail_is_last ? blocks.body_bytes : 0), blocks.tail_bytes,
                tails + b * blocks.tail_bytes);
  }
}

// Cuts `bytes` into parts, and makes them those of row `row` among a panel's interleaved rows.
template <int64_t kPartBytes>
void Interleave(std::span<const std::byte> bytes, int64_t row, std::byte* rows) {
  for (int64_t at = 0; at < std::ssize(bytes); at += kPartBytes) {
    std::memcpy(rows + at * kPanelRows + row * kPartBytes, &bytes[at], kPartBytes);
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<Matrix>> Matrix::Create(Device& device, Shape shape,
                                                       Encoding encoding) {
  const int64_t slab_rows =
      device.card().max_range_bytes() / PanelBytes(Encoding::kF32, shape.width) * kPanelRows;
  if (slab_rows == 0) {
    return InvalidArgument("rows of ", shape.width, " weights are too wide for ",
                           device.card().name());
  }
  std::unique_ptr<Matrix> matrix(
      new Matrix({.kind = Kind::kMatrix,
                  .bytes = CeilDiv(shape.rows, kPanelRows) * PanelBytes(encoding, shape.width),
                  .shape = shape,
                  .encoding = encoding}));
  for (int64_t first = 0; first < shape.rows; first += slab_rows) {
    const int64_t rows = std::min(slab_rows, shape.rows - first);
    ASSIGN_OR_RETURN(
        Allocation allocation,
        Allocation::Create(device, Allocation::Location::kDevice, matrix->BytesOf(rows)));
    matrix->slabs_.push_back({first, rows, std::move(allocation)});
  }
  return matrix;
}

RowLayout Matrix::layout() const {
  const Blocks blocks =
      BlocksOf(description().encoding, RoundUp(description().shape.width, kUnitValues));
  return {static_cast<uint>(BytesOf(kPanelRows) / kPieceBytes),
          static_cast<uint>(blocks.count * blocks.body_bytes / kPieceBytes)};
}

int64_t Matrix::BytesOf(int64_t rows) const {
  return CeilDiv(rows, kPanelRows) * PanelBytes(description().encoding, description().shape.width);
}

void Matrix::ReorderIntoPanels(const std::byte* stored, int64_t rows, std::byte* panels) const {
  const Blocks blocks = BlocksOf(description().encoding, description().shape.width);
  const int64_t stored_bytes = EncodedBytes(description().encoding, description().shape.width);
  const int64_t panel_bytes = BytesOf(kPanelRows);
  std::vector<std::byte> row(panel_bytes / kPanelRows);  // Its padding stays 0.
  const auto bodies = std::span(row).first(layout().body_pieces * kPieceBytes);
  const auto tails = std::span(row).subspan(bodies.size());
  const int64_t factor_bytes = F16FactorBytes(description().encoding);
  for (int64_t r = 0; r < RoundUp(rows, kPanelRows); ++r) {
    // The last row is repeated to fill its panel.
    if (r < rows) {
      const std::span<const std::byte> source(stored + r * stored_bytes, stored_bytes);
      SplitBlocks(blocks, source.data(), bodies.data(), tails.data() + factor_bytes);
      if (factor_bytes > 0) {
        const bool is_bf16 = description().encoding == Encoding::kBf16;
        const float factor = F16FactorOf(is_bf16 ? LargestBf16(bodies) : LargestBlockFp8(source));
        std::memcpy(tails.data(), &factor, sizeof factor);
      }
    }
    std::byte* panel = panels + r / kPanelRows * panel_bytes;
    Interleave<kPieceBytes>(bodies, r % kPanelRows, panel);
    Interleave<kHalfPieceBytes>(tails, r % kPanelRows, panel + bodies.size() * kPanelRows);
  }
}

}  // namespace reprise::vulkan
