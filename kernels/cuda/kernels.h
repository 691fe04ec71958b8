// The host functions that launch the CUDA kernels. Every pointer in their arguments is to device
// memory. A CUDA graph freezes grid sizes, so a grid is sized for the bucket's padded row count,
// `max_rows`, and each kernel reads from device memory how many rows are live (not padding).
//
// A matmul's "depth" is the length of each dot product: the width of its input.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "kernels/arithmetic.h"
#include "kernels/device_step.h"
#include "kernels/encodings/encoding.h"
#include "kernels/encodings/kv_cache_type.h"
#include "kernels/gating.h"
#include "kernels/previous_row.h"

namespace reprise::cuda {

// The stream that kernels are launched in, and the properties of its card.
struct Queue {
  int card = 0;
  cudaStream_t stream = nullptr;
  int multiprocessors = 0;
  int shared_bytes = 0;  // The most shared memory that a block may have.
  int64_t l2_cache_bytes = 0;
  bool is_hopper = false;  // Whether the kernels for sm_90a may be used.
  // Programmatic dependent launch: a kernel may start before the previous one ends.
  bool overlap = false;

  Queue WithoutOverlap() const {
    Queue queue = *this;
    queue.overlap = false;
    return queue;
  }
};

// Whether the build has the kernels for sm_90a.
bool HasHopperCode();

struct RowCount {
  const int32_t* live;  // The number of rows that are not padding.
  int max_rows;         // The bucket's size.
};

// Rows to read: a slot's, or the sums that a matmul has left in the workspace.
struct InputRows {
  constexpr float At(int64_t row, int column) const {
    const float value = values[row * stride + column];
    return bias != nullptr ? value + bias[column] : value;
  }

  const float* values;
  int stride;  // From one row to the next.
  const float* bias = nullptr;
};

// A dense [rows, width] array to write.
struct OutputRows {
  void* data;
  int width;
  Encoding type = Encoding::kF32;
};

// gather.cu

// Copies the embedding of each row's token from `table`.
struct EmbedArgs {
  const DeviceStep* step;
  int max_rows;
  const void* table;
  Encoding table_type;
  OutputRows out;
};
cudaError_t Embed(const Queue& queue, const EmbedArgs& args);

// Copies the rows of `x` that the step samples.
struct GatherOutputsArgs {
  const DeviceStep* step;
  int max_rows;
  const float* x;
  OutputRows out;
};
cudaError_t GatherOutputs(const Queue& queue, const GatherOutputsArgs& args);

// op::Permute, with the sizes of PermuteShape.
struct PermuteArgs {
  RowCount rows;
  int chosen;
  int choices_per_input;
  const float* x;
  const float* order;
  const float* routes;  // May be null.
  OutputRows out;       // A row for each choice.
};
cudaError_t Permute(const Queue& queue, const PermuteArgs& args);

struct PreviousRowArgs {
  const DeviceStep* step;
  int max_spans;
  PreviousRows rows;
};
cudaError_t PreviousRow(const Queue& queue, const PreviousRowArgs& args);

// panels.cu

// A quantised matrix is stored in panels of this many rows. panels.cuh describes the layout.
inline constexpr int kPanelRows = 8;
// A panel is stored in slabs of this many values of each row.
inline constexpr int kSlabDepth = 128;
int64_t PackedBytes(Encoding encoding, int64_t rows, int depth);

struct PackArgs {
  Encoding encoding;
  int rows;
  int depth;
  const void* blocks;  // The input: rows as kernels/encodings/blocks.h lays them out.
  std::byte* panels;
};
// Reorders quantised blocks into panels. Queue::overlap must be false.
cudaError_t Pack(const Queue& queue, const PackArgs& args);

cudaError_t EmbedQuantized(const Queue& queue, const EmbedArgs& args);

// epilogue.cu

// The elementwise operation applied to a value, such as a matmul's sum, before it is stored. `bias`
// is added to the value first.
struct Epilogue {
  enum class Kind {
    kStore,  // value
    kAdd,    // other + value
    kGate,   // other + other_bias, gated by value
  };
  Kind kind = Kind::kStore;
  const float* bias = nullptr;
  // Shaped like `out`. Null in a gated matmul, which computes it from `up_weight`.
  const float* other = nullptr;
  const float* other_bias = nullptr;
  OutputRows out;
  Gating gating = {};
};

// Values that have yet to go through their epilogue, such as the sums that cuBLASLt leaves.
struct Products {
  const float* values = nullptr;
  int stride = 0;              // From one row to the next.
  const float* ups = nullptr;  // If not null, laid out like `values`, and used for Epilogue::other.
  Epilogue epilogue;
};
struct ApplyEpilogueArgs {
  RowCount rows;
  Products products;
  // The values are first multiplied by `factor`, and by *weight if there is one. Then, unless `cap`
  // is 0, they become cap * tanh(value / cap).
  float factor = 1;
  const float* weight = nullptr;
  float cap = 0;
};
cudaError_t ApplyEpilogue(const Queue& queue, const ApplyEpilogueArgs& args);

// sigmoid_gate.cu

struct SigmoidGateArgs {
  RowCount rows;
  InputRows gate;
  int gate_width;  // 1 or out.width.
  InputRows x;
  OutputRows out;
};
cudaError_t SigmoidGate(const Queue& queue, const SigmoidGateArgs& args);

// norm.cu

struct Norm {
  const float* x;
  const float* weight;
  int width;  // The weight's width, a multiple of 4.
  float epsilon;
};
struct RmsNormArgs {
  RowCount rows;
  Norm norm;
  OutputRows out;
  // If it has values, the kernel first computes norm.x from them. The epilogue must be a kAdd whose
  // `out` is norm.x, and a row must be one run of the norm.
  Products products = {};
};
cudaError_t RmsNorm(const Queue& queue, const RmsNormArgs& args);

// experts.cu

struct RouteArgs {
  RowCount rows;
  const float* logits;
  int experts;
  int chosen;
  bool normalize;
  const float* scales;  // May be null.
  float* routes;
};
cudaError_t Route(const Queue& queue, const RouteArgs& args);

// A step's choices, sorted by expert and cut into tiles of one expert each. A choice is one row's
// use of one expert, and has the number row * chosen + rank.
struct SortedChoices {
  struct Tile {
    int32_t expert;
    int32_t first;  // A range of `choices`.
    int32_t end;
  };

