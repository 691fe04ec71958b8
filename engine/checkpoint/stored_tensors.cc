#include "engine/checkpoint/stored_tensors.h"

#include <algorithm>
#include <charconv>
#include <tuple>
#include <utility>

#include "absl/strings/str_join.h"
#include "engine/base/status.h"
#include "engine/checkpoint/json_fields.h"

namespace reprise {
namespace {

std::string DimensionsText(const std::vector<int64_t>& dimensions) {
  return Cat("[", absl::StrJoin(dimensions, ", "), "]");
}

}  // namespace

absl::Status CheckExtents(const TensorTable& tensors, int64_t file_size, int64_t alignment) {
  std::vector<std::tuple<int64_t, int64_t, const std::string*>> extents;
  for (const auto& [name, tensor] : tensors) {
    extents.emplace_back(tensor.offset, tensor.offset + tensor.bytes, &name);
  }
  std::ranges::sort(extents);
  int64_t reached = 0;
  const std::string* last = nullptr;
  for (const auto& [begin, end, name] : extents) {
    if (end > file_size) {
      return absl::DataLossError(Cat("truncated: tensor ", Quoted(*name), " ends at byte ", end,
                                     ", and the file has ", file_size, "; download it again"));
    }
    if (last != nullptr && begin < reached) {
      return InvalidArgument("two tensors overlap at byte ", begin, ": ", Quoted(*last), " and ",
                             Quoted(*name), "; download it again");
    }
    // A gap means that a tensor's stated type or shape is wrong. It would otherwise load as noise.
    if (last != nullptr && alignment > 0 && begin - reached >= alignment) {
      return InvalidArgument("tensor ", Quoted(*last), " ends at byte ", reached,
                             " by its type and ", "shape, but ", Quoted(*name), " starts only at ",
                             begin, "; download it again");
    }
    reached = end;
    last = name;
  }
  return absl::OkStatus();
}

absl::Status StoredTensors::Add(const std::shared_ptr<const StoredFile>& file,
                                TensorTable tensors) {
  for (auto& [name, tensor] : tensors) tensor.file = file;
  table_.merge(tensors);
  if (tensors.empty()) return absl::OkStatus();
  const std::string& name = tensors.begin()->first;
  return InvalidArgument(file->path(), ": ", Quoted(name), " is also in ",
                         table_.at(name).file->path());
}

absl::StatusOr<WeightSource> StoredTensors::Find(const std::string& name, Shape shape,
                                                 int stacked) const {
  if (!Has(name)) return absl::NotFoundError(Cat(terms_.origin, ": no tensor named ", name));
  const StoredTensor& tensor = table_.at(name);
  const auto fail = [&](const auto&... pieces) {
    return InvalidArgument(tensor.file->path(), ": ", name, ": expected ", pieces...);
  };
  if (!tensor.encoding) return fail(terms_.types, ", found ", Quoted(tensor.type));

  std::vector<int64_t> expected = {shape.rows, shape.width};
  if (shape.rows == 1 && tensor.dimensions.size() == 1) expected = {shape.width};
  if (stacked > 0) expected = {stacked, shape.rows / stacked, shape.width};
  if (tensor.dimensions != expected) {
    return fail("the shape ", DimensionsText(expected), " from ", terms_.settings, ", found ",
                DimensionsText(tensor.dimensions));
  }
  WeightSource source{shape, *tensor.encoding};
  if (tensor.bytes != source.bytes()) return fail(source.bytes(), " bytes, found ", tensor.bytes);
  source.read = [file = tensor.file, offset = tensor.offset, row_bytes = source.row_bytes()](
                    int64_t first_row, int64_t rows, std::byte* out) {
    return file->Read(offset + first_row * row_bytes, {out, static_cast<size_t>(rows * row_bytes)});
  };
  return source;
}

absl::Status StoredTensors::CheckLayers(std::string_view prefix, int layers) const {
  for (const auto& [name, tensor] : table_) {
    if (!name.starts_with(prefix)) continue;
    int64_t layer = 0;
    std::from_chars(name.data() + prefix.size(), name.data() + name.size(), layer);
    if (layer < layers) continue;
    return InvalidArgument(tensor.file->path(), ": expected layers 0 to ", layers - 1, " from ",
                           terms_.settings, ", found the tensor ", Quoted(name),
                           "; are the two of one model?");
  }
  return absl::OkStatus();
}

}  // namespace reprise
