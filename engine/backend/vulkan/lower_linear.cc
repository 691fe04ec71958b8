#include "engine/backend/vulkan/lower_linear.h"

#include <algorithm>

#include "engine/backend/vulkan/matrix.h"
#include "kernels/arithmetic.h"

namespace reprise::vulkan {
namespace {

// As PreparedRowPieces in kernels/vulkan/input_rounding.glsl has it.
int64_t PreparedRowBytes(uint arithmetic, int64_t depth) {
  if (arithmetic == kF32Arithmetic) return depth * sizeof(float);
  const int64_t units = CeilDiv(depth, kUnitValues);
  return kPieceBytes *
         (arithmetic == kF16Arithmetic ? units * kF16UnitPieces + 1 : units * kIntegerUnitPieces);
}

// No tile is empty, so there are no more tiles than choices. The prepared input follows.
int64_t SortedBytes(const ExpertShape& shape, int64_t rows) {
  const int64_t words = kFirstTileWord + (kTileWords + 1) * rows * shape.chosen;
  return RoundUp(words * sizeof(uint), Binding::kAlignment);
}

// Prepares each `depth` numbers of `x` by themselves.
Dispatch PrepareInput(const ReplayContext& context, SlotId x, uint depth,
                      const std::optional<op::RmsNorm>& norm, uint arithmetic, uint threads,
                      const Range& result) {
  const PrepareInputArgs args = {context.SectionOf(x), context.WidthOf(x) / depth, depth,
                                 norm ? norm->epsilon : 0};
  Dispatch dispatch = MakeDispatch({Shader::kPrepareInput,
                                    {threads, arithmetic, norm.has_value()},
                                    context.card.features.LanesFor(threads)},
                                   args, {context.RowsOf(x) * args.inputs, WorkToMove(3 * depth)},
                                   {context.request.step, context.RangeOf(x), result});
  if (norm) dispatch.buffers[8] = context.RangeOf(norm->weight);
  return dispatch;
}

class MatmulLowering {
 public:
  MatmulLowering(const ReplayContext& context, const Matmul& matmul, const MatmulKernel& kernel,
                 const Range& workspace)
      : context_(context),
        matmul_(matmul),
        kernel_(kernel),
        workspace_(workspace),
        rows_(context.RowsOf(matmul.input)) {}

  // Every slab's dispatch binds the whole result for writing, so each needs its own stage.
  Stages Lower() const {
    Stages stages;
    for (const Matmul::Product& product : matmul_.products) {
      const size_t slabs = MatrixOf(product.first).slabs().size();
      stages.resize(std::max(stages.size(), slabs));
      for (size_t slab = 0; slab < slabs; ++slab) stages[slab].push_back(Multiply(product, slab));
    }
    Stage before;
    if (ReadsPreparedInput()) {
      before.push_back(PrepareInput(context_, matmul_.input, matmul_.depth, matmul_.norm,
                                    matmul_.arithmetic, kThreads, PreparedInput()));
    }
    if (Routing() == kSortedChoices) before.push_back(SortChoices());
    if (!before.empty()) stages.insert(stages.begin(), before);
    return stages;
  }

 private:
  const Matrix& MatrixOf(const Matmul::Operand& operand) const {
    return Matrix::Of(context_.bindings[operand.weights]);
  }

  bool ReadsPreparedInput() const { return matmul_.needs_preparing() && !kernel_.prepares_input; }

  uint Routing() const {
    if (!matmul_.experts) return kNoExperts;
    return rows_ == 1 ? kRoutesOfOneRow : kSortedChoices;
  }

  Range Sorted() const {
    return workspace_.Part(0, matmul_.experts ? SortedBytes(matmul_.experts->shape, rows_) : 0);
  }

  Range PreparedInput() const {
    const int64_t inputs = rows_ * context_.WidthOf(matmul_.input) / matmul_.depth;
    return workspace_.Part(Sorted().bytes,
                           inputs * PreparedRowBytes(matmul_.arithmetic, matmul_.depth));
  }

  // The most tiles in one range of columns.
  uint RowTiles() const {
    if (!matmul_.experts) return CeilDiv(rows_, kernel_.rows);
    const ExpertShape& shape = matmul_.experts->shape;
    return MaxExpertTiles(rows_ * shape.chosen, shape.experts, kernel_.rows);
  }

  Dispatch SortChoices() const {
    const auto& [shape, routes] = matmul_.experts.value();
    const SortChoicesArgs args = {static_cast<uint>(shape.experts), static_cast<uint>(shape.chosen),
                                  kernel_.rows, RowTiles()};
    return MakeDispatch({Shader::kSortChoices}, args, {1, WorkToMove(3 * rows_ * shape.chosen)},
                        {context_.request.step, context_.RangeOf(routes), Sorted()});
  }

