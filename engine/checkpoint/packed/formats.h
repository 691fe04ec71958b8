// The readers of the packed formats, one file each. A reader checks a module's tensors by their
// headers, and returns a weight that repacks them, with no loss, as its rows are read.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "engine/checkpoint/packed/packing.h"
#include "engine/checkpoint/packed/transposer.h"
#include "engine/checkpoint/stored_tensors.h"

namespace reprise {

// A matrix to be found.
struct PackedModule {
  const StoredTensors& tensors;
  const Packing& packing;
  Transposer& transposer;
  // The names of the tensors that hold it. A format may lack the last three, and a file may too.
  std::string codes, scales, tensor_scale, zeros, column_groups;
  Shape shape;
  int stacked = 0;  // As in StoredTensors::Find.
};

// E4M3 codes, with a scale for the tensor, for each row or for each square.
absl::StatusOr<WeightSource> FindFp8(const PackedModule& module);

// ModelOpt multiplies by the tensor's scale, and compressed-tensors divides by it.
absl::StatusOr<WeightSource> FindModelOptNvfp4(const PackedModule& module);
absl::StatusOr<WeightSource> FindCompressedNvfp4(const PackedModule& module);
absl::StatusOr<WeightSource> FindGgufNvfp4(const PackedModule& module);

absl::StatusOr<WeightSource> FindAwq(const PackedModule& module);
absl::StatusOr<WeightSource> FindGptq(const PackedModule& module);
absl::StatusOr<WeightSource> FindCompressedInt4(const PackedModule& module);

// Fails unless the module's width is a multiple of the encoding's block.
absl::Status CheckWidth(const PackedModule& module, Encoding encoding);

}  // namespace reprise
