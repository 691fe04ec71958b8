// A quantised checkpoint packs a module's matrix into several tensors, such as codes and scales.
// PackedTensors finds a matrix by the name that it has in the float model, packed or not.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/checkpoint/packed/packing.h"
#include "engine/checkpoint/stored_tensors.h"

namespace reprise {

class Transposer;
struct PackedModule;

class PackedTensors {
 public:
  // Drops the scales of activations and of the KV cache, because no back end rounds by them.
  explicit PackedTensors(StoredTensors tensors, Packing packing = {});

  const StoredTensors& stored() const { return tensors_; }

  bool Has(const std::string& name) const { return tensors_.Has(name) || IsPacked(name); }
  bool IsPacked(const std::string& name) const { return FormatOf(name).has_value(); }
  bool HasPackedModules(std::string_view except_prefix) const;

  // These two are as in StoredTensors. FindColumns refuses a packed matrix.
  absl::StatusOr<WeightSource> Find(const std::string& name, Shape shape, int stacked = 0) const;
  absl::StatusOr<WeightSource> FindColumns(const std::string& name, Shape shape, int64_t first,
                                           int64_t count) const;
  // The tensors that Find reads for `name`, if they exist.
  std::vector<std::string> StoredNamesOf(const std::string& name) const;

  // AutoGPTQ gives each module a bias, which is zeros if the model has none. A bias that is not yet
  // downloaded counts as zeros.
  bool IsBiasOfZeros(const std::string& name) const;

 private:
  struct Format {
    absl::StatusOr<WeightSource> (*find)(const PackedModule&);
    std::string codes, scales, tensor_scale, zeros, column_groups;  // As in PackedModule.
  };

  // Decides by the tensors that exist. Empty if the matrix is not packed.
  std::optional<Format> FormatOf(const std::string& name) const;
  std::string TypeOf(const std::string& name) const;

  StoredTensors tensors_;
  Packing packing_;
  std::shared_ptr<Transposer> transposer_;
};

}  // namespace reprise
