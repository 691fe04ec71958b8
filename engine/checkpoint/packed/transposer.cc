#include "engine/checkpoint/packed/transposer.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "engine/base/status.h"
#include "engine/checkpoint/packed/nibbles.h"
#include "kernels/arithmetic.h"

namespace reprise {
namespace {

// What a band takes of each stored row: enough to be worth a read, and an odd number of cache
// lines, so that a column's values do not all compete for one set of the cache.
constexpr int64_t kBandRowBytes = int64_t{65} * 64;
// A thread takes as many stored rows at a time as fill this much of each row of the result.
constexpr int64_t kPieceColumnBytes = 128;
// Bands that are only read in part are dropped, oldest first, once they exceed both of these. Each
// thread may be at a place of its own, in a matrix's codes, scales and zeros.
constexpr int64_t kKeptBytes = int64_t{256} << 20;
constexpr size_t kKeptBandsPerCore = 4;

int64_t PaddedBytes(int64_t values, int bits) {
  return (bits == 4 ? RoundUp(values, 8) : values) * bits / 8;
}

struct Strided {
  uint8_t* data;
  int64_t stride;
};

template <size_t kBytes>
void TransposeValues(Strided from, int64_t rows, int64_t columns, Strided to) {
  for (int64_t column = 0; column < columns; ++column) {
    for (int64_t row = 0; row < rows; ++row) {
      std::memcpy(to.data + column * to.stride + row * kBytes,
                  from.data + row * from.stride + column * kBytes, kBytes);
    }
  }
}

// Transposes 8 x 8 nibbles, by swapping ever smaller squares across the diagonal.
void TransposeSquare(std::array<uint32_t, 8>& words) {
  const auto swap_squares = [&](int side, uint32_t mask) {
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) {
      if ((i & side) != 0) continue;
      const uint32_t difference = ((words[i] >> (4 * side)) ^ words[i + side]) & mask;
      words[i + side] ^= difference;
      words[i] ^= difference << (4 * side);
    }
  };
  swap_squares(4, 0x0000ffff);
  swap_squares(2, 0x00ff00ff);
  swap_squares(1, 0x0f0f0f0f);
}

// Both sides must have room for whole squares.
void TransposeNibbles(Strided from, int64_t rows, int64_t columns, const Transposer::Layout& layout,
                      Strided to) {
  const bool even_first = layout.has_even_columns_first;
  const uint32_t addend = layout.word_addend;
  std::array<int64_t, 8> offsets;
  for (int i = 0; i < 8; ++i) offsets[i] = (even_first ? i % 4 * 2 + i / 4 : i) * to.stride;
  for (int64_t column = 0; column < columns; column += 8) {
    for (int64_t row = 0; row < rows; row += 8) {
      const uint8_t* in = from.data + row * from.stride + column / 2;
      uint8_t* out = to.data + column * to.stride + row / 2;
      std::array<uint32_t, 8> words;
#pragma GCC unroll 8
      for (int i = 0; i < 8; ++i) words[i] = LoadUnaligned<uint32_t>(in + i * from.stride) + addend;
      TransposeSquare(words);
#pragma GCC unroll 8
      for (int i = 0; i < 8; ++i) std::memcpy(out + offsets[i], &words[i], sizeof(uint32_t));
    }
  }
}

}  // namespace

int64_t Transposer::Layout::column_bytes() const { return PaddedBytes(rows, bits); }

struct Transposer::Source : Layout {
  std::shared_ptr<const StoredFile> file;
  int64_t offset;

  int64_t band_columns() const { return kBandRowBytes * 8 / bits; }
  int64_t piece_rows() const { return kPieceColumnBytes * 8 / bits; }
};

class Transposer::Band {
 public:
  Band(std::shared_ptr<const Source> source, int64_t first_column)
      : source_(std::move(source)),
        first_column_(first_column),
        columns_(std::min(source_->band_columns(), source_->columns - first_column)),
        pieces_(CeilDiv(source_->rows, source_->piece_rows())),
        data_(std::make_unique_for_overwrite<uint8_t[]>(bytes())) {}

  bool Is(const Source* source, int64_t first_column) const {
    return source == source_.get() && first_column == first_column_;
  }
  int64_t columns() const { return columns_; }
  int64_t bytes() const { return RoundUp(columns_, 8) * source_->column_bytes(); }

