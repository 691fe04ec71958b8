#include "engine/backend/cuda/operands.h"

#include <algorithm>
#include <set>

#include "engine/base/check.h"

namespace reprise::cuda {
namespace {

Encoding TypeReadBy(const Op& plain, SlotId id, const Bindings& bindings) {
  if (const auto* linear = std::get_if<op::Linear>(&plain)) {
    return InputTypeFor(bindings[linear->weight].encoding());
  }
  const auto* experts = std::get_if<op::ExpertLinear>(&plain);
  if (experts == nullptr || id != experts->x) return Encoding::kF32;
  return InputTypeFor(bindings[experts->weights].encoding());
}

}  // namespace

Operands::Operands(const Graph& graph, const Bindings& bindings, KvCacheType kv_cache_type)
    : graph_(&graph),
      bindings_(&bindings),
      kv_cache_type_(kv_cache_type),
      types_(graph.slots.size(), Encoding::kF32) {
  std::vector<std::set<Encoding>> wanted(graph.slots.size());
  for (const Op& op : graph.ops) {
    for (const Op& part : PartsOf(op)) {
      for (const SlotId id : SignatureOf(part).reads) {
        wanted[static_cast<size_t>(id)].insert(TypeReadBy(part, id, bindings));
      }
    }
  }
  for (const Op& op : graph.ops) {
    const auto* previous = std::get_if<op::PreviousRow>(&op);
    if (previous != nullptr && previous->out)
      wanted[static_cast<size_t>(*previous->out)] = {Encoding::kF32};
  }
  for (const SlotId id : graph.SlotsOf(SlotKind::kScratch)) {
    const auto index = static_cast<size_t>(id);
    if (wanted[index].size() == 1) types_[index] = *wanted[index].begin();
  }
}

Operands Operands::WithF32(std::span<const SlotId> ids) const {
  Operands copy = *this;
  for (const SlotId id : ids) copy.types_[static_cast<size_t>(id)] = Encoding::kF32;
  return copy;
}

bool Operands::IsScratchWithOneUse(SlotId id) const {
  int64_t uses = 0;
  for (const Op& op : graph().ops) {
    for (const Op& part : PartsOf(op)) uses += std::ranges::count(SignatureOf(part).reads, id);
  }
  return uses == 1 && graph()[id].kind == SlotKind::kScratch;
}

const float* Operands::Floats(SlotId id) const {
  REPRISE_CHECK(type(id) == Encoding::kF32);
  return AddressOf<float>(binding(id));
}

KvPool Operands::Pool(SlotId id) const {
  return {AddressOf<uint16_t>(binding(id)), static_cast<int>(graph()[id].shape.rows), width(id),
          binding(id).buffer->description().pages, kv_cache_type_};
}

Norm Operands::NormOf(const op::RmsNorm& norm) const {
  return {Floats(norm.x), Floats(norm.weight), width(norm.weight), norm.epsilon};
}

}  // namespace reprise::cuda
