#include "engine/graph/permute_input.h"

#include <utility>
#include <variant>
#include <vector>

#include "engine/base/check.h"
#include "engine/base/status.h"
#include "engine/graph/expert_shape.h"

namespace reprise {

SlotId PermuteInputOf(SlotId matrix, Graph& graph) {
  const std::vector<int> readers = graph.ReadersOf(matrix);
  REPRISE_CHECK(readers.size() == 1);
  const auto matmul = graph.ops.begin() + readers.front();
  auto* const mixture = std::get_if<op::ExpertLinear>(&*matmul);
  SlotId& input = mixture != nullptr ? mixture->x : std::get<op::Linear>(*matmul).x;
  const int experts = mixture != nullptr ? mixture->experts : 1;
  const int chosen = mixture != nullptr ? ExpertShape(graph, *mixture).chosen : 1;

  const auto add_slot = [&](const char* ending, SlotKind kind, Extent extent, Shape shape) {
    return graph.Add({Cat(graph[matrix].name, ending), kind, extent, shape});
  };
  const int64_t width = graph.width(matrix);
  op::Permute permute = {
      .x = input,
      .order = add_slot(".order", SlotKind::kVector, Extent::kFixed, {1, experts * width}),
      .out = add_slot(".input", SlotKind::kScratch, graph[input].extent, {0, chosen * width})};
  if (mixture != nullptr) permute.routes = mixture->routes;
  input = permute.out;
  graph.ops.insert(matmul, permute);
  return permute.order;
}

}  // namespace reprise
