#include "tests/verify/faulty_backend.h"

#include <algorithm>
#include <utility>

#include "engine/base/status.h"

namespace reprise {
namespace {

// Supports only one step in flight, and programs with one replay.
class FaultyExecutable : public Executable {
 public:
  FaultyExecutable(std::unique_ptr<Executable> inner, Backend& backend, const Program& program,
                   const Faults& faults)
      : inner_(std::move(inner)), backend_(backend), program_(program), faults_(faults) {}

  absl::Status SubmitBody(const StepBatch&) override { return absl::OkStatus(); }

  absl::Status SubmitTail(const StepBatch& batch) override {
    batch_ = batch;
    if (faults_.submit) faults_.submit(program_.graphs[0], batch_);
    return inner_->Submit(batch_);
  }

  absl::StatusOr<std::vector<SampledToken>> Wait() override {
    ASSIGN_OR_RETURN(std::vector<SampledToken> samples, inner_->Wait());
    if (faults_.sample) std::ranges::for_each(samples, faults_.sample);
    if (faults_.finish) RETURN_IF_ERROR(SpoilOutput());
    return samples;
  }

 private:
  absl::Status SpoilOutput() {
    const Graph& graph = program_.graphs[0];
    const std::vector<SlotId> outputs = verify::OutputsOf(graph);
    if (outputs.empty()) return absl::OkStatus();
    const Slot& slot = graph[outputs.back()];
    const Binding& binding = program_.replays[0].bindings[outputs.back()];
    verify::Rows rows(program_.limits.RowsOf(slot), slot.shape.width);
    RETURN_IF_ERROR(backend_.Read(binding, std::as_writable_bytes(std::span(rows.values))));
    faults_.finish(graph, verify::LiveRows(slot, batch_), rows);
    return backend_.Write(binding, std::as_bytes(std::span(rows.values)));
  }

  std::unique_ptr<Executable> inner_;
  Backend& backend_;
  const Program& program_;
  const Faults& faults_;
  StepBatch batch_;
};

class FaultyBackend : public Backend {
 public:
  FaultyBackend(std::unique_ptr<Backend> inner, Faults faults)
      : inner_(std::move(inner)), faults_(std::move(faults)), info_(inner_->info()) {
    info_.rounding.with_bf16 = 8;
    info_.rounding.with_f16 = 11;
  }

  const BackendInfo& info() const override { return info_; }
  absl::StatusOr<int64_t> FreeBytes() const override { return inner_->FreeBytes(); }

  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(int64_t bytes) override {
    return inner_->Allocate(bytes);
  }

  absl::StatusOr<std::unique_ptr<Buffer>> AllocateKvPool(Shape heads, int pages) override {
    return inner_->AllocateKvPool(heads, pages);
  }

  absl::StatusOr<std::unique_ptr<Buffer>> UploadMatrix(const WeightSource& source) override {
    if (!faults_.upload) return inner_->UploadMatrix(source);
    ASSIGN_OR_RETURN(verify::Rows matrix, verify::ToRows(source));
    faults_.upload(matrix);
    return inner_->UploadMatrix(verify::ToWeight(matrix, source.encoding));
  }

  absl::Status Write(const Binding& to, std::span<const std::byte> bytes) override {
    return inner_->Write(to, bytes);
  }

  absl::Status Read(const Binding& from, std::span<std::byte> bytes) override {
    return inner_->Read(from, bytes);
  }

  int64_t WorkspaceBytes(const Graph& graph, const StepLimits& limits) const override {
    return inner_->WorkspaceBytes(graph, limits);
  }

  absl::StatusOr<std::unique_ptr<Executable>> Compile(const Program& program) override {
    ASSIGN_OR_RETURN(std::unique_ptr<Executable> executable, inner_->Compile(program));
    return std::make_unique<FaultyExecutable>(std::move(executable), *inner_, program, faults_);
  }

 private:
  std::unique_ptr<Backend> inner_;
  Faults faults_;
  BackendInfo info_;
};

}  // namespace

std::unique_ptr<Backend> WithFaults(std::unique_ptr<Backend> inner, Faults faults) {
  return std::make_unique<FaultyBackend>(std::move(inner), std::move(faults));
}

}  // namespace reprise
