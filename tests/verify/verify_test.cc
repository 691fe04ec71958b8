// Verify passes a correct back end, and names the place of each fault that is planted in one. The
// conformance suite uses the same harness and tolerances, so these tests also show what that suite
// can catch.
#include "engine/verify/verify.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

#include "engine/backend/registry.h"
#include "engine/checkpoint/quantized.h"
#include "engine/checkpoint/random.h"
#include "engine/checkpoint/weight_views.h"
#include "engine/verify/narrowing.h"
#include "kernels/encodings/float16.h"
#include "tests/support/small_config.h"
#include "tests/support/status_matchers.h"
#include "tests/verify/faulty_backend.h"

namespace reprise {
namespace {

using verify::Rows;

constexpr int kHidden = 136, kMlp = 264;

template <typename T>
bool IsOneOpWith(const Graph& graph) {
  return graph.ops.size() == 1 && std::ranges::any_of(PartsOf(graph.ops[0]), [](const Op& part) {
           return std::holds_alternative<T>(part);
         });
}

class VerifyTest : public testing::Test {
 protected:
  static std::unique_ptr<Backend> Cpu(Faults faults, bool eager) {
    return WithFaults(*CreateBackend("cpu", {.threads = 2, .eager = eager}), std::move(faults));
  }

  RecordedModel Model() const { return *RecordModel(RandomCheckpoint(config_, encoding_), 500); }

  absl::Status RunVerify(Faults fused, Faults eager = {}) {
    return Verify(*Cpu(std::move(fused), false), *Cpu(std::move(eager), true), Model(),
                  [&](const std::string& line) { progress_.push_back(line); });
  }

  absl::Status RunVerifyBriefly(Faults faults) {
    return VerifyBriefly(*Cpu(std::move(faults), false), Model());
  }

