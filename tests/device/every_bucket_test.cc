// Invariance at real widths and default limits, where cuBLASLt and every tiling take their turns.
#include <algorithm>
#include <numeric>
#include <string>
#include <vector>

#include "engine/backend/registry.h"
#include "engine/model.h"
#include "gtest/gtest.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

constexpr int kPromptTokens = 2048;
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

// The prompt's last `rows` tokens, of which the last `outputs` are sampled.
StepBatch EndOfPrompt(int rows, int outputs) {
  StepBatch batch;
  const int first = kPromptTokens - rows;
  for (int position = first; position < kPromptTokens; ++position) {
    batch.tokens.push_back(MixBits(position) % kVocabulary);
  }
  batch.spans = {{.rows = rows, .first_position = first}};
  batch.pages.resize(kPromptTokens / kPageTokens);
  std::iota(batch.pages.rbegin(), batch.pages.rend(), 0);
  for (int row = rows - outputs; row < rows; ++row) {
    batch.outputs.push_back({.row = row, .position = first + row});
  }
  return batch;
}

class EveryBucket : public testing::TestWithParam<std::string> {};

TEST_P(EveryBucket, GivesTheSameLogits) {
  ASSERT_OK_AND_ASSIGN(const auto backend, CreateBackend("cuda", {.threads = 8}));
  ASSERT_OK_AND_ASSIGN(Checkpoint checkpoint, OpenCheckpoint("random:qwen3-" + GetParam()));
  checkpoint.config.layers = 3;
  ASSERT_OK_AND_ASSIGN(const RecordedModel recorded, RecordModel(checkpoint, kVocabulary));
  ASSERT_OK_AND_ASSIGN(const auto model,
                       Model::Load(*backend, recorded, {.kv_cache_tokens = kPromptTokens}));
  const int64_t row_bytes = checkpoint.config.embedding_rows * sizeof(float);
  const auto last_logits = [&](int rows, int outputs) {
    EXPECT_OK(model->Submit(EndOfPrompt(rows, outputs)));
    const auto samples = model->Wait();
    EXPECT_TRUE(samples.ok() && samples->back().token != SampledToken::kNotFinite);
    Binding last_row = model->logits();
    last_row.offset += (outputs - 1) * row_bytes;
    std::vector<std::byte> logits(row_bytes);
    EXPECT_OK(backend->Read(last_row, logits));
    return logits;
  };

  const std::vector<std::byte> whole = last_logits(kPromptTokens, 1);
  for (const int rows : EdgeSizes(kPromptTokens)) {
    for (const int outputs : EdgeSizes(std::min(rows, model->limits().outputs))) {
      EXPECT_TRUE(last_logits(rows, outputs) == whole)
          << rows << " rows, " << outputs << " outputs";
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Sizes, EveryBucket, testing::Values("0.6b", "4b:f16", "14b", "14b:f16"));

}  // namespace
}  // namespace reprise
