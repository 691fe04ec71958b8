#include "engine/backend/vulkan/matmul_kernels.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "kernels/arithmetic.h"

namespace reprise::vulkan {
namespace {

using enum MatmulKernel::Kind;

// Up to this many rows, the baseline without F16 matrices is the matrix-vector shader, because the
// tiled shader would have too few tiles to fill a card.
constexpr int kMaxMatvecRows = 64;

// Within each height, the first is the likeliest to be fastest.
constexpr MatmulKernel kMatrixTiles[] = {
    {kMatrices, 64, 128, 256, 2},   {kMatrices, 128, 128, 256, 1},  {kMatrices, 128, 128, 512, 2},
    {kMatrices, 128, 64, 256, 2},   {kMatrices, 64, 64, 128, 2},    {kMatrices, 64, 64, 256, 2},
    {kMatrices, 32, 32, 256, 1, 4}, {kMatrices, 32, 32, 128, 1, 4}, {kMatrices, 32, 64, 128, 2},
    {kMatrices, 16, 32, 256, 2, 4}, {kMatrices, 16, 32, 128, 2, 4}, {kMatrices, 16, 64, 256, 1, 4},
    {kMatrices, 16, 64, 128, 2}};

// With integers, a unit is smaller, and these stage two.
constexpr MatmulKernel kPlainTiles[] = {
    {kTiles, 64, 128, 256}, {kTiles, 32, 128, 256}, {kTiles, 32, 64, 128}, {kTiles, 16, 64, 128}};

// The most that a shader needs for a workgroup's sum and for the decoders' table.
constexpr int64_t kSmallSharedBytes = (kThreads + 16) * sizeof(float);

bool HasPairsOfUnits(int64_t depth) { return depth % (8 * kUnitValues) == 0; }

// Rounded up, so that matmuls of similar depths share a pipeline.
uint OwnInputUnits(int64_t depth) { return RoundUp(CeilDiv(depth, kUnitValues), 32); }

// The rows of weights for which a workgroup of matvec.comp has a thread in every segment.
uint MatvecColumns(int64_t depth) { return kThreads / SegmentsOf(depth).count; }

// The rows for which an ExpertLinear's tiles are chosen. Routes are uneven, so that is twice an
// expert's mean.
int64_t TypicalExpertRows(const ExpertShape& shape, int64_t rows) {
  return rows == 1 ? 1 : std::max<int64_t>(2, 2 * rows * shape.chosen / shape.experts);
}

std::optional<FragmentShape> FragmentsOf(const Features& features, uint arithmetic) {
  if (arithmetic == kF32Arithmetic) return std::nullopt;
  return arithmetic == kF16Arithmetic ? features.f16_fragments : features.integer_fragments;
}

// Into how many parts a slice's subgroups cut the tile's rows, so that their parts are nearly
// square and load the least. Empty if there are not enough fragments or subgroups.
std::optional<uint> RowParts(const MatmulKernel& kernel, FragmentShape fragment, uint lanes) {
  uint subgroups = kernel.threads / lanes / kernel.slices, rows = kernel.rows;
  if (subgroups == 0) return std::nullopt;
  for (uint columns = kernel.columns; subgroups > 1; subgroups /= 2) {
    const bool can_cut_rows = rows > fragment.rows;
    if (columns > fragment.columns && (columns >= rows || !can_cut_rows)) {
      columns /= 2;
    } else if (can_cut_rows) {
      rows /= 2;
    } else {
      return std::nullopt;
    }
  }
  return kernel.rows / rows;
}

class KernelLister {
 public:
  KernelLister(const Card& card, const Matmul& matmul, int64_t step_rows)
      : card_(card),
        matmul_(matmul),
        rows_(matmul.experts ? TypicalExpertRows(matmul.experts->shape, step_rows) : step_rows),
        fragment_(FragmentsOf(card.features, matmul.arithmetic)) {}

