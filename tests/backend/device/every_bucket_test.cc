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

// The prompt's last `rows` tokens, of which the last `outputs` are sampled.
StepBatch EndOfPrompt(int prompt_tokens, int rows, int outputs) {
  StepBatch batch;
  const int first = prompt_tokens - rows;
  for (int position = first; position < prompt_tokens; ++position) {
    batch.tokens.push_back(MixBits(position) % kVocabulary);
  }
  batch.spans = {{.rows = rows, .first_position = first}};
  batch.pages.resize(prompt_tokens / kPageTokens);
  std::iota(batch.pages.rbegin(), batch.pages.rend(), 0);
  for (int row = rows - outputs; row < rows; ++row) {
    batch.outputs.push_back({.row = row, .position = first + row});
  }
  return batch;
}

struct Weights {
  std::string size;
  std::optional<Encoding> quantize;
};

using Param = std::tuple<BackendUnderTest, Weights>;

class EveryBucket : public testing::TestWithParam<Param> {};

TEST_P(EveryBucket, GivesTheSameLogits) {
  const auto& [under_test, weights] = GetParam();
  ASSERT_OK_AND_ASSIGN(const auto backend, under_test.create({.threads = 8}));
  const int prompt_tokens = backend->info().default_step_rows;
  ASSERT_OK_AND_ASSIGN(Checkpoint checkpoint,
                       OpenCheckpoint(FamilyFormats(), "random:qwen3-" + weights.size));
  checkpoint.config.layers = 3;
  if (weights.quantize) {
    ASSERT_OK_AND_ASSIGN(checkpoint, Quantized(std::move(checkpoint), *weights.quantize));
  }
  ASSERT_OK_AND_ASSIGN(const RecordedModel recorded, RecordModel(checkpoint, kVocabulary));
  ASSERT_OK_AND_ASSIGN(const auto model,
                       Model::Load(*backend, recorded, {.kv_cache_tokens = prompt_tokens}));
  const int64_t row_bytes = checkpoint.config.embedding_rows * sizeof(float);
  const auto last_logits = [&](int rows, int outputs) {
    EXPECT_OK(model->Submit(EndOfPrompt(prompt_tokens, rows, outputs)));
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
    for (const int outputs : EdgeSizes(std::min(rows, model->limits().outputs))) {
      EXPECT_TRUE(last_logits(rows, outputs) == whole)
          << rows << " rows, " << outputs << " outputs";
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Sizes, EveryBucket,
                         testing::Combine(testing::ValuesIn(BackendsUnderTest()),
                                          testing::Values(Weights{"0.6b"}, Weights{"4b:f16"},
                                                          Weights{"14b"}, Weights{"14b:f16"},
                                                          Weights{"14b", Encoding::kQ8_0},
                                                          Weights{"0.6b", Encoding::kQ4_K})),
                         [](const testing::TestParamInfo<Param>& info) {
                           return Cat(std::get<0>(info.param).name, "_", info.index);
                         });

}  // namespace
}  // namespace reprise
