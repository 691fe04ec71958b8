#include "engine/backend/reference/reference_backend.h"

#include <algorithm>
#include <new>
#include <queue>
#include <utility>

#include "engine/backend/reference/host_buffer.h"
#include "engine/backend/reference/ops.h"
#include "engine/base/available_memory.h"
#include "engine/base/check.h"
#include "engine/base/status.h"

namespace reprise {
namespace {

using BufferOr = absl::StatusOr<std::unique_ptr<Buffer>>;
using reference::HostBuffer;

// Nothing is gained by starting early here, so the whole step runs when its tail is submitted.
class ReferenceExecutable : public Executable {
 public:
  ReferenceExecutable(const Program& program, const Rounding& rounding)
      : program_(program), rounding_(rounding) {}

  absl::Status SubmitBody(const StepBatch&) override { return absl::OkStatus(); }

  absl::Status SubmitTail(const StepBatch& batch) override {
    REPRISE_CHECK(results_.size() < kMaxStepsInFlight);
    latest_ = reference::RunStep(program_, rounding_, batch, latest_);
    results_.push(latest_);
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<SampledToken>> Wait() override {
    REPRISE_CHECK(!results_.empty());
    std::vector<SampledToken> samples = std::move(results_.front());
    results_.pop();
    return samples;
  }

 private:
  const Program& program_;
  const Rounding rounding_;
  std::vector<SampledToken> latest_;
  std::queue<std::vector<SampledToken>> results_;
};

class ReferenceBackend : public Backend {
 public:
  explicit ReferenceBackend(const Rounding& rounding) {
    info_.rounding.kv_cache_type = rounding.kv_cache_type;
    if (rounding.integer_run == 0) return;
    info_.rounding.with_quantized = rounding.with_quantized;
    info_.rounding.integer_run = rounding.integer_run;
  }

  const BackendInfo& info() const override { return info_; }

  absl::StatusOr<int64_t> FreeBytes() const override { return AvailableMemory(); }

  BufferOr Allocate(int64_t bytes) override { return NewBuffer({.bytes = bytes}); }

  BufferOr AllocateKvPool(Shape heads, int pages) override {
    return NewBuffer({.kind = Buffer::Kind::kKvPool,
                      .bytes = info_.KvPageBytes(heads) * pages,
                      .shape = heads,
                      .pages = pages});
  }

  BufferOr UploadMatrix(const WeightSource& source) override {
    ASSIGN_OR_RETURN(std::unique_ptr<Buffer> buffer, NewBuffer({.kind = Buffer::Kind::kMatrix,
                                                                .bytes = source.bytes(),
                                                                .shape = source.shape,
                                                                .encoding = source.encoding}));
    RETURN_IF_ERROR(source.read(0, source.shape.rows, HostBuffer::At({buffer.get()})));
    return buffer;
  }

  absl::Status Write(const Binding& to, std::span<const std::byte> bytes) override {
    std::ranges::copy(bytes, HostBuffer::At(to));
    return absl::OkStatus();
  }

  absl::Status Read(const Binding& from, std::span<std::byte> bytes) override {
    std::copy_n(HostBuffer::At(from), bytes.size(), bytes.begin());
    return absl::OkStatus();
  }

  int64_t WorkspaceBytes(const Graph&, const StepLimits&) const override { return 0; }

  absl::StatusOr<std::unique_ptr<Executable>> Compile(const Program& program) override {
    return std::make_unique<ReferenceExecutable>(program, info_.rounding);
  }

 private:
  static BufferOr NewBuffer(const Buffer::Description& description) {
    std::unique_ptr<std::byte[]> bytes(new (std::nothrow) std::byte[description.bytes]);
    if (bytes == nullptr) {
      return absl::ResourceExhaustedError(Cat("cannot allocate ", description.bytes, " bytes"));
    }
    return std::make_unique<HostBuffer>(description, std::move(bytes));
  }

  BackendInfo info_{.name = "reference",
                    .device = "one CPU thread, scalar FP32",
                    .numerics = "reference",
                    .caches_fp32 = true,
                    .default_step_rows = 64,
                    .default_step_sequences = 16};
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> CreateReferenceBackend(const BackendOptions& options) {
  return CreateReferenceLike({.kv_cache_type = options.kv_cache_type});
}

std::unique_ptr<Backend> CreateReferenceLike(const Rounding& rounding) {
  return std::make_unique<ReferenceBackend>(rounding);
}

}  // namespace reprise
