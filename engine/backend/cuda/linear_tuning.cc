#include "engine/backend/cuda/linear_tuning.h"

#include <algorithm>
#include <set>

#include "engine/base/status.h"
#include "kernels/arithmetic.h"

namespace reprise::cuda {
namespace {

// A Linear in one replay.
struct LinearUse {
  const Operands* operands;
  op::FusedLinear op;

  int64_t WeightBytes() const {
    int64_t bytes = 0;
    for (const op::Linear& linear : op.linears) {
      bytes += operands->binding(linear.weight).buffer->description().bytes;
    }
    return bytes;
  }
};

// All the Linears that share one DescribeLinear, and so one choice of route.
struct Job {
  int rows = 0;
  std::vector<LinearUse> uses;
};

std::map<std::string, Job> JobsOf(const Program& program, std::span<const Operands> replays) {
  std::map<std::string, Job> jobs;
  for (const Operands& operands : replays) {
    for (const Op& op : operands.graph().ops) {
      const std::optional<op::FusedLinear> linear = AsFusedLinear(op);
      if (!linear) continue;
      for (const int rows : PaddedSizes(program.limits.RowsOf(operands.graph()[linear->input()]))) {
        Job& job = jobs[DescribeLinear(operands, *linear, rows)];
        job.rows = rows;
        job.uses.push_back({&operands, *linear});
      }
    }
  }
  return jobs;
}

bool IsWorthTiming(const Queue& queue, const Program& program) {
  std::set<const Buffer*> matrices;
  for (const auto& [graph, bindings] : program.replays) {
    for (const SlotId id : program.graphs[graph].SlotsOf(SlotKind::kMatrix)) {
      // A slot that no op uses need not be bound.
      if (bindings[id].buffer != nullptr) matrices.insert(bindings[id].buffer);
    }
  }
  int64_t bytes = 0;
  for (const Buffer* matrix : matrices) bytes += matrix->description().bytes;
  return program.replays.size() > 1 && bytes > queue.l2_cache_bytes;
}

// Runs a job's routes on the card, to hash their results and to time them.
class Trial {
 public:
  Trial(const LaunchContext& context, const Job& job, uint64_t* digest)
      : context_(context), stream_(context.queue.stream), rows_(job.rows), digest_(digest) {
    // Use enough layers that each one's weights have left the L2 cache before they are used again.
    const int64_t layers = CeilDiv(4 * context.queue.l2_cache_bytes, job.uses[0].WeightBytes());
    uses_ = std::span(job.uses).first(std::min<size_t>(job.uses.size(), std::max(layers, 2L)));
  }

  absl::Status MakeInputs() const {
    for (const LinearUse& use : uses_) RETURN_IF_ERROR(MakeInputs(use));
    return absl::OkStatus();
  }

  // Hashes the route's results. They are stored as FP32, where any change in the order of additions
  // shows.
  absl::StatusOr<uint64_t> Digest(const LinearRoute& route) const {
    const op::FusedLinear& op = uses_[0].op;
    const std::vector<SlotId> results = SignatureOf(op).writes;
    const Operands operands = uses_[0].operands->WithF32(results);
    RETURN_IF_ERROR(MakeInputs(uses_[0]));  // Again, because all layers share the input's memory.
    // Fill with NaN, so that an earlier route's results cannot pass for this one's.
    for (const SlotId id : results) RETURN_IF_ERROR(Fill(operands.Output(id), 0xff));
    RETURN_IF_ERROR(Check(cudaMemsetAsync(digest_, 0, sizeof *digest_, stream_), "clearing"));
    if (const absl::Status launch = LaunchLinear(context_, operands, op, route); !launch.ok()) {
      // If the launch is refused but the card still works, only this route is ruled out.
      cudaGetLastError();
      RETURN_IF_ERROR(Check(cudaStreamSynchronize(stream_), "running a trial"));
      return absl::UnimplementedError(launch.message());
    }
    for (const SlotId id : results) {
      const DigestArgs args = {.values = AddressOf<uint32_t>(operands.binding(id)),
                               .count = int64_t{rows_} * operands.width(id),
                               .salt = MixBits(static_cast<uint64_t>(id)),
                               .digest = digest_};
      RETURN_IF_ERROR(Check(AddDigest(SerialQueue(), args), "hashing a trial's results"));
    }
    uint64_t digest = 0;
    RETURN_IF_ERROR(CopyAndWait(&digest, digest_, sizeof digest, cudaMemcpyDeviceToHost, stream_));
    return digest;
  }

