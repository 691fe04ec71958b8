#include "engine/backend/cuda/launch.h"

#include "engine/backend/cuda/launch_linear.h"
#include "engine/backend/gpu/attention_plan.h"
#include "engine/base/status.h"

namespace reprise::cuda {
namespace {

using HeadPart = TransformHeadsArgs::Part;

class OpLauncher {
 public:
  OpLauncher(const LaunchContext& context, const Operands& operands, const LinearRoutes& routes)
      : context_(context), queue_(context.queue), operands_(operands), routes_(routes) {}

  absl::Status operator()(const op::Embed& op) const {
    const Binding& table = operands_.binding(op.table);
    const auto embed = IsQuantized(table.encoding()) ? EmbedQuantized : Embed;
    return Launched(embed(queue_, {context_.step, context_.bucket.rows, AddressOf(table),
                                   table.encoding(), operands_.Output(op.out)}));
  }

  absl::Status operator()(const op::GatherOutputs& op) const {
    return Launched(GatherOutputs(queue_, {context_.step, context_.bucket.outputs,
                                           operands_.Floats(op.x), operands_.Output(op.out)}));
  }

  absl::Status operator()(const op::RmsNorm& op) const {
    return Launched(
        RmsNorm(queue_, {RowsOf(op.x), operands_.NormOf(op), operands_.Output(op.out)}));
  }

  absl::Status operator()(const op::Linear& op) const {
    return (*this)(op::FusedLinear{.linears = {op}});
  }

  absl::Status operator()(const op::FusedLinear& op) const {
    const std::string description = DescribeLinear(operands_, op, RowsOf(op.input()).max_rows);
    return LaunchLinear(context_, operands_, op, routes_.at(description));
  }

  absl::Status operator()(const op::Rope& op) const {
    HeadPart part = Rotated(op, std::nullopt);
    part.out = operands_.Output(op.out);
    return Launched(TransformHeads(
        queue_, {context_.step, context_.bucket.rows, HeadSize(op), KvPool{}, {part}}));
  }

  absl::Status operator()(const op::KvWrite& op) const {
    const KvPool pool = operands_.Pool(op.pool);
    return WriteKv(op, {.x = operands_.Floats(op.key), .heads = pool.heads}, {});
  }

  absl::Status operator()(const op::FusedRopeKvWrite& op) const {
    HeadPart query = Rotated(op.query_rope, op.query_norm);
    query.out = operands_.Output(op.query_rope.out);
    return WriteKv(op.write, Rotated(op.key_rope, op.key_norm), query);
  }

  absl::Status operator()(const op::Attention& op) const {
    const KvPool pool = operands_.Pool(op.pool);
    return Launched(Attention(queue_, {.step = context_.step,
                                       .max_folds = MaxFolds(context_.bucket.rows),
                                       .query = operands_.Floats(op.query),
                                       .heads = operands_.width(op.query) / pool.head_size,
                                       .scale = op.scale,
                                       .window = op.window,
                                       .pool = pool,
                                       .partials = Workspace(),
                                       .out = operands_.Output(op.out)}));
  }

  absl::Status operator()(const op::SwiGlu& op) const {
    return Combine(Epilogue::Kind::kGate, op.gate, op.up, op.out);
  }

  absl::Status operator()(const op::Add& op) const {
    return Combine(Epilogue::Kind::kAdd, op.a, op.b, op.out);
  }

  absl::Status operator()(const op::Sample& op) const {
    return Launched(
        Sample(queue_, {context_.step, context_.bucket.outputs, operands_.Floats(op.logits),
                        operands_.width(op.logits), op.vocabulary, Workspace()}));
  }

  RowCount RowsOf(SlotId id) const { return context_.RowsOf(operands_.graph()[id]); }

 private:
  static absl::Status Launched(cudaError_t error) { return Check(error, "launching a kernel"); }

  float* Workspace() const { return AddressOf<float>(context_.program.workspace); }
  int HeadSize(const op::Rope& rope) const { return 2 * operands_.width(rope.frequencies); }

  HeadPart Rotated(const op::Rope& rope, const std::optional<op::RmsNorm>& norm) const {
    return {.x = operands_.Floats(norm ? norm->x : rope.x),
            .heads = operands_.width(rope.x) / HeadSize(rope),
            .norm_weight = norm ? operands_.Floats(norm->weight) : nullptr,
            .epsilon = norm ? norm->epsilon : 0,
            .frequencies = operands_.Floats(rope.frequencies)};
  }

  absl::Status WriteKv(const op::KvWrite& op, const HeadPart& key, const HeadPart& query) const {
    const KvPool pool = operands_.Pool(op.pool);
    const HeadPart value = {
        .x = operands_.Floats(op.value), .heads = pool.heads, .half = KvPool::kValues};
    return Launched(TransformHeads(
        queue_, {context_.step, context_.bucket.rows, pool.head_size, pool, {key, value, query}}));
  }

  absl::Status Combine(Epilogue::Kind kind, SlotId value, SlotId other, SlotId out) const {
    const Epilogue epilogue = {
        .kind = kind, .other = operands_.Floats(other), .out = operands_.Output(out)};
    return Launched(ApplyEpilogue(queue_, {RowsOf(out), operands_.Floats(value), epilogue}));
  }

  const LaunchContext& context_;
  const Queue& queue_;
  const Operands& operands_;
  const LinearRoutes& routes_;
};

absl::Status CheckSupported(const Graph& graph, const Op& plain) {
  const auto need = [&](bool holds, std::string_view what, int64_t found) {
    if (holds) return absl::OkStatus();
    return absl::UnimplementedError(Cat("on cuda, ", SignatureOf(plain).name, " needs ", what,
                                        "; found ", found, ". The cpu back end has no such limit"));
  };
  const auto need_small_head = [&](int64_t size) {
    return need(size % 2 == 0 && size <= TransformHeadsArgs::kMaxHeadSize,
                Cat("an even head size up to ", TransformHeadsArgs::kMaxHeadSize), size);
  };
  if (const auto* linear = std::get_if<op::Linear>(&plain)) {
    const int64_t depth = graph.width(linear->x);
    return need(depth % kDepthMultiple == 0,
                Cat("an input width that is a multiple of ", kDepthMultiple), depth);
  }
  if (const auto* norm = std::get_if<op::RmsNorm>(&plain)) {
    const int64_t width = graph.width(norm->weight);
    return need(width % 4 == 0, "a width that is a multiple of 4", width);
  }
  if (const auto* rope = std::get_if<op::Rope>(&plain)) {
    return need_small_head(2 * graph.width(rope->frequencies));
  }
  if (const auto* write = std::get_if<op::KvWrite>(&plain)) {
    return need_small_head(graph.width(write->pool));
  }
  if (const auto* attention = std::get_if<op::Attention>(&plain)) {
    const int64_t size = graph.width(attention->pool);
    return need(AttentionHasHeadSize(size), "a head size of 64 or 128", size);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckSupported(const Graph& graph) {
  for (const Op& op : graph.ops) {
    for (const Op& part : PartsOf(op)) RETURN_IF_ERROR(CheckSupported(graph, part));
  }
  return absl::OkStatus();
}

absl::Status LaunchOp(const LaunchContext& context, const Operands& operands, const Op& op,
                      const LinearRoutes& routes) {
  const OpLauncher launcher(context, operands, routes);
  const Signature signature = SignatureOf(op);
  if (launcher.RowsOf(signature.writes.front()).max_rows == 0) return absl::OkStatus();
  return WithContext(std::visit(launcher, op), signature.name);
}

}  // namespace reprise::cuda
