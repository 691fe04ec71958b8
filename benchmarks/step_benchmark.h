// Helpers for the benchmarks that time a Model's steps, with no scheduler.
#pragma once

#include <chrono>
#include <numeric>
#include <vector>

#include "engine/loader/model.h"
#include "kernels/arithmetic.h"

namespace reprise {

// In seconds.
inline double Now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// A step in which sequence i has contexts[i] cached positions and `rows` new rows. The sequences'
// pages follow each other from page 0.
inline StepBatch StepOf(const std::vector<int>& contexts, int rows) {
  StepBatch batch;
  for (const int context : contexts) {
    const auto sequence = static_cast<int32_t>(batch.spans.size());
    batch.spans.push_back({.first_row = sequence * rows,
                           .rows = rows,
                           .first_position = context,
                           .first_page = static_cast<int32_t>(batch.pages.size())});
    batch.pages.resize(batch.pages.size() + CeilDiv(context + rows, kPageTokens));
    batch.state_uses.push_back({.target = sequence});
    batch.outputs.push_back({.row = (sequence + 1) * rows - 1,
                             .position = context + rows - 1,
                             .settings = {.temperature = 1}});
  }
  batch.tokens.resize(contexts.size() * rows);
  std::iota(batch.tokens.begin(), batch.tokens.end(), 0);
  std::iota(batch.pages.begin(), batch.pages.end(), 0);
  return batch;
}

}  // namespace reprise
