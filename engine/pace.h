// What the last steps' times say about the next one's. It reads no clock.
#pragma once

#include <cstdint>

#include "engine/backend/step_batch.h"
#include "engine/request.h"

namespace reprise {

class Pace {
 public:
  // Streams should get a token this often, however long the prompts beside them are.
  static constexpr std::chrono::milliseconds kStepTime{200};
  // Fewer rows would save the streams little, because reading the weights takes most of the time.
  static constexpr int kLeastPromptRows = 32;

  Pace(int64_t weight_bytes, int64_t kv_bytes_per_token);

  // The bytes of weights, keys and values that each row works on, summed over the rows.
  double WorkOf(const StepBatch& batch) const;

  void Record(int rows, double work, Clock::duration time);

  // How many rows of prompts a step with streams in it should take.
  int prompt_rows() const { return prompt_rows_; }

  // Far more time than that much work can take on a device that is still going.
  Clock::duration Allowance(double work) const;

 private:
  double weight_bytes_;
  double kv_bytes_per_token_;
  double last_work_;
  double last_seconds_;
  int prompt_rows_ = kLeastPromptRows;
};

}  // namespace reprise
