// NVFP4: E2M1 codes, an E4M3 scale for each 16, and a scale for the tensor, which goes to the start
// of each row. A folder has three tensors. GGUF has our blocks, and the tensor's scale unless it
// is 1.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>
#include <vector>

#include "engine/base/status.h"
#include "engine/checkpoint/packed/formats.h"
#include "engine/checkpoint/packed/nibbles.h"
#include "kernels/encodings/blocks.h"

namespace reprise {
namespace {

using block::Nvfp4;
constexpr int kGroups = Nvfp4::kValues / Nvfp4::kGroup;
constexpr int kGroupBytes = Nvfp4::kGroup / 2;

template <typename T>
std::byte* Append(const T& value, std::byte* out) {
  std::memcpy(out, &value, sizeof value);
  return out + sizeof value;
}

// A block's scales have no sign, so a negative one gives its sign to the codes.
Nvfp4 ToBlock(const uint8_t* scales, const uint8_t* codes) {
  Nvfp4 block;
  for (int group = 0; group < kGroups; ++group, codes += kGroupBytes) {
    block.scales[group] = scales[group] & 0x7f;
    WriteNibbleRun<kGroupBytes>(codes, scales[group] >> 7 << 3,
                                &block.low[size_t{kGroupBytes} * group]);
  }
  return block;
}

absl::StatusOr<WeightSource> FindInFolder(const PackedModule& module, bool divides) {
  RETURN_IF_ERROR(CheckWidth(module, Encoding::kNvfp4));
  const StoredTensors& tensors = module.tensors;
  const Shape shape = module.shape;
  const int64_t groups = shape.width / Nvfp4::kGroup;
  ASSIGN_OR_RETURN(const StoredTensor codes,
                   tensors.FindRaw(module.codes, {"U8"}, {shape.rows, shape.width / 2}));
  ASSIGN_OR_RETURN(const StoredTensor scales,
                   tensors.FindRaw(module.scales, {"F8_E4M3"}, {shape.rows, groups}));
  ASSIGN_OR_RETURN(const StoredTensor stated, tensors.Get(module.tensor_scale));
  ASSIGN_OR_RETURN(const StoredTensor whole,
                   tensors.FindRaw(module.tensor_scale, {"F32", "BF16", "F16"},
                                   std::vector<int64_t>(stated.dimensions.size(), 1)));
  const auto read = [=, scales_name = module.scales, whole_name = module.tensor_scale](
                        int64_t first_row, int64_t rows, std::byte* out) {
    ASSIGN_OR_RETURN(const std::vector<float> factor, ReadScales(whole_name, whole, 0, 1));
    const float row_scale = divides ? 1 / factor[0] : factor[0];
    if (!std::isfinite(row_scale)) {
      return Unexpected(whole_name, whole, "a divisor, found ", factor[0]);
    }
    ASSIGN_OR_RETURN(const auto code_bytes, RowsOf(codes, shape.width / 2)(first_row, rows));
    ASSIGN_OR_RETURN(const auto scale_bytes, RowsOf(scales, groups)(first_row, rows));
    if (std::ranges::any_of(scale_bytes, IsE4m3Nan)) {
      return Unexpected(scales_name, scales, "finite scales, found NaN");
    }
    for (int64_t row = 0; row < rows; ++row) {
      out = Append(row_scale, out);
      for (int64_t group = row * groups; group < (row + 1) * groups; group += kGroups)
        out = Append(ToBlock(&scale_bytes[group], &code_bytes[group * kGroupBytes]), out);
    }
    return absl::OkStatus();
  };
  return WeightSource{shape, Encoding::kNvfp4, read};
}

}  // namespace

absl::StatusOr<WeightSource> FindModelOptNvfp4(const PackedModule& module) {
  return FindInFolder(module, /*divides=*/false);
}

absl::StatusOr<WeightSource> FindCompressedNvfp4(const PackedModule& module) {
  return FindInFolder(module, /*divides=*/true);
}

absl::StatusOr<WeightSource> FindGgufNvfp4(const PackedModule& module) {
  const Shape shape = module.shape;
  const int64_t matrices = std::max(module.stacked, 1), blocks = shape.width / Nvfp4::kValues;
  const int64_t stored_bytes = blocks * sizeof(Nvfp4);
  ASSIGN_OR_RETURN(const StoredTensor codes, module.tensors.Get(module.codes));
  const bool is_vector = shape.rows == 1 && codes.dimensions.size() == 1;
  RETURN_IF_ERROR(module.tensors.CheckDimensions(
      module.codes, is_vector ? std::vector{shape.width} : StackDimensions(shape, module.stacked),
      shape.rows * stored_bytes));
  std::optional<StoredTensor> whole;
  if (module.tensors.Has(module.tensor_scale)) {
    ASSIGN_OR_RETURN(whole, module.tensors.FindRaw(module.tensor_scale, {"F32"}, {matrices}));
  }
  const auto read = [=, codes_name = module.codes, whole_name = module.tensor_scale](
                        int64_t first_row, int64_t rows, std::byte* out) {
    std::vector<float> factors(matrices, 1);
    if (whole) {
      ASSIGN_OR_RETURN(factors, ReadScales(whole_name, *whole, 0, matrices));
    }
    ASSIGN_OR_RETURN(const auto bytes, RowsOf(codes, stored_bytes)(first_row, rows));
    for (int64_t row = 0; row < rows; ++row) {
      out = Append(factors[(first_row + row) / (shape.rows / matrices)], out);
      for (int64_t i = row * blocks; i < (row + 1) * blocks; ++i) {
        auto block = LoadUnaligned<Nvfp4>(&bytes[i * sizeof(Nvfp4)]);
        for (uint8_t& scale : block.scales) {
          if (scale == 0x7f) scale = 0;  // GGUF defines the positive NaN so.
          if (IsE4m3Nan(scale)) return Unexpected(codes_name, codes, "finite scales, found NaN");
        }
        out = Append(block, out);
      }
    }
    return absl::OkStatus();
  };
  return WeightSource{shape, Encoding::kNvfp4, read};
}

}  // namespace reprise