  constexpr int MaxTiles(int count, int tile_rows) const {
    return static_cast<int>(MaxExpertTiles(count, experts, tile_rows));
  }

  int experts = 0;            // 0 for a dense matmul.
  int choices_per_input = 1;  // A choice reads row choice / choices_per_input of x.
  int32_t* tile_count = nullptr;
  Tile* tiles = nullptr;
  int32_t* choices = nullptr;
};

struct SortChoicesArgs {
  RowCount rows;
  const float* routes;
  int chosen;
  int tile_rows;
  SortedChoices sorted;
};
cudaError_t SortChoices(const Queue& queue, const SortChoicesArgs& args);

struct CombineArgs {
  RowCount rows;
  const float* x;
  const float* routes;
  int chosen;
  OutputRows out;
};
cudaError_t Combine(const Queue& queue, const CombineArgs& args);

// matmul*.cu

// The type of a matmul's input, given its weight's encoding. Quantised weights take BF16, which has
// FP32's range, so no activation overflows.
inline Encoding InputTypeFor(Encoding weight) {
  return IsQuantized(weight) ? Encoding::kBf16 : weight;
}

// Rows of weights and activations are read 16 bytes at a time.
inline constexpr int kDepthMultiple = 8;

// How a dot product with quantised weights is divided into partial sums ("chains"), which are then
// added from left to right. Chain k adds up slabs k, k + count and so on.
//
// Decoding is slow, so with few rows a card needs many warps. A matmul with few weight rows gets
// them by giving each chain its own warp. One with many has enough warps without, and its single
// chain is one call of cuBLASLt in a prompt.
struct Chains {
  static constexpr int kMost = 4;

  static constexpr Chains For(int64_t weight_rows, int depth) {
    constexpr int kRowsThatFillACard = 16384;
    return {weight_rows >= kRowsThatFillACard ? 1 : kMost, (depth + kSlabDepth - 1) / kSlabDepth};
  }

  constexpr int padded_depth() const { return slabs * kSlabDepth; }
  // How many slabs the chains before `chain` have.
  constexpr int SlabsBefore(int chain) const {
    return chain * (slabs / count) + (chain < slabs % count ? chain : slabs % count);
  }
  // The place of a slab when the chains follow each other.
  constexpr int PlaceOf(int slab) const { return SlabsBefore(slab % count) + slab / count; }

