#include "engine/backend/cuda/linear_tuning.h"

#include <algorithm>
#include <set>

#include "engine/base/status.h"
#include "kernels/arithmetic.h"

namespace reprise::cuda {
namespace {

// A Linear in one replay.
struct Site {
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

// The sites of each description, and how many rows they have.
struct Job {
  int rows = 0;
  std::vector<Site> sites;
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
        job.sites.push_back({&operands, *linear});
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

// Runs the routes of one job.
class Trial {
 public:
  Trial(const LaunchContext& context, const Job& job, uint64_t* digest)
      : context_(context), stream_(context.queue.stream), rows_(job.rows), digest_(digest) {
    // Enough layers that each one's weights have left the L2 cache when its turn comes again.
    const int64_t layers = CeilDiv(4 * context.queue.l2_cache_bytes, job.sites[0].WeightBytes());
    sites_ = std::span(job.sites).first(std::min<size_t>(job.sites.size(), std::max(layers, 2L)));
  }

  absl::Status MakeInputs() const {
    for (const Site& site : sites_) RETURN_IF_ERROR(MakeInputs(site));
    return absl::OkStatus();
  }

  // The results are kept in FP32, where any change in the order of additions shows.
  absl::StatusOr<uint64_t> Digest(const LinearRoute& route) const {
    const op::FusedLinear& op = sites_[0].op;
    const std::vector<SlotId> results = SignatureOf(op).writes;
    const Operands operands = sites_[0].operands->WithF32(results);
    RETURN_IF_ERROR(MakeInputs(sites_[0]));  // The other layers use the same memory.
    // NaN, so that an earlier route's results cannot pass for this one's.
    for (const SlotId id : results) RETURN_IF_ERROR(Fill(operands.Output(id), 0xff));
    RETURN_IF_ERROR(Check(cudaMemsetAsync(digest_, 0, sizeof *digest_, stream_), "clearing"));
    if (const absl::Status launch = LaunchLinear(context_, operands, op, route); !launch.ok()) {
      // A refusal that leaves the card working rules out this route alone.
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
                       for (const auto& [operands, op] : sites_) {
                         RETURN_IF_ERROR(LaunchLinear(context_, *operands, op, route));
                       }
                       return absl::OkStatus();
                     }));
    ASSIGN_OR_RETURN(const double microseconds, TimeGraph(graph.get(), stream_));
    return microseconds / std::ssize(sites_);
  }

 private:
  absl::Status MakeInputs(const Site& site) const {
    const auto& [operands, op] = site;
    if (op.residual) RETURN_IF_ERROR(Fill(operands->Output(op.residual->a), 0));
    const Binding& weight = operands->binding(op.linears[0].weight);
    const bool is_16_bit = !IsQuantized(weight.encoding()) && weight.encoding() != Encoding::kF32;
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
  std::span<const Site> sites_;
};

// What a trial keeps in device memory.
struct TrialMemory {
  DeviceStep step;  // Only its counts of rows and outputs are read.
  uint64_t digest;
};

absl::StatusOr<LinearRoute> ChooseRoute(const Queue& queue, const Program& program,
                                        const std::string& description, const Job& job,
                                        LibraryMatmul& library, KernelChoices& choices) {
  const auto& [operands, op] = job.sites[0];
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
      routes[description] = OwnRoutes(queue, *job.sites[0].operands, job.sites[0].op, job.rows)[0];
    }
  }
  choices.Save();
  return routes;
}

}  // namespace reprise::cuda
