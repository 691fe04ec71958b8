#include "engine/backend/cpu/cpu_executable.h"

#include <algorithm>
#include <utility>

#include "engine/base/check.h"

namespace reprise::cpu {

CpuExecutable::CpuExecutable(const Program& program, const Kernels& kernels,
                             KvCacheType kv_cache_type, ThreadPool& pool)
    : pool_(pool), launches_(ResolveProgram(program, kernels, kv_cache_type, pool.threads())) {}

absl::Status CpuExecutable::SubmitBody(const StepBatch& batch) {
  REPRISE_CHECK(in_flight_.size() < kMaxStepsInFlight);
  ResolveRows(batch);
  samples_.clear();
  Run(launches_.body, batch);
  return absl::OkStatus();
}

absl::Status CpuExecutable::SubmitTail(const StepBatch& batch) {
  Run(launches_.tail, batch);
  in_flight_.push(samples_);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<SampledToken>> CpuExecutable::Wait() {
  REPRISE_CHECK(!in_flight_.empty());
  std::vector<SampledToken> samples = std::move(in_flight_.front());
  in_flight_.pop();
  return samples;
}

void CpuExecutable::Run(const std::vector<Launch>& launches, const StepBatch& batch) {
  const ScopedAffinity on_own_node(pool_.CpusOf(pool_.NodeOf(0)));
  const Step step{pool_, batch, tokens_, places_, samples_};
  for (const Launch& launch : launches) launch(step);
}

void CpuExecutable::ResolveRows(const StepBatch& batch) {
  tokens_ = batch.tokens;
  for (int32_t& token : tokens_) {
    if (!IsPreviousSample(token)) continue;
    REPRISE_CHECK(PreviousSampleIndex(token) < std::ssize(samples_));
    // A failed sample reads as token 0, which keeps the embedding lookup in bounds.
    token = std::max(samples_[PreviousSampleIndex(token)].token, 0);
  }
  places_.clear();
  for (const StepBatch::Span& span : batch.spans) {
    for (int32_t i = 0; i < span.rows; ++i) {
      const int32_t position = span.first_position + i;
      places_.push_back({position, span.first_page + position / kPageTokens});
    }
  }
}

}  // namespace reprise::cpu
