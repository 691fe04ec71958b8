#include "engine/backend/vulkan/lower_attention.h"

#include <cstddef>

#include "engine/backend/vulkan/attention_geometry.h"

namespace reprise::vulkan {
namespace {

// Dispatches a shader built on heads.glsl. The caller binds that shader's own buffers, from
// binding 4 on.
Dispatch TransformHeads(const ReplayContext& context, Shader shader, SlotId x, uint head_size,
                        const std::optional<op::RmsNorm>& norm, std::optional<SlotId> frequencies,
                        int window = 0) {
  const HeadArgs args = {
      context.WidthOf(x) / head_size, head_size, norm.has_value(), frequencies.has_value(),
      norm ? norm->epsilon : 0,       window};
  return MakeDispatch(
      {shader, {HeadCapacityFor(head_size) / 2}}, args,
      {context.RowsOf(x) * args.heads, WorkToMove(4 * head_size)},
      {context.request.step, context.RangeOf(x), norm ? context.RangeOf(norm->weight) : Range(),
       context.RangeOf(frequencies)});
}

bool HoldsFp8(const ReplayContext& context, SlotId pool) {
  return context.bindings[pool].encoding() == Encoding::kFp8;
}

}  // namespace

Dispatch Rotate(const ReplayContext& context, const op::Rope& op,
                const std::optional<op::RmsNorm>& norm) {
  Dispatch dispatch = TransformHeads(context, Shader::kRope, norm ? norm->x : op.x,
                                     2 * context.WidthOf(op.frequencies), norm, op.frequencies);
  dispatch.buffers[4] = context.RangeOf(op.out);
  return dispatch;
}

Dispatch WriteKv(const ReplayContext& context, const op::KvWrite& op, SlotId key,
                 const std::optional<op::RmsNorm>& norm, std::optional<SlotId> frequencies) {
  Dispatch dispatch = TransformHeads(context, Shader::kKvWrite, key, context.WidthOf(op.pool), norm,
                                     frequencies, op.window);
  dispatch.variant.constants[1] = HoldsFp8(context, op.pool);
  dispatch.buffers[4] = context.RangeOf(op.value);
  dispatch.buffers[5] = context.RangeOf(op.pool);
  return dispatch;
}

Stages LowerAttention(const ReplayContext& context, const op::Attention& op,
                      const Range& workspace) {
  const RequestBuffers& request = context.request;
  const int index = GeometryIndexOf(request.geometries, context.graph, op);
  const AttentionGeometry& geometry = request.geometries[index];
  const AttentionArgs args = {.kv_heads = static_cast<uint>(geometry.kv_heads),
                              .group = static_cast<uint>(geometry.group),
                              .head_size = context.WidthOf(op.pool),
                              .scale = op.scale,
                              .window = op.window,
                              .geometry = static_cast<uint>(index),
                              .has_sinks = op.sinks.has_value()};
  const uint capacity = HeadCapacityFor(geometry.head_size);
  const bool is_fp8 = HoldsFp8(context, op.pool);
  const auto grid_at = [&](size_t offset) {
    return request.grids.Part(index * sizeof(AttentionGrids) + offset,
                              sizeof(VkDispatchIndirectCommand));
  };
  Dispatch tasks =
      MakeDispatch({Shader::kAttention, {capacity, is_fp8}}, args, {},
                   {request.step, context.RangeOf(op.out), workspace, context.RangeOf(op.query),
                    context.RangeOf(op.pool), context.RangeOf(op.sinks)});
  tasks.grid = grid_at(offsetof(AttentionGrids, tasks));
  tasks.geometry = index;
  // Reading a chunk's keys and values takes about as long as the arithmetic of kAttentionQueries
  // on them, and no task has more. Folding is not counted, because a partial is small beside the
  // chunk that it came from. Widening FP8 takes about as long again.
  tasks.chunk_work = int64_t{is_fp8 ? 8 : 4} * kAttentionQueries * kChunkLength * args.head_size;
  Dispatch folds = MakeDispatch(
      {Shader::kFold, {capacity / 4}}, args, {},
      {request.step, context.RangeOf(op.out), workspace, {}, {}, context.RangeOf(op.sinks)});
  folds.grid = grid_at(offsetof(AttentionGrids, folds));
  return {{tasks}, {folds}};
}

}  // namespace reprise::vulkan
