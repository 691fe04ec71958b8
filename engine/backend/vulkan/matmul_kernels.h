// The kernels that can compute a matmul on a card. All of a matmul's kernels give the same bits
// (see kernels/vulkan/linear.glsl), so they differ only in speed.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "engine/backend/kernel_report.h"
#include "engine/backend/vulkan/matmul.h"
#include "engine/backend/vulkan/pipelines.h"

namespace reprise::vulkan {

// How a dot product is split. The split decides the result's bits, so it depends only on `depth`.
struct Segments {
  uint count;
  uint units;  // Units of kUnitValues terms in each segment.
};
Segments SegmentsOf(int64_t depth);

struct MatmulKernel {
  enum class Kind { kMatvec, kTiles, kMatrices };  // matvec.comp, matmul.comp, matrix_matmul.comp

  Kind kind;
  uint rows;     // Of a workgroup's tile.
  uint columns;  // The tile's rows of weights, which a gate's two matrices share.
  uint threads = kThreads;
  uint units = 1;               // Of one segment, that are loaded at once.
  uint slices = 1;              // Segments that kMatrices computes side by side.
  bool prepares_input = false;  // Whether each workgroup prepares the step's one row for itself.

  std::string Name() const;
};

// A job that is missing here gets its baseline.
using ChosenKernels = std::map<KernelJob, MatmulKernel>;

// The candidates for a step of `rows` rows. The baseline comes first, and then the most promising.
// For integers, the baseline uses no cooperative matrices and does not prepare its own input. Those
// kernels are thus compared on the card with one shader that serves many row counts.
std::vector<MatmulKernel> KernelsFor(const Card& card, const Matmul& matmul, int64_t rows);

// The pipeline with which `kernel` computes one of the matmul's products. `routing` is kNoExperts,
// kSortedChoices or kRoutesOfOneRow.
Variant VariantOf(const Features& features, const Matmul& matmul, Encoding encoding,
                  const MatmulKernel& kernel, uint routing);

}  // namespace reprise::vulkan
