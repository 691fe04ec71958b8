// A small random model on the device that is installed.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/loader/model.h"
#include "engine/verify/sequences.h"

namespace reprise::emulation {

using verify::Stretch;

// One layer, whose seven weights have five shapes.
ModelConfig SmallConfig();
absl::StatusOr<RecordedModel> RecordRandom(const ModelConfig& config,
                                           std::optional<Encoding> quantize = {});

// Each sequence has a text and pages of its own, and room for kMaxPositions.
inline constexpr int kMaxSequences = 12;
inline constexpr int kMaxPositions = 320;
StepBatch BatchOf(const std::vector<Stretch>& stretches);

class EmulatedModel {
 public:
  struct Options {
    BackendOptions backend;
    ModelConfig config = SmallConfig();
    std::optional<Encoding> quantize;
    ModelOptions limits = {.max_context = kMaxPositions,
                           .max_sequences = kMaxSequences,
                           .max_batch_tokens = 256,
                           .kv_cache_tokens = kMaxSequences * kMaxPositions};
  };
  static absl::StatusOr<EmulatedModel> Load(const Options& options);

  // The bits of the last layer's rows, which no rounding has evened out, then of the logits, then
  // the tokens. A logit that is not finite is an error.
  absl::StatusOr<std::vector<uint32_t>> Run(const StepBatch& batch);

  const Backend& backend() const { return *backend_; }
  Model& model() { return *model_; }

 private:
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Model> model_;
  ModelConfig config_;
};

}  // namespace reprise::emulation