  // Loads pieces until none is left, and then waits for those that other threads are loading.
  absl::StatusOr<const uint8_t*> Load() {
    std::vector<uint8_t> buffer;
    for (int64_t piece = next_piece_++; piece < pieces_; piece = next_piece_++) {
      const absl::Status status = LoadPiece(piece * source_->piece_rows(), buffer);
      const MutexLock lock(mutex_);
      status_.Update(status);
      if (++loaded_pieces_ == pieces_) loaded_.NotifyAll();
    }
    const MutexLock lock(mutex_);
    while (loaded_pieces_ < pieces_) loaded_.Wait(mutex_);
    RETURN_IF_ERROR(status_);
    return data_.get();
  }

 private:
  absl::Status LoadPiece(int64_t first_row, std::vector<uint8_t>& buffer) const {
    const Source& source = *source_;
    const int64_t rows = std::min(source.piece_rows(), source.rows - first_row);
    const int64_t file_stride = PaddedBytes(source.columns, source.bits);
    const int64_t stride = PaddedBytes(columns_, source.bits);
    buffer.resize(RoundUp(rows, 8) * stride);
    const int64_t start = source.offset + first_row * file_stride + first_column_ * source.bits / 8;
    const int64_t rows_at_once = stride == file_stride ? rows : 1;
    for (int64_t row = 0; row < rows; row += rows_at_once) {
      const std::span part = std::span(buffer).subspan(row * stride, rows_at_once * stride);
      RETURN_IF_ERROR(source.file->Read(start + row * file_stride, std::as_writable_bytes(part)));
    }
    const Strided from = {buffer.data(), stride};
    const Strided to = {data_.get() + first_row * source.bits / 8, source.column_bytes()};
    if (source.bits == 4) {
      TransposeNibbles(from, rows, columns_, source, to);
    } else {
      (source.bits == 16 ? TransposeValues<2> : TransposeValues<4>)(from, rows, columns_, to);
    }
    return absl::OkStatus();
  }

  const std::shared_ptr<const Source> source_;
  const int64_t first_column_, columns_, pieces_;
  const std::unique_ptr<uint8_t[]> data_;
  std::atomic<int64_t> next_piece_ = 0;
  Mutex mutex_;
  CondVar loaded_;
  int64_t loaded_pieces_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
};

std::shared_ptr<Transposer::Band> Transposer::Take(const std::shared_ptr<const Source>& source,
                                                   int64_t first_column, int64_t columns) {
  const MutexLock lock(mutex_);
  const auto found = std::ranges::find_if(
      kept_, [&](const Kept& kept) { return kept.band->Is(source.get(), first_column); });
  if (found != kept_.end()) {
    kept_.splice(kept_.begin(), kept_, found);
  } else {
    const auto fresh = std::make_shared<Band>(source, first_column);
    kept_.push_front({fresh, fresh->columns()});
    kept_bytes_ += fresh->bytes();
  }
  std::shared_ptr<Band> band = kept_.front().band;
  kept_.front().unread_columns -= columns;
  if (kept_.front().unread_columns <= 0) {
    kept_bytes_ -= band->bytes();
    kept_.pop_front();
  }
  static const size_t kCores = std::max(std::thread::hardware_concurrency(), 2U);
  while (kept_bytes_ > kKeptBytes && kept_.size() > kKeptBandsPerCore * kCores) {
    kept_bytes_ -= kept_.back().band->bytes();
    kept_.pop_back();
  }
  return band;
}

StoredRows Transposer::ColumnsOf(const StoredTensor& tensor, Layout layout) {
  return [self = shared_from_this(),
          source = std::make_shared<const Source>(Source{layout, tensor.file, tensor.offset})](
             int64_t first, int64_t count) -> absl::StatusOr<std::vector<uint8_t>> {
    const int64_t each = source->column_bytes();
    std::vector<uint8_t> bytes;
    bytes.reserve(count * each);
    for (int64_t column = first; column < first + count;) {
      const int64_t skipped = column % source->band_columns();
      const int64_t taken = std::min(source->band_columns() - skipped, first + count - column);
      const std::shared_ptr<Band> band = self->Take(source, column - skipped, taken);
      ASSIGN_OR_RETURN(const uint8_t* const data, band->Load());
      bytes.insert(bytes.end(), data + skipped * each, data + (skipped + taken) * each);
      column += taken;
    }
    return bytes;
  };
}

}  // namespace reprise
