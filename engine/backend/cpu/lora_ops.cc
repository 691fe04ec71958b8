// Launches of an adapter's two products. A task takes a few rows of one sequence, which share an
// adapter, and a piece of that adapter's matrix.
#include <algorithm>
#include <vector>

#include "engine/backend/cpu/plan.h"

namespace reprise::cpu {
namespace {

constexpr int kTaskRows = 12;
// The smallest pieces, of a LoraShrink and of a LoraExpand.
constexpr int kLeastRanks = 4;
constexpr int kLeastColumns = 256;

class LoraTasks {
 public:
  struct Task {
    LoraProduct product;  // With all of the adapter's rank.
    int first_row;        // In the step.
    int first_matrix_row;
    Range piece;
  };

  LoraTasks(const OpContext& context, SlotId matrices, SlotId ranges, SlotId shrunk)
      : matrices_(context.BytesOf(matrices)),
        encoding_(context.graph[matrices].encoding),
        width_(context.graph.width(matrices)),
        ranges_(context.FloatsOf(ranges)),
        shrunk_(context.RowsOf(shrunk)) {}

  int64_t row_bytes() const { return EncodedBytes(encoding_, width_); }

  // Cuts `size` ranks or columns into pieces of a multiple of `least`.
  void Run(const Step& step, int64_t size, int64_t least, absl::FunctionRef<void(Task)> run) {
    blocks_.clear();
    for (const StepBatch::Span& span : step.batch.spans) {
      const LoraRange range = LoraRange::Of(ranges_, span.adapter);
      for (int done = 0; done < span.rows; done += kTaskRows) {
        const int row = span.first_row + done;
        blocks_.push_back({{.matrix = matrices_ + range.first_row * row_bytes(),
                            .encoding = encoding_,
                            .rank = range.rank,
                            .width = width_,
                            .rows = std::min(kTaskRows, span.rows - done),
                            .shrunk = shrunk_[row] + range.first_value,
                            .shrunk_stride = shrunk_.width},
                           row,
                           range.first_row});
      }
    }
    const int64_t piece_size = step.PieceSize(std::ssize(blocks_), size, least);
    const int64_t pieces = CeilDiv(size, piece_size);
    step.pool.Run(std::ssize(blocks_) * pieces, [&](int64_t index, int) {
      Task task = blocks_[index / pieces];
      task.piece = PieceOf(size, piece_size, index % pieces);
      run(task);
    });
  }

 private:
  const std::byte* matrices_;
  Encoding encoding_;
  int64_t width_;
  const float* ranges_;
  Rows shrunk_;
  std::vector<Task> blocks_;  // Reused for every step, to avoid allocating.
};

}  // namespace

Launch Resolve(const op::LoraShrink& op, const OpContext& context) {
  return
      [tasks = LoraTasks(context, op.matrices, op.ranges, op.out), shrink = context.kernels->shrink,
       x = context.RowsOf(op.x), scales = context.FloatsOf(op.scales),
       out = context.RowsOf(op.out)](const Step& step) mutable {
        std::fill(out[0], out[step.batch.rows()], 0.0F);
        tasks.Run(step, out.width, kLeastRanks, [&](LoraTasks::Task task) {
          LoraProduct& product = task.product;
          const int64_t first = task.piece.first;
          if (first >= product.rank) return;
          product.rank = std::min(task.piece.count, product.rank - first);
          product.matrix += first * tasks.row_bytes();
          product.shrunk += first;
          shrink(product, x[task.first_row], scales + task.first_matrix_row + first);
        });
      };
}

Launch Resolve(const op::LoraExpand& op, const OpContext& context) {
  return [tasks = LoraTasks(context, op.matrices, op.ranges, op.shrunk),
          expand = context.kernels->expand, y = context.RowsOf(op.y),
          out = context.RowsOf(op.out)](const Step& step) mutable {
    tasks.Run(step, out.width, kLeastColumns, [&](const LoraTasks::Task& task) {
      expand(task.product, y[task.first_row], task.piece, out[task.first_row]);
    });
  };
}

}  // namespace reprise::cpu
