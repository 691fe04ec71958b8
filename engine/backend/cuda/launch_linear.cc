#include "engine/backend/cuda/launch_linear.h"

#include <algorithm>

#include "engine/backend/cuda/workspace.h"
#include "engine/base/status.h"

namespace reprise::cuda {
namespace {

class LinearLauncher {
 public:
  LinearLauncher(const LaunchContext& context, const Operands& operands, const op::FusedLinear& op,
                 PendingEpilogues& pending)
      : library_(context.library),
        queue_(context.queue),
        operands_(operands),
        op_(op),
        pending_(pending),
        rows_(context.RowsOf(operands.graph()[op.input()])),
        depth_(operands.width(op.input())),
        workspace_(LinearWorkspaceOf(context.program, operands.graph(), op)) {}

  absl::Status operator()(const MatmulKernel& kernel) {
    MatmulArgs args = MatmulArgsOf(operands_, op_, rows_);
    args.spare_x = workspace_.spare_x;
    if (kernel.normalizes) {
      RETURN_IF_ERROR(pending_.Flush(queue_));
    } else {
      ASSIGN_OR_RETURN(args.x, Input(args.type));
    }
    return Launched(kernel.launch(queue_, args));
  }

  absl::Status operator()(const EachProduct&) {
    std::vector<Products> products;
    for (const op::Linear& linear : op_.linears) {
      const OutputRows out = {workspace_.products[products.size()], operands_.width(linear.out)};
      RETURN_IF_ERROR(MultiplyApart(linear, out));
      products.push_back({static_cast<float*>(out.data), out.width});
    }
    LeavePending(products);
    return absl::OkStatus();
  }

  absl::Status operator()(const StackedProduct& route) {
    const LibraryShape shape = StackedShapeOf(operands_, op_, rows_.max_rows);
    ASSIGN_OR_RETURN(const void* x, Input(shape.type));
    RETURN_IF_ERROR(library_.Multiply(route.algorithm, shape,
                                      AddressOf(operands_.binding(op_.linears[0].weight)), x,
                                      workspace_.products[0]));
    LeaveStackPending(shape.columns);
    return absl::OkStatus();
  }

  absl::Status operator()(const DecodedProduct& route) {
    const Chains chains = ChainsOf(operands_, op_);
    const int columns = StackedShapeOf(operands_, op_, rows_.max_rows).columns;
    ASSIGN_OR_RETURN(const void* x, Input(Encoding::kBf16));
    RETURN_IF_ERROR(Launched(ReorderInput(queue_, {rows_, depth_, chains, x, workspace_.spare_x})));
    for (int first = 0; first < columns; first += route.band_rows) {
      const int band_rows = std::min(route.band_rows, columns - first);
      RETURN_IF_ERROR(DecodeBand(first, band_rows, chains));
      for (int chain = 0; chain < std::min(chains.count, chains.slabs); ++chain) {
        const int term = chains.SlabsBefore(chain) * kSlabDepth;
        RETURN_IF_ERROR(library_.Multiply(
            route.algorithm, DecodedShapeOf(operands_, op_, rows_.max_rows, band_rows, chain),
            library_.decoded_weights() + term, workspace_.spare_x + term,
            workspace_.products[0] + first, /*accumulate=*/chain > 0));
      }
    }
    LeaveStackPending(columns);
    return absl::OkStatus();
  }

 private:
  // Returns the matmul's input in `type`. If it has to be normalised or rounded first, launches
  // that into the workspace.
  absl::StatusOr<const void*> Input(Encoding type) {
    const void* input = AddressOf(operands_.binding(op_.input()));
    const std::optional<Products> residual =
        op_.norm ? pending_.Take(Epilogue::Kind::kAdd, input) : std::nullopt;
    RETURN_IF_ERROR(pending_.Flush(queue_));
    if (!op_.norm && operands_.type(op_.input()) == type) return input;
    const OutputRows out = {workspace_.x, depth_, type};
    if (prepared_type_ == type) return out.data;
    prepared_type_ = type;
    if (op_.norm) {
      RETURN_IF_ERROR(Launched(
          RmsNorm(residual ? AfterLibrary(queue_) : queue_,
                  {rows_, operands_.NormOf(*op_.norm), out, residual.value_or(Products())})));
    } else {
      const Products rounded = {
          .values = operands_.Floats(op_.input()), .stride = depth_, .epilogue = {.out = out}};
      RETURN_IF_ERROR(Launched(ApplyEpilogue(queue_, {rows_, rounded})));
    }
    return out.data;
  }

