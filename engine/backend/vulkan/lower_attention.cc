#include "engine/backend/vulkan/lower_attention.h"

#include <cstddef>
#include <optional>

#include "engine/backend/vulkan/attention_geometry.h"

namespace reprise::vulkan {
namespace {

// The operands of rope_kv_write.comp. It needs queries, a write or both.
struct Heads {
  std::optional<SlotId> queries, rotated_queries;
  std::optional<op::KvWrite> write;  // Its key is the one before the norm and RoPE.
  std::optional<op::RmsNorm> query_norm, key_norm;
  std::optional<SlotId> frequencies;
};

bool HoldsFp8(const ReplayContext& context, SlotId pool) {
  return context.bindings[pool].encoding() == Encoding::kFp8;
}

Dispatch TransformHeads(const ReplayContext& context, const Heads& heads) {
  const auto& [queries, rotated, write, query_norm, key_norm, frequencies] = heads;
  const uint size = write ? context.WidthOf(write->pool) : 2 * context.WidthOf(frequencies.value());
  const HeadArgs args = {.query_heads = queries ? context.WidthOf(*queries) / size : 0,
                         .kv_heads = write ? context.WidthOf(write->key) / size : 0,
                         .head_size = size,
                         .has_query_norm = query_norm.has_value(),
                         .has_key_norm = key_norm.has_value(),
                         .has_rope = frequencies.has_value(),
                         .query_epsilon = query_norm ? query_norm->epsilon : 0,
                         .key_epsilon = key_norm ? key_norm->epsilon : 0,
                         .window = write ? write->window : 0};
  const auto weight_of = [&](const std::optional<op::RmsNorm>& norm) {
    return norm ? context.RangeOf(norm->weight) : Range();
  };
  // Validation counts both results as written, so a missing one is bound to the other.
  const Range pool = context.RangeOf(write ? write->pool : rotated);
  const uint threads = HeadCapacityFor(size) / 2;
  const int64_t rows = context.RowsOf(write ? write->key : queries.value());
  return MakeDispatch({Shader::kRopeKvWrite,
                       {threads, write && HoldsFp8(context, write->pool)},
                       context.card.features.LanesFor(threads)},
                      args, {rows * (args.query_heads + args.kv_heads), WorkToMove(4 * size)},
                      {context.request.step, context.RangeOf(queries), weight_of(query_norm),
                       context.RangeOf(frequencies), rotated ? context.RangeOf(rotated) : pool,
                       write ? context.RangeOf(write->key) : Range(), weight_of(key_norm),
                       write ? context.RangeOf(write->value) : Range(), pool});
}

}  // namespace

Dispatch LowerHeads(const ReplayContext& context, const op::Rope& op) {
  return TransformHeads(
      context, {.queries = op.x, .rotated_queries = op.out, .frequencies = op.frequencies});
}

Dispatch LowerHeads(const ReplayContext& context, const op::KvWrite& op) {
  return TransformHeads(context, {.write = op});
}

Dispatch LowerHeads(const ReplayContext& context, const op::FusedRopeKvWrite& op) {
  op::KvWrite write = op.write;
  write.key = op.key();
  return TransformHeads(
      context, {op.query_norm ? op.query_norm->x : op.query_rope.x, op.query_rope.out, write,
                op.query_norm, op.key_norm, op.key_rope.frequencies});
}

Variant AttentionVariant(const Card& card, uint head_size, bool is_fp8) {
  const Features& features = card.features;
  if (!features.f16_fragments) return {Shader::kAttention, {HeadCapacityFor(head_size), is_fp8}};
  // A software driver gains nothing from loads in flight, and is slow to compile them.
  const uint loads_at_once = card.is_software() ? 1 : 4;
  Variant variant = {Shader::kMatrixAttention, {head_size, is_fp8, loads_at_once}, features.lanes};
  variant.SetFragments(*features.f16_fragments);
  return variant;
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
                              .first_position = op.first_position,
                              .geometry = static_cast<uint>(index),
                              .has_sinks = op.sinks.has_value()};
  const uint capacity = HeadCapacityFor(geometry.head_size);
  const bool is_fp8 = HoldsFp8(context, op.pool);
  const auto grid_at = [&](size_t offset) {
    return request.grids.Part(index * sizeof(AttentionGrids) + offset,
                              sizeof(VkDispatchIndirectCommand));
  };
  Dispatch tasks =
      MakeDispatch(AttentionVariant(context.card, args.head_size, is_fp8), args, {},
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
