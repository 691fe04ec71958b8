// The table of a model's tensors, whatever the format of the files that hold them.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/checkpoint/stored_file.h"
#include "engine/graph/weight_source.h"

namespace reprise {

struct StoredTensor {
  std::shared_ptr<const StoredFile> file;
  std::string type;                  // As the format names it.
  std::optional<Encoding> encoding;  // Unless Reprise lacks the type.
  std::vector<int64_t> dimensions;   // The width is the last.
  int64_t offset = 0;                // In the file.
  int64_t bytes = 0;
};

using TensorTable = std::map<std::string, StoredTensor>;

// The tensors of one file must end inside it and not overlap. If `alignment` is not 0, each must
// also start at the first multiple of it that is free.
absl::Status CheckExtents(const TensorTable& tensors, int64_t file_size, int64_t alignment = 0);

class StoredTensors {
 public:
  // What messages say of the format.
  struct Words {
    std::string origin;    // The file that lists the tensors.
    std::string settings;  // Where the model's shapes are stated.
    std::string types;     // Those that Reprise reads.
  };

  explicit StoredTensors(Words words) : words_(std::move(words)) {}

  absl::Status Add(const std::shared_ptr<const StoredFile>& file, TensorTable tensors);

  const TensorTable& table() const { return table_; }
  bool Has(const std::string& name) const { return table_.contains(name); }
  // As a TensorFinder.
  absl::StatusOr<WeightSource> Find(const std::string& name, Shape shape) const;

  // Fails if `prefix` and the number of a layer that the model lacks begin a tensor's name.
  absl::Status CheckLayers(std::string_view prefix, int layers) const;

 private:
  Words words_;
  TensorTable table_;
};

}  // namespace reprise