  ModelConfig config_ = SmallConfig({.layers = 3,
                                     .hidden_size = kHidden,
                                     .mlp_size = kMlp,
                                     .query_heads = 5,
                                     .kv_heads = 1,
                                     .embedding_rows = 520,
                                     .max_context = 4096,
                                     .rope_theta = 1e6F});
  Encoding encoding_ = Encoding::kBf16;
  std::vector<std::string> progress_;
};

testing::AssertionResult FailsAt(const absl::Status& status, std::string_view place) {
  return FailsWith(status, absl::StatusCode::kInternal, place);
}

TEST_F(VerifyTest, PassesCpuAndReportsEachPart) {
  EXPECT_OK(RunVerify({}));
  // A Qwen3 layer has 18 plain ops, which fuse into 6.
  EXPECT_EQ(progress_, (std::vector<std::string>{"embedding: 2 ops agree with the reference",
                                                 "layer 0: 24 ops agree with the reference",
                                                 "layer 1: 24 ops agree with the reference",
                                                 "layer 2: 24 ops agree with the reference",
                                                 "head: 7 ops agree with the reference"}));
}

TEST_F(VerifyTest, PassesCpuInEachEncodingWithBiasesAndTiedEmbeddings) {
  config_.architecture = "llama";
  config_.tied_embeddings = true;
  config_.family_settings = {{"attention_bias", 1}, {"mlp_bias", 1}};
  for (const Encoding encoding : {Encoding::kBf16, Encoding::kF16, Encoding::kF32}) {
    encoding_ = encoding;
    EXPECT_OK(RunVerifyBriefly({})) << EncodingName(encoding);
  }
}

TEST_F(VerifyTest, PassesAQuantizedModel) {
  config_.hidden_size = 256;
  config_.mlp_size = 512;
  for (const Encoding encoding : {Encoding::kQ8_0, Encoding::kQ4_K, Encoding::kFp8}) {
    const RecordedModel model =
        *RecordModel(*Quantized(RandomCheckpoint(config_, encoding_), encoding), 500);
    EXPECT_OK(VerifyBriefly(*Cpu({}, false), model)) << EncodingName(encoding);
  }
}

// The first layer slides, the second has heads that fill no whole SIMD vector, and the third reads
// the first one's pool.
TEST_F(VerifyTest, PassesAnFp8CacheWithOddHeadsAndSharedPools) {
  config_.architecture = "gemma4_text";
  config_.head_size = 22;
  config_.sliding_window = 20;
  config_.full_layers = {1};
  config_.sliding_heads = {.kv_heads = 1, .head_size = 40, .rope = config_.rope};
  config_.kv_sharing = {.layers = 1, .mlp_size = 96};
  ASSERT_OK_AND_ASSIGN(const auto backend,
                       CreateBackend("cpu", {.threads = 2, .kv_cache_type = KvCacheType::kFp8}));
  EXPECT_OK(VerifyBriefly(*backend, Model()));
}

// The head and the first layer's matrices have column orders, and the other layers' have none.
TEST_F(VerifyTest, PassesColumnOrdersWithOneChosenExpertAndNamesAWrongOne) {
  config_.architecture = "qwen3_moe";
  config_.experts = {.count = 3, .chosen = 1, .mlp_size = 40};
  Checkpoint checkpoint = RandomCheckpoint(config_, encoding_);
  checkpoint.find_tensor = [&, find = checkpoint.find_tensor](const std::string& name,
                                                              Shape shape) {
    WeightSource source = *find(name, shape);
    if (shape.rows > 1 && (name.starts_with("model.layers.0.") || name.starts_with("lm_head"))) {
      const int matrices = name.find(".experts.") != std::string::npos ? config_.experts.count : 1;
      std::vector<float> order(matrices * shape.width);
      for (int i = 0; i < std::ssize(order); ++i)
        order[i] = (i + i / shape.width + 1) % shape.width;
      source.column_order = std::make_shared<WeightSource>(ConstantVector(std::move(order)));
    }
    return source;
  };
  ASSERT_OK_AND_ASSIGN(const RecordedModel model, RecordModel(checkpoint, 500));
  EXPECT_OK(Verify(*Cpu({}, false), *Cpu({}, true), model, [](const std::string&) {}));

  const auto swap_columns = [](const Graph& graph, int, Rows& out) {
    if (IsOneOpWith<op::Permute>(graph)) std::swap(out[0][0], out[0][1]);
  };
  EXPECT_TRUE(FailsAt(VerifyBriefly(*Cpu({.finish = swap_columns}, false), model),
                      "permute(self_attn.q_proj.weight.order)"));
}

// The window is longer than any sequence that verification uses for a model without a window.
TEST_F(VerifyTest, NamesAttentionThatIsWrongOnlyPastTheSlidingWindow) {
  config_.architecture = "mistral";
  config_.sliding_window = 600;
  EXPECT_OK(RunVerifyBriefly({}));
  const auto misroute_page = [](const Graph& graph, StepBatch& batch) {
    if (IsOneOpWith<op::Attention>(graph) && batch.spans[0].first_position > 600) {
      batch.pages[batch.pages.size() - 2] = batch.pages[0];
    }
  };
  EXPECT_TRUE(
      FailsAt(RunVerifyBriefly({.submit = misroute_page}), "attention, or the kv_write before it"));
}

TEST_F(VerifyTest, NamesTheFirstLayerThatIsWrong) {
  int layer = 0;
  const auto spoil_later_layers = [&](Rows& matrix) {
    if (matrix.width == kMlp && layer++ > 0) std::ranges::fill(matrix[kHidden - 1], 0.0F);
  };
  EXPECT_TRUE(FailsAt(RunVerify({.upload = spoil_later_layers}),
                      "verifying cpu: layer 1, fused: linear(mlp.down_proj.weight) + add: 1 row: "
                      "hidden_out[0, 135] is "));
}

TEST_F(VerifyTest, NamesAnOpThatIsWrongOnlyWhenEager) {
  const auto spoil_norm = [](const Graph& graph, int, Rows& out) {
    if (IsOneOpWith<op::RmsNorm>(graph)) out[0][7] *= 1.0001F;
  };
  EXPECT_TRUE(FailsAt(RunVerify({}, {.finish = spoil_norm}),
                      "layer 0, eager: rms_norm(input_layernorm.weight): 1 row: t0[0, 7] is "));
}

TEST_F(VerifyTest, NamesTheRowCountThatIsWrong) {
  for (const int wrong_at : {1, 5, 70}) {
    const auto spoil_gate = [&](const Graph& graph, int rows, Rows& out) {
      if (IsOneOpWith<op::Gate>(graph) && rows == wrong_at) out[rows - 1][256] += 0.25F;
    };
    EXPECT_TRUE(
        FailsAt(RunVerifyBriefly({.finish = spoil_gate}), Cat("+ gate: ", wrong_at, " row")));
  }
}

TEST_F(VerifyTest, CatchesOneDroppedTermOfTheLongestSum) {
  config_.hidden_size = 64;
  config_.mlp_size = 17408;
  const auto drop_a_term = [](Rows& matrix) {
    for (int r = 0; matrix.width == 17408 && r < matrix.count; ++r) matrix[r][9000] = 0;
  };
  EXPECT_TRUE(FailsAt(RunVerifyBriefly({.upload = drop_a_term}), "linear(mlp.down_proj.weight)"));
}

TEST_F(VerifyTest, CatchesWeightsThatLostPrecision) {
  const auto round_with = [](float (*round)(float)) {
    return Faults{.upload = [round](Rows& matrix) {
      if (matrix.width == kMlp) std::ranges::transform(matrix.values, matrix.values.begin(), round);
    }};
  };
  encoding_ = Encoding::kF16;
  EXPECT_TRUE(
      FailsAt(RunVerifyBriefly(round_with([](float x) { return Bf16ToFloat(FloatToBf16(x)); })),
              "linear(mlp.down_proj.weight)"));
  encoding_ = Encoding::kF32;  // TF32 keeps as many bits as F16.
  EXPECT_TRUE(
      FailsAt(RunVerifyBriefly(round_with([](float x) { return F16ToFloat(FloatToF16(x)); })),
              "linear(mlp.down_proj.weight)"));
}

TEST_F(VerifyTest, CatchesAttentionThatMissesTheNewestKey) {
  const auto fall_short = [](const Graph& graph, StepBatch& batch) {
    if (IsOneOpWith<op::Attention>(graph) && batch.rows() == 1) --batch.spans[0].first_position;
  };
  EXPECT_TRUE(FailsAt(RunVerifyBriefly({.submit = fall_short}),
                      "attention, or the kv_write before it: 1 row"));
}

TEST_F(VerifyTest, CatchesAKeyWrittenToTheWrongPage) {
  const auto misroute = [](const Graph& graph, StepBatch& batch) {
    if (IsOneOpWith<op::Rope>(graph) && batch.rows() == 5) batch.pages[1] = batch.pages[2];
  };
  EXPECT_TRUE(FailsAt(RunVerifyBriefly({.submit = misroute}),
                      "attention, or the kv_write before it: 5 rows"));
}

TEST_F(VerifyTest, CatchesARaceInTheLastBitOfAnyColumn) {
  int runs = 0;
  const auto race = [&](const Graph& graph, int, Rows& out) {
    if (IsOneOpWith<op::Gate>(graph) && ++runs == 3) out[0][99] = std::nextafter(out[0][99], 9.0F);
  };
  EXPECT_TRUE(FailsAt(RunVerifyBriefly({.finish = race}), "gate: 1 row: two runs differ"));
}

TEST_F(VerifyTest, CatchesAFaultThatOnlyTheWholeLayerHas) {
  const auto spoil_layer = [](const Graph& graph, int, Rows& out) {
    if (graph.ops.size() > 1) out[0][3] = std::nextafter(out[0][3], 99.0F);
  };
  EXPECT_TRUE(FailsAt(RunVerifyBriefly({.finish = spoil_layer}),
                      "layer 0: all its ops in one step: 1 row"));
}

TEST_F(VerifyTest, CatchesAWrittenPaddingRowAndAnUnwrittenRow) {
  const auto write_past = [](const Graph&, int rows, Rows& out) { out[rows][0] = NAN; };
  EXPECT_TRUE(FailsAt(RunVerifyBriefly({.finish = write_past}), "hidden_out[1, 0] was written"));
  const auto fall_short = [](const Graph&, StepBatch& batch) {
    if (batch.rows() != 70) return;
    batch.tokens.pop_back();
    --batch.spans[0].rows;
    batch.outputs.clear();
  };
  EXPECT_TRUE(
      FailsAt(RunVerifyBriefly({.submit = fall_short}), "70 rows: hidden_out[69, 0] is nan"));
}

TEST_F(VerifyTest, CatchesAWrongSample) {
  EXPECT_TRUE(FailsAt(RunVerifyBriefly({.sample = [](SampledToken& sample) { ++sample.token; }}),
                      "head: sample: 1 row: output 0: the token is"));
  EXPECT_TRUE(FailsAt(
      RunVerifyBriefly({.sample = [](SampledToken& sample) { sample.top[4].logprob += 1e-4F; }}),
      "the log-probability of top token 4"));
}

TEST_F(VerifyTest, CatchesASamplerThatIgnoresAnInput) {
  using Output = StepBatch::Output;
  const std::pair<void (*)(Output&), int> kFaults[] = {
      {[](Output& output) { output.first_mask_word = kNoMask; }, 0},
      {[](Output& output) { output.bias_count = 0; }, 2},
      {[](Output& output) { output.seen_count = 0; }, 2},
      {[](Output& output) { output.given_token = kNotGiven; }, 3}};
  for (const auto& fault : kFaults) {
    const auto ignore = [&](const Graph&, StepBatch& batch) {
      std::ranges::for_each(batch.outputs, fault.first);
    };
    EXPECT_TRUE(FailsAt(RunVerifyBriefly({.submit = ignore}),
                        Cat("head: sample: 70 rows: output ", fault.second, ": the token is")));
  }
}

TEST(SampleColumns, IncludesTheEndsAndTheEdgesOfTheLastTiles) {
  verify::Random random(0);
  const std::vector<int64_t> columns = verify::SampleColumns(1001, random);
  EXPECT_LT(columns.size(), 64);
  EXPECT_TRUE(std::ranges::includes(
      columns, std::vector<int64_t>{0, 767, 768, 895, 896, 959, 960, 991, 992, 999, 1000}));
  EXPECT_EQ(verify::SampleColumns(3, random), (std::vector<int64_t>{0, 1, 2}));
}

}  // namespace
}  // namespace reprise
