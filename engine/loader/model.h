// A model on a device, ready to run steps. BindReplays in model.cc turns the recorded graphs
// into a whole model.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/backend/backend.h"
#include "engine/backend/link.h"
#include "engine/loader/memory_plan.h"
#include "engine/models/recorded_model.h"

namespace reprise {

struct ModelCounters {
  int64_t layer_recordings = 0;     // Distinct graphs that the layers replay.
  int64_t layer_replays = 0;        // Summed over all submitted steps.
  int64_t weight_upload_bytes = 0;  // Bytes that the back end has read from the checkpoint.
};

// Both are 0 in a dense model.
struct ExpertShares {
  double weights_share = 0;  // Of the weights' bytes, how much is experts.
  double chosen_share = 0;   // Of a layer's experts, how many one row chooses.
};

//   ASSIGN_OR_RETURN(Checkpoint checkpoint, OpenCheckpoint(FamilyFormats(), "random:qwen3-14b"));
//   ASSIGN_OR_RETURN(RecordedModel recorded, RecordModel(checkpoint, vocabulary));
//   ASSIGN_OR_RETURN(std::unique_ptr<Model> model, Model::Load(backend, recorded, {}));
//
// Any thread may call the const methods, also while a step runs.
class Model final : public Executable {
 public:
  // Plans memory first, so a model that does not fit is refused at once. `backend` must outlive
  // the result; `recorded` need not.
  static absl::StatusOr<std::unique_ptr<Model>> Load(Backend& backend,
                                                     const RecordedModel& recorded,
                                                     const ModelOptions& options);
  // With a plan that was made earlier.
  static absl::StatusOr<std::unique_ptr<Model>> LoadPlanned(Backend& backend,
                                                            const RecordedModel& recorded,
                                                            const MemoryPlan& plan);
  // The drafting layer of `model`, which was loaded from `recorded`. The two share memory, so only
  // one of them may have steps in flight.
  static absl::StatusOr<std::unique_ptr<Model>> LoadDraftingLayer(Backend& backend,
                                                                  const RecordedModel& recorded,
                                                                  const Model& model);

  absl::Status Submit(const StepBatch& batch) override;
  absl::Status SubmitBody(const StepBatch& batch) override;
  absl::Status SubmitTail(const StepBatch& batch) override;
  absl::StatusOr<std::vector<SampledToken>> Wait() override;

  const StepLimits& limits() const { return program().limits; }
  // The pages of a full layer's KV pool. A sliding layer's has sliding().pages.
  int pages() const { return pages_; }
  const SlidingPlan& sliding() const { return sliding_; }
  // The sizes of the buffers as allocated, which may be less than planned.
  MemoryUse memory() const;
  const ExpertShares& experts() const { return experts_; }
  ModelCounters counters() const;

  // Fused and bound. There is a replay for each of RecordedModel::parts.
  const Program& program() const { return *linked_.program; }
  // The last step's logits, valid until the next step: FP32 [outputs, config.embedding_rows].
  Binding logits() const;
  // Some of the last step's rows after the final norm, for a model that has that part. No step may
  // be in flight.
  absl::StatusOr<std::vector<float>> ReadFinalRows(int first_row, int rows) const;
  int hidden_size() const { return hidden_size_; }

 private:
  Model(Backend& backend, const RecordedModel& recorded);

  absl::Status UploadWeights(const RecordedModel& recorded);
  absl::Status AllocateBuffers(const RecordedModel& recorded, const MemoryPlan& plan);
  absl::Status Compile(const RecordedModel& recorded, const StepLimits& limits);
  std::vector<Replay> BindReplays(const RecordedModel& recorded) const;
  absl::Status CheckBatch(const StepBatch& batch) const;
  void CountReplays(const StepBatch& batch);

  Backend& backend_;
  const int hidden_size_;
  const int layers_;
  const std::optional<int> final_norm_part_;
  int pages_ = 0;
  SlidingPlan sliding_;
  ExpertShares experts_;
  std::atomic<int64_t> layer_replays_ = 0;
  std::atomic<int64_t> weight_upload_bytes_ = 0;
  std::map<std::string, std::shared_ptr<Buffer>> weights_;  // By tensor name.
  std::vector<std::shared_ptr<Buffer>> kv_pools_;           // As KvPoolsOf lists them.
  std::vector<std::shared_ptr<Buffer>> state_pools_;        // As StateRowBytesOf lists them.
  std::unique_ptr<Buffer> hidden_[2];
  LinkedProgram linked_;  // Declared last, so that it is destroyed before the buffers it uses.
};

}  // namespace reprise
