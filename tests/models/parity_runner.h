// Runs a parity case's sequences through a model, in steps that the test chooses.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/loader/model.h"
#include "tests/models/parity_cases.h"
#include "tests/support/backends.h"

namespace reprise {

// The next `rows` tokens of a sequence.
struct Chunk {
  int sequence;
  int rows;
  // For models with recurrent layers, whose states only log these rows:
  int accepted = 0;  // The last of `rows`, which are a draft that turns out right.
  int rejected = 0;  // Further rows, with wrong tokens, that the next chunk takes back.
};
using Step = std::vector<Chunk>;

// Whole rows of logits, by sequence and position, for each probe that has been run.
using ProbedLogits = std::map<std::pair<int, int>, std::vector<float>>;

// Relative RMS errors against transformers in FP32, over the same logits.
struct ParityErrors {
  double found = 0;
  double allowed = 0;  // Follows from the back end's Rounding: see AllowedError in the .cc file.
};

// To expose reads of the wrong memory, the runner hands out KV pages in a shuffled order and never
// twice, and fills the scratch arena and the hidden buffers with NaN before every step.
class ParityRunner {
 public:
  // `parity_case` must outlive the result.
  static absl::StatusOr<ParityRunner> Create(const BackendUnderTest& backend, bool eager,
                                             const ParityCase& parity_case);

  // Returns every sequence to position 0, and forgets the logits.
  void Restart();
  // Also fails if a greedy sample is not the largest logit of the vocabulary.
  // `edit` may change each batch, to plant a fault.
  absl::Status Run(const std::vector<Step>& steps,
                   const std::function<void(StepBatch&)>& edit = nullptr);
  // Runs a step of the case's drafting layer, with one row in each chunk. The model cannot go on
  // with those sequences afterwards.
  absl::Status RunDraftingLayer(const Step& step) {
    return RunStep(*drafting_layer_, step, nullptr);
  }

  // The pools of the recurrent layers. Each sequence has the state of its own number.
  using States = std::vector<std::vector<float>>;
  absl::StatusOr<States> ReadStates();
  absl::Status WriteStates(const States& pools);

  std::vector<int32_t>& page_table(int sequence) { return sequences_[sequence].pages; }
  const ProbedLogits& logits() const { return logits_; }
  // Over all of logits().
  ParityErrors errors() const;

 private:
  struct Sequence {
    int position = 0;
    std::vector<int32_t> pages;
    int unapplied = 0;  // Rows that its state has only logged.
  };

  explicit ParityRunner(const ParityCase& parity_case) : case_(&parity_case) {}

  void Append(Chunk chunk, StepBatch& batch, std::vector<std::pair<int, int>>& probes);
  absl::Status FillBuffersWithNan();
  absl::Status RunStep(Model& model, const Step& step, const std::function<void(StepBatch&)>& edit);
  std::vector<Buffer*> StatePools() const;

  const ParityCase* case_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Model> model_;
  std::unique_ptr<Model> drafting_layer_;
  std::vector<int32_t> free_pages_;
  std::vector<Sequence> sequences_;
  ProbedLogits logits_;
};

}  // namespace reprise
