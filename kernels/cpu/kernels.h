// The table of kernels that the CPU back end calls, with one instance for each instruction set. A
// kernel does one task on the calling thread, and the bits of a result never depend on how the work
// was cut into tasks.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kernels/cpu/kv_layout.h"
#include "kernels/cpu/panels.h"
#include "kernels/delta_net.h"
#include "kernels/encodings/encoding.h"
#include "kernels/gating.h"

namespace reprise::cpu {

struct Range {
  int64_t first = 0;
  int64_t count = 0;

  constexpr int64_t end() const { return first + count; }
};

// Piece `index` of something of `size`. The last piece may be short.
constexpr Range PieceOf(int64_t size, int64_t piece_size, int64_t index) {
  return {index * piece_size, std::min(piece_size, size - index * piece_size)};
}

// Work on this many values, or fewer, takes about as long as handing it to another thread.
inline constexpr int64_t kTaskValues = 2048;

// The parameters of an RMS norm. A null weight means no norm: the values pass through unchanged.
struct Norm {
  const float* weight = nullptr;
  float epsilon = 0;
};

// The operands of one matmul: out = x * weight^T * row_scales + bias, then the epilogue.
struct Product {
  enum class Epilogue {
    kStore,
    kAdd,   // other + out
    kGate,  // `out` gated by `other`, as `gating` says
  };

  const std::byte* weight = nullptr;
  PanelLayout layout;
  const float* row_scales = RowScalesOf(layout, weight);
  const float* x = nullptr;  // [rows, x_stride], prepared rows from MatmulKernels::prepare.
  int64_t x_stride = 0;
  const float* bias = nullptr;  // [layout.rows], or null.
  Epilogue epilogue = Epilogue::kStore;
  Gating gating;
  const float* other = nullptr;  // Shaped like `out`, and may alias it.
  float* out = nullptr;          // [rows, columns.count]
  // For experts: the weight's rows whose results are stored, and the row of `out` for each row of
  // x.
  Range columns = {0, layout.rows};
  const int32_t* out_rows = nullptr;

  // Where a row's result for this row of the weight goes in `out`.
  [[gnu::always_inline]] constexpr int64_t OutIndex(int64_t row, int64_t weight_row) const {
    return (out_rows != nullptr ? out_rows[row] : row) * columns.count + weight_row - columns.first;
  }
};

// Some of a product's rows, against consecutive rows of its weight that lie in one group.
struct MatmulTask {
  MatmulTask(const Product& product, Range rows, Range outputs)
      : rows(rows),
        outputs(outputs),
        panel_count(
            static_cast<int>(CeilDiv(outputs.end(), kPanelRows) - outputs.first / kPanelRows)) {
    const auto offsets = product.layout.PanelOffsets(outputs.first / kGroupRows);
    for (int p = 0; p < panel_count; ++p) {
      panels[p] = product.weight + offsets[outputs.first % kGroupRows / kPanelRows + p];
    }
  }

  Range rows, outputs;
  int panel_count;
  const std::byte* panels[kGroupPanels] = {};  // Those that hold the outputs.
  // Whether the thread will go on to read much of what follows the panels in memory, so that it is
  // worth prefetching far ahead.
  bool in_long_stream = false;
};

// The distance in floats between prepared rows, which are activations in the form that a matmul
// reads. One extra cache line keeps the rows in different cache sets.
constexpr int64_t PreparedStride(int64_t width) { return RoundUp(width, 32) + 16; }

// For a matmul with integer codes, each run of this many activations becomes 8-bit integers and
// one FP32 scale. An outlier then costs precision only in its own run.
inline constexpr int kRunValues = 32;
constexpr int64_t RunsOf(int64_t width) { return CeilDiv(width, kRunValues); }

// The matmul for one encoding of weights.
struct MatmulKernels {
  // Applies `norm` to one row, and writes some of its runs of kRunValues into the prepared row
  // `out`, for `multiply`. The row's last run may be short. With a norm, every call reads the
  // whole row, so that the bits do not depend on `runs`.
  void (*prepare)(const float* x, int64_t width, Norm norm, Range runs, float* out);
  void (*multiply)(const Product& product, const MatmulTask& task);
  int activation_bits;  // The significant bits that `prepare` keeps.
  // How many panels a task of one row should read side by side. Each is a stream through memory.
  int lone_row_panels = kGroupPanels;
};

// Attention takes a sequence's positions in chunks of this many, from position 0.
inline constexpr int kChunkPositions = 128;

// One attention task: some of the queries that read one KV head of one sequence. A query is one
// head of one row. Query i is head i % heads of row i / heads of the sequence's span in the step.
struct QueryBlock {
  static constexpr int kMaxQueries = 48;

  KvLayout layout;
  const std::byte* pool = nullptr;  // The address of this KV head in page 0 of the KV pool.
  const int32_t* pages = nullptr;   // The sequence's page table.
  int64_t first_position = 0;       // The position of the span's first row.
  int64_t heads = 0;                // Query heads for each KV head.
  Range queries;
  const float* query = nullptr;  // The values of query 0.
  float* out = nullptr;          // Where the result of query 0 goes.
  float scale = 0;
  int64_t window = 0;                // As in op::Attention.
  int64_t first_seen = 0;            // op::Attention::first_position.
  const float* sinks = nullptr;      // Of these heads, or null.
  const QueryBlock* next = nullptr;  // This thread's likely next block, for prefetching.

