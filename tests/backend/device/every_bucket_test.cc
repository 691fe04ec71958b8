// A row gets the same logits in every bucket, at real widths and default limits, where cuBLASLt and
// every tiling are used.
#include <algorithm>
#include <numeric>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "engine/checkpoint/quantized.h"
#include "engine/loader/model.h"
#include "engine/models/families.h"
#include "gtest/gtest.h"
#include "tests/support/backends.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

constexpr int kVocabulary = 150000;

// Both sides of every bucket's edge, up to `limit`.
std::vector<int> EdgeSizes(int limit) {
  std::vector<int> sizes;
  for (int size = 1; size <= limit; size += std::min(size, 128)) {
    sizes.push_back(size);
    if (size > 1 && size < limit) sizes.push_back(size + 1);
  }
  return sizes;
}

// Positions [first, end) of a prompt, of which the last `outputs` are sampled.
StepBatch PartOfPrompt(int first, int end, int outputs, int prompt_tokens) {
  StepBatch batch;
  const int rows = end - first;
  for (int position = first; position < end; ++position) {
    batch.tokens.push_back(MixBits(position) % kVocabulary);
  }
  batch.spans = {{.rows = rows, .first_position = first}};
  // The prompt's start leaves state 0, from which its end can run any number of times.
  batch.state_uses = {{.source = first > 0 ? 0 : StateUse::kNone, .target = first > 0 ? 1 : 0}};
  batch.pages.resize(prompt_tokens / kPageTokens);
  std::iota(batch.pages.rbegin(), batch.pages.rend(), 0);
  for (int row = rows - outputs; row < rows; ++row) {
    batch.outputs.push_back({.row = row, .position = first + row});
  }
  return batch;
}

struct Weights {
  std::string model;
  std::optional<Encoding> quantize;
};

using Param = std::tuple<BackendUnderTest, Weights>;

class EveryBucket : public testing::TestWithParam<Param> {};

TEST_P(EveryBucket, GivesTheSameLogits) {
  const auto& [under_test, weights] = GetParam();
  ASSERT_OK_AND_ASSIGN(const auto backend, under_test.create({.threads = 8}));
  const int prompt_tokens = backend->info().default_step_rows;
  ASSERT_OK_AND_ASSIGN(Checkpoint checkpoint,
                       OpenCheckpoint(FamilyFormats(), "random:" + weights.model));
  checkpoint.config.layers = 3;
  const bool is_hybrid = checkpoint.config.delta_net.has_value();
  if (is_hybrid) checkpoint.config.full_layers = {1};
  if (weights.quantize) {
    ASSERT_OK_AND_ASSIGN(checkpoint, Quantized(std::move(checkpoint), *weights.quantize));
  }
  ASSERT_OK_AND_ASSIGN(const RecordedModel recorded, RecordModel(checkpoint, kVocabulary));
  ASSERT_OK_AND_ASSIGN(const auto model,
                       Model::Load(*backend, recorded, {.kv_cache_tokens = prompt_tokens}));
  const int64_t row_bytes = checkpoint.config.embedding_rows * sizeof(float);
  const auto last_logits = [&](int rows, int outputs) {
    EXPECT_OK(
        model->Submit(PartOfPrompt(prompt_tokens - rows, prompt_tokens, outputs, prompt_tokens)));
    const auto samples = model->Wait();
    EXPECT_TRUE(samples.ok() && samples->back().token != SampledToken::kNotFinite);
    Binding last_row = model->logits();
    last_row.offset += (outputs - 1) * row_bytes;
    std::vector<std::byte> logits(row_bytes);
    EXPECT_OK(backend->Read(last_row, logits));
    return logits;
  };

  const std::vector<std::byte> whole = last_logits(prompt_tokens, 1);
  for (const int rows : EdgeSizes(prompt_tokens)) {
    if (is_hybrid && rows < prompt_tokens) {
      ASSERT_OK(model->Submit(PartOfPrompt(0, prompt_tokens - rows, 0, prompt_tokens)));
      ASSERT_OK(model->Wait());
    }
    for (const int outputs : EdgeSizes(std::min(rows, model->limits().outputs))) {
      EXPECT_TRUE(last_logits(rows, outputs) == whole)
          << rows << " rows, " << outputs << " outputs";
    }
  }
}

const Weights kWeights[] = {{"qwen3-0.6b"},
                            {"qwen3-4b:f16"},
                            {"qwen3-14b"},
                            {"qwen3-14b:f16"},
                            {"qwen3-14b", Encoding::kQ8_0},
                            {"qwen3-14b:fp8"},
                            {"qwen3-0.6b", Encoding::kQ4_K},
                            {"qwen3.5-9b"},
                            {"qwen3.5-9b", Encoding::kQ4_K},
                            {"qwen3.5-35b-a3b"}};

INSTANTIATE_TEST_SUITE_P(Sizes, EveryBucket,
                         testing::Combine(testing::ValuesIn(BackendsUnderTest()),
                                          testing::ValuesIn(kWeights)),
                         [](const testing::TestParamInfo<Param>& info) {
                           return Cat(std::get<0>(info.param).name, "_", info.index);
                         });

}  // namespace
}  // namespace reprise
