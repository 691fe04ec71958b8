#include "engine/backend/vulkan/lowering.h"

#include <algorithm>
#include <bit>
#include <iterator>
#include <variant>

#include "engine/backend/vulkan/attention_geometry.h"
#include "engine/backend/vulkan/lower_attention.h"
#include "engine/backend/vulkan/lower_delta_net.h"
#include "engine/backend/vulkan/lower_linear.h"
#include "engine/backend/vulkan/matrix.h"
#include "engine/graph/expert_shape.h"
#include "kernels/arithmetic.h"
#include "kernels/previous_row.h"

namespace reprise::vulkan {
namespace {

constexpr uint kMaxSampleThreads = 1024;
// Sampling's passes over a row of logits, with top-k, top-p and 20 log-probabilities.
constexpr int64_t kSamplePasses = 32;

// Lowers the ops that take a row at a time, and passes the others on to their own files.
class Lowering {
 public:
  Lowering(const ReplayContext& context, const ChosenKernels& kernels, const Range& workspace)
      : context_(context), kernels_(kernels), step_(context.request.step), workspace_(workspace) {}

  // Every slab's dispatch binds the whole result for writing, so each needs its own stage.
  Stages operator()(const op::Embed& op) const {
    const Matrix& table = Matrix::Of(context_.bindings[op.table]);
    constexpr int64_t kValues = int64_t{kEmbedThreads} * kUnitValues;  // For each workgroup.
    const Workgroups workgroups = {RowsOf(op.out) * CeilDiv(Width(op.out), kValues),
                                   WorkToMove(2 * kValues)};
    Stages stages;
    for (const Matrix::Slab& slab : table.slabs()) {
      const EmbedArgs args = {Width(op.out), static_cast<uint>(slab.first_row),
                              static_cast<uint>(slab.rows), table.layout()};
      stages.push_back({MakeDispatch(
          {Shader::kEmbed, {table.encoding_number()}}, args, workgroups,
          {step_, context_.request.previous_samples, slab.allocation.range(), {}, At(op.out)})});
    }
    return stages;
  }

  Stages operator()(const op::GatherOutputs& op) const {
    return {{MakeDispatch({Shader::kGather}, GatherArgs{Width(op.out)}, ThreadForEach(op.out),
                          {step_, At(op.x), At(op.out)})}};
  }

  Stages operator()(const op::RmsNorm& op) const { return {{Normalize(context_, op)}}; }

  Stages operator()(const op::Linear& op) const { return Multiply(op); }
  Stages operator()(const op::FusedLinear& op) const { return Multiply(op); }
  Stages operator()(const op::ExpertLinear& op) const { return Multiply(op); }
  Stages operator()(const op::FusedExpertLinear& op) const { return Multiply(op); }

  Stages operator()(const op::Rope& op) const { return {{LowerHeads(context_, op)}}; }
  Stages operator()(const op::KvWrite& op) const { return {{LowerHeads(context_, op)}}; }
  Stages operator()(const op::FusedRopeKvWrite& op) const { return {{LowerHeads(context_, op)}}; }

  Stages operator()(const op::Attention& op) const {
    return LowerAttention(context_, op, workspace_);
  }

  Stages operator()(const op::DeltaNet& op) const {
    return LowerDeltaNet(context_, op, workspace_);
  }

  // Any one sequence may have all the rows. Without a result, that binding gets the states, which
  // the op writes anyway: validation counts every writable binding as written.
  Stages operator()(const op::PreviousRow& op) const {
    const PreviousRowArgs args = {Width(op.states) / PreviousRows::kStateRows,
                                  PreviousRows::kStateRows, op.x.has_value(), op.out.has_value()};
    const int rows = context_.bucket.rows;
    const int64_t spans = std::min(rows, context_.program.limits.sequences);
    const auto work_of = [](int64_t count) { return WorkToMove(2 * (count + 1) * kThreads); };
    Dispatch dispatch =
        MakeDispatch({Shader::kPreviousRow}, args,
                     {CeilDiv(spans * args.width, kThreads), work_of(CeilDiv(rows, spans))},
                     {step_, At(op.x), At(op.states), At(op.out.value_or(op.states))});
    dispatch.peak_workgroup_work = work_of(rows);
    return {{dispatch}};
  }

  Stages operator()(const op::LoraShrink& op) const {
    return {{MakeDispatch(
        {Shader::kLoraShrink, {}, LanesFor(kShrinkThreads)}, LoraArgsOf(op.matrices, op.out),
        {RowsOf(op.out) * Width(op.out), WorkToMove(int64_t{2} * Width(op.x))},
        {step_, At(op.matrices), At(op.ranges), At(op.x), At(op.scales), At(op.out)})}};
  }

  Stages operator()(const op::LoraExpand& op) const {
    const Workgroups workgroups = {ThreadForEach(op.out).count,
                                   WorkToMove(int64_t{kThreads} * (2 + Width(op.shrunk)))};
    return {{MakeDispatch(
        {Shader::kLoraExpand}, LoraArgsOf(op.matrices, op.shrunk), workgroups,
        {step_, At(op.matrices), At(op.ranges), At(op.y), At(op.shrunk), At(op.out)})}};
  }

