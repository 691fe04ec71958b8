#include "engine/checkpoint/weight_hasher.h"

#include <memory>
#include <span>
#include <utility>

#include "engine/base/status.h"
#include "engine/checkpoint/drafting_tensors.h"
#include "engine/checkpoint/identity.h"

namespace reprise {
namespace {

WeightSource Hashed(const WeightSource& source, std::span<uint64_t> row_hashes) {
  const auto read = [source, row_hashes](int64_t first_row, int64_t rows, std::byte* out) {
    RETURN_IF_ERROR(source.read(first_row, rows, out));
    const size_t row_bytes = source.row_bytes();
    const auto* row = reinterpret_cast<const char*>(out);
    for (uint64_t& hash : row_hashes.subspan(first_row, rows)) {
      hash = Digest({row, row_bytes});
      row += row_bytes;
    }
    return absl::OkStatus();
  };
  return {source.shape, source.encoding, read};
}

}  // namespace

Checkpoint WeightHasher::Watch(Checkpoint checkpoint) {
  checkpoint.find_tensor = [this, find = std::move(checkpoint.find_tensor),
                            drafting = DraftingLayerPrefix(checkpoint.config)](
                               const std::string& name,
                               Shape shape) -> absl::StatusOr<WeightSource> {
    if (name.starts_with(drafting)) return find(name, shape);
    const auto watched = [this](const std::string& label, const WeightSource& source) {
      std::vector<uint64_t>& hashes =
          row_hashes_[Cat(label, " ", EncodingName(source.encoding), " ", source.shape.rows, " ",
                          source.shape.width)];
      hashes.resize(source.shape.rows);
      return Hashed(source, hashes);
    };
    ASSIGN_OR_RETURN(const WeightSource source, find(name, shape));
    WeightSource result = watched(name, source);
    if (source.column_order != nullptr) {
      result.column_order =
          std::make_shared<const WeightSource>(watched(name + " order", *source.column_order));
    }
    return result;
  };
  return checkpoint;
}

uint64_t WeightHasher::digest() const {
  uint64_t digest = 0;
  for (const auto& [weight, hashes] : row_hashes_) {
    const std::span<const std::byte> bytes = std::as_bytes(std::span(hashes));
    digest =
        Digest({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, Digest(weight, digest));
  }
  return digest;
}

}  // namespace reprise
