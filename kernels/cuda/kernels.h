// The kernels, as host code sees them. Every pointer is to device memory. A grid is sized for the
// bucket, `max_rows`, and each kernel reads from the device how many rows are live.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "kernels/device_step.h"
#include "kernels/encodings/encoding.h"

namespace reprise::cuda {

// Where kernels are launched.
struct Queue {
  int card = 0;
  cudaStream_t stream = nullptr;
  int multiprocessors = 0;
  int shared_bytes = 0;  // The most that a block may have.
  int64_t l2_cache_bytes = 0;
  bool is_hopper = false;
  bool overlap = false;  // Programmatic dependent launch: a kernel starts before the last ends.
};

struct RowCount {
  const int32_t* live;
  int max_rows;
};

// A dense [rows, width] array to write.
struct OutputRows {
  void* data;
  int width;
  Encoding type = Encoding::kF32;
};

// gather.cu

struct EmbedArgs {
  const DeviceStep* step;
  int max_rows;
  const void* table;
  Encoding table_type;
  OutputRows out;
};
cudaError_t Embed(const Queue& queue, const EmbedArgs& args);

struct GatherOutputsArgs {
  const DeviceStep* step;
  int max_rows;
  const float* x;
  OutputRows out;
};
cudaError_t GatherOutputs(const Queue& queue, const GatherOutputsArgs& args);

// panels.cu

// A quantised matrix is kept in panels of this many rows, which panels.cuh describes.
inline constexpr int kPanelRows = 8;
int64_t PackedBytes(Encoding encoding, int64_t rows, int depth);

struct PackArgs {
  Encoding encoding;
  int rows;
  int depth;
  const void* blocks;  // As a file has them.
  std::byte* panels;
};
// For a queue whose kernels do not overlap.
cudaError_t Pack(const Queue& queue, const PackArgs& args);

cudaError_t EmbedQuantized(const Queue& queue, const EmbedArgs& args);

// norm.cu

struct Norm {
  const float* x;
  const float* weight;
  int width;  // Of the weight: a multiple of 4.
  float epsilon;
};
struct RmsNormArgs {
  RowCount rows;
  Norm norm;
  OutputRows out;
};
cudaError_t RmsNorm(const Queue& queue, const RmsNormArgs& args);

// epilogue.cu

// What becomes of a value, such as a matmul's sum, on its way to memory. The bias comes first.
struct Epilogue {
  enum class Kind {
    kStore,  // value
    kAdd,    // other + value
    kGate,   // silu(value) * (other + other_bias)
  };
  Kind kind = Kind::kStore;
  const float* bias = nullptr;
  const float* other = nullptr;  // Shaped like `out`. A gated matmul makes its own.
  const float* other_bias = nullptr;
  OutputRows out;
};
struct ApplyEpilogueArgs {
  RowCount rows;
  const float* values;
  Epilogue epilogue;
};
cudaError_t ApplyEpilogue(const Queue& queue, const ApplyEpilogueArgs& args);

// matmul*.cu

// The type in which a matmul takes x. BF16 has FP32's range, so no activation overflows.
inline Encoding InputTypeFor(Encoding weight) {
  return IsQuantized(weight) ? Encoding::kBf16 : weight;
}

// Rows of weights and activations are read 16 bytes at a time.
inline constexpr int kDepthMultiple = 8;

struct MatmulArgs {
  struct Part {
    const void* weight;               // [epilogue.out.width, depth]
    const void* up_weight = nullptr;  // Likewise, for a kGate epilogue.
    Epilogue epilogue;
    Encoding encoding;  // Of both weights. Either all the parts' are quantised, or all are `type`.
  };
  static constexpr int kMaxParts = 3;

  RowCount rows;
  Encoding type;  // Of x: F16 or BF16.
  int depth;
  const void* x;  // [rows, depth]. Null if it is to be made from `norm`.
  void* spare_x;  // Room for a copy of x.
  Norm norm;
  Part parts[kMaxParts];
  int part_count;
};

// One way to run a matmul. Those for the same weights differ in speed alone.
struct MatmulKernel {
  std::string name;
  std::function<cudaError_t(const Queue&, const MatmulArgs&)> launch;
  bool normalizes = false;  // It takes MatmulArgs::norm in place of x.
};

// The kernels that suit this card and the sizes in `args`, whose pointers are not used. The first
// is the baseline.
//
// For 16-bit weights, each sum is one chain of tensor-core steps, 16 terms at a time from left to
// right. Quantised weights are decoded to BF16, and each sum is four chains, added in order.
std::vector<MatmulKernel> MatmulKernels(const Queue& queue, const MatmulArgs& args);

// out = x * weight^T with nothing rounded.
struct MatmulF32Args {
  RowCount rows;
  int depth;
  const float* x;
  const float* weight;
  OutputRows out;
};
cudaError_t MatmulF32(const Queue& queue, const MatmulF32Args& args);

// probe.cu

// Makes rows on which the order of a matmul's additions shows: their sizes differ widely. Given a
// 16-bit weight, the products of row r with its row r are positive for half the depth, then
// negative.
struct ProbeRowsArgs {
  const uint16_t* weight;  // May be null.
  int weight_rows;
  int rows;
  OutputRows out;
};
cudaError_t MakeProbeRows(const Queue& queue, const ProbeRowsArgs& args);

// Adds to *digest a hash of the values' bits and places.
struct DigestArgs {
  const uint32_t* values;
  int64_t count;
  uint64_t salt;
  uint64_t* digest;
};
cudaError_t AddDigest(const Queue& queue, const DigestArgs& args);

// rope.cu

// F16, laid out as [page][KV head][keys, values][position in page][head size].
struct KvPool {
  uint16_t* data;
  int heads;
  int head_size;

  enum Half { kKeys, kValues };
  constexpr uint16_t* Page(int page, int head, Half half) const {
    return data + ((int64_t{page} * heads + head) * 2 + half) * kPagePositions * head_size;
  }
};

// Takes each head of up to three inputs through a norm and a rotation, either of which may be
// absent, to a slot or the KV cache.
struct TransformHeadsArgs {
  struct Part {
    const float* x;
    int heads;
    const float* norm_weight = nullptr;
    float epsilon = 0;
    const float* frequencies = nullptr;
    OutputRows out = {};  // If it has no data, the heads go to `half` of the pool.
    KvPool::Half half = KvPool::kKeys;
  };
  static constexpr int kMaxParts = 3;
  static constexpr int kMaxHeadSize = 128;

  const DeviceStep* step;
  int max_rows;
  int head_size;
  KvPool pool;
  Part parts[kMaxParts];  // Those not in use have no heads.
};
cudaError_t TransformHeads(const Queue& queue, const TransformHeadsArgs& args);

// attention.cu

constexpr bool AttentionHasHeadSize(int64_t size) { return size == 64 || size == 128; }
// A partial holds, for each head, a chunk's output, then its maximum and its sum.
constexpr int PartialFloats(int head_size) { return head_size + 2; }
// How many blocks share a step's tasks.
int AttentionBlocks(const Queue& queue);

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
};
// Two launches: the step's attention tasks, then its fold tasks.
cudaError_t Attention(const Queue& queue, const AttentionArgs& args);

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
