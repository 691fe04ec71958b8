// Logs every few seconds how much of a model's weights has been loaded.
#pragma once

#include <chrono>
#include <cstdint>

#include "engine/models/recorded_model.h"
#include "spdlog/spdlog.h"

namespace reprise {

class LoadProgress {
 public:
  explicit LoadProgress(const RecordedModel& recorded) {
    for (const auto& [name, weight] : recorded.weights) total_bytes_ += weight.source.bytes();
  }

  void Add(int64_t bytes) {
    loaded_bytes_ += bytes;
    const auto now = std::chrono::steady_clock::now();
    if (now - logged_at_ < std::chrono::seconds(3)) return;
    logged_at_ = now;
    spdlog::info("loading the weights: {}% of {:.2f} GB", 100 * loaded_bytes_ / total_bytes_,
                 total_bytes_ / 1e9);
  }

 private:
  int64_t total_bytes_ = 0;
  int64_t loaded_bytes_ = 0;
  std::chrono::steady_clock::time_point logged_at_ = std::chrono::steady_clock::now();
};

}  // namespace reprise