  std::vector<MatmulKernel> List() && {
    if (matmul_.arithmetic == kF16Arithmetic) {
      AddMatrixTiles();
    } else if (rows_ == 1) {
      AddMatvecsOfOneRow();
    } else {
      AddForSeveralRows();
    }
    if (rows_ == 1 && matmul_.needs_preparing()) AddThoseThatPrepareTheirInput();
    return std::move(kernels_);
  }

 private:
  bool is_integer() const { return matmul_.arithmetic == kIntegerArithmetic; }

  // A tile should be neither mostly padding, nor so low that it reads the weights many times.
  bool SuitsRows(const MatmulKernel& kernel) const {
    return kernel.rows <= std::max<uint64_t>(16, std::bit_ceil<uint64_t>(rows_)) &&
           kernel.rows >= std::min<int64_t>(rows_, 256) / 4;
  }

  bool FitsSharedMemory(int64_t bytes) const {
    return bytes + kSmallSharedBytes <= card_.limits().maxComputeSharedMemorySize;
  }

  // As matrix_matmul.comp and integer_fragments.glsl lay it out.
  int64_t SharedBytesOfMatrices(const MatmulKernel& kernel, uint row_parts) const {
    const int64_t slots = int64_t{kernel.slices} * kernel.units;
    const int64_t lines = slots * (kernel.rows + kernel.columns) *
                          (is_integer() ? kStagedIntegerBytes : kStagedF16Bytes);
    const int64_t band_floats =
        int64_t{kernel.slices} * row_parts * fragment_->rows * kernel.columns;
    const int64_t factors =
        slots * (kernel.rows * kStagedInputFactors + kernel.columns * kStagedWeightFactors);
    return std::max<int64_t>(lines, band_floats * sizeof(float)) +
           (is_integer() ? factors * sizeof(float) : 0);
  }

  bool CanRunMatrices(const MatmulKernel& kernel) const {
    const VkPhysicalDeviceLimits& limits = card_.limits();
    const uint lanes = card_.features.LanesFor(kernel.threads);
    if (lanes == 1 || kernel.threads > limits.maxComputeWorkGroupInvocations ||
        kernel.threads > limits.maxComputeWorkGroupSize[0]) {
      return false;
    }
    // A thread holds each sum twice, and integers need their factors too. Cards with narrow
    // subgroups have half the registers.
    const uint max_thread_sums = is_integer() || lanes < 32 ? 32 : 64;
    const std::optional<uint> row_parts = RowParts(kernel, *fragment_, lanes);
    return kernel.rows * kernel.columns * kernel.slices / kernel.threads <= max_thread_sums &&
           row_parts && FitsSharedMemory(SharedBytesOfMatrices(kernel, *row_parts));
  }

  void AddMatrixTiles() {
    for (const MatmulKernel& kernel : kMatrixTiles) {
      if (SuitsRows(kernel) && CanRunMatrices(kernel)) kernels_.push_back(kernel);
    }
  }

  // Quantised units are small, and two at once keep more bytes in flight.
  void AddMatvecsOfOneRow() {
    const uint columns = MatvecColumns(matmul_.depth);
    for (const uint units : {2, 1}) {
      if (units == 2 && !(is_integer() && HasPairsOfUnits(matmul_.depth))) continue;
      if (!matmul_.is_gated()) kernels_.push_back({kMatvec, 1, columns, kThreads, units});
      kernels_.push_back({kMatvec, 1, 2 * columns, kThreads, units});
    }
  }

  void AddForSeveralRows() {
    const auto add_matvec = [&](uint rows) {
      kernels_.push_back({kMatvec, rows, 2 * MatvecColumns(matmul_.depth)});
    };
    const auto add_tiles = [&](MatmulKernel kernel) {
      kernel.units = is_integer() ? 2 : 1;
      kernels_.push_back(kernel);
    };
    const bool has_few_rows = rows_ <= kMaxMatvecRows;
    has_few_rows ? add_matvec(8) : add_tiles(kPlainTiles[0]);
    if (fragment_) AddMatrixTiles();
    if (rows_ <= 16) add_matvec(4);
    if (fragment_ || rows_ <= 8) return;
    for (const MatmulKernel& kernel : std::span(kPlainTiles).subspan(has_few_rows ? 0 : 1)) {
      if (SuitsRows(kernel)) add_tiles(kernel);
    }
  }