  int count;
  int slabs;
};

// Multiplies one input by up to three weights ("parts"), such as Q, K and V, in one launch.
struct MatmulArgs {
  struct Part {
    const void* weight;               // [epilogue.out.width, depth]
    const void* up_weight = nullptr;  // The same shape. Only for a kGate epilogue.
    Epilogue epilogue;
    // The encoding of both weights. Either every part is quantised, or every part has `type`.
    Encoding encoding;
  };
  static constexpr int kMaxParts = 3;

  RowCount rows;
  Encoding type;  // The type of x: F16 or BF16.
  int depth;
  Chains chains;  // Only for quantised weights.
  const void* x;  // [rows, depth]. Null if the kernel computes x from `norm`.
  void* spare_x;  // Room for ReorderInput's result.
  Norm norm;
  Part parts[kMaxParts];
  int part_count;
  // With experts, the part's weights and biases are stacks, its result has a row for each choice,
  // and rows.max_rows counts choices.
  SortedChoices sorted = {};
};

// One way to run a matmul. All the kernels for one matmul give the same bits, and differ only in
// speed.
struct MatmulKernel {
  std::string name;
  std::function<cudaError_t(const Queue&, const MatmulArgs&)> launch;
  bool normalizes = false;  // Whether it computes x itself, from MatmulArgs::norm.
  int tile_rows = 0;        // For experts: the tiles into which the choices must be cut.
};

// The kernels that suit this card and the sizes in `args`, whose pointers are not used. The first
// is the baseline: the default, with which the others are compared.
//
// For 16-bit weights, each sum is one chain of tensor-core steps, 16 terms at a time from left to
// right. Quantised weights are decoded to BF16, and each sum is MatmulArgs::chains such chains.
std::vector<MatmulKernel> MatmulKernels(const Queue& queue, const MatmulArgs& args);

// The same for a matmul with experts, whose sums are added in the same order.
std::vector<MatmulKernel> ExpertMatmulKernels(const MatmulArgs& args);

// out = x * weight^T, with all operands in FP32.
struct MatmulF32Args {
  static constexpr int kTileRows = 8;

  RowCount rows;
  int depth;
  const float* x;
  const float* weight;
  OutputRows out;
  SortedChoices sorted = {};    // As in MatmulArgs.
  const float* bias = nullptr;  // A value for each row of `weight`.
};
cudaError_t MatmulF32(const Queue& queue, const MatmulF32Args& args);

// decode.cu
//
// These kernels turn a quantised matmul into plain BF16 products with the same bits, one for each
// chain. Their results are [rows, chains.padded_depth()], with one chain's terms after another's,
// each in the order in which the quantised kernels hand them to the tensor cores.

struct ReorderInputArgs {
  RowCount rows;
  int depth;
  Chains chains;
  const void* x;
  void* out;
};
cudaError_t ReorderInput(const Queue& queue, const ReorderInputArgs& args);

struct DecodeWeightsArgs {
  Encoding encoding;
  const std::byte* panels;
  int first_row;
  int rows;
  Chains chains;
  uint16_t* out;
};
cudaError_t DecodeWeights(const Queue& queue, const DecodeWeightsArgs& args);

// rope.cu

// Laid out as [page][KV head][keys, values][position in page][head size]. In FP8, the page's scales
// follow each head's keys, and its values.
struct KvPool {
  uint16_t* data;
  int heads;
  int head_size;
  int pages;
  KvCacheType type = KvCacheType::kF16;

  constexpr int64_t page_bytes() const {
    return heads * 2 * kPagePositions * KvHeadBytes(type, head_size);
  }

  enum Half { kKeys, kValues };
  constexpr uint16_t* Page(int page, int head, Half half) const {
    return data + ((int64_t{page} * heads + head) * 2 + half) * kPagePositions * head_size;
  }

  struct Fp8Page {
    void* codes;
    uint16_t* scales;  // See StoredFp8Scale.
  };
  constexpr Fp8Page PageOfFp8(int page, int head, Half half) const {
    const int code_words = kPagePositions * head_size / 2;
    uint16_t* start =
        data + ((int64_t{page} * heads + head) * 2 + half) * (code_words + kPagePositions);
    return {start, start + code_words};
  }
};

// Applies an optional RMS norm and an optional RoPE rotation to each head of up to three inputs,
// and writes the heads to a slot or to the KV cache.
struct TransformHeadsArgs {
  struct Part {
    InputRows x;
    int heads;
    const float* norm_weight = nullptr;
    float epsilon = 0;
    const float* frequencies = nullptr;
    OutputRows out = {};  // If out.data is null, the heads go to `half` of the pool.
    KvPool::Half half = KvPool::kKeys;
  };
  static constexpr int kMaxParts = 3;
  static constexpr int kMaxHeadSize = 512;

