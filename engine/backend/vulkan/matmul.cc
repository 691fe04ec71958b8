#include "engine/backend/vulkan/matmul.h"

#include <algorithm>

#include "engine/base/status.h"

namespace reprise::vulkan {
namespace {

// One matmul for each arithmetic among the products. `common` has the rest of their fields.
std::vector<Matmul> GroupByArithmetic(const Features& features, const Matmul& common,
                                      const std::vector<Matmul::Product>& products) {
  std::vector<Matmul> matmuls;
  for (const Matmul::Product& product : products) {
    const uint arithmetic = ArithmeticFor(features, product.first.encoding);
    auto found = std::ranges::find(matmuls, arithmetic, &Matmul::arithmetic);
    if (found == matmuls.end() || product.epilogue == kGateResult) {
      found = matmuls.insert(matmuls.end(), common);
    }
    found->arithmetic = arithmetic;
    found->products.push_back(product);
  }
  return matmuls;
}

// A shader decodes one encoding. So if the two differ, the gate's product waits in the result for a
// second matmul.
std::vector<Matmul::Product> GatedProducts(const Matmul::Operand& gate, const Matmul::Operand& up,
                                           SlotId result) {
  if (gate.encoding == up.encoding) return {{gate, up, result}};
  return {{gate, std::nullopt, result}, {up, std::nullopt, result, kGateResult}};
}

std::vector<Matmul> DenseMatmuls(const Features& features, const Graph& graph,
                                 const Bindings& bindings, const op::FusedLinear& op) {
  std::vector<Matmul::Product> products;
  products.reserve(op.linears.size());
  for (const op::Linear& linear : op.linears) {
    products.push_back(
        {{linear.weight, linear.bias, bindings[linear.weight].encoding()}, {}, linear.out});
  }
  if (op.gate) products = GatedProducts(products[0].first, products[1].first, op.gate->out);
  if (op.residual) {
    products[0] = {products[0].first, {}, op.residual->out, kAddResidual, op.residual->a};
  }
  const Matmul common = {.input = op.input(),
                         .depth = graph.width(op.input()),
                         .norm = op.norm,
                         .gating = op.gate ? op.gate->gating : Gating()};
  return GroupByArithmetic(features, common, products);
}

std::vector<Matmul> ExpertMatmuls(const Features& features, const Graph& graph,
                                  const Bindings& bindings, const op::FusedExpertLinear& op) {
  const auto operand = [&](const op::ExpertLinear& linear) {
    return Matmul::Operand{linear.weights, linear.biases, bindings[linear.weights].encoding()};
  };
  const op::ExpertLinear& first = op.linears.front();
  const ExpertShape shape(graph, first);
  const Matmul common = {.input = first.x,
                         .depth = shape.depth,
                         .experts = Matmul::Experts{shape, first.routes},
                         .gating = op.gate ? op.gate->gating : Gating()};
  if (!op.gate) return GroupByArithmetic(features, common, {{operand(first), {}, op.result()}});
  return GroupByArithmetic(features, common,
                           GatedProducts(operand(first), operand(op.linears.back()), op.result()));
}

}  // namespace

uint ArithmeticFor(const Features& features, Encoding weights) {
  if (HasIntegerCodes(weights)) return kIntegerArithmetic;
  return weights != Encoding::kF32 && features.f16_fragments ? kF16Arithmetic : kF32Arithmetic;
}

std::vector<Matmul> MatmulsOf(const Features& features, const Graph& graph,
                              const Bindings& bindings, const Op& op) {
  if (const auto dense = AsFusedLinear(op)) return DenseMatmuls(features, graph, bindings, *dense);
  if (const auto experts = AsFusedExpertLinear(op)) {
    return ExpertMatmuls(features, graph, bindings, *experts);
  }
  return {};
}

std::string Describe(const Graph& graph, const Matmul& matmul) {
  std::string text = matmul.norm ? "norm, " : "";
  if (matmul.experts) {
    text += Cat(matmul.experts->shape.chosen, " of ", matmul.experts->shape.experts, " experts, ");
  }
  text += Cat(matmul.depth, " to");
  for (const Matmul::Product& product : matmul.products) {
    text += Cat(&product == matmul.products.data() ? " " : " + ",
                matmul.experts ? matmul.experts->shape.columns : graph.width(product.result), " ",
                EncodingName(product.first.encoding), product.up ? " twice, gate" : "",
                product.residual ? ", residual" : "");
  }
  return text;
}

}  // namespace reprise::vulkan
