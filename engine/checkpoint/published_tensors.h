// A file's tensors under the names that they have in a published Hugging Face folder, and the
// recipes that make a model's weights out of them.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/checkpoint/config.h"
#include "engine/checkpoint/expert_tensors.h"

namespace reprise {

// How one of a model's weights is made.
struct Recipe {
  std::vector<std::string> sources;  // The published names of the tensors that it reads.
  // Takes the weight's shape. It may refer to the PublishedTensors, but its result does not.
  std::function<absl::StatusOr<WeightSource>(Shape)> make;
};

class PublishedTensors {
 public:
  struct Format {
    std::function<std::string(const std::string&)> stored_name = std::identity();
    bool norms_add_one = false;  // As in FamilyFormat.
  };

  PublishedTensors(ExpertTensors tensors, ModelConfig config, Format format)
      : tensors_(std::move(tensors)), config_(std::move(config)), format_(std::move(format)) {}

  const ModelConfig& config() const { return config_; }
  const PackedTensors& packed() const { return tensors_.packed(); }
  const StoredTensors& stored() const { return packed().stored(); }
  std::string StoredName(const std::string& name) const { return format_.stored_name(name); }

  // These two take a published name.
  bool Has(const std::string& name) const { return packed().Has(StoredName(name)); }
  absl::StatusOr<WeightSource> Find(const std::string& name, Shape shape) const;

  // Has the contract of a TensorFinder (checkpoint.h).
  absl::StatusOr<WeightSource> FindWeight(const std::string& name, Shape shape) const {
    return RecipeOf(name).make(shape);
  }
  // The stored names of the tensors that FindWeight reads for these weights.
  std::set<std::string> SourcesOf(const std::vector<std::string>& weights) const;

 private:
  Recipe RecipeOf(const std::string& weight) const;

  ExpertTensors tensors_;
  ModelConfig config_;
  Format format_;
};

}  // namespace reprise
