// Tensors in safetensors files. They are read with pread and never mapped, so that weights which a
// back end has copied do not stay in the process's resident memory a second time.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/backend/backend.h"

namespace reprise {

class Safetensors {
 public:
  // Opens model.safetensors, or else every shard that model.safetensors.index.json names, and
  // checks each table of tensors against its file's size.
  static absl::StatusOr<Safetensors> Open(const std::filesystem::path& folder);

  bool Has(const std::string& name) const { return tensors_.contains(name); }
  // As a TensorFinder.
  absl::StatusOr<WeightSource> Find(const std::string& name, Shape shape) const;
  // Of each tensor's name, type, shape and a few of its bytes. Sharding does not change it.
  absl::StatusOr<uint64_t> SampleDigest() const;

 private:
  class File;
  struct Tensor {
    std::shared_ptr<const File> file;
    std::string type;
    std::vector<int64_t> dimensions;
    int64_t offset = 0;  // In the file.
    int64_t bytes = 0;
  };

  absl::Status AddShards(const std::filesystem::path& index);
  absl::Status AddFile(const std::filesystem::path& path);

  std::filesystem::path origin_;  // The one file, or the index.
  std::map<std::string, Tensor> tensors_;
};

}  // namespace reprise
