#include "engine/backend/vulkan/executable.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <iterator>
#include <map>
#include <numeric>
#include <utility>
#include <vector>

#include "engine/backend/gpu/step_packer.h"
#include "engine/backend/vulkan/attention_geometry.h"
#include "engine/backend/vulkan/commands.h"
#include "engine/backend/vulkan/recording.h"
#include "engine/backend/vulkan/submission_queue.h"
#include "engine/backend/vulkan/supported_shapes.h"
#include "engine/base/check.h"

namespace reprise::vulkan {
namespace {

// The indirect dispatch arguments at the start of the request buffer. A DeviceStep follows at
// kStepOffset.
using Grids = ByGeometry<AttentionGrids>;
constexpr int64_t kStepOffset = Binding::kAlignment;
static_assert(sizeof(Grids) <= kStepOffset);

const DeviceStep& StepIn(const std::byte* request) {
  return *reinterpret_cast<const DeviceStep*>(request + kStepOffset);
}

constexpr int64_t kMinCopyInBytes = 4 << 10;

// A bucket that needs more submissions than this is recorded each time it runs. Such a step takes
// far longer to run than to record, and keeping all such buckets could need thousands of command
// buffers.
constexpr int kMaxReusedSubmissions = SubmissionQueue::kMaxRunning / Executable::kMaxStepsInFlight;

class VulkanExecutable final : public Executable {
 public:
  VulkanExecutable(const CardAccess& card, const Program& program,
                   const std::vector<AttentionGeometry>& geometries, ChosenKernels kernels,
                   bool eager)
      : device_(card.device),
        pipelines_(card.pipelines),
        program_(program),
        geometries_(geometries),
        kernels_(std::move(kernels)),
        eager_(eager),
        work_limit_(card.work_limit),
        packer_(program.graphs, program.limits, geometries),
        queue_(card.device) {}

  absl::Status Prepare() {
    const int64_t request_bytes = kStepOffset + packer_.MaxBytes();
    const int64_t sample_bytes = std::max(program_.limits.outputs, 1) * sizeof(SampledToken);
    using enum Allocation::Location;
    ASSIGN_OR_RETURN(request_, Allocation::Create(device_, kDevice, request_bytes));
    ASSIGN_OR_RETURN(samples_, Allocation::Create(device_, kDevice, sample_bytes));
    ASSIGN_OR_RETURN(previous_samples_, Allocation::Create(device_, kDevice, sample_bytes));
    ASSIGN_OR_RETURN(pool_, CommandPool::Create(device_));
    for (StepBuffers& buffers : step_buffers_) {
      ASSIGN_OR_RETURN(buffers.request, Allocation::Create(device_, kHost, request_bytes));
      ASSIGN_OR_RETURN(buffers.samples, Allocation::Create(device_, kHost, sample_bytes));
      RETURN_IF_ERROR(RecordCopies(buffers));
    }
    return queue_.Prepare();
  }

  absl::Status RecordBuckets() {
    for (const Bucket& bucket : AllBuckets(program_.limits)) RETURN_IF_ERROR(RecordBucket(bucket));
    return absl::OkStatus();
  }

  absl::Status Submit(const StepBatch& batch) override { return Start(batch, Part::kWhole); }
  absl::Status SubmitBody(const StepBatch& batch) override { return Start(batch, Part::kBody); }
  absl::Status SubmitTail(const StepBatch& batch) override { return Start(batch, Part::kTail); }

  absl::StatusOr<std::vector<SampledToken>> Wait() override {
    REPRISE_CHECK(finished_ < submitted_);
    StepBuffers& buffers = BuffersOf(finished_++);
    RETURN_IF_ERROR(queue_.WaitFor(buffers.queue_end));
    const auto* samples = reinterpret_cast<const SampledToken*>(buffers.samples.mapped());
    return std::vector<SampledToken>(samples, samples + buffers.outputs);
  }

 private:
  enum class Part { kWhole, kBody, kTail };

  // The buffers that belong to one step from Submit until Wait.
  struct StepBuffers {
    Allocation request;
    Allocation samples;
    // Commands that copy `request` to the device, keyed by bytes copied. A recorded copy has a
    // fixed size, so there is one for each power of 2.
    std::map<int64_t, VkCommandBuffer> copies_in;
    VkCommandBuffer copy_out = nullptr;
    int outputs = 0;
    int64_t queue_end = 0;  // The step is done when this many entries of the queue have finished.
  };

  // A Submission that was recorded at load. Its `work` excludes attention.
  struct RecordedSubmission {
    VkCommandBuffer body;  // Either may be null.
    VkCommandBuffer tail;
    int64_t work;
    ByGeometry<int64_t> chunk_work;
  };

