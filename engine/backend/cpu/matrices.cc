#include "engine/backend/cpu/matrices.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "engine/base/status.h"

namespace reprise::cpu {
namespace {

// Untouched memory is never resident, so a slab's unused end wastes less than a huge page.
constexpr int64_t kSlabBytes = int64_t{64} << 20;

struct Matrix : CpuBuffer {
  Matrix(const Description& description, std::byte* data, std::shared_ptr<Buffer> slab,
         Spills spills)
      : CpuBuffer(description, data), slab(std::move(slab)), spills(std::move(spills)) {}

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
    for (int64_t row = 0; row < rows; row += kPanelRows) {
      PackPanel(layout, dense.data() + row * source.row_bytes(),
                std::min<int64_t>(kPanelRows, rows - row),
                matrix + layout.PanelIndex(group, row / kPanelRows) * layout.panel_bytes(), spills);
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

absl::StatusOr<std::unique_ptr<Buffer>> MatrixLoader::Load(const WeightSource& source,
                                                           const PanelLayout& layout,
                                                           ThreadPool& pool) {
  std::shared_ptr<Buffer> slab = slab_.lock();
  if (slab == nullptr || used_ + layout.bytes() > slab->description().bytes) {
    ASSIGN_OR_RETURN(slab, MappedBuffer::Create({.bytes = std::max(kSlabBytes, layout.bytes())}));
    slab_ = slab;
    used_ = 0;
  }
  std::byte* data = CpuBuffer::At({slab.get(), used_});
  used_ += RoundUp(layout.bytes(), Binding::kAlignment);

  std::vector<Packer> packers(pool.threads());
  pool.Run(layout.groups(), [&](int64_t group, int thread) {
    Packer& packer = packers[thread];
    if (!packer.status.ok()) return;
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
  return std::make_unique<Matrix>(description, data, std::move(slab), std::move(spills));
}

}  // namespace reprise::cpu