  Stages operator()(const op::Gate& op) const {
    return Elementwise({.operation = kGateOperation, .gating = GatingArgsOf(op.gating)}, op.gate,
                       op.up, op.out);
  }
  Stages operator()(const op::SigmoidGate& op) const {
    return Elementwise(
        {.operation = kSigmoidGateOperation, .values_per_gate = Width(op.x) / Width(op.gate)},
        op.gate, op.x, op.out);
  }
  Stages operator()(const op::Add& op) const {
    return Elementwise({.operation = kAddOperation}, op.a, op.b, op.out);
  }
  Stages operator()(const op::Scale& op) const {
    const uint operation = op.weight ? kScaleByWeightOperation : kScaleOperation;
    return Elementwise({.operation = operation, .factor = op.factor}, op.x, op.weight, op.out);
  }
  Stages operator()(const op::SoftCap& op) const {
    return Elementwise({.operation = kSoftCapOperation, .factor = op.cap}, op.x, std::nullopt,
                       op.out);
  }

  Stages operator()(const op::Route& op) const {
    const uint experts = Width(op.logits);
    const auto chosen = static_cast<uint>(op.chosen);
    const RouteArgs args = {experts, chosen, op.normalize ? chosen : experts,
                            op.scales.has_value()};
    return {{MakeDispatch({Shader::kRoute, {}, LanesFor(kRouteThreads)}, args,
                          {RowsOf(op.out), int64_t{4} * experts * experts},
                          {step_, At(op.logits), At(op.out), At(op.scales)})}};
  }

  Stages operator()(const op::Permute& op) const {
    const PermuteShape shape(context_.graph, op);
    const PermuteArgs args = {context_.SectionOf(op.out), static_cast<uint>(shape.chosen),
                              static_cast<uint>(shape.depth),
                              static_cast<uint>(shape.choices_per_input), op.routes.has_value()};
    return {{MakeDispatch({Shader::kPermute}, args, ThreadForEach(op.out),
                          {step_, At(op.x), At(op.order), At(op.routes), At(op.out)})}};
  }

  Stages operator()(const op::Combine& op) const {
    return {{MakeDispatch({Shader::kCombine}, CombineArgs{Width(op.out), Width(op.routes) / 2},
                          ThreadForEach(op.out), {step_, At(op.x), At(op.routes), At(op.out)})}};
  }

  Stages operator()(const op::Sample& op) const {
    const VkPhysicalDeviceLimits& limits = context_.card.limits();
    const uint threads =
        std::bit_floor(std::min({kMaxSampleThreads, limits.maxComputeWorkGroupInvocations,
                                 limits.maxComputeWorkGroupSize[0]}));
    const RequestBuffers& request = context_.request;
    return {{MakeDispatch(
        {Shader::kSample, {threads}, LanesFor(threads)},
        SampleArgs{Width(op.logits), static_cast<uint>(op.vocabulary)},
        {RowsOf(op.logits), WorkToMove(kSamplePasses * op.vocabulary)},
        {step_, request.previous_samples, At(op.logits), workspace_, request.samples})}};
  }

 private:
  Range At(std::optional<SlotId> id) const { return context_.RangeOf(id); }
  uint Width(SlotId id) const { return context_.WidthOf(id); }
  int64_t RowsOf(SlotId id) const { return context_.RowsOf(id); }
  uint LanesFor(uint threads) const { return context_.card.features.LanesFor(threads); }
  Workgroups ThreadForEach(SlotId id) const {
    return {CeilDiv(RowsOf(id) * Width(id), kThreads), WorkToMove(3 * kThreads)};
  }

  LoraArgs LoraArgsOf(SlotId matrices, SlotId shrunk) const {
    return {static_cast<uint>(context_.graph[matrices].encoding), Width(matrices), Width(shrunk)};
  }

  MatmulKernel KernelOf(const Matmul& matmul) const {
    const auto rows = static_cast<int>(RowsOf(matmul.input));
    const auto found = kernels_.find({Describe(context_.graph, matmul), rows});
    return found != kernels_.end() ? found->second : KernelsFor(context_.card, matmul, rows).at(0);
  }

  Stages Multiply(const Op& op) const {
    Stages stages;
    for (const Matmul& matmul :
         MatmulsOf(context_.card.features, context_.graph, context_.bindings, op)) {
      std::ranges::move(LowerMatmul(context_, matmul, KernelOf(matmul), workspace_),
                        std::back_inserter(stages));
    }
    return stages;
  }

  // `args` needs only the operation and its parameters.
  Stages Elementwise(ElementwiseArgs args, SlotId a, std::optional<SlotId> b, SlotId out) const {
    args.section = context_.SectionOf(out);
    args.width = Width(out);
    return {{MakeDispatch({Shader::kElementwise}, args, ThreadForEach(out),
                          {step_, At(a), At(b), At(out)})}};
  }

  const ReplayContext& context_;
  const ChosenKernels& kernels_;
  const Range step_;
  const Range workspace_;
};

}  // namespace

Stages Lower(const ReplayContext& context, const Op& op, const ChosenKernels& kernels) {
  if (context.RowsOf(SignatureOf(op).writes.front()) == 0) return {};
  return std::visit(Lowering(context, kernels, WorkspaceOf(context, op)), op);
}

int64_t WorkspaceBytes(const Graph& graph, const Op& op, const StepLimits& limits) {
  if (const auto* attention = std::get_if<op::Attention>(&op)) {
    return PartialsBytes(GeometryOf(graph, *attention), limits);
  }
  if (const auto* delta_net = std::get_if<op::DeltaNet>(&op)) {
    return PreparedRowsBytes(delta_net->heads, limits);
  }
  if (const auto* sample = std::get_if<op::Sample>(&op)) {
    return int64_t{limits.outputs} * sample->vocabulary * sizeof(float);
  }
  return MatmulWorkspaceBytes(graph, op, limits);
}

Range WorkspaceOf(const ReplayContext& context, const Op& op) {
  const Program& program = context.program;
  return DeviceBuffer::RangeOf(program.workspace,
                               WorkspaceBytes(context.graph, op, program.limits));
}

}  // namespace reprise::vulkan
