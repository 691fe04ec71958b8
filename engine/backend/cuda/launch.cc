#include "engine/backend/cuda/launch.h"

#include <algorithm>

#include "engine/backend/cuda/workspace.h"
#include "engine/base/status.h"
#include "engine/graph/expert_shape.h"
#include "kernels/cuda/lora.h"

namespace reprise::cuda {
namespace {

using HeadPart = TransformHeadsArgs::Part;

class OpLauncher {
 public:
  OpLauncher(const LaunchContext& context, const Operands& operands, const ChosenKernels& kernels,
             PendingEpilogues& pending)
      : context_(context),
        queue_(context.queue),
        operands_(operands),
        kernels_(kernels),
        pending_(pending) {}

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

  absl::Status operator()(const op::RmsNorm& op) {
    Norm norm = operands_.NormOf(op);
    const float* sums = operands_.IsScratchWithOneUse(op.x) ? pending_.TakeCopy(norm.x) : nullptr;
    if (sums != nullptr) {
      norm.x = sums;
      queue_ = AfterLibrary(queue_);
    }
    RETURN_IF_ERROR(pending_.Flush(queue_));
    return Launched(RmsNorm(queue_, {RowsOf(op.x), norm, operands_.Output(op.out)}));
  }

  absl::Status operator()(const op::Linear& op) const {
    return (*this)(op::FusedLinear{.linears = {op}});
  }

  absl::Status operator()(const op::FusedLinear& op) const {
    for (const op::FusedLinear& piece : SplitByKernel(operands_, op)) {
      const KernelJob job = {DescribeLinear(operands_, piece), RowsOf(op.input()).max_rows};
      RETURN_IF_ERROR(LaunchLinear(context_, operands_, piece, kernels_.linears.at(job), pending_));
    }
    return absl::OkStatus();
  }

  absl::Status operator()(const op::Rope& op) {
    HeadPart part = Rotated(op, std::nullopt);
    part.out = operands_.Output(op.out);
    return Launched(TransformHeads(
        queue_, {context_.step, context_.bucket.rows, HeadSize(op), KvPool{}, {part}}));
  }

  absl::Status operator()(const op::KvWrite& op) {
    return WriteKv(op, {.x = InputOf(op.key), .heads = operands_.Pool(op.pool).heads}, {});
  }

  absl::Status operator()(const op::FusedRopeKvWrite& op) {
    HeadPart query = Rotated(op.query_rope, op.query_norm);
    query.out = operands_.Output(op.query_rope.out);
    return WriteKv(op.write, Rotated(op.key_rope, op.key_norm), query);
  }

  absl::Status operator()(const op::Attention& op) const {
    AttentionArgs args = AttentionArgsOf(context_, operands_, op);
    args.geometry = GeometryIndexOf(kernels_.geometries, operands_.graph(), op);
    return LaunchAttention(queue_, kernels_.attention.at(context_.bucket.rows)[args.geometry],
                           args);
  }

  absl::Status operator()(const op::DeltaNet& op) {
    const DeltaNetArgs args = {.step = context_.step,
                               .max_rows = context_.bucket.rows,
                               .max_spans = MaxSpans(),
                               .heads = op.heads,
                               .channels = InputOf(op.channels),
                               .gates = InputOf(op.gates),
                               .taps = operands_.Floats(op.taps),
                               .decay_rates = operands_.Floats(op.decay_rates),
                               .step_biases = operands_.Floats(op.step_biases),
                               .states = AddressOf<float>(operands_.binding(op.states)),
                               .prepared = PreparedRowsOf(context_.program, operands_.graph(), op),
                               .out = operands_.Output(op.out)};
    RETURN_IF_ERROR(pending_.Flush(queue_));
    RETURN_IF_ERROR(Launched(PrepareDeltaRows(queue_, args)));
    return Launched(RunDeltaRecurrence(context_.queue, args));
  }

  absl::Status operator()(const op::PreviousRow& op) const {
    const PreviousRows rows = {operands_.width(op.states) / PreviousRows::kStateRows,
                               operands_.Floats(op.x),
                               AddressOf<float>(operands_.binding(op.states)),
                               op.out ? AddressOf<float>(operands_.binding(*op.out)) : nullptr};
    return Launched(PreviousRow(queue_, {context_.step, MaxSpans(), rows}));
  }

  absl::Status operator()(const op::LoraShrink& op) const {
    return Launched(LoraShrink(queue_, {context_.step, context_.bucket.rows, operands_.Floats(op.x),
                                        MatricesOf(op.matrices, op.ranges),
                                        operands_.Floats(op.scales), operands_.Output(op.out)}));
  }

  absl::Status operator()(const op::LoraExpand& op) const {
    return Launched(LoraExpand(queue_, {context_.step,
                                        context_.bucket.rows,
                                        operands_.Floats(op.y),
                                        {operands_.Floats(op.shrunk), operands_.width(op.shrunk)},
                                        MatricesOf(op.matrices, op.ranges),
                                        operands_.Output(op.out)}));
  }

