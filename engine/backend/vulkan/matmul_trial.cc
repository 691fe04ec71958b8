#include "engine/backend/vulkan/matmul_trial.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <iterator>
#include <numeric>
#include <random>
#include <string>

#include "engine/backend/vulkan/lower_linear.h"
#include "engine/backend/vulkan/recording.h"
#include "engine/backend/vulkan/stopwatch.h"
#include "kernels/sampling.h"

namespace reprise::vulkan {
namespace {

// A timing takes the layers' weights in turn until it has done this much, as Dispatch counts work.
// That is 512 MiB of weights, which overflows any card's cache and dwarfs a submission's own time.
constexpr double kTimedWork = kWorkPerByte * (int64_t{512} << 20);
constexpr int kMaxTimedRuns = 256;

// Fixed values whose magnitudes differ widely, so that any change in the order of additions shows.
// There is a prime number of them, so that rows do not repeat.
std::span<const float> Probes() {
  static const std::vector<float> probes = [] {
    std::vector<float> values(1'000'003);
    for (size_t i = 0; i < values.size(); ++i) {
      const uint64_t bits = MixBits(i + 1);
      values[i] = std::ldexp(static_cast<int32_t>(bits), static_cast<int>(bits >> 61) - 34);
    }
    return values;
  }();
  return probes;
}

Work WorkOf(const MatmulUses& uses, int rows) {
  const std::optional<Matmul::Experts>& experts = uses.matmul.experts;
  const double used_by_a_row = experts ? 1.0 * experts->shape.chosen / experts->shape.experts : 1;
  Work work;
  for (const Matmul::Product& product : uses.matmul.products) {
    const Buffer::Description& weights =
        (*uses.replays[0])[product.first.weights].buffer->description();
    const double matrices = product.up ? 2 : 1;
    work.bytes += matrices * weights.bytes * (1 - std::pow(1 - used_by_a_row, rows));
    work.operations +=
        matrices * 2 * rows * used_by_a_row * weights.shape.rows * weights.shape.width;
  }
  return work;
}

class MatmulTrial {
 public:
  MatmulTrial(const CardAccess& card, const Program& program, const MatmulUses& uses, int rows)
      : card_(card), program_(program), uses_(uses), rows_(rows), work_(WorkOf(uses, rows)) {}

  const Work& work() const { return work_; }
  int runs_per_timing() const {
    const double each = std::max(kWorkPerByte * work_.bytes, work_.operations);
    return std::clamp(static_cast<int>(std::ceil(kTimedWork / each)), 1, kMaxTimedRuns);
  }

  // Its inputs and earlier results are written anew, because a timing may have overwritten them.
  absl::StatusOr<uint64_t> Digest(const MatmulKernel& kernel) {
    RETURN_IF_ERROR(MakeInputs());
    RETURN_IF_ERROR(Compile(kernel));
    RETURN_IF_ERROR(Run(kernel, 1).status());
    uint64_t digest = 0;
    std::string bytes;
    for (const Matmul::Product& product : uses_.matmul.products) {
      const Range result = LiveRows(product.result);
      bytes.resize(result.bytes);
      RETURN_IF_ERROR(card_.transfers.Read(result, std::as_writable_bytes(std::span(bytes))));
      digest = MixBits(digest) ^ std::hash<std::string>()(bytes);
    }
    return digest;
  }

  absl::StatusOr<double> Microseconds(const MatmulKernel& kernel) const {
    ASSIGN_OR_RETURN(const double microseconds, Run(kernel, runs_per_timing()));
    return microseconds / runs_per_timing();
  }

 private:
  ReplayContext ContextOf(const Bindings& bindings) const {
    return {card_.device.card(), program_, *uses_.graph, bindings, request_, {rows_, rows_}};
  }

  // In the first replay.
  Range LiveRows(SlotId id) const {
    return ContextOf(*uses_.replays[0])
        .RangeOf(id)
        .Part(0, rows_ * uses_.graph->width(id) * sizeof(float));
  }

  absl::Status FillWithProbes(SlotId id) const {
    const Range rows = LiveRows(id);
    const std::span<const std::byte> probes = std::as_bytes(Probes());
    for (int64_t done = 0; done < rows.bytes; done += std::ssize(probes)) {
      const int64_t bytes = std::min(std::ssize(probes), rows.bytes - done);
      RETURN_IF_ERROR(card_.transfers.Write(rows.Part(done, bytes), probes));
    }
    return absl::OkStatus();
  }

