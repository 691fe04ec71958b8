#include "engine/backend/cuda/launch_linear.h"

#include <algorithm>

#include "engine/backend/cuda/workspace.h"
#include "engine/base/status.h"

namespace reprise::cuda {
namespace {

// Whether one launch can take all of the op's weights. Quantised parts may differ in encoding,
// except for a gate's two weights, which share each tile.
bool FitsOneKernel(const Operands& operands, const op::FusedLinear& op) {
  const Encoding first = operands.binding(op.linears[0].weight).encoding();
  return std::ranges::all_of(op.linears, [&](const op::Linear& linear) {
    const Encoding own = operands.binding(linear.weight).encoding();
    if (IsQuantized(first) && !op.gate) return IsQuantized(own);
    return first != Encoding::kF32 && own == first;
  });
}

// A gate's two linears make one result.
int ResultCount(const op::FusedLinear& op) {
  return op.gate ? 1 : static_cast<int>(op.linears.size());
}

Epilogue EpilogueOf(const Operands& operands, const op::FusedLinear& op, const op::Linear& linear) {
  Epilogue epilogue = {.bias = operands.Floats(linear.bias)};
  if (op.gate) {
    epilogue.kind = Epilogue::Kind::kGate;
    epilogue.other_bias = operands.Floats(op.linears[1].bias);
    epilogue.out = operands.Output(op.gate->out);
  } else if (op.residual) {
    epilogue.kind = Epilogue::Kind::kAdd;
    epilogue.other = operands.Floats(op.residual->a);
    epilogue.out = operands.Output(op.residual->out);
  } else {
    epilogue.out = operands.Output(linear.out);
  }
  return epilogue;
}

// The arguments for an op that FitsOneKernel. The caller fills in x and spare_x.
MatmulArgs WholeMatmul(const Operands& operands, const op::FusedLinear& op, RowCount rows) {
  MatmulArgs args = {.rows = rows,
                     .type = InputTypeFor(operands.binding(op.linears[0].weight).encoding()),
                     .depth = operands.width(op.input()),
                     .norm = op.norm ? operands.NormOf(*op.norm) : Norm{},
                     .part_count = ResultCount(op)};
  for (int i = 0; i < args.part_count; ++i) {
    const Binding& weight = operands.binding(op.linears[i].weight);
    args.parts[i] = {
        .weight = AddressOf(weight),
        .up_weight = op.gate ? AddressOf(operands.binding(op.linears[1].weight)) : nullptr,
        .epilogue = EpilogueOf(operands, op, op.linears[i]),
        .encoding = weight.encoding()};
  }
  return args;
}

class LinearLauncher {
 public:
  LinearLauncher(const LaunchContext& context, const Operands& operands, const op::FusedLinear& op,
                 const LinearRoute& route)
      : context_(context),
        queue_(context.queue),
        operands_(operands),
        op_(op),
        route_(route),
        x_(operands.graph()[op.input()]),
        rows_(context.RowsOf(x_)),
        depth_(operands.width(op.input())) {}

  absl::Status Launch() {
    return route_.kernel ? LaunchOneKernel(*route_.kernel) : LaunchEachProduct();
  }

 private:
  // Returns the matmul's input in `type`. If it has to be normalised or rounded first, launches
  // that into the workspace.
  absl::StatusOr<const void*> Input(Encoding type) {
    const SlotId input = op_.input();
    if (!op_.norm && operands_.type(input) == type) return AddressOf(operands_.binding(input));
    const OutputRows out = {LinearWorkspaceOf(context_.program, x_, 0).x, depth_, type};
    if (prepared_type_ == type) return out.data;
    prepared_type_ = type;
    RETURN_IF_ERROR(
        Check(op_.norm ? RmsNorm(queue_, {rows_, operands_.NormOf(*op_.norm), out})
                       : ApplyEpilogue(queue_, {rows_, operands_.Floats(input), {.out = out}}),
              "preparing a matmul's input"));
    return out.data;
  }

  absl::Status LaunchOneKernel(const MatmulKernel& kernel) {
    MatmulArgs args = WholeMatmul(operands_, op_, rows_);
    args.spare_x = LinearWorkspaceOf(context_.program, x_, 0).spare_x;
    if (!kernel.normalizes) {
      ASSIGN_OR_RETURN(args.x, Input(args.type));
    }
    return Check(kernel.launch(queue_, args), "launching a matmul");
  }

