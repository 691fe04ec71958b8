// One row sampled by several real threads, against the reference sampler.
#include <memory>
#include <span>
#include <vector>

#include "engine/backend/cpu/thread_pool.h"
#include "engine/backend/reference/sampler.h"
#include "kernels/cpu/sampler.h"
#include "tests/support/status_matchers.h"

namespace reprise::cpu {
namespace {

constexpr int32_t kVocabulary = 30'001;

class SharedSampler : public testing::Test {
 protected:
  SharedSampler() {
    for (int32_t token = 0; token < kVocabulary; ++token) {
      logits_.push_back(static_cast<float>(MixBits(token) % 100'000) / 10'000);
      if (token % 5 == 0) seen_.push_back({token, token % 3});
    }
    for (int32_t word = 0; word < MaskWords(kVocabulary); ++word) mask_.push_back(MixBits(~word));
  }

  int32_t TokenOf(SampleRequest request) {
    request.logits = logits_;
    std::vector<float> scratch(SamplerScratchFloats(kVocabulary));
    jobs_ = 0;
    return Sample(portable::kKernels, request, scratch.data(),
                  [&](int64_t count, absl::FunctionRef<void(int64_t)> visit) {
                    ++jobs_;
                    pool_->Run(count, [&](int64_t index, int) { visit(index); });
                  })
        .token;
  }

  int JobsOf(const SampleRequest& request) {
    TokenOf(request);
    return jobs_;
  }

  std::vector<float> logits_;
  std::vector<SeenToken> seen_;
  std::vector<uint32_t> mask_;
  std::unique_ptr<ThreadPool> pool_ = ThreadPool::Create(4).value();
  int jobs_ = 0;
};

TEST_F(SharedSampler, DrawsTheReferencesTokenUnderPenaltiesBiasesAMaskAndCuts) {
  const std::vector<LogitBias> some_biases = {{7, 8}, {10, 9}, {kVocabulary - 1, 9}};
  for (const int32_t top_k : {0, 40, 5000}) {
    for (int32_t position = 0; position < 12; ++position) {
      const SamplingSettings settings = {.temperature = 1,
                                         .top_k = top_k,
                                         .top_p = 0.8F,
                                         .repetition_penalty = 1.05F,
                                         .frequency_penalty = 0.5F};
      // The biased tokens would outweigh the rest of a small top_k, so some draws go without.
      const auto biases = std::span(some_biases).first(position < 4 ? some_biases.size() : 0);
      const uint32_t* mask = position % 2 == 0 ? mask_.data() : nullptr;
      EXPECT_EQ(TokenOf({.settings = settings,
                         .position = position,
                         .seen = seen_,
                         .biases = biases,
                         .mask = mask}),
                reference::Sample(logits_, {settings, position, seen_, biases, mask}).token)
          << top_k << ", " << position;
    }
  }
}

// Token 25,000 has been generated once. Its lead of 1.5 survives one penalty of 1, but not two.
TEST_F(SharedSampler, CountsTheNewestTokenOnceMore) {
  logits_[25'000] = 21.5F;
  logits_[1] = 20;
  EXPECT_EQ(TokenOf({.settings = {.frequency_penalty = 1}, .seen = seen_}), 25'000);
  EXPECT_EQ(TokenOf({.settings = {.frequency_penalty = 1}, .seen = seen_, .newest = 25'000}), 1);
}

// A changed row takes one job to find its largest logit again.
TEST_F(SharedSampler, HandsEveryLongPassToTheThreads) {
  const int plain = JobsOf({});
  EXPECT_EQ(JobsOf({.settings = {.presence_penalty = 1}, .seen = seen_}), plain + 3)
      << "copy, penalise";
  EXPECT_EQ(JobsOf({.mask = mask_.data()}), plain + 3) << "count, gather";
  const int uncut = JobsOf({.settings = {.temperature = 1}});
  EXPECT_GT(JobsOf({.settings = {.temperature = 1, .top_p = 0.9F}}), uncut + 2);
  EXPECT_GT(JobsOf({.settings = {.temperature = 1, .top_k = 5000}}), uncut + 6);
}

}  // namespace
}  // namespace reprise::cpu
