// The matmuls of an op, dense or with experts, in the one form in which the shaders take them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/backend/vulkan/features.h"
#include "engine/graph/bindings.h"
#include "engine/graph/expert_shape.h"
#include "kernels/vulkan/interface.h"

namespace reprise::vulkan {

// Products of one input, in one arithmetic. They share a kernel and run side by side.
struct Matmul {
  struct Operand {
    SlotId weights;
    std::optional<SlotId> bias;
    Encoding encoding;
  };

  struct Product {
    Operand first;
    std::optional<Operand> up;  // If set, the result is a Gate of the two, in one encoding.
    SlotId result;
    uint epilogue = kStoreProduct;
    std::optional<SlotId> residual;
  };

  struct Experts {
    ExpertShape shape;
    SlotId routes;
  };

  SlotId input;  // Before the norm.
  int64_t depth;
  std::optional<op::RmsNorm> norm;
  std::optional<Experts> experts;
  Gating gating;
  uint arithmetic;
  std::vector<Product> products;

  bool is_gated() const { return products.front().up.has_value(); }
  // Whether the shaders cannot read the input as it is.
  bool needs_preparing() const { return norm || arithmetic != kF32Arithmetic; }
};

// kF32Arithmetic, kF16Arithmetic or kIntegerArithmetic.
uint ArithmeticFor(const Features& features, Encoding weights);

// The matmuls of a Linear or an ExpertLinear, fused or not, which run one after the other. Any
// other op has none. Only the descriptions of the bound matrices are read.
std::vector<Matmul> MatmulsOf(const Features& features, const Graph& graph,
                              const Bindings& bindings, const Op& op);

// All that the choice of a kernel depends on, besides the rows: KernelJob::op.
std::string Describe(const Graph& graph, const Matmul& matmul);

}  // namespace reprise::vulkan