  StepBuffers& BuffersOf(int64_t step) { return step_buffers_[step % kMaxStepsInFlight]; }

  absl::Status RecordCopies(StepBuffers& buffers) {
    const Range all = buffers.request.range();
    for (int64_t size = kMinCopyInBytes; size < 2 * all.bytes; size *= 2) {
      ASSIGN_OR_RETURN(buffers.copies_in[size], pool_.Record([&](VkCommandBuffer commands) {
        AddCopy(commands, all.Part(0, std::min(size, all.bytes)), request_.range());
        return absl::OkStatus();
      }));
    }
    ASSIGN_OR_RETURN(buffers.copy_out, pool_.Record([&](VkCommandBuffer commands) {
      AddCopy(commands, samples_.range(), previous_samples_.range());
      AddCopy(commands, samples_.range(), buffers.samples.range());
      return absl::OkStatus();
    }));
    return absl::OkStatus();
  }

  std::vector<Submission> Plan(Bucket bucket, const ByGeometry<AttentionLoad>& attention,
                               int64_t work_limit) const {
    const Range all = request_.range();
    const RequestBuffers request = {.step = all.Part(kStepOffset, all.bytes - kStepOffset),
                                    .geometries = geometries_,
                                    .grids = all.Part(0, sizeof(Grids)),
                                    .samples = samples_.range(),
                                    .previous_samples = previous_samples_.range()};
    return PlanSubmissions(device_.card(), program_, request, kernels_, bucket, attention,
                           work_limit);
  }

  CommandPool::Body RecorderOf(std::vector<Submission::Command> list) const {
    return [this, list = std::move(list)](VkCommandBuffer commands) {
      return AddCommands(commands, device_, pipelines_, list);
    };
  }

  // Compiles the shaders of `list`. Returns a command buffer if `is_reused` and the list has any
  // commands, and otherwise null.
  absl::StatusOr<VkCommandBuffer> Prerecord(const std::vector<Submission::Command>& list,
                                            bool is_reused) {
    for (const Submission::Command& command : list) {
      RETURN_IF_ERROR(pipelines_.Get(command.dispatch.variant).status());
    }
    if (!is_reused || list.empty()) return VkCommandBuffer{};
    return pool_.Record(RecorderOf(list));
  }

  // Half of each submission's work limit is left for attention, whose work depends on the step's
  // context lengths.
  absl::Status RecordBucket(Bucket bucket) {
    const std::vector<Submission> submissions = Plan(bucket, {}, work_limit_ / 2);
    const bool is_reused = std::ssize(submissions) <= kMaxReusedSubmissions;
    for (const Submission& submission : submissions) {
      ASSIGN_OR_RETURN(VkCommandBuffer body, Prerecord(submission.body, is_reused));
      ASSIGN_OR_RETURN(VkCommandBuffer tail, Prerecord(submission.tail, is_reused));
      if (is_reused)
        buckets_[bucket].push_back({body, tail, submission.work, submission.chunk_work});
    }
    return absl::OkStatus();
  }

  // Returns how many bytes of `staging` are in use.
  //
  // A tail adds the masks, and all of `staging` is then copied again. The body's copy has a rounded
  // size, so it may be reading where the masks go, but nothing uses what it finds there.
  int64_t Pack(const StepBatch& batch, Part part, std::byte* staging) {
    std::byte* const step = staging + kStepOffset;
    if (part == Part::kTail) return kStepOffset + packer_.PackMasks(batch, step);
    const int64_t bytes = part == Part::kWhole ? packer_.Pack(batch, {}, step)
                                               : packer_.PackBody(batch, geometries_, {}, step);
    Grids grids = {};
    for (size_t i = 0; i < geometries_.size(); ++i) {
      const auto& [tasks, folds] = StepIn(staging).attention[i];
      const int64_t kv_heads = geometries_[i].kv_heads;
      grids[i] = {device_.GridFor(tasks.count * kv_heads),
                  device_.GridFor(folds.count * kv_heads * geometries_[i].group)};
    }
    std::memcpy(staging, &grids, sizeof grids);
    return kStepOffset + bytes;
  }

  // The bucket's recorded submissions. Null if there are none, or if `attention` would take one
  // past the work limit.
  const std::vector<RecordedSubmission>* ReusableFor(
      Bucket bucket, const ByGeometry<AttentionLoad>& attention) const {
    const auto found = buckets_.find(bucket);
    if (found == buckets_.end()) return nullptr;
    const ByGeometry<int64_t> chunks = TotalChunksOf(attention);
    const bool fits = std::ranges::all_of(found->second, [&](const RecordedSubmission& submission) {
      return std::inner_product(chunks.begin(), chunks.end(), submission.chunk_work.begin(),
                                submission.work) <= work_limit_;
    });
    return fits ? &found->second : nullptr;
  }

