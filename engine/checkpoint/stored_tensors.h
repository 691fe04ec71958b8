// The table of a model's tensors, whatever the format of the files that hold them.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/base/status.h"
#include "engine/checkpoint/stored_file.h"
#include "engine/graph/weight_source.h"

namespace reprise {

struct StoredTensor {
  std::shared_ptr<const StoredFile> file;
  std::string type;                  // As the file's format names it.
  std::optional<Encoding> encoding;  // Empty if the type is unsupported.
  std::vector<int64_t> dimensions;   // The width is the last.
  int64_t offset = 0;                // In the file.
  int64_t bytes = 0;
};

using TensorTable = std::map<std::string, StoredTensor>;

// The error "FILE: NAME: expected PIECES".
template <typename... Pieces>
absl::Status Unexpected(const std::string& name, const StoredTensor& tensor,
                        const Pieces&... pieces) {
  return InvalidArgument(tensor.file->path(), ": ", name, ": expected ", pieces...);
}

// Such as "[3, 4]".
std::string DimensionsText(const std::vector<int64_t>& dimensions);

// The dimensions of a matrix or, if `stacked` is not 0, of that many which together have `shape`.
std::vector<int64_t> StackDimensions(Shape shape, int stacked);

// Checks that the tensors of one file end inside the file and do not overlap. If `alignment` is not
// 0, also checks that the gaps between tensors are no more than padding to that alignment.
absl::Status CheckExtents(const TensorTable& tensors, int64_t file_size, int64_t alignment = 0);

class StoredTensors {
 public:
  // The parts of error messages that depend on the file format.
  struct ErrorTerms {
    std::string origin;    // The file that lists the tensors.
    std::string settings;  // Where the model's shapes are stated.
    std::string types;     // The supported tensor types.
  };

  explicit StoredTensors(ErrorTerms terms) : terms_(std::move(terms)) {}

  // Adds the tensors of one file. Fails if an earlier file has a tensor of the same name.
  absl::Status Add(const std::shared_ptr<const StoredFile>& file, TensorTable tensors);

  const TensorTable& table() const { return table_; }
  bool Has(const std::string& name) const { return table_.contains(name); }
  // Has the contract of a TensorFinder (checkpoint.h), but takes the name that the file uses. With
  // `stacked`, the tensor has three dimensions: that many matrices, which together have `shape`.
  absl::StatusOr<WeightSource> Find(const std::string& name, Shape shape, int stacked = 0) const;

  // Find, for `count` columns of a matrix from column `first` on. Its rows must have no row scale.
  absl::StatusOr<WeightSource> FindColumns(const std::string& name, Shape shape, int64_t first,
                                           int64_t count, int stacked = 0) const;
  // A tensor whose meaning is the caller's to know. Its type must be one of `types`, which are
  // among BF16, F16, F32, F8_E4M3, I32 and U8.
  absl::StatusOr<StoredTensor> FindRaw(const std::string& name,
                                       const std::vector<std::string>& types,
                                       const std::vector<int64_t>& dimensions) const;
  // The table's entry, unchecked, or NOT_FOUND.
  absl::StatusOr<StoredTensor> Get(const std::string& name) const;
  // Fails unless the tensor, which must exist, has these dimensions and this size.
  absl::Status CheckDimensions(const std::string& name, const std::vector<int64_t>& expected,
                               int64_t bytes) const;

  // Gives each tensor the name that `rename` returns, and drops those for which it returns none.
  void Rename(const std::function<std::optional<std::string>(const std::string&)>& rename);

  // Fails if a tensor's name begins with `prefix` and then a layer number of `layers` or more.
  absl::Status CheckLayers(std::string_view prefix, int layers) const;

 private:
  ErrorTerms terms_;
  TensorTable table_;
};

}  // namespace reprise
