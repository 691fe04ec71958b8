// The interface that every back end implements. The unit of execution is the whole step, so that a
// back end can turn it into one flat plan, one CUDA graph or one command buffer.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/backend/kernel_report.h"
#include "engine/base/status.h"
#include "engine/graph/fusion.h"
#include "engine/graph/program.h"
#include "engine/graph/step_batch.h"
#include "engine/graph/weight_source.h"
#include "kernels/encodings/kv_cache_type.h"

namespace reprise {

struct BackendOptions {
  int threads = 1;           // Host threads: for kernels on the CPU, and for loading everywhere.
  bool eager = false;        // Op by op, unfused, with no device graph.
  bool fast_matmul = false;  // Allows matmuls whose bits depend on the batch.
  bool experimental_kernels = false;  // Also offers kernels that have had little use on a card.
  KvCacheType kv_cache_type = KvCacheType::kF16;
  std::string device;        // A card's index, or part of its name. Empty for the best one.
  std::string cache_folder;  // For compiled shaders and kernel choices. Empty to save nothing.
};

// How many significant bits a back end keeps wherever it rounds; 24 is FP32. Sums are always FP32.
// Verification and tests compute their tolerances from these numbers.
struct Rounding {
  // A matmul's activations, by the weight's encoding.
  int with_f32 = 24, with_f16 = 24, with_bf16 = 24;
  // A matmul's activations and decoded weights, when the weights are FP8.
  int with_fp8 = 24;
  // The same, when the weights' codes are integers.
  int with_quantized = 24;
  // If not 0, such weights stay exact instead, and each run of this many activations is
  // quantised to integers of `with_quantized` bits, sign included. The run's largest magnitude sets
  // its scale.
  int integer_run = 0;
  // Keys and values in the cache; queries and probabilities in attention.
  int attention = 24;
  // With kFp8, keys and values are rounded as kernels/encodings/kv_cache_type.h says instead.
  KvCacheType kv_cache_type = KvCacheType::kF16;

  bool RoundsToIntegers(Encoding weights) const {
    return integer_run > 0 && HasIntegerCodes(weights);
  }

  // The bits of a matmul's activations.
  int BitsWith(Encoding weights) const {
    if (IsQuantized(weights)) return IsFp8(weights) ? with_fp8 : with_quantized;
    if (weights == Encoding::kBf16) return with_bf16;
    return weights == Encoding::kF16 ? with_f16 : with_f32;
  }
};

struct BackendInfo {
  std::string name;    // As --backend takes it.
  std::string device;  // A description for logs and status output.
  // Identifies everything that decides the bits of a result, besides the build, the model and the
  // type of the KV cache. Empty when the bits may also depend on the batch.
  std::string numerics;
  // Whether steps run asynchronously on a device with its own memory. The engine then submits a
  // step before the previous one has ended, and runs a short verification at start-up to catch a
  // bad driver.
  bool is_accelerator = false;
  bool shares_host_memory = false;  // Whether an accelerator's memory comes out of the host's.
  // With shares_host_memory: how much of FreeBytes, when the device was opened, was memory that
  // firmware reserves for the device. That memory is used first.
  int64_t dedicated_bytes = 0;
  Fusions fusions;
  // Whether the matrices of one FusedLinear should be uploaded together, by UploadStack.
  bool stacks_matrices = false;
  Rounding rounding;
  bool caches_fp32 = false;  // Whether the KV cache holds FP32 numbers, whatever their rounding.
  // The largest KV pool that one layer can have.
  int64_t max_kv_pool_bytes = std::numeric_limits<int64_t>::max();
  // The most rows and sequences in a step, unless the engine's options say otherwise.
  int default_step_rows = 0;
  int default_step_sequences = 0;

  // The size of one page of a KV pool.
  int64_t KvPageBytes(Shape heads) const {
    const int64_t head_bytes = caches_fp32 ? EncodedBytes(Encoding::kF32, heads.width)
                                           : KvHeadBytes(rounding.kv_cache_type, heads.width);
    return 2 * heads.rows * head_bytes * kPageTokens;
  }
};

// A compiled program. One thread at a time uses it.
class Executable {
 public:
  static constexpr int kMaxStepsInFlight = 2;

  virtual ~Executable() = default;

  // Starts a step that is within the program's limits, after those already submitted. `batch` is
  // not needed once this returns. A batch with no rows runs nothing.
  virtual absl::Status Submit(const StepBatch& batch) {
    const absl::Status body = SubmitBody(batch);
    return body.ok() ? SubmitTail(batch) : body;
  }

  // Submit in two parts, so that a step can start before its token masks are known. The tail is the
  // Sample op, and the body is all before it. Both get the same batch, except that the body ignores
  // the values in batch.masks. Between the two there may be a Wait for an earlier step, but nothing
  // else may be submitted, because the logits are in scratch memory. An executable may be destroyed
  // with a tail missing.
  virtual absl::Status SubmitBody(const StepBatch& batch) = 0;
  virtual absl::Status SubmitTail(const StepBatch& batch) = 0;

  // Waits for the oldest step in flight. Returns a sample for each of its outputs if the program
  // has a Sample op, and otherwise none.
  virtual absl::StatusOr<std::vector<SampledToken>> Wait() = 0;
};

// A Backend must outlive its buffers and executables, and buffers must outlive the executables that
// use them.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual const BackendInfo& info() const = 0;
  // The bytes that can still be allocated, less what the back end will need for itself.
  virtual absl::StatusOr<int64_t> FreeBytes() const = 0;

  // The contents of new memory are undefined, and may be NaN.
  virtual absl::StatusOr<std::unique_ptr<Buffer>> Allocate(int64_t bytes) = 0;
  virtual absl::StatusOr<std::unique_ptr<Buffer>> AllocateKvPool(Shape heads, int pages) = 0;
  // May repack the matrix. Embed and Linear can share the result.
  virtual absl::StatusOr<std::unique_ptr<Buffer>> UploadMatrix(const WeightSource& source) = 0;
  // UploadMatrix for each source. A back end may place the matrices one after another in memory, so
  // that it can multiply by all of them as one.
  virtual absl::StatusOr<std::vector<std::unique_ptr<Buffer>>> UploadStack(
      std::span<const WeightSource> sources) {
    std::vector<std::unique_ptr<Buffer>> buffers;
    for (const WeightSource& source : sources) {
      ASSIGN_OR_RETURN(buffers.emplace_back(), UploadMatrix(source));
    }
    return buffers;
  }

  // Copies to and from a plain buffer, at any offset, while no step is in flight.
  virtual absl::Status Write(const Binding& to, std::span<const std::byte> bytes) = 0;
  virtual absl::Status Read(const Binding& from, std::span<std::byte> bytes) = 0;

  // The size of Program::workspace for this fused graph. The workspace keeps nothing between ops.
  virtual int64_t WorkspaceBytes(const Graph& graph, const StepLimits& limits) const = 0;
  // What an executable of these graphs allocates on the device to hold a StepBatch, masks included.
  virtual int64_t RequestBytes(std::span<const Graph> /*graphs*/,
                               const StepLimits& /*limits*/) const {
    return 0;
  }

  // Compiles a program that Link has fused, bound and checked, and that outlives the result. An op
  // or a shape that the back end does not support is an error here.
  virtual absl::StatusOr<std::unique_ptr<Executable>> Compile(const Program& program) = 0;

  // The kernels that an earlier Compile on this card chose for a fused program. Only matrices need
  // be bound, and only their descriptions are read.
  virtual KernelReport SavedKernels(const Program& /*program*/) const { return {}; }
};

}  // namespace reprise
