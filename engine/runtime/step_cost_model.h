// What the last steps' times say about the next one's. It reads no clock.
#pragma once

#include <cstdint>

#include "engine/graph/step_batch.h"
#include "engine/request.h"

namespace reprise {

class StepCostModel {
 public:
  // Streams should get a token this often, however long the prompts beside them are.
  static constexpr std::chrono::milliseconds kStepTime{200};
  // Fewer rows would save the streams little, because reading the weights takes most of the time.
  static constexpr int kLeastPromptRows = 32;

  struct Step {
    int rows = 0;
    bool is_plain = false;  // Each sequence has one row: there are no prompts and no drafts.
    // The bytes of weights, keys and values that each row works on, summed over the rows.
    double work = 0;
  };

  StepCostModel(int64_t weight_bytes, int64_t kv_bytes_per_token);

  Step Describe(const StepBatch& batch) const;
  void Record(const Step& step, Clock::duration time);

  // How many rows of prompts a step with streams in it should take.
  int prompt_rows() const { return prompt_rows_; }

  // What a drafted token would add to the time of a plain step, as a share of it. It errs on the
  // high side: a row costs what it does in a wide step, where reading the weights hides nothing.
  double DraftRowCost() const;

  // Far more time than that much work can take on a device that is still going.
  Clock::duration Allowance(double work) const;

 private:
  double weight_bytes_;
  double kv_bytes_per_token_;
  double last_work_;
  double last_seconds_;
  int prompt_rows_ = kLeastPromptRows;
  double seconds_per_work_;   // In a wide step.
  double row_work_ = 0;       // Of a row of the last step.
  double plain_seconds_ = 0;  // Of a plain step, once one has been timed.
};

}  // namespace reprise
