#include "engine/checkpoint/gpt_oss_tensors.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include "engine/base/status.h"
#include "kernels/encodings/blocks.h"

namespace reprise {
namespace {

using block::Mxfp4;
constexpr int64_t kCodeBytes = sizeof(Mxfp4::low);

// A folder has values 2i and 2i + 1 in byte i of a block, where GGUF has values i and i + 16.
Mxfp4 ToBlock(uint8_t exponent, const uint8_t* codes) {
  Mxfp4 result{.exponent = exponent};
  for (int i = 0; i < kCodeBytes / 2; ++i) {
    const int first = codes[i], second = codes[i + kCodeBytes / 2];
    result.low[2 * i] = (first & 15) | (second & 15) << 4;
    result.low[2 * i + 1] = first >> 4 | (second & 0xf0);
  }
  return result;
}

absl::StatusOr<WeightSource> FindMxfp4(const StoredTensors& tensors, const std::string& name,
                                       Shape shape, int experts) {
  if (shape.width % Mxfp4::kValues != 0) {
    return InvalidArgument(name, ": MXFP4 needs a width that is a multiple of ", Mxfp4::kValues,
                           ", found ", shape.width);
  }
  const int64_t each = shape.rows / experts, blocks = shape.width / Mxfp4::kValues;
  ASSIGN_OR_RETURN(const StoredTensor codes, tensors.FindRaw(name + kMxfp4Codes, {"U8"},
                                                             {experts, each, blocks, kCodeBytes}));
  ASSIGN_OR_RETURN(const StoredTensor exponents,
                   tensors.FindRaw(name + kMxfp4Exponents, {"U8"}, {experts, each, blocks}));
  const auto read = [=](int64_t first_row, int64_t rows, std::byte* out) {
    std::vector<uint8_t> code_bytes(rows * blocks * kCodeBytes), exponent_bytes(rows * blocks);
    RETURN_IF_ERROR(codes.file->Read(codes.offset + first_row * blocks * kCodeBytes,
                                     std::as_writable_bytes(std::span(code_bytes))));
    RETURN_IF_ERROR(exponents.file->Read(exponents.offset + first_row * blocks,
                                         std::as_writable_bytes(std::span(exponent_bytes))));
    for (int64_t i = 0; i < rows * blocks; ++i) {
      const Mxfp4 block = ToBlock(exponent_bytes[i], &code_bytes[i * kCodeBytes]);
      std::memcpy(out + i * sizeof block, &block, sizeof block);
    }
    return absl::OkStatus();
  };
  return WeightSource{shape, Encoding::kMxfp4, read};
}

// A row of the result is a column in the file, which would take a read for each value. So a thread
// reads a band of columns at once, and keeps it for the rows that it will ask for next.
class TransposedStack {
 public:
  static constexpr int64_t kBandColumns = 512;

  // `bands` are the file's columns in order, each for all experts.
  TransposedStack(std::vector<WeightSource> bands, Shape one_expert)
      : bands_(std::make_shared<const std::vector<WeightSource>>(std::move(bands))),
        one_expert_(one_expert) {}

  absl::Status operator()(int64_t first_row, int64_t rows, std::byte* out) const {
    thread_local Kept kept;
    const int64_t value_bytes = EncodedBytes(bands_->front().encoding, 1);
    for (int64_t row = first_row; row < first_row + rows; ++row) {
      const int64_t expert = row / one_expert_.rows, column = row % one_expert_.rows;
      const WeightSource& band = (*bands_)[column / kBandColumns];
      const int64_t stride = band.row_bytes();
      if (kept.band.lock().get() != &band || kept.expert != expert) {
        kept.band.reset();
        kept.bytes.resize(one_expert_.width * stride);
        RETURN_IF_ERROR(
            band.read(expert * one_expert_.width, one_expert_.width, kept.bytes.data()));
        kept.band = std::shared_ptr<const WeightSource>(bands_, &band);
        kept.expert = expert;
      }
      const std::byte* from = &kept.bytes[column % kBandColumns * value_bytes];
      for (int64_t i = 0; i < one_expert_.width; ++i) {
        out = std::copy_n(from + i * stride, value_bytes, out);
      }
    }
    return absl::OkStatus();
  }

 private:
  struct Kept {
    std::weak_ptr<const WeightSource> band;
    int64_t expert = 0;
    std::vector<std::byte> bytes;
  };

  std::shared_ptr<const std::vector<WeightSource>> bands_;
  Shape one_expert_;
};

absl::StatusOr<WeightSource> FindTransposed(const StoredTensors& tensors, const std::string& name,
                                            Shape shape, int experts) {
  const Shape stored = {experts * shape.width, shape.rows / experts};
  std::vector<WeightSource> bands;
  for (int64_t first = 0; first < stored.width; first += TransposedStack::kBandColumns) {
    const int64_t count = std::min(TransposedStack::kBandColumns, stored.width - first);
    ASSIGN_OR_RETURN(bands.emplace_back(),
                     tensors.FindColumns(name, stored, first, count, experts));
  }
  const Encoding encoding = bands.front().encoding;
  return WeightSource{shape, encoding,
                      TransposedStack(std::move(bands), {stored.width, shape.width})};
}

}  // namespace

absl::StatusOr<WeightSource> FindGptOssStack(const StoredTensors& tensors, const std::string& name,
                                             Shape shape, int experts) {
  return tensors.Has(name + kMxfp4Codes) ? FindMxfp4(tensors, name, shape, experts)
                                         : FindTransposed(tensors, name, shape, experts);
}

}  // namespace reprise
