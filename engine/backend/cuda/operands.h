// Resolves one replay's slots to device addresses and value types, for kernel arguments.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/backend/cuda/runtime.h"
#include "engine/graph/program.h"
#include "kernels/cuda/kernels.h"

namespace reprise::cuda {

class Operands {
 public:
  Operands(const Graph& graph, const Bindings& bindings, KvCacheType kv_cache_type);

  const Graph& graph() const { return *graph_; }
  const Binding& binding(SlotId id) const { return (*bindings_)[id]; }
  KvCacheType kv_cache_type() const { return kv_cache_type_; }
  int width(SlotId id) const { return static_cast<int>(graph_->width(id)); }

  // The type of a slot's values. It is FP32, except that a scratch slot is stored in 16 bits if
  // only matmuls read it and they all take the same 16-bit type.
  Encoding type(SlotId id) const { return types_[static_cast<size_t>(id)]; }

  // A copy in which the slots `ids` are FP32. Every slot has room for FP32.
  Operands WithF32(std::span<const SlotId> ids) const;

  // If so, the one op that reads the slot may get its values some other way.
  bool IsScratchWithOneUse(SlotId id) const;

  const float* Floats(SlotId id) const;
  const float* Floats(std::optional<SlotId> id) const { return id ? Floats(*id) : nullptr; }
  OutputRows Output(SlotId id) const { return {AddressOf(binding(id)), width(id), type(id)}; }
  KvPool Pool(SlotId id) const;
  Norm NormOf(const op::RmsNorm& norm) const;

 private:
  const Graph* graph_;
  const Bindings* bindings_;
  KvCacheType kv_cache_type_;
  std::vector<Encoding> types_;  // By slot.
};

}  // namespace reprise::cuda
