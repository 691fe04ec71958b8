#include "engine/backend/cuda/matmul_probe.h"

#include "engine/base/status.h"

namespace reprise::cuda {

absl::StatusOr<MatmulProbe> MatmulProbe::Create(Queue queue, const Binding& weight, int rows,
                                                const LinearWorkspace& workspace) {
  queue.overlap = false;
  const auto columns = static_cast<int>(weight.buffer->description().shape.rows);
  const auto depth = static_cast<int>(weight.buffer->description().shape.width);
  MatmulProbe probe;
  probe.queue_ = queue;
  probe.columns_ = columns;
  probe.workspace_ = workspace;
  ASSIGN_OR_RETURN(probe.word_, AllocateDevice(sizeof(int32_t)));
  RETURN_IF_ERROR(probe.SetWord(rows));

  const ProbeRowsArgs inputs = {.weight = AddressOf<uint16_t>(weight),
                                .weight_rows = columns,
                                .rows = rows,
                                .out = {workspace.x, depth, weight.encoding()}};
  RETURN_IF_ERROR(Check(MakeProbeRows(queue, inputs), "making a probe's inputs"));
  const MatmulArgs ours = {.rows = {probe.word(), rows},
                           .type = weight.encoding(),
                           .depth = depth,
                           .x = workspace.x,
                           .parts = {{.weight = AddressOf(weight),
                                      .epilogue = {.out = {workspace.products[0], columns}}}},
                           .part_count = 1};
  RETURN_IF_ERROR(Check(Matmul(queue, ours), "making a probe's results"));
  return probe;
}

absl::StatusOr<bool> MatmulProbe::Matches(int rows, const Multiply& multiply) const {
  const auto [ours, theirs] = workspace_.products;
  const int64_t count = rows * columns_;
  RETURN_IF_ERROR(SetWord(0));
  // NaN, so that an earlier run's results cannot pass for this one's.
  RETURN_IF_ERROR(Check(cudaMemsetAsync(theirs, 0xff, count * sizeof(float), queue_.stream),
                        "clearing a probe's results"));
  RETURN_IF_ERROR(multiply(workspace_.x, theirs));
  RETURN_IF_ERROR(Check(Compare(queue_, {ours, theirs, count, word()}), "comparing results"));
  int32_t differs = 0;
  RETURN_IF_ERROR(
      CopyAndWait(&differs, word(), sizeof differs, cudaMemcpyDeviceToHost, queue_.stream));
  return differs == 0;
}

absl::Status MatmulProbe::SetWord(int32_t value) const {
  return CopyAndWait(word(), &value, sizeof value, cudaMemcpyHostToDevice, queue_.stream);
}

}  // namespace reprise::cuda