  absl::Status operator()(const op::SigmoidGate& op) {
    const SigmoidGateArgs args = {RowsOf(op.x), InputOf(op.gate), operands_.width(op.gate),
                                  InputOf(op.x), operands_.Output(op.out)};
    RETURN_IF_ERROR(pending_.Flush(queue_));
    return Launched(SigmoidGate(queue_, args));
  }

  absl::Status operator()(const op::Gate& op) const {
    return Elementwise(Epilogue::Kind::kGate, op.gate, op.up, op.out, op.gating);
  }

  absl::Status operator()(const op::Add& op) const {
    return Elementwise(Epilogue::Kind::kAdd, op.a, op.b, op.out);
  }

  absl::Status operator()(const op::Scale& op) const {
    ApplyEpilogueArgs args = Copy(op.x, op.out);
    args.factor = op.factor;
    args.weight = operands_.Floats(op.weight);
    return Launched(ApplyEpilogue(queue_, args));
  }

  absl::Status operator()(const op::SoftCap& op) const {
    ApplyEpilogueArgs args = Copy(op.x, op.out);
    args.cap = op.cap;
    return Launched(ApplyEpilogue(queue_, args));
  }

  absl::Status operator()(const op::Route& op) const {
    return Launched(Route(
        queue_,
        {RowsOf(op.logits), operands_.Floats(op.logits), operands_.width(op.logits), op.chosen,
         op.normalize, operands_.Floats(op.scales), AddressOf<float>(operands_.binding(op.out))}));
  }

  absl::Status operator()(const op::ExpertLinear& op) const {
    return (*this)(op::FusedExpertLinear{.linears = {op}});
  }

  absl::Status operator()(const op::FusedExpertLinear& op) const {
    const KernelJob job = {DescribeExperts(operands_, op), context_.bucket.rows};
    return LaunchExperts(context_, operands_, op, kernels_.experts.at(job));
  }

  absl::Status operator()(const op::Permute& op) const {
    const PermuteShape shape(operands_.graph(), op);
    OutputRows out = operands_.Output(op.out);
    out.width = shape.depth;
    return Launched(Permute(
        queue_, {RowsOf(op.x), shape.chosen, shape.choices_per_input, operands_.Floats(op.x),
                 operands_.Floats(op.order), operands_.Floats(op.routes), out}));
  }

  absl::Status operator()(const op::Combine& op) const {
    return Launched(
        Combine(queue_, {RowsOf(op.x), operands_.Floats(op.x), operands_.Floats(op.routes),
                         operands_.width(op.routes) / 2, operands_.Output(op.out)}));
  }

  absl::Status operator()(const op::Sample& op) const {
    return Launched(
        Sample(queue_, {context_.step, context_.bucket.outputs, operands_.Floats(op.logits),
                        operands_.width(op.logits), op.vocabulary, Workspace()}));
  }

  RowCount RowsOf(SlotId id) const { return context_.RowsOf(operands_.graph()[id]); }

 private:
  float* Workspace() const { return AddressOf<float>(context_.program.workspace); }
  int HeadSize(const op::Rope& rope) const { return 2 * operands_.width(rope.frequencies); }
  int MaxSpans() const { return std::min(context_.bucket.rows, context_.program.limits.sequences); }

  LoraMatrices MatricesOf(SlotId matrices, SlotId ranges) const {
    return {AddressOf(operands_.binding(matrices)), operands_.graph()[matrices].encoding,
            operands_.width(matrices), operands_.Floats(ranges)};
  }

  // Reads a matmul's sums from the workspace if they are still there, and otherwise from the slot.
  InputRows InputOf(SlotId id) {
    const float* slot = operands_.Floats(id);
    const std::optional<Products> products = operands_.IsScratchWithOneUse(id)
                                                 ? pending_.Take(Epilogue::Kind::kStore, slot)
                                                 : std::nullopt;
    if (!products) return {slot, operands_.width(id)};
    queue_ = AfterLibrary(queue_);
    return {products->values, products->stride, products->epilogue.bias};
  }

  HeadPart Rotated(const op::Rope& rope, const std::optional<op::RmsNorm>& norm) {
    return {.x = InputOf(norm ? norm->x : rope.x),
            .heads = operands_.width(rope.x) / HeadSize(rope),
            .norm_weight = norm ? operands_.Floats(norm->weight) : nullptr,
            .epsilon = norm ? norm->epsilon : 0,
            .frequencies = operands_.Floats(rope.frequencies)};
  }

  absl::Status WriteKv(const op::KvWrite& op, const HeadPart& key, const HeadPart& query) {
    const KvPool pool = operands_.Pool(op.pool);
    const HeadPart value = {.x = InputOf(op.value), .heads = pool.heads, .half = KvPool::kValues};
    RETURN_IF_ERROR(pending_.Flush(queue_));
    return Launched(TransformHeads(queue_, {context_.step,
                                            context_.bucket.rows,
                                            pool.head_size,
                                            pool,
                                            {key, value, query},
                                            op.window}));
  }