  // At least one entry, for the copies to go with.
  std::vector<SubmissionQueue::Entry> EntriesFor(const StepBatch& batch, Part part,
                                                 const ByGeometry<AttentionLoad>& attention) const {
    Bucket bucket = {batch.rows(), static_cast<int>(batch.outputs.size())};
    if (!eager_) bucket = BucketFor(bucket.rows, bucket.outputs, program_.limits);
    std::vector<SubmissionQueue::Entry> entries;
    if (const std::vector<RecordedSubmission>* reusable = ReusableFor(bucket, attention)) {
      for (const RecordedSubmission& submission : *reusable) {
        VkCommandBuffer body = part != Part::kTail ? submission.body : nullptr;
        VkCommandBuffer tail = part != Part::kBody ? submission.tail : nullptr;
        if (body != nullptr || tail != nullptr) entries.push_back({.program = body, .tail = tail});
      }
    } else {
      for (Submission& submission : Plan(bucket, attention, work_limit_)) {
        std::vector<Submission::Command> list;
        if (part != Part::kTail) list = std::move(submission.body);
        if (part != Part::kBody) std::ranges::copy(submission.tail, std::back_inserter(list));
        if (!list.empty()) entries.push_back({.program = RecorderOf(std::move(list))});
      }
    }
    if (entries.empty()) entries.emplace_back();
    return entries;
  }

  // The copy in goes with the first submission, and the copy out with the last.
  absl::Status Enqueue(const StepBatch& batch, Part part, StepBuffers& buffers) {
    const int64_t bytes = Pack(batch, part, buffers.request.mapped());
    const DeviceStep& step = StepIn(buffers.request.mapped());
    ByGeometry<AttentionLoad> attention;
    for (size_t i = 0; i < geometries_.size(); ++i) {
      const Section<AttentionTask>& tasks = step.attention[i].tasks;
      attention[i] = {std::span(step[tasks], tasks.count), geometries_[i].kv_heads};
    }
    std::vector<SubmissionQueue::Entry> entries = EntriesFor(batch, part, attention);
    entries.front().copy_in = buffers.copies_in.lower_bound(bytes)->second;
    if (part != Part::kBody && buffers.outputs > 0) entries.back().copy_out = buffers.copy_out;
    for (SubmissionQueue::Entry& entry : entries) RETURN_IF_ERROR(queue_.Add(std::move(entry)));
    return absl::OkStatus();
  }

  absl::Status Start(const StepBatch& batch, Part part) {
    REPRISE_CHECK(submitted_ - finished_ < kMaxStepsInFlight);
    StepBuffers& buffers = BuffersOf(submitted_);
    buffers.outputs = packer_.samples() ? static_cast<int>(batch.outputs.size()) : 0;
    if (batch.rows() > 0) RETURN_IF_ERROR(Enqueue(batch, part, buffers));
    if (part == Part::kBody) return absl::OkStatus();
    buffers.queue_end = queue_.added();
    ++submitted_;
    return absl::OkStatus();
  }

  Device& device_;
  Pipelines& pipelines_;
  const Program& program_;
  const std::vector<AttentionGeometry> geometries_;
  const ChosenKernels kernels_;
  const bool eager_;
  const int64_t work_limit_;
  StepPacker packer_;
  Allocation request_;
  Allocation samples_;
  Allocation previous_samples_;
  CommandPool pool_;
  std::map<Bucket, std::vector<RecordedSubmission>> buckets_;  // Empty in eager mode.
  std::array<StepBuffers, kMaxStepsInFlight> step_buffers_;
  int64_t submitted_ = 0;
  int64_t finished_ = 0;
  SubmissionQueue queue_;  // Last, so that it waits for the device before the rest is destroyed.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Executable>> CompileProgram(const CardAccess& card,
                                                           const Program& program, bool eager,
                                                           const TuningOptions& tuning,
                                                           KernelChoices& choices) {
  for (const Graph& graph : program.graphs) {
    RETURN_IF_ERROR(CheckSupported(card.device.card(), graph, program.limits));
  }
  ASSIGN_OR_RETURN(const std::vector<AttentionGeometry> geometries,
                   PlannedGeometriesOf(card.device.card().features, program.graphs));
  ChosenKernels kernels;
  if (!eager) {
    ASSIGN_OR_RETURN(kernels, ChooseKernels(card, program, tuning, choices));
  }
  auto executable =
      std::make_unique<VulkanExecutable>(card, program, geometries, std::move(kernels), eager);
  RETURN_IF_ERROR(executable->Prepare());
  if (!eager) RETURN_IF_ERROR(executable->RecordBuckets());
  card.pipelines.Save();
  return executable;
}

}  // namespace reprise::vulkan
