// Predicts the cost of the next step from the measured times of recent ones: how many prompt rows a
// step can afford, what a drafted row costs, how long to wait for masks, and when a step counts as
// hung. It reads no clock.
#pragma once

#include <cstdint>

#include "engine/graph/step_batch.h"
#include "engine/request.h"

namespace reprise {

class StepCostModel {
 public:
  // Streams should get a token this often, however long the prompts beside them are.
  static constexpr std::chrono::milliseconds kTargetStepTime{200};
  // The floor of prompt_rows(). Fewer rows would save little time, because reading the weights
  // dominates such a step. A step with at least this many rows is called wide.
  static constexpr int kMinPromptRows = 32;

  struct Step {
    int rows = 0;
    bool is_decode_only = false;  // One row for each sequence: no prompts and no drafts.
    // The bytes of weights, keys and values that each row works on, summed over the rows.
    double work = 0;
    int drafted_rows = 0;  // 0 if the step has a prompt.
  };

  // The part of the weights that is experts, and the share of them that one row chooses.
  struct ExpertWeights {
    int64_t bytes;
    double chosen_share;
  };

  // The layers in which a row reads the keys and values of at most `window` positions.
  struct SlidingLayers {
    int64_t kv_bytes_per_token;
    int window;
  };

  // `kv_bytes_per_token` is that of the layers that do not slide.
  StepCostModel(int64_t weight_bytes, int64_t kv_bytes_per_token, ExpertWeights experts = {},
                SlidingLayers sliding = {});

  Step Describe(const StepBatch& batch) const;
  void Record(const Step& step, Clock::duration time);

  // How many prompt rows a step should take if it also has streams.
  int prompt_rows() const { return prompt_rows_; }
  // Of a decode-only step. Zero until one has been timed.
  Clock::duration decode_time() const {
    return std::chrono::ceil<Clock::duration>(std::chrono::duration<double>(decode_seconds_));
  }

  // What a drafted token would add to the time of a decode-only step, as a fraction of that time.
  // The estimate starts on the high side: it charges what a row costs in a wide step, where a row's
  // arithmetic is not hidden behind reading the weights. With experts, it is at least the time to
  // read those that no other row of the step has chosen. Steps with drafts may then lower it, for
  // as long as the number of streams stays the same.
  double DraftRowCost() const;

  // How long after a step starts its sampling should stop waiting for token masks. On a GPU the
  // rest of the step is still running then, with time left to plan the next, so waiting is free.
  Clock::duration MaskWait(const Step& step) const;

  // Far more time than `work` can take on a device that has not hung.
  Clock::duration TimeLimit(double work) const;

 private:
  // Sums over recent steps with drafts, in which older ones count less.
  struct DraftTimes {
    double rows = 0;
    double added_time = 0;  // As fractions of a decode-only step's.
  };

  void RecordDrafts(const Step& step);
  double NewExpertsShare() const;

  ExpertWeights experts_;
  SlidingLayers sliding_;
  double weight_bytes_;  // That one row works on.
  double kv_bytes_per_token_;
  double last_work_;     // Of the last step.
  double last_seconds_;  // Of the last step.
  int prompt_rows_ = kMinPromptRows;
  double seconds_per_work_;    // In a wide step.
  double row_work_ = 0;        // The mean work of a row in the last step.
  double decode_seconds_ = 0;  // Of a decode-only step. 0 until one has been timed.
  int decode_rows_ = 1;        // Of the last decode-only step, or of a narrower step since.
  DraftTimes drafts_;          // Of steps with decode_rows_ streams.
  // Of the last wide step with prompts or drafts.
  double wide_work_ = 1;
  double wide_seconds_ = 0;
};

}  // namespace reprise