  absl::Status LaunchEachProduct() {
    // cuBLASLt may enqueue work that is not a kernel, and only kernels can overlap.
    queue_.overlap = false;
    for (int i = 0; i < ResultCount(op_); ++i) {
      Epilogue epilogue = EpilogueOf(operands_, op_, op_.linears[i]);
      const auto [values, ups] =
          LinearWorkspaceOf(context_.program, x_, epilogue.out.width).products;
      RETURN_IF_ERROR(Multiply(i, values));
      if (op_.gate) {
        RETURN_IF_ERROR(Multiply(1, ups));
        epilogue.other = ups;
      }
      RETURN_IF_ERROR(
          Check(ApplyEpilogue(queue_, {rows_, values, epilogue}), "launching an epilogue"));
    }
    return absl::OkStatus();
  }

  absl::Status Multiply(int index, float* products) {
    const op::Linear& linear = op_.linears[index];
    const Binding& weight = operands_.binding(linear.weight);
    const Encoding type = InputTypeFor(weight.encoding());
    ASSIGN_OR_RETURN(const void* x, Input(type));
    if (const auto taken = route_.algorithms.find(index); taken != route_.algorithms.end()) {
      return context_.library.Multiply(taken->second, weight, rows_.max_rows, x, products);
    }
    const OutputRows out = {products, operands_.width(linear.out)};
    if (weight.encoding() == Encoding::kF32) {
      return Check(MatmulF32(queue_, {rows_, depth_, static_cast<const float*>(x),
                                      AddressOf<float>(weight), out}),
                   "launching a matmul");
    }
    const MatmulArgs args = {.rows = rows_,
                             .type = type,
                             .depth = depth_,
                             .x = x,
                             .parts = {{.weight = AddressOf(weight),
                                        .epilogue = {.out = out},
                                        .encoding = weight.encoding()}},
                             .part_count = 1};
    return Check(MatmulKernels(queue_, args).front().launch(queue_, args), "launching a matmul");
  }

  const LaunchContext& context_;
  Queue queue_;
  const Operands& operands_;
  const op::FusedLinear& op_;
  const LinearRoute& route_;
  const Slot& x_;
  const RowCount rows_;
  const int depth_;
  std::optional<Encoding> prepared_type_;  // The type of the input that is in the workspace.
};

}  // namespace

std::optional<op::FusedLinear> AsFusedLinear(const Op& op) {
  if (const auto* plain = std::get_if<op::Linear>(&op)) return op::FusedLinear{.linears = {*plain}};
  if (const auto* fused = std::get_if<op::FusedLinear>(&op)) return *fused;
  return std::nullopt;
}

std::string DescribeLinear(const Operands& operands, const op::FusedLinear& op, int rows) {
  std::string text = Cat(rows, " x ", operands.width(op.input()), op.norm ? ", norm" : "");
  for (const op::Linear& linear : op.linears) {
    text += Cat(", ", EncodingName(operands.binding(linear.weight).encoding()), " ",
                operands.width(linear.out));
  }
  return Cat(text, op.gate ? ", gate" : "", op.residual ? ", residual" : "");
}

std::vector<LinearRoute> OwnRoutes(const Queue& queue, const Operands& operands,
                                   const op::FusedLinear& op, int rows) {
  if (!FitsOneKernel(operands, op)) return {{.name = "each product apart"}};
  std::vector<LinearRoute> routes;
  for (const MatmulKernel& kernel :
       MatmulKernels(queue, WholeMatmul(operands, op, {nullptr, rows}))) {
    routes.push_back({.name = kernel.name, .kernel = kernel});
  }
  return routes;
}

// Route i uses cuBLASLt's i-th suggestion for each weight, or its last if there are fewer.
absl::StatusOr<std::vector<LinearRoute>> LibraryRoutes(LibraryMatmul& library,
                                                       const Operands& operands,
                                                       const op::FusedLinear& op, int rows) {
  std::vector<LinearRoute> routes;
  for (int index = 0; index < std::ssize(op.linears); ++index) {
    ASSIGN_OR_RETURN(const std::vector<LibraryMatmul::Algorithm> algorithms,
                     library.Algorithms(operands.binding(op.linears[index].weight), rows));
    if (algorithms.empty()) continue;
    routes.resize(std::max(routes.size(), algorithms.size()),
                  routes.empty() ? LinearRoute{} : routes.back());
    for (size_t i = 0; i < routes.size(); ++i) {
      routes[i].name = Cat("cuBLASLt ", i);
      routes[i].algorithms[index] = algorithms[std::min(i, algorithms.size() - 1)];
    }
  }
  return routes;
}

absl::Status LaunchLinear(const LaunchContext& context, const Operands& operands,
                          const op::FusedLinear& op, const LinearRoute& route) {
  return LinearLauncher(context, operands, op, route).Launch();
}

}  // namespace reprise::cuda
