// A Linear takes one of two routes, with the same bits. Usually it is one launch of a matmul, with
// every weight and epilogue in it. Where cuBLASLt takes a weight, or a weight is F32, or the
// weights need different kernels, each product goes to the workspace and its epilogue is a launch
// of its own.
#include <algorithm>

#include "engine/backend/cuda/launch.h"
#include "engine/backend/cuda/workspace.h"
#include "engine/base/status.h"

namespace reprise::cuda {
namespace {

class LinearLauncher {
 public:
  LinearLauncher(const LaunchContext& context, const Operands& operands, const op::FusedLinear& op)
      : context_(context),
        queue_(context.queue),
        slots_(operands),
        op_(op),
        x_(operands.graph()[op.input()]),
        rows_(context.RowsOf(x_)),
        depth_(operands.width(op.input())) {}

  absl::Status Launch() {
    const bool together = std::ranges::all_of(
        op_.linears, [&](const op::Linear& linear) { return JoinsTheFirst(WeightOf(linear)); });
    return together ? LaunchTogether() : LaunchApart();
  }

 private:
  const Binding& WeightOf(const op::Linear& linear) const { return slots_.binding(linear.weight); }

  // Quantised parts may differ in encoding, but a gate's two weights share each tile.
  bool JoinsTheFirst(const Binding& weight) const {
    const Encoding first = WeightOf(op_.linears[0]).encoding();
    if (IsQuantized(first) && !op_.gate) return IsQuantized(weight.encoding());
    return first != Encoding::kF32 && weight.encoding() == first &&
           !context_.library.Handles(weight, rows_.max_rows);
  }

  // A gate's two linears make one result.
  int ResultCount() const { return op_.gate ? 1 : static_cast<int>(op_.linears.size()); }

  Epilogue EpilogueOf(const op::Linear& linear) const {
    Epilogue epilogue = {.bias = slots_.Floats(linear.bias)};
    if (op_.gate) {
      epilogue.kind = Epilogue::Kind::kGate;
      epilogue.other_bias = slots_.Floats(op_.linears[1].bias);
      epilogue.out = slots_.Output(op_.gate->out);
    } else if (op_.residual) {
      epilogue.kind = Epilogue::Kind::kAdd;
      epilogue.other = slots_.Floats(op_.residual->a);
      epilogue.out = slots_.Output(op_.residual->out);
    } else {
      epilogue.out = slots_.Output(linear.out);
    }
    return epilogue;
  }

  // The matmul's input in `type`. Launches what makes it, unless it is at hand.
  absl::StatusOr<const void*> Input(Encoding type) {
    const SlotId input = op_.input();
    if (!op_.norm && slots_.type(input) == type) return AddressOf(slots_.binding(input));
    const OutputRows out = {LinearWorkspaceOf(context_.program, x_, 0).x, depth_, type};
    if (prepared_ == type) return out.data;
    prepared_ = type;
    RETURN_IF_ERROR(Check(op_.norm
                              ? RmsNorm(queue_, {rows_, slots_.NormOf(*op_.norm), out})
                              : ApplyEpilogue(queue_, {rows_, slots_.Floats(input), {.out = out}}),
                          "preparing a matmul's input"));
    return out.data;
  }

  absl::Status LaunchTogether() {
    const Encoding first = WeightOf(op_.linears[0]).encoding();
    const Encoding type = InputTypeFor(first);
    MatmulArgs args = {.rows = rows_, .type = type, .depth = depth_, .part_count = ResultCount()};
    if (op_.norm && !IsQuantized(first) && MatmulCanNormalize(queue_, rows_.max_rows, depth_)) {
      args.norm = slots_.NormOf(*op_.norm);
    } else {
      ASSIGN_OR_RETURN(args.x, Input(type));
    }
    for (int i = 0; i < args.part_count; ++i) {
      args.parts[i] = {.weight = AddressOf(WeightOf(op_.linears[i])),
                       .up_weight = op_.gate ? AddressOf(WeightOf(op_.linears[1])) : nullptr,
                       .epilogue = EpilogueOf(op_.linears[i])};
    }
    return LaunchMatmul(args, op_.linears.data());
  }

  // The parts' weights are those of `linears`.
  absl::Status LaunchMatmul(const MatmulArgs& args, const op::Linear* linears) const {
    QuantizedMatmulArgs quantized = {args};
    for (int i = 0; i < args.part_count; ++i)
      quantized.encodings[i] = WeightOf(linears[i]).encoding();
    return Check(IsQuantized(quantized.encodings[0]) ? QuantizedMatmul(queue_, quantized)
                                                     : Matmul(queue_, args),
                 "launching a matmul");
  }

  absl::Status LaunchApart() {
    // cuBLASLt may enqueue work that is not a kernel, and only kernels can overlap.
    queue_.overlap = false;
    for (int i = 0; i < ResultCount(); ++i) {
      Epilogue epilogue = EpilogueOf(op_.linears[i]);
      const auto [values, ups] =
          LinearWorkspaceOf(context_.program, x_, epilogue.out.width).products;
      RETURN_IF_ERROR(Multiply(op_.linears[i], values));
      if (op_.gate) {
        RETURN_IF_ERROR(Multiply(op_.linears[1], ups));
        epilogue.other = ups;
      }
      RETURN_IF_ERROR(
          Check(ApplyEpilogue(queue_, {rows_, values, epilogue}), "launching an epilogue"));
    }
    return absl::OkStatus();
  }

  absl::Status Multiply(const op::Linear& linear, float* products) {
    const Binding& weight = WeightOf(linear);
    const Encoding type = InputTypeFor(weight.encoding());
    ASSIGN_OR_RETURN(const void* x, Input(type));
    if (context_.library.Handles(weight, rows_.max_rows)) {
      return context_.library.Multiply(weight, rows_.max_rows, x, products);
    }
    const OutputRows out = {products, slots_.width(linear.out)};
    if (weight.encoding() == Encoding::kF32) {
      return Check(MatmulF32(queue_, {rows_, depth_, static_cast<const float*>(x),
                                      AddressOf<float>(weight), out}),
                   "launching a matmul");
    }
    return LaunchMatmul({.rows = rows_,
                         .type = type,
                         .depth = depth_,
                         .x = x,
                         .parts = {{.weight = AddressOf(weight), .epilogue = {.out = out}}},
                         .part_count = 1},
                        &linear);
  }

  const LaunchContext& context_;
  Queue queue_;
  const Operands& slots_;
  const op::FusedLinear& op_;
  const Slot& x_;
  const RowCount rows_;
  const int depth_;
  std::optional<Encoding> prepared_;  // The type of the input that is in the workspace.
};

}  // namespace

absl::Status LaunchLinear(const LaunchContext& context, const Operands& operands,
                          const op::FusedLinear& op) {
  return LinearLauncher(context, operands, op).Launch();
}

}  // namespace reprise::cuda