  // Binding 7 of linear.glsl.
  Range ResidualOrChoices(const Matmul::Product& product) const {
    if (!matmul_.experts) return context_.RangeOf(product.residual);
    return Routing() == kSortedChoices ? Sorted() : context_.RangeOf(matmul_.experts->routes);
  }

  LinearArgs ArgsOf(const Matmul::Product& product, const Matrix::Slab& slab) const {
    const Segments segments = SegmentsOf(matmul_.depth);
    const std::optional<Matmul::Experts>& experts = matmul_.experts;
    return {.section = context_.SectionOf(matmul_.input),
            .row_tiles = RowTiles(),
            .depth = static_cast<uint>(matmul_.depth),
            .segments = segments.count,
            .segment_units = segments.units,
            .width = experts ? experts->shape.columns : context_.WidthOf(product.result),
            .first_column = static_cast<uint>(slab.first_row),
            .columns = static_cast<uint>(slab.rows),
            .weights = MatrixOf(product.first).layout(),
            .has_first_bias = product.first.bias.has_value(),
            .has_second_bias = product.up && product.up->bias,
            .epilogue = product.epilogue,
            .choices_per_input = static_cast<uint>(experts ? experts->shape.choices_per_input : 1),
            .epsilon = matmul_.norm ? matmul_.norm->epsilon : 0,
            .gating = GatingArgsOf(matmul_.gating)};
  }

  // Multiplies by one slab of the product's matrix and, with a gate, the same slab of its other.
  Dispatch Multiply(const Matmul::Product& product, size_t slab) const {
    const Matmul::Operand& up = product.up ? *product.up : product.first;
    const Matrix& first = MatrixOf(product.first);
    const LinearArgs args = ArgsOf(product, first.slabs()[slab]);
    const int64_t column_tiles = CeilDiv(matmul_.experts ? args.width : args.columns,
                                         product.up ? kernel_.columns / 2 : kernel_.columns);
    // A tile's arithmetic, or reading its weights if that takes longer.
    const int64_t work = std::max(2 * matmul_.depth * kernel_.rows * kernel_.columns,
                                  first.BytesOf(kernel_.columns) * kWorkPerByte);
    return MakeDispatch(
        VariantOf(context_.card.features, matmul_, product.first.encoding, kernel_, Routing()),
        args, {args.row_tiles * column_tiles, work},
        {context_.request.step,
         ReadsPreparedInput() ? PreparedInput() : context_.RangeOf(matmul_.input),
         first.slabs()[slab].allocation.range(), MatrixOf(up).slabs()[slab].allocation.range(),
         context_.RangeOf(product.result), context_.RangeOf(product.first.bias),
         context_.RangeOf(up.bias), ResidualOrChoices(product),
         matmul_.norm ? context_.RangeOf(matmul_.norm->weight) : Range()});
  }

  const ReplayContext& context_;
  const Matmul& matmul_;
  const MatmulKernel& kernel_;
  const Range workspace_;
  const int64_t rows_;
};

}  // namespace

GatingArgs GatingArgsOf(const Gating& gating) {
  return {gating.slope, gating.cubic, gating.limit, gating.up_offset};
}

// A whole row's norm gets the workgroup that it has when it is fused, and so the same bits. Whether
// it is fused depends on adapters and on the drafting layer.
Dispatch Normalize(const ReplayContext& context, const op::RmsNorm& op) {
  const uint width = context.WidthOf(op.weight);
  const bool is_of_small_heads = width < context.WidthOf(op.x) && width < 4 * kThreads;
  return PrepareInput(context, op.x, width, op, kF32Arithmetic, is_of_small_heads ? 32 : kThreads,
                      context.RangeOf(op.out));
}

Stages LowerMatmul(const ReplayContext& context, const Matmul& matmul, const MatmulKernel& kernel,
                   const Range& workspace) {
  return MatmulLowering(context, matmul, kernel, workspace).Lower();
}

// Rounded inputs are largest in F16, and only a norm's result is ever prepared in FP32.
int64_t MatmulWorkspaceBytes(const Graph& graph, const Op& op, const StepLimits& limits) {
  if (const auto linear = AsFusedLinear(op)) {
    const Slot& input = graph[linear->input()];
    return std::max(limits.RowsOf(input) * PreparedRowBytes(kF16Arithmetic, input.shape.width),
                    linear->norm ? limits.BytesOf(input) : 0);
  }
  const auto experts = AsFusedExpertLinear(op);
  if (!experts) return 0;
  const ExpertShape shape(graph, experts->linears[0]);
  const int64_t inputs = int64_t{limits.rows} * shape.chosen / shape.choices_per_input;
  return SortedBytes(shape, limits.rows) + inputs * PreparedRowBytes(kF16Arithmetic, shape.depth);
}

}  // namespace reprise::vulkan
