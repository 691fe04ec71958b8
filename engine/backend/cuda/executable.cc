#include "engine/backend/cuda/executable.h"

#include <array>
#include <map>

#include "engine/backend/cuda/program_launcher.h"
#include "engine/backend/gpu/step_packer.h"
#include "engine/base/check.h"
#include "engine/base/status.h"

namespace reprise::cuda {
namespace {

class CudaExecutable final : public Executable {
 public:
  CudaExecutable(const Queue& queue, const Program& program,
                 std::unique_ptr<ProgramLauncher> launcher)
      : queue_(queue),
        program_(program),
        launcher_(std::move(launcher)),
        packer_(program.graphs, program.limits, launcher_->finest_geometry()) {}

  ~CudaExecutable() override { Releaser<cudaStreamSynchronize>()(queue_.stream); }

  absl::Status AllocateStaging() {
    const int64_t sample_bytes = program_.limits.outputs * sizeof(SampledToken);
    ASSIGN_OR_RETURN(device_step_, AllocateDevice(packer_.MaxBytes()));
    for (StepBuffers& buffers : step_buffers_) {
      ASSIGN_OR_RETURN(buffers.step, AllocatePinned(packer_.MaxBytes()));
      ASSIGN_OR_RETURN(buffers.device_samples, AllocateDevice(sample_bytes));
      ASSIGN_OR_RETURN(buffers.host_samples, AllocatePinned(sample_bytes));
      ASSIGN_OR_RETURN(buffers.done, CreateEvent());
    }
    return absl::OkStatus();
  }

  absl::Status BuildGraphs() {
    for (const Bucket& bucket : AllBuckets(program_.limits)) {
      ASSIGN_OR_RETURN(graphs_[bucket], Capture(queue_.stream, [&] { return LaunchAll(bucket); }));
    }
    return absl::OkStatus();
  }

  absl::Status Submit(const StepBatch& batch) override {
    REPRISE_CHECK(submitted_ - finished_ < kMaxStepsInFlight);
    RETURN_IF_ERROR(UseCard(queue_.card));
    const StepBuffers& previous = BuffersOf(submitted_ + 1);
    StepBuffers& buffers = BuffersOf(submitted_);
    buffers.outputs = packer_.samples() ? static_cast<int>(batch.outputs.size()) : 0;
    if (batch.rows() > 0) RETURN_IF_ERROR(Enqueue(batch, previous, buffers));
    RETURN_IF_ERROR(Check(cudaEventRecord(buffers.done.get(), queue_.stream), "ending a step"));
    ++submitted_;
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<SampledToken>> Wait() override {
    REPRISE_CHECK(finished_ < submitted_);
    const StepBuffers& buffers = BuffersOf(finished_++);
    RETURN_IF_ERROR(UseCard(queue_.card));
    RETURN_IF_ERROR(Check(cudaEventSynchronize(buffers.done.get()), "running a step"));
    const SampledToken* samples = AsSamples(buffers.host_samples.get());
    return std::vector<SampledToken>(samples, samples + buffers.outputs);
  }

 private:
  // The buffers that belong to one step from Submit until Wait.
  struct StepBuffers {
    PinnedMemory step;
    DeviceMemory device_samples;
    PinnedMemory host_samples;
    Event done;
    int outputs = 0;
  };

  static SampledToken* AsSamples(std::byte* bytes) {
    return reinterpret_cast<SampledToken*>(bytes);
  }

  StepBuffers& BuffersOf(int64_t step) { return step_buffers_[step % kMaxStepsInFlight]; }

  // Launches every replay of the program: the embedding, each layer and the head.
  absl::Status LaunchAll(const Bucket& bucket) const {
    return launcher_->Launch(reinterpret_cast<const DeviceStep*>(device_step_.get()), bucket,
                             StepPart::kWhole);
  }

  // Copies the step to the device, launches its bucket's graph, and copies the samples back.
  absl::Status Enqueue(const StepBatch& batch, const StepBuffers& previous,
                       const StepBuffers& buffers) {
    const DeviceStep step = {.previous_samples = AsSamples(previous.device_samples.get()),
                             .samples = AsSamples(buffers.device_samples.get())};
    const Bucket bucket = BucketFor(batch.rows(), std::ssize(batch.outputs), program_.limits);
    const int64_t bytes =
        packer_.Pack(batch, launcher_->GeometryFor(bucket), step, buffers.step.get());
    RETURN_IF_ERROR(Check(cudaMemcpyAsync(device_step_.get(), buffers.step.get(), bytes,
                                          cudaMemcpyHostToDevice, queue_.stream),
                          "sending a step"));
    RETURN_IF_ERROR(
        graphs_.empty()
            ? LaunchAll(bucket)
            : Check(cudaGraphLaunch(graphs_.at(bucket).get(), queue_.stream), "launching a graph"));
    if (buffers.outputs == 0) return absl::OkStatus();
    return Check(cudaMemcpyAsync(buffers.host_samples.get(), buffers.device_samples.get(),
                                 buffers.outputs * sizeof(SampledToken), cudaMemcpyDeviceToHost,
                                 queue_.stream),
                 "fetching samples");
  }

  const Queue queue_;
  const Program& program_;
  const std::unique_ptr<ProgramLauncher> launcher_;
  StepPacker packer_;
  DeviceMemory device_step_;
  std::array<StepBuffers, kMaxStepsInFlight> step_buffers_;
  std::map<Bucket, GraphExec> graphs_;  // Empty in eager mode.
  int64_t submitted_ = 0;
  int64_t finished_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Executable>> CompileProgram(const Queue& queue,
                                                           const Program& program,
                                                           const BackendOptions& options,
                                                           KernelChoices& choices) {
  RETURN_IF_ERROR(UseCard(queue.card));
  ASSIGN_OR_RETURN(auto launcher, ProgramLauncher::Create(queue, program, options, choices));
  auto executable = std::make_unique<CudaExecutable>(queue, program, std::move(launcher));
  RETURN_IF_ERROR(executable->AllocateStaging());
  if (!options.eager) RETURN_IF_ERROR(executable->BuildGraphs());
  return executable;
}

}  // namespace reprise::cuda