  const DeviceStep* step;
  int max_rows;
  int head_size;
  KvPool pool;
  Part parts[kMaxParts];  // An unused part has 0 heads.
  int window = 0;         // Selects the pool's page tables.
};
cudaError_t TransformHeads(const Queue& queue, const TransformHeadsArgs& args);

// attention*.cu

// Wide heads have a kernel of their own, whose tasks are smaller.
constexpr bool IsWideHead(int64_t size) { return size == 256 || size == 512; }
inline constexpr int kWideTaskQueries = 32;
constexpr bool AttentionHasHeadSize(int64_t size) {
  return size == 64 || size == 128 || IsWideHead(size);
}

// A partial is the attention over some of a row's positions. For each head it holds the
// unnormalised output, then the softmax's maximum and sum.
constexpr int PartialFloats(int head_size) { return head_size + 2; }

struct AttentionArgs {
  const DeviceStep* step;
  int max_folds;
  const float* query;
  int heads;
  float scale;  // Above 0.
  int window;
  KvPool pool;
  float* partials;
  OutputRows out;
  const float* sinks = nullptr;  // A logit for each head, or null.
  int geometry = 0;              // Indexes DeviceStep::attention.
  int first_position = 0;        // As in op::Attention.
};

// One way to compute a step's attention tasks. All give the same bits.
struct AttentionKernel {
  std::string name;
  std::function<cudaError_t(const Queue&, const AttentionArgs&)> launch;
  int task_queries;  // The most queries that a task may have.
  int blocks;        // How many blocks share the tasks.
};
// The kernels that suit this card, with the baseline first.
std::vector<AttentionKernel> AttentionKernels(const Queue& queue, int head_size,
                                              KvCacheType cache = KvCacheType::kF16);

// Runs the step's fold tasks, after its attention tasks.
cudaError_t FoldPartials(const Queue& queue, const AttentionArgs& args);

// delta_net.cu

// A prepared row has q, k and v where its channels were. Then each value head has four floats: its
// decay, the sigmoid of its write logit, and padding.
constexpr int PreparedRowFloats(const DeltaNetHeads& heads) {
  return heads.channels() + 4 * heads.value_heads;
}

struct DeltaNetArgs {
  constexpr float* State(int number) const { return states + number * heads.state_floats(); }
  constexpr float* PreparedRow(int64_t run_row) const {
    return prepared + run_row * PreparedRowFloats(heads);
  }

  const DeviceStep* step;
  int max_rows;
  int max_spans;
  DeltaNetHeads heads;
  InputRows channels;
  InputRows gates;
  const float* taps;
  const float* decay_rates;
  const float* step_biases;
  float* states;
  float* prepared;  // Room for a prepared row for each of DeviceStep::run_rows.
  OutputRows out;
};
// A DeltaNet op is these two launches, in this order.
cudaError_t PrepareDeltaRows(const Queue& queue, const DeltaNetArgs& args);
cudaError_t RunDeltaRecurrence(const Queue& queue, const DeltaNetArgs& args);

// probe.cu

// Makes matmul inputs whose results are sensitive to the order of additions, because the values'
// magnitudes differ widely. Given a 16-bit `weight`, the signs are chosen so that the dot product
// of row r with the weight's row r cancels: its terms are positive for half the depth, then
// negative.
struct ProbeRowsArgs {
  const uint16_t* weight;  // May be null.
  int weight_rows;
  int rows;
  OutputRows out;
};
cudaError_t MakeProbeRows(const Queue& queue, const ProbeRowsArgs& args);

// Fills an FP8 pool with numbers of the same range.
cudaError_t MakeFp8ProbePool(const Queue& queue, const KvPool& pool);

// Adds to *digest a hash of the values' bits and indices.
struct DigestArgs {
  const uint32_t* values;
  int64_t count;
  uint64_t salt;
  uint64_t* digest;
};
cudaError_t AddDigest(const Queue& queue, const DigestArgs& args);

// sample.cu

struct SampleArgs {
  const DeviceStep* step;
  int max_rows;
  const float* logits;
  int width;
  int vocabulary;
  float* adjusted;  // Room for [max_rows, vocabulary].
};
cudaError_t Sample(const Queue& queue, const SampleArgs& args);

}  // namespace reprise::cuda