  absl::Status MultiplyApart(const op::Linear& linear, const OutputRows& out) {
    const Binding& weight = operands_.binding(linear.weight);
    const Encoding type = InputTypeFor(weight.encoding());
    ASSIGN_OR_RETURN(const void* x, Input(type));
    if (type == Encoding::kF32) {
      return Launched(MatmulF32(
          queue_, {rows_, depth_, static_cast<const float*>(x), AddressOf<float>(weight), out}));
    }
    const MatmulArgs args = {.rows = rows_,
                             .type = type,
                             .depth = depth_,
                             .chains = ChainsWithoutGate(linear),
                             .x = x,
                             .parts = {{.weight = AddressOf(weight),
                                        .epilogue = {.out = out},
                                        .encoding = weight.encoding()}},
                             .part_count = 1};
    return Launched(MatmulKernels(queue_, args).front().launch(queue_, args));
  }

  // An adapter parts a gate from its matmuls, which must not change the bits of the other rows.
  Chains ChainsWithoutGate(const op::Linear& linear) const {
    const bool is_split = SplitByKernel(operands_, {.linears = op_.linears}).size() > 1;
    return ChainsOf(operands_, is_split ? op::FusedLinear{.linears = {linear}} : op_);
  }

  // Decodes rows [first, first + rows) of the stack of the op's weights.
  absl::Status DecodeBand(int first, int rows, const Chains& chains) const {
    const Queue queue = first == 0 ? queue_ : AfterLibrary(queue_);
    int weight_start = 0;
    for (const op::Linear& linear : op_.linears) {
      const Binding& weight = operands_.binding(linear.weight);
      const int start = std::max(first, weight_start);
      const int end = std::min(first + rows, weight_start + operands_.width(linear.out));
      if (start < end) {
        uint16_t* out = library_.decoded_weights() + int64_t{start - first} * chains.padded_depth();
        RETURN_IF_ERROR(
            Launched(DecodeWeights(queue, {weight.encoding(), AddressOf(weight),
                                           start - weight_start, end - start, chains, out})));
      }
      weight_start += operands_.width(linear.out);
    }
    return absl::OkStatus();
  }

  // For sums whose rows hold one weight's columns after another's.
  void LeaveStackPending(int columns) {
    std::vector<Products> products;
    const float* values = workspace_.products[0];
    for (const op::Linear& linear : op_.linears) {
      products.push_back({values, columns});
      values += operands_.width(linear.out);
    }
    LeavePending(products);
  }

  // `products` says where each linear's sums are.
  void LeavePending(std::span<const Products> products) {
    for (int i = 0; i < ResultCount(op_); ++i) {
      pending_.Add(rows_, {.values = products[i].values,
                           .stride = products[i].stride,
                           .ups = op_.gate ? products[1].values : nullptr,
                           .epilogue = EpilogueOf(operands_, op_, i)});
    }
  }

  const LibraryMatmul& library_;
  const Queue& queue_;
  const Operands& operands_;
  const op::FusedLinear& op_;
  PendingEpilogues& pending_;
  const RowCount rows_;
  const int depth_;
  const LinearWorkspace workspace_;
  std::optional<Encoding> prepared_type_;  // The type of the input that is in the workspace.
};

}  // namespace

absl::Status LaunchLinear(const LaunchContext& context, const Operands& operands,
                          const op::FusedLinear& op, const LinearRoute& route,
                          PendingEpilogues& pending) {
  return std::visit(LinearLauncher(context, operands, op, pending), route.way);
}

}  // namespace reprise::cuda
