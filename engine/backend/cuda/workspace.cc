#include "engine/backend/cuda/workspace.h"

#include <algorithm>

#include "engine/backend/cuda/runtime.h"
#include "engine/backend/gpu/attention_plan.h"
#include "kernels/arithmetic.h"
#include "kernels/cuda/kernels.h"

namespace reprise::cuda {
namespace {

int64_t FloatBytes(int64_t rows, int64_t width) {
  return RoundUp(rows * width * sizeof(float), Binding::kAlignment);
}

int64_t BytesFor(const Op& plain, const Graph& graph, const StepLimits& limits) {
  if (const auto* linear = std::get_if<op::Linear>(&plain)) {
    const int64_t rows = limits.RowsOf(graph[linear->x]);
    return FloatBytes(rows, graph.width(linear->x)) +
           2 * FloatBytes(rows, graph.width(linear->out));
  }
  if (const auto* attention = std::get_if<op::Attention>(&plain)) {
    const int64_t head_size = graph.width(attention->pool);
    const int64_t heads = graph.width(attention->query) / head_size;
    return FloatBytes(MaxPartials(limits), heads * PartialFloats(head_size));
  }
  if (const auto* sample = std::get_if<op::Sample>(&plain)) {
    return FloatBytes(limits.outputs, sample->vocabulary);
  }
  return 0;
}

}  // namespace

LinearWorkspace LinearWorkspaceOf(const Program& program, const Slot& x, int64_t columns) {
  const int64_t rows = program.limits.RowsOf(x);
  auto* start = AddressOf<float>(program.workspace);
  const int64_t input_floats = FloatBytes(rows, x.shape.width) / sizeof(float);
  const int64_t product_floats = FloatBytes(rows, columns) / sizeof(float);
  float* products = start + input_floats;
  return {start, start + rows * x.shape.width / 2, {products, products + product_floats}};
}

int64_t WorkspaceBytes(const Graph& graph, const StepLimits& limits) {
  int64_t bytes = 0;
  for (const Op& op : graph.ops) {
    for (const Op& part : PartsOf(op)) bytes = std::max(bytes, BytesFor(part, graph, limits));
  }
  return bytes;
}

}  // namespace reprise::cuda