  absl::StatusOr<double> Microseconds(const LinearRoute& route) const {
    ASSIGN_OR_RETURN(const GraphExec graph, Capture(stream_, [&] {
                       for (const auto& [operands, op] : uses_) {
                         RETURN_IF_ERROR(LaunchLinear(context_, *operands, op, route));
                       }
                       return absl::OkStatus();
                     }));
    ASSIGN_OR_RETURN(const double microseconds, TimeGraph(graph.get(), stream_));
    return microseconds / std::ssize(uses_);
  }

 private:
  absl::Status MakeInputs(const LinearUse& use) const {
    const auto& [operands, op] = use;
    if (op.residual) RETURN_IF_ERROR(Fill(operands->Output(op.residual->a), 0));
    const Binding& weight = operands->binding(op.linears[0].weight);
    const bool is_16_bit = Is16Bit(weight.encoding());
    const ProbeRowsArgs inputs = {.weight = is_16_bit ? AddressOf<uint16_t>(weight) : nullptr,
                                  .weight_rows = operands->width(op.linears[0].out),
                                  .rows = rows_,
                                  .out = operands->Output(op.input())};
    return Check(MakeProbeRows(SerialQueue(), inputs), "making a trial's inputs");
  }

  Queue SerialQueue() const {
    Queue queue = context_.queue;
    queue.overlap = false;
    return queue;
  }

  absl::Status Fill(const OutputRows& out, int byte) const {
    return Check(cudaMemsetAsync(out.data, byte, sizeof(float) * rows_ * out.width, stream_),
                 "filling a trial's rows");
  }

  const LaunchContext& context_;
  cudaStream_t stream_;
  const int rows_;
  uint64_t* const digest_;
  std::span<const LinearUse> uses_;
};

// What a trial keeps in device memory.
struct TrialMemory {
  DeviceStep step;  // Only its counts of rows and outputs are read.
  uint64_t digest;
};

absl::StatusOr<LinearRoute> ChooseRoute(const Queue& queue, const Program& program,
                                        const std::string& description, const Job& job,
                                        LibraryMatmul& library, KernelChoices& choices) {
  const auto& [operands, op] = job.uses[0];
  std::vector<LinearRoute> routes = OwnRoutes(queue, *operands, op, job.rows);
  ASSIGN_OR_RETURN(const auto library_routes, LibraryRoutes(library, *operands, op, job.rows));
  routes.insert(routes.end(), library_routes.begin(), library_routes.end());

  ASSIGN_OR_RETURN(const DeviceMemory owner, AllocateDevice(sizeof(TrialMemory)));
  auto* memory = reinterpret_cast<TrialMemory*>(owner.get());
  TrialMemory contents = {};
  contents.step.rows.count = contents.step.outputs.count = job.rows;
  RETURN_IF_ERROR(
      CopyAndWait(memory, &contents, sizeof contents, cudaMemcpyHostToDevice, queue.stream));
  const LaunchContext context = {queue, program, library, &memory->step, {job.rows, job.rows}};
  const Trial trial(context, job, &memory->digest);
  RETURN_IF_ERROR(trial.MakeInputs());

  Candidates candidates = {.digest = [&](int i) { return trial.Digest(routes[i]); },
                           .microseconds = [&](int i) { return trial.Microseconds(routes[i]); }};
  for (const LinearRoute& route : routes) candidates.names.push_back(route.name);
  ASSIGN_OR_RETURN(const int chosen, choices.Choose(description, candidates));
  return routes[chosen];
}

}  // namespace

absl::StatusOr<LinearRoutes> ChooseLinearRoutes(const Queue& queue, const Program& program,
                                                std::span<const Operands> replays,
                                                LibraryMatmul& library, KernelChoices& choices) {
  const bool is_worth_timing = IsWorthTiming(queue, program);
  LinearRoutes routes;
  for (const auto& [description, job] : JobsOf(program, replays)) {
    if (is_worth_timing || choices.Knows(description)) {
      ASSIGN_OR_RETURN(routes[description],
                       ChooseRoute(queue, program, description, job, library, choices));
    } else {
      routes[description] = OwnRoutes(queue, *job.uses[0].operands, job.uses[0].op, job.rows)[0];
    }
  }
  choices.Save();
  return routes;
}

}  // namespace reprise::cuda