  // The arguments with which ApplyEpilogue stores `x` unchanged.
  ApplyEpilogueArgs Copy(SlotId x, SlotId out) const {
    return {RowsOf(x),
            {.values = operands_.Floats(x),
             .stride = operands_.width(x),
             .epilogue = {.out = operands_.Output(out)}}};
  }

  absl::Status Elementwise(Epilogue::Kind kind, SlotId value, SlotId other, SlotId out,
                           const Gating& gating = {}) const {
    ApplyEpilogueArgs args = Copy(value, out);
    Epilogue& epilogue = args.products.epilogue;
    epilogue.kind = kind;
    epilogue.other = operands_.Floats(other);
    epilogue.gating = gating;
    return Launched(ApplyEpilogue(queue_, args));
  }

  const LaunchContext& context_;
  Queue queue_;
  const Operands& operands_;
  const ChosenKernels& kernels_;
  PendingEpilogues& pending_;
};

absl::Status CheckSupported(const Graph& graph, const Op& plain) {
  const auto need = [&](bool holds, std::string_view what, int64_t found) {
    if (holds) return absl::OkStatus();
    return absl::UnimplementedError(Cat("on cuda, ", SignatureOf(plain).name, " needs ", what,
                                        "; found ", found, ". The cpu back end has no such limit"));
  };
  const auto need_head_that_fits = [&](int64_t size) {
    return need(size % 2 == 0 && size <= TransformHeadsArgs::kMaxHeadSize,
                Cat("an even head size up to ", TransformHeadsArgs::kMaxHeadSize), size);
  };
  if (const auto* linear = std::get_if<op::Linear>(&plain)) {
    const int64_t depth = graph.width(linear->x);
    return need(depth % kDepthMultiple == 0,
                Cat("an input width that is a multiple of ", kDepthMultiple), depth);
  }
  if (const auto* experts = std::get_if<op::ExpertLinear>(&plain)) {
    const ExpertShape shape(graph, *experts);
    static_assert(kDepthMultiple == kPanelRows);
    const int uneven = shape.depth % kDepthMultiple != 0 ? shape.depth : shape.columns;
    return need(uneven % kDepthMultiple == 0, Cat("widths that are multiples of ", kDepthMultiple),
                uneven);
  }
  if (const auto* norm = std::get_if<op::RmsNorm>(&plain)) {
    const int64_t width = graph.width(norm->weight);
    return need(width % 4 == 0, "a width that is a multiple of 4", width);
  }
  if (const auto* rope = std::get_if<op::Rope>(&plain)) {
    return need_head_that_fits(2 * graph.width(rope->frequencies));
  }
  if (const auto* write = std::get_if<op::KvWrite>(&plain)) {
    return need_head_that_fits(graph.width(write->pool));
  }
  if (const auto* attention = std::get_if<op::Attention>(&plain)) {
    const int64_t size = graph.width(attention->pool);
    return need(AttentionHasHeadSize(size), "a head size of 64, 128, 256 or 512", size);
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

absl::StatusOr<std::vector<AttentionGeometry>> FinestGeometriesOf(std::span<const Graph> graphs) {
  ASSIGN_OR_RETURN(std::vector<AttentionGeometry> geometries, GeometriesOf(graphs));
  for (AttentionGeometry& geometry : geometries) {
    if (IsWideHead(geometry.head_size)) geometry.task_queries = kWideTaskQueries;
  }
  return geometries;
}

absl::Status LaunchOp(const LaunchContext& context, const Operands& operands, const Op& op,
                      const ChosenKernels& kernels, PendingEpilogues& pending) {
  OpLauncher launcher(context, operands, kernels, pending);
  const Signature signature = SignatureOf(op);
  if (launcher.RowsOf(signature.writes.front()).max_rows == 0) return absl::OkStatus();
  const bool may_take_epilogues = std::holds_alternative<op::FusedLinear>(op) ||
                                  std::holds_alternative<op::RmsNorm>(op) || ReadsPendingSums(op);
  if (!may_take_epilogues) RETURN_IF_ERROR(pending.Flush(context.queue));
  return WithContext(std::visit(launcher, op), signature.name);
}

AttentionArgs AttentionArgsOf(const LaunchContext& context, const Operands& operands,
                              const op::Attention& op) {
  const KvPool pool = operands.Pool(op.pool);
  return {.step = context.step,
          .max_folds = MaxFolds(context.bucket.rows),
          .query = operands.Floats(op.query),
          .heads = operands.width(op.query) / pool.head_size,
          .scale = op.scale,
          .window = op.window,
          .pool = pool,
          .partials = AddressOf<float>(context.program.workspace),
          .out = operands.Output(op.out),
          .sinks = operands.Floats(op.sinks),
          .first_position = op.first_position};
}

absl::Status LaunchAttention(const Queue& queue, const AttentionKernel& kernel,
                             const AttentionArgs& args) {
  RETURN_IF_ERROR(Launched(kernel.launch(queue, args)));
  return Launched(FoldPartials(queue, args));
}

}  // namespace reprise::cuda