  // These save a barrier, so they follow the baseline. The norm's bits need kThreads threads.
  void AddThoseThatPrepareTheirInput() {
    const int64_t input_bytes = int64_t{OwnInputUnits(matmul_.depth)} * kPieceBytes *
                                (is_integer() ? kIntegerUnitPieces : kF32UnitPieces);
    const bool fits_matvec = FitsSharedMemory(input_bytes + int64_t{kThreads} * 2 * sizeof(float));
    std::vector<MatmulKernel> preparing;
    for (MatmulKernel kernel : kernels_) {
      kernel.prepares_input = true;
      if (kernel.kind == kMatvec ? fits_matvec : kernel.threads == kThreads) {
        preparing.push_back(kernel);
      }
    }
    kernels_.insert(kernels_.begin() + 1, preparing.begin(), preparing.end());
  }

  const Card& card_;
  const Matmul& matmul_;
  const int64_t rows_;  // That a tile can expect.
  const std::optional<FragmentShape> fragment_;
  std::vector<MatmulKernel> kernels_;
};

Shader ShaderOf(const Features& features, uint arithmetic, MatmulKernel::Kind kind) {
  const bool is_integer = arithmetic == kIntegerArithmetic;
  if (kind == kMatrices) return is_integer ? Shader::kIntegerMatrices : Shader::kF16Matrices;
  const bool is_packed = is_integer && features.has_packed_dot;
  if (kind == kTiles) return is_packed ? Shader::kPackedMatmul : Shader::kMatmul;
  return is_packed ? Shader::kPackedMatvec : Shader::kMatvec;
}

}  // namespace

Segments SegmentsOf(int64_t depth) {
  const auto units = static_cast<uint>(CeilDiv(depth, kUnitValues));
  const uint count = std::bit_floor(std::clamp(units / 2, 1U, kMaxSegments));
  return {count, static_cast<uint>(RoundUp(CeilDiv(units, count), HasPairsOfUnits(depth) ? 2 : 1))};
}

std::string MatmulKernel::Name() const {
  constexpr const char* kKinds[] = {"matvec", "tiles", "matrices"};
  return Cat(kKinds[static_cast<int>(kind)], " ", rows, "x", columns, "x", units * kUnitValues,
             slices > 1 ? Cat(" in ", slices, " slices") : "", ", ", threads, " threads",
             prepares_input ? ", own input" : "");
}

std::vector<MatmulKernel> KernelsFor(const Card& card, const Matmul& matmul, int64_t rows) {
  return KernelLister(card, matmul, rows).List();
}

Variant VariantOf(const Features& features, const Matmul& matmul, Encoding encoding,
                  const MatmulKernel& kernel, uint routing) {
  // The ids are those of decoders.glsl, input_rounding.glsl and linear.glsl.
  Variant variant = {
      ShaderOf(features, matmul.arithmetic, kernel.kind),
      {static_cast<uint>(encoding), matmul.arithmetic, kernel.prepares_input && matmul.norm,
       kernel.threads, matmul.is_gated(),
       matmul.arithmetic == kF32Arithmetic && matmul.depth % kUnitValues != 0, routing,
       kernel.prepares_input ? OwnInputUnits(matmul.depth) : 0, kernel.rows, kernel.units}};
  if (kernel.kind == kMatrices || kernel.prepares_input) {
    variant.lanes = features.LanesFor(kernel.threads);
  }
  if (kernel.kind == kMatvec) {
    variant.constants[10] = kernel.columns > MatvecColumns(matmul.depth);
    return variant;
  }
  variant.constants[10] = kernel.columns;
  variant.constants[11] = kernel.slices;
  if (kernel.kind == kMatrices) {
    const FragmentShape fragment = FragmentsOf(features, matmul.arithmetic).value();
    variant.constants[12] = RowParts(kernel, fragment, variant.lanes).value();
    variant.SetFragments(fragment);
  }
  return variant;
}

}  // namespace reprise::vulkan