  // Each row gets distinct experts at random.
  absl::Status MakeRoutes(const Matmul::Experts& experts) const {
    std::vector<float> all(experts.shape.experts), routes;
    std::iota(all.begin(), all.end(), 0.0F);
    std::minstd_rand random;  // NOLINT(*-random-generator-seed, cert-msc*): the same in each trial.
    for (int row = 0; row < rows_; ++row) {
      std::ranges::sample(all, std::back_inserter(routes), experts.shape.chosen, random);
      routes.resize(routes.size() + experts.shape.chosen);  // A matmul ignores the experts' shares.
    }
    return card_.transfers.Write(LiveRows(experts.routes), std::as_bytes(std::span(routes)));
  }

  // A matmul reads only the counts of rows and outputs from a step.
  absl::Status MakeStep() {
    DeviceStep counts = {};
    counts.rows.count = counts.outputs.count = rows_;
    ASSIGN_OR_RETURN(
        step_, Allocation::Create(card_.device, Allocation::Location::kDevice, sizeof counts));
    request_.step = step_.range();
    return card_.transfers.Write(request_.step, std::as_bytes(std::span(&counts, 1)));
  }

  // The results are filled too, so that an earlier candidate's cannot pass for this one's.
  absl::Status MakeInputs() {
    if (request_.step.buffer == nullptr) RETURN_IF_ERROR(MakeStep());
    const Matmul& matmul = uses_.matmul;
    RETURN_IF_ERROR(FillWithProbes(matmul.input));
    for (const Matmul::Product& product : matmul.products) {
      RETURN_IF_ERROR(FillWithProbes(product.result));
      if (product.residual) RETURN_IF_ERROR(FillWithProbes(*product.residual));
    }
    return matmul.experts ? MakeRoutes(*matmul.experts) : absl::OkStatus();
  }

  Stages StagesOf(const MatmulKernel& kernel, size_t run) const {
    const ReplayContext context = ContextOf(*uses_.replays[run % uses_.replays.size()]);
    return LowerMatmul(context, uses_.matmul, kernel, WorkspaceOf(context, *uses_.op));
  }

  // If the driver refuses a pipeline, only this candidate is ruled out.
  absl::Status Compile(const MatmulKernel& kernel) const {
    for (const Stage& stage : StagesOf(kernel, 0)) {
      for (const Dispatch& dispatch : stage) {
        const absl::Status status = card_.pipelines.Get(dispatch.variant).status();
        if (!status.ok()) return absl::UnimplementedError(status.message());
      }
    }
    return absl::OkStatus();
  }

  // Runs the matmul of so many replays in turn, with a step's barriers. Returns the microseconds.
  absl::StatusOr<double> Run(const MatmulKernel& kernel, int runs) const {
    Stages stages;
    for (int run = 0; run < runs; ++run) {
      std::ranges::move(StagesOf(kernel, run), std::back_inserter(stages));
    }
    double total = 0;
    for (const Submission& submission : PlanInTurn(card_.device.card(), stages, card_.work_limit)) {
      const auto record = [&](VkCommandBuffer commands) {
        return AddCommands(commands, card_.device, card_.pipelines, submission.body);
      };
      ASSIGN_OR_RETURN(const double microseconds, MicrosecondsOf(card_.device, record));
      total += microseconds;
    }
    return total;
  }

  const CardAccess& card_;
  const Program& program_;
  const MatmulUses& uses_;
  const int rows_;
  const Work work_;
  Allocation step_;
  RequestBuffers request_;
};

}  // namespace

absl::StatusOr<int> ChooseByTrial(const CardAccess& card, const Program& program,
                                  const KernelJob& job, const MatmulUses& uses,
                                  std::span<const MatmulKernel> kernels, KernelChoices& choices) {
  MatmulTrial trial(card, program, uses, job.rows);
  Candidates candidates = {
      .work = trial.work(),
      .digest = [&](int candidate) { return trial.Digest(kernels[candidate]); },
      .microseconds = [&](int candidate) { return trial.Microseconds(kernels[candidate]); },
      .runs_per_timing = trial.runs_per_timing()};
  for (const MatmulKernel& kernel : kernels) candidates.names.push_back(kernel.Name());
  return choices.Choose(job, candidates);
}

}  // namespace reprise::vulkan
