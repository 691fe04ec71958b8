#include "engine/backend/cpu/matrices.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "engine/base/status.h"

namespace reprise::cpu {
namespace {

// Untouched memory is never resident, so a region's unused end wastes less than a huge page.
constexpr int64_t kRegionBytes = int64_t{64} << 20;

struct Matrix : CpuBuffer {
  Matrix(const Description& description, std::byte* data, const PanelLayout& layout,
         std::shared_ptr<Buffer> slab, Spills spills)
      : CpuBuffer(description, data),
        layout(layout),
        slab(std::move(slab)),
        spills(std::move(spills)) {}

  PanelLayout layout;
  std::shared_ptr<Buffer> slab;
  Spills spills;
};

// One thread's state while loading a matrix.
struct Packer {
  // Reads and packs one group of rows, which is small enough to stay in the cache in between.
  absl::Status PackGroup(const WeightSource& source, const PanelLayout& layout, int64_t group,
                         std::byte* matrix) {
    const int64_t first = group * kGroupRows;
    const int64_t rows = std::min<int64_t>(kGroupRows, layout.rows - first);
    dense.resize(rows * source.row_bytes());
    RETURN_IF_ERROR(source.read(first, rows, dense.data()));
    PackRowScales(layout, dense.data(), first, rows, matrix);
    const auto offsets = layout.PanelOffsets(group);
    for (int64_t row = 0; row < rows; row += kPanelRows) {
      PackPanel(layout, dense.data() + row * source.row_bytes(),
                std::min<int64_t>(kPanelRows, rows - row), matrix + offsets[row / kPanelRows],
                spills);
    }
    return absl::OkStatus();
  }

  std::vector<std::byte> dense;
  Spills spills;
  absl::Status status;
};

}  // namespace

PanelLayout LayoutFor(const Kernels& kernels, Encoding encoding, Shape shape) {
  const bool in_strips =
      kernels.supports_strips && encoding == Encoding::kBf16 && shape.width % kStripValues == 0;
  return {encoding, shape.rows, shape.width, in_strips};
}

const PanelLayout& LayoutOfLoaded(const Buffer& matrix) {
  return static_cast<const Matrix&>(matrix).layout;
}

absl::StatusOr<std::unique_ptr<Buffer>> MatrixLoader::Load(const WeightSource& source,
                                                           PanelLayout layout, ThreadPool& pool) {
  layout.nodes = pool.nodes();
  std::shared_ptr<Buffer> slab = slab_.lock();
  if (slab == nullptr ||
      used_ + layout.first_node_bytes() > slab->description().bytes / layout.nodes) {
    // Regions must not share a huge page.
    const int64_t region_bytes = std::max(
        kRegionBytes, RoundUp(layout.first_node_bytes(), layout.nodes > 1 ? kHugePageBytes : 1));
    ASSIGN_OR_RETURN(slab, MappedBuffer::Create({.bytes = layout.nodes * region_bytes}));
    slab_ = slab;
    used_ = 0;
  }
  layout.node_stride = slab->description().bytes / layout.nodes;
  std::byte* data = CpuBuffer::At({slab.get(), used_});
  used_ += RoundUp(layout.first_node_bytes(), Binding::kAlignment);

  {
    // Threads of every node will write row scales, so the first node touches their pages now.
    const ScopedAffinity on_first_node(pool.CpusOf(0));
    std::fill(data + layout.row_scales_at(), data + layout.first_node_bytes(), std::byte{0});
  }

  std::vector<Packer> packers(pool.threads());
  const int64_t node_groups = layout.node_groups();
  pool.Run(layout.nodes * node_groups, [&](int64_t task, int thread) {
    const int64_t group = task % node_groups * layout.nodes + task / node_groups;
    Packer& packer = packers[thread];
    if (group >= layout.groups() || !packer.status.ok()) return;
    // The thread is on that node already, unless it took another's task. Asking Linux for a memory
    // policy would need a capability that containers lack.
    const ScopedAffinity on_group_node(pool.CpusOf(layout.NodeOf(group)));
    packer.status = packer.PackGroup(source, layout, group, data);
  });
  Spills spills;
  for (Packer& packer : packers) {
    RETURN_IF_ERROR(packer.status);
    spills.splice(spills.end(), packer.spills);
  }
  const Buffer::Description description = {
      .kind = Buffer::Kind::kMatrix,
      .bytes = layout.bytes() + std::ssize(spills) * int64_t{sizeof(Spill)},
      .shape = source.shape,
      .encoding = source.encoding};
  return std::make_unique<Matrix>(description, data, layout, std::move(slab), std::move(spills));
}

}  // namespace reprise::cpu
