#include "engine/checkpoint/stored_tensors.h"

#include <algorithm>
#include <charconv>
#include <numeric>
#include <tuple>
#include <utility>

#include "absl/strings/str_join.h"
#include "engine/base/status.h"
#include "engine/checkpoint/json_fields.h"

namespace reprise {

std::string DimensionsText(const std::vector<int64_t>& dimensions) {
  return Cat("[", absl::StrJoin(dimensions, ", "), "]");
}

std::vector<int64_t> StackDimensions(Shape shape, int stacked) {
  if (stacked == 0) return {shape.rows, shape.width};
  return {stacked, shape.rows / stacked, shape.width};
}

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
  ASSIGN_OR_RETURN(const StoredTensor tensor, Get(name));
  if (!tensor.encoding)
    return Unexpected(name, tensor, terms_.types, ", found ", Quoted(tensor.type));

  std::vector<int64_t> expected = StackDimensions(shape, stacked);
  if (stacked == 0 && shape.rows == 1 && tensor.dimensions.size() == 1) expected = {shape.width};
  WeightSource source{shape, *tensor.encoding};
  RETURN_IF_ERROR(CheckDimensions(name, expected, source.bytes()));
  source.read = [file = tensor.file, offset = tensor.offset, row_bytes = source.row_bytes()](
                    int64_t first_row, int64_t rows, std::byte* out) {
    return file->Read(offset + first_row * row_bytes, {out, static_cast<size_t>(rows * row_bytes)});
  };
  return source;
}

absl::StatusOr<WeightSource> StoredTensors::FindColumns(const std::string& name, Shape shape,
                                                        int64_t first, int64_t count,
                                                        int stacked) const {
  ASSIGN_OR_RETURN(const WeightSource whole, Find(name, shape, stacked));
  const StoredTensor& tensor = table_.at(name);
  if (const int block = BlockValues(whole.encoding); first % block != 0 || count % block != 0) {
    return Unexpected(name, tensor, "a type whose blocks divide ", count, " values, found ",
                      tensor.type);
  }
  WeightSource source{{shape.rows, count}, whole.encoding};
  source.read = [file = tensor.file, offset = tensor.offset + EncodedBytes(whole.encoding, first),
                 stride = whole.row_bytes(), bytes = static_cast<size_t>(source.row_bytes())](
                    int64_t first_row, int64_t rows, std::byte* out) {
    for (int64_t row = first_row; row < first_row + rows; ++row, out += bytes) {
      RETURN_IF_ERROR(file->Read(offset + row * stride, {out, bytes}));
    }
    return absl::OkStatus();
  };
  return source;
}

absl::StatusOr<StoredTensor> StoredTensors::FindRaw(const std::string& name,
                                                    const std::vector<std::string>& types,
                                                    const std::vector<int64_t>& dimensions) const {
  ASSIGN_OR_RETURN(StoredTensor tensor, Get(name));
  if (std::ranges::count(types, tensor.type) == 0) {
    return Unexpected(name, tensor, absl::StrJoin(types, " or "), ", found ", Quoted(tensor.type));
  }
  const int64_t value_bytes = tensor.type.ends_with("32") ? 4 : tensor.type.ends_with("16") ? 2 : 1;
  RETURN_IF_ERROR(CheckDimensions(
      name, dimensions,
      std::reduce(dimensions.begin(), dimensions.end(), value_bytes, std::multiplies())));
  return tensor;
}

absl::StatusOr<StoredTensor> StoredTensors::Get(const std::string& name) const {
  if (!Has(name)) return absl::NotFoundError(Cat(terms_.origin, ": no tensor named ", name));
  return table_.at(name);
}

absl::Status StoredTensors::CheckDimensions(const std::string& name,
                                            const std::vector<int64_t>& expected,
                                            int64_t bytes) const {
  const StoredTensor& tensor = table_.at(name);
  if (tensor.dimensions != expected) {
    return Unexpected(name, tensor, "the shape ", DimensionsText(expected), " from ",
                      terms_.settings, ", found ", DimensionsText(tensor.dimensions));
  }
  if (tensor.bytes != bytes) return Unexpected(name, tensor, bytes, " bytes, found ", tensor.bytes);
  return absl::OkStatus();
}

void StoredTensors::Rename(
    const std::function<std::optional<std::string>(const std::string&)>& rename) {
  for (auto& [name, tensor] : std::exchange(table_, {})) {
    if (const std::optional<std::string> renamed = rename(name))
      table_[*renamed] = std::move(tensor);
  }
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
