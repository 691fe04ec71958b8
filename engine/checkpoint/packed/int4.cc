#include "engine/checkpoint/packed/int4.h"

#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "engine/base/status.h"
#include "engine/checkpoint/packed/activation_order.h"
#include "engine/checkpoint/packed/nibbles.h"
#include "kernels/arithmetic.h"
#include "kernels/encodings/blocks.h"

namespace reprise {
namespace {

constexpr int kRunValues = 32;  // Of block::Nibble<16>.
constexpr uint16_t kSignBit = 0x8000;

struct Row {
  const uint8_t* codes;
  const uint8_t* scales;
  const uint8_t* zeros;
  int64_t width, group_size;
  uint16_t scale_flag;
};

// A block's scales have no sign. Mirroring the codes and the zero, from x to 15 - x, changes the
// sign of their difference instead.
template <int kGroup>
void WriteRow(const Row& row, std::byte* out) {
  using Block = block::Int4<kGroup>;
  int64_t group = 0;  // The file's, which may span several of ours.
  for (int64_t first = 0; first < row.width; first += Block::kValues, out += sizeof(Block)) {
    Block block;
    block.zeros = 0;
    for (size_t half = 0; half < 2; ++half) {
      const int64_t column = first + half * kGroup;
      if (column == (group + 1) * row.group_size) ++group;
      const auto stored = LoadUnaligned<uint16_t>(row.scales + 2 * group);
      const int mirror = stored >= kSignBit ? 15 : 0;
      const uint16_t scale = (stored & ~kSignBit) | row.scale_flag;
      std::memcpy(&block.scales[2 * half], &scale, sizeof scale);
      block.zeros |= (row.zeros[group] ^ mirror) << (4 * half);
      for (int i = 0; i < kGroup; i += kRunValues) {
        WriteNibbleRun<kRunValues / 2>(row.codes + (column + i) / 2, mirror,
                                       &block.low[(half * kGroup + i) / 2]);
      }
    }
    std::memcpy(out, &block, sizeof block);
  }
}

struct Target {
  Encoding encoding;
  void (*write_row)(const Row&, std::byte*);
};

Target TargetFor(int64_t width, int64_t group_size) {
  for (const Target target :
       {Target{Encoding::kInt4G128, WriteRow<128>}, Target{Encoding::kInt4G64, WriteRow<64>}}) {
    const int values = BlockValues(target.encoding);
    if (width % values == 0 && group_size % (values / 2) == 0) return target;
  }
  return {Encoding::kInt4G32, WriteRow<32>};
}

bool AreFinite(const std::vector<uint8_t>& scales, bool is_bf16) {
  const uint16_t exponent = is_bf16 ? 0x7f80 : 0x7c00;
  for (size_t i = 0; i < scales.size(); i += 2) {
    if ((LoadUnaligned<uint16_t>(&scales[i]) & exponent) == exponent) return false;
  }
  return true;
}

// `spread` is scratch memory of a byte for each code.
void Reorder(const std::vector<int32_t>& order, std::vector<uint8_t>& spread, uint8_t* codes) {
  for (size_t i = 0; i < order.size(); i += 8) {
    const uint64_t bytes = SpreadNibbles(codes + i / 2);
    std::memcpy(&spread[i], &bytes, sizeof bytes);
  }
  const uint8_t* const from = spread.data();
  const int32_t* const end = order.data() + order.size();
  for (const int32_t* column = order.data(); column < end; column += 2)
    *codes++ = from[column[0]] | from[column[1]] << 4;
}

}  // namespace

absl::StatusOr<Int4Groups> FindInt4Groups(const PackedModule& module, bool is_transposed) {
  RETURN_IF_ERROR(CheckWidth(module, Encoding::kInt4G32));
  const auto [rows, width] = module.shape;
  ASSIGN_OR_RETURN(const StoredTensor stated, module.tensors.Get(module.scales));
  Int4Groups groups = {.size = width, .count = 1};
  if (stated.dimensions.size() == 2) groups.count = stated.dimensions[is_transposed ? 0 : 1];
  if (groups.count != 1) {
    std::vector<int64_t> fitting;
    for (const int64_t size : module.packing.group_sizes) {
      if (CeilDiv(width, size) == groups.count) fitting.push_back(size);
    }
    if (fitting.size() != 1) {
      return Unexpected(module.scales, stated, "groups of one of the stated sizes (",
                        absl::StrJoin(module.packing.group_sizes, ", "), "), found ", groups.count,
                        " in a width of ", width);
    }
    groups.size = fitting.front();
  }
  std::vector dimensions = {rows, groups.count};
  if (is_transposed) std::swap(dimensions[0], dimensions[1]);
  ASSIGN_OR_RETURN(groups.scales,
                   module.tensors.FindRaw(module.scales, {"F16", "BF16"}, dimensions));
  return groups;
}

absl::StatusOr<Int4Parts> FindTransposedFactors(const PackedModule& module,
                                                const Int4Groups& groups,
                                                bool has_even_rows_first) {
  const int64_t rows = module.shape.rows;
  ASSIGN_OR_RETURN(const StoredTensor zeros,
                   module.tensors.FindRaw(module.zeros, {"I32"}, {groups.count, CeilDiv(rows, 8)}));
  const bool is_symmetric = module.packing.is_symmetric;
  // GPTQModel subtracts 1 from eight zeros at once, so a zero of 0 borrows from the next row's.
  const bool adds_one = module.packing.stores_zeros_less_one && !is_symmetric;
  const Transposer::Layout layout = {groups.count, rows, 4, has_even_rows_first,
                                     adds_one ? 0x11111111U : 0};
  Int4Parts parts = {.scales =
                         module.transposer.ColumnsOf(groups.scales, {groups.count, rows, 16})};
  parts.zeros = [=, name = module.zeros, nibbles_of = module.transposer.ColumnsOf(zeros, layout)](
                    int64_t first_row, int64_t count) -> absl::StatusOr<std::vector<uint8_t>> {
    ASSIGN_OR_RETURN(const std::vector<uint8_t> nibbles, nibbles_of(first_row, count));
    std::vector<uint8_t> bytes(count * layout.rows);
    for (int64_t row = 0; row < count; ++row) {
      const uint8_t* stored = &nibbles[row * layout.column_bytes()];
      for (int64_t group = 0; group < layout.rows; ++group)
        bytes[row * layout.rows + group] = NibbleAt(stored, group);
    }
    if (!is_symmetric) return bytes;
    // Some published files store the zero as it is, though their settings say that it is less 1.
    for (uint8_t& zero : bytes) {
      if (zero != kSymmetricZero && zero != kSymmetricZero - 1) {
        return Unexpected(name, zeros, "zeros of 7 or 8, as config.json states sym, found ",
                          int{zero});
      }
      zero = kSymmetricZero;
    }
    return bytes;
  };
  return parts;
}

absl::StatusOr<WeightSource> RepackInt4(const PackedModule& module, const Int4Groups& groups,
                                        Int4Parts parts) {
  const int64_t width = module.shape.width;
  const Target target = TargetFor(width, groups.size);
  ASSIGN_OR_RETURN(const std::shared_ptr<ActivationOrder> order,
                   ActivationOrder::Find(module, groups.size));
  WeightSource source{module.shape, target.encoding};
  source.column_order = order->AsWeight();
  source.read = [=, parts = std::move(parts), name = module.scales, row_bytes = source.row_bytes()](
                    int64_t first_row, int64_t rows, std::byte* out) {
    ASSIGN_OR_RETURN(const std::vector<int32_t>* const columns, order->Columns());
    ASSIGN_OR_RETURN(std::vector<uint8_t> codes, parts.codes(first_row, rows));
    ASSIGN_OR_RETURN(const std::vector<uint8_t> scales, parts.scales(first_row, rows));
    ASSIGN_OR_RETURN(const std::vector<uint8_t> zeros, parts.zeros(first_row, rows));
    const bool is_bf16 = groups.scales.encoding == Encoding::kBf16;
    if (!AreFinite(scales, is_bf16)) {
      return Unexpected(name, groups.scales, "finite scales, found NaN or infinity");
    }
    std::vector<uint8_t> spread(columns->size());
    for (int64_t row = 0; row < rows; ++row) {
      Reorder(*columns, spread, &codes[row * width / 2]);
      target.write_row({.codes = &codes[row * width / 2],
                        .scales = &scales[2 * row * groups.count],
                        .zeros = &zeros[row * groups.count],
                        .width = width,
                        .group_size = groups.size,
                        .scale_flag = is_bf16 ? block::kBf16ScaleFlag : uint16_t{0}},
                       out + row * row_bytes);
    }
    return absl::OkStatus();
  };
  return source;
}

}  // namespace reprise
