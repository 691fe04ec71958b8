// Finds a layer's experts however a file stores them, and hands them over as the stacked matrices
// that ExpertLinear takes.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/checkpoint/family_format.h"
#include "engine/checkpoint/packed/packed_tensors.h"

namespace reprise {

// The names, within a layer, under which a model asks for the weights. Each but the router is all
// experts' matrices, one below the other. With ".bias" for ".weight", a name is that of the
// biases, as one vector.
inline constexpr char kRouterTensor[] = "mlp.gate.weight";
inline constexpr char kExpertGatesTensor[] = "mlp.experts.gate_proj.weight";
inline constexpr char kExpertUpsTensor[] = "mlp.experts.up_proj.weight";
inline constexpr char kExpertDownsTensor[] = "mlp.experts.down_proj.weight";

// PackedTensors::Find, extended to the names above.
class ExpertTensors {
 public:
  // Each layer is read by the first of `spellings` that it has. A dense model has 0 experts.
  ExpertTensors(PackedTensors tensors, std::vector<ExpertNames> spellings, int experts)
      : tensors_(std::move(tensors)), spellings_(std::move(spellings)), experts_(experts) {}

  const PackedTensors& packed() const { return tensors_; }

  absl::StatusOr<WeightSource> Find(const std::string& name, Shape shape) const;
  // The tensors that Find reads for `name`.
  std::vector<std::string> StoredNamesOf(const std::string& name) const;

 private:
  struct Place {
    enum Layout { kPlain, kTensorEach, kStacked };
    // Which of an expert's stored rows are meant, where gate and up share a tensor.
    enum Rows { kAll, kFirstHalf, kSecondHalf, kEven, kOdd };

    std::string name;  // With kTensorEach, it has ExpertNames' # in it.
    Layout layout = kPlain;
    Rows rows = kAll;
    bool has_gpt_oss_layout = false;
    bool is_bias = false;
  };

  Place PlaceOf(const std::string& name) const;
  const ExpertNames& SpellingOf(const std::string& layer) const;
  absl::StatusOr<WeightSource> JoinTensors(const std::string& name, Shape shape) const;
  absl::StatusOr<WeightSource> FindStacked(const Place& place, Shape shape) const;

  PackedTensors tensors_;
  std::vector<ExpertNames> spellings_;
  int experts_;
};

}  // namespace reprise
