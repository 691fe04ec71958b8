// One replay's slots, as kernel arguments.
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
  Operands(const Graph& graph, const Bindings& bindings);

  const Graph& graph() const { return *graph_; }
  const Binding& binding(SlotId id) const { return (*bindings_)[id]; }
  int width(SlotId id) const { return static_cast<int>(graph_->width(id)); }

  // FP32, but a scratch slot that only matmuls read, all in one 16-bit type, is written in it.
  Encoding type(SlotId id) const { return types_[static_cast<size_t>(id)]; }

  // A copy in which these slots are FP32, for which every slot has room.
  Operands WithF32(std::span<const SlotId> ids) const;

  const float* Floats(SlotId id) const;
  const float* Floats(std::optional<SlotId> id) const { return id ? Floats(*id) : nullptr; }
  OutputRows Output(SlotId id) const { return {AddressOf(binding(id)), width(id), type(id)}; }
  KvPool Pool(SlotId id) const;
  Norm NormOf(const op::RmsNorm& norm) const;

 private:
  const Graph* graph_;
  const Bindings* bindings_;
  std::vector<Encoding> types_;
};

}  // namespace reprise::cuda