  // The offset of query i from `query`, which is also that of its result from `out`.
  constexpr int64_t Offset(int64_t i) const {
    return (i / heads * layout.heads * heads + i % heads) * layout.head_size;
  }
  // Query i sees the positions from Start(i) up to, but not including, End(i).
  constexpr int64_t End(int64_t i) const { return first_position + i / heads + 1; }
  constexpr int64_t Start(int64_t i) const {
    return window > 0 && End(i) - window > first_seen ? End(i) - window : first_seen;
  }
  // The chunks that some query sees.
  constexpr Range chunks() const {
    const int64_t first = Start(queries.first) / kChunkPositions;
    return {first, CeilDiv(End(queries.end() - 1), kChunkPositions) - first};
  }
};

// The size of a partial: one query's (output, max, sum) over some positions. See attention.h.
constexpr int64_t PartialFloats(int64_t head_size) { return RoundUp(head_size, kGroupRows) + 16; }
// The size of the `scratch` argument of the attention kernels.
constexpr int64_t AttentionScratchFloats(int64_t head_size) {
  return 3 * QueryBlock::kMaxQueries * PartialFloats(head_size);
}

// What the convolution of one head of one row reads. Each pointer is at the head's first channel.
struct HeadWindow {
  const float* rows[kConvolutionTaps];  // The oldest first.
  const float* taps;
  int64_t tap_stride;
};

// The fewest columns of a head's S that a task can take.
inline constexpr int kDeltaColumns = 32;

// One row's part in the recurrence of one value head.
struct DeltaRow {
  const float *query, *key, *value;
  float decay, share;
  Range columns;             // Of S and of the result. Both ends are multiples of kDeltaColumns.
  const float* next_matrix;  // The S that the thread will read next. It is only prefetched.
};

// Some rows of an adapter's A or B^T (kernels/lora.h), and the step's rows that use them.
struct LoraProduct {
  const std::byte* matrix = nullptr;  // The first of those rows.
  Encoding encoding = Encoding::kF32;
  int64_t rank = 0;   // How many there are.
  int64_t width = 0;  // Of each.
  int64_t rows = 0;
  float* shrunk = nullptr;  // [rows, shrunk_stride], at the value for the first row of `matrix`.
  int64_t shrunk_stride = 0;
};

struct Kernels {
  MatmulKernels (*matmul)(const PanelLayout& layout);
  // Whether `matmul` accepts the BF16 layout of strips.h, which needs a byte-shuffle instruction.
  bool supports_strips;

  // Element-wise kernels over one row or head. `out` may alias an input.
  void (*normalize)(const float* x, int64_t width, Norm norm, float* out);
  void (*add)(const float* a, const float* b, int64_t width, float* out);
  void (*gate)(const float* gate, const float* up, const Gating& gating, int64_t width, float* out);
  // `gate_count` is 1 or `width`.
  void (*sigmoid_gate)(const float* gates, int64_t gate_count, const float* x, int64_t width,
                       float* out);
  void (*scale)(const float* x, float factor, int64_t width, float* out);
  void (*soft_cap)(const float* x, float cap, int64_t width, float* out);
  void (*add_scaled)(const float* x, float factor, int64_t width, float* sums);
  // Applies RoPE to one head. `cos_sin` holds `half` cosines and then as many sines.
  void (*rotate)(const float* x, const float* cos_sin, int64_t half, float* out);

  // Stores one head's key and value as token `slot` of a page. `head` is that head's address in the
  // page.
  void (*store_kv)(const float* key, const float* value, KvLayout layout, int slot,
                   std::byte* head);
  // Computes attention for a block of queries, over all of its chunks.
  void (*attend)(const QueryBlock& block, float* scratch);
  // Attention in two phases, so that threads can share a long context. `attend_chunk` writes one
  // chunk's part of `partials`, [chunks, queries, PartialFloats], and `fold_chunks` combines all
  // parts. `chunk` counts from the first of the block's chunks.
  void (*attend_chunk)(const QueryBlock& block, int64_t chunk, float* scratch, float* partials);
  void (*fold_chunks)(const QueryBlock& block, const float* partials, float* scratch);

  // The convolution and SiLU. If `length` is not 0, the result is normalised to that length.
  void (*convolve_head)(const HeadWindow& window, float length, float* out);
  // Reads a head's S at `from`, and writes the new one at `to`, which may be the same.
  void (*apply_delta_row)(const DeltaRow& row, const float* from, float* to, float* out);

  // op::LoraShrink, which writes `shrunk`, and op::LoraExpand. `x`, `y` and `out` are [rows,
  // width].
  void (*shrink)(const LoraProduct& product, const float* x, const float* scales);
  void (*expand)(const LoraProduct& product, const float* y, Range columns, float* out);

  // The largest value, or NaN if any is not finite.
  float (*largest)(const float* values, int64_t count);
  // Writes exp((value - largest) / temperature) for each value, and returns their sum.
  double (*weigh)(const float* values, int64_t count, float largest, float temperature,
                  float* weights);
  // Lists, in order, the indices in `range` whose values are at least `floor`. Returns how many.
  // `indices` has room for the whole range.
  int64_t (*select)(const float* values, Range range, float floor, int32_t* indices);
};

// Each table is kernels.cc, compiled for that instruction set. avx512 and avx2 exist only on
// x86-64, and i8mm and dotprod only on AArch64.
namespace avx512 {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace i8mm {
extern const Kernels kKernels;
}
namespace dotprod {
extern const Kernels kKernels;
}
namespace portable {
extern const Kernels kKernels;
}

}  // namespace reprise::cpu
