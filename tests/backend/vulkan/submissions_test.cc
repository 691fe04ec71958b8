// A step reaches the driver in submissions of bounded work, and is cut without changing a bit.
#include <algorithm>
#include <cstring>
#include <numeric>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "engine/backend/vulkan/submission_queue.h"
#include "engine/backend/vulkan/vulkan_backend.h"
#include "engine/checkpoint/random.h"
#include "engine/loader/model.h"
#include "engine/verify/sequences.h"
#include "kernels/vulkan/interface.h"
#include "tests/backend/vulkan/driver_shim.h"
#include "tests/support/small_config.h"
#include "tests/support/status_matchers.h"

namespace reprise::vulkan {
namespace {

using Step = std::vector<verify::Stretch>;

ModelConfig ConfigOf(int layers, int hidden_size, int mlp_size, int kv_heads, int vocabulary) {
  return SmallConfig({.layers = layers,
                      .hidden_size = hidden_size,
                      .mlp_size = mlp_size,
                      .query_heads = hidden_size / 128,
                      .kv_heads = kv_heads,
                      .head_size = 128,
                      .embedding_rows = vocabulary,
                      .max_context = 1 << 17,
                      .rope_theta = 1e6F});
}

// Two layers: one that slides and has heads of 256, and then a full one with heads of 512.
ModelConfig TwoKindsOfLayer(int hidden_size, int window, int vocabulary) {
  ModelConfig config = ConfigOf(2, hidden_size, 64, 1, vocabulary);
  config.architecture = "gemma4_text";
  config.head_size = 512;
  config.sliding_window = window;
  config.full_layers = {1};
  config.family_settings = {{"attention_bias", 0},
                            {"attention_k_eq_v", 1},
                            {"final_logit_softcapping", 30},
                            {"hidden_size_per_layer_input", 0}};
  config.sliding_heads = {.kv_heads = 2, .head_size = 256, .rope = config.rope};
  return config;
}

class Submissions : public testing::Test {
 protected:
  void TearDown() override {
    model_.reset();
    backend_.reset();
    faults() = {};
  }

  absl::Status Load(const RecordedModel& recorded, const ModelOptions& options, bool eager,
                    const VulkanOverrides& overrides = {}) {
    model_.reset();
    ASSIGN_OR_RETURN(backend_,
                     CreateVulkanBackend({.eager = eager}, /*allow_software=*/true, overrides));
    ASSIGN_OR_RETURN(model_, Model::Load(*backend_, recorded, options));
    TakeUsage();
    return absl::OkStatus();
  }

  // Returns what the step asked of the driver.
  Usage Run(const Step& step) {
    verify::Random random(1);
    StepBatch batch = verify::Sequences(step, random).Batch(step);
    if (const SlidingPlan& sliding = model_->sliding(); sliding.has_own_tables) {
      batch.window_pages = batch.pages;
      for (int32_t& page : batch.window_pages) page %= sliding.pages;
    }
    EXPECT_OK(model_->Submit(batch));
    EXPECT_OK(model_->Wait());
    return TakeUsage();
  }

  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Model> model_;
};

// Models of real widths, on a driver that records the work and runs none of it. These tests count
// the work themselves, from the grids and arguments that the driver gets.
class LargeSteps : public Submissions {
 protected:
  absl::Status LoadOn(VkPhysicalDeviceType type, uint32_t amd_compute_units,
                      const ModelConfig& config, Encoding encoding, bool eager = false,
                      int context = 1024) {
    faults() = {.describe =
                    [type](VkPhysicalDeviceProperties& card) {
                      card.deviceType = type;
                      // As on a real card, so that these matrices are not cut into slabs.
                      card.limits.maxStorageBufferRange = 2'000'000'000;
                    },
                .heap_bytes = int64_t{64} << 30,
                .amd_compute_units = amd_compute_units,
                .skips_work = true};
    return LoadWithoutWeights(config, encoding, {.max_sequences = 1, .kv_cache_tokens = context},
                              eager);
  }

  absl::Status LoadWithoutWeights(const ModelConfig& config, Encoding encoding,
                                  const ModelOptions& options, bool eager = false) {
    ASSIGN_OR_RETURN(RecordedModel recorded,
                     RecordModel(RandomCheckpoint(config, Encoding::kBf16), config.embedding_rows));
    for (auto& [name, weight] : recorded.weights) {
      if (weight.kind != SlotKind::kMatrix) continue;
      weight.source.encoding = encoding;
      weight.source.read = [](int64_t, int64_t, std::byte*) { return absl::OkStatus(); };
    }
    return Load(recorded, options, eager, {.tuning = {{.min_timed_bytes = int64_t{1} << 60}}});
  }

  static constexpr auto kDiscrete = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  static constexpr auto kIntegrated = VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
};

LinearArgs LinearArgsOf(const SeenDispatch& dispatch) {
  LinearArgs args;
  std::memcpy(&args, dispatch.constants.arguments.data(), sizeof args);
  return args;
}

double MatmulFlops(const SeenDispatch& dispatch) {
  if (dispatch.variant.shader != Shader::kMatmul) return 0;
  const double tile_rows = dispatch.variant.constants[8],
               tile_columns = dispatch.variant.constants[10];
  return 2.0 * *dispatch.workgroups * tile_rows * tile_columns * LinearArgsOf(dispatch).depth;
}

// The number of weights that a dispatch reads, in a step of one row.
double MatvecWeights(const SeenDispatch& dispatch) {
  if (dispatch.variant.shader != Shader::kMatvec) return 0;
  const LinearArgs args = LinearArgsOf(dispatch);
  const double matrices = dispatch.variant.constants[4] != 0 ? 2 : 1;
  return matrices * *dispatch.workgroups * kThreads / args.segments * args.depth;
}

double WeightsOfLayers(const ModelConfig& config) {
  const double attention = 2 * (config.query_heads + config.kv_heads) * config.head_size;
  return config.layers * config.hidden_size * (attention + 3 * config.mlp_size);
}

struct WorkSummary {
  double total = 0;
  double largest = 0;  // In one submission.
};

template <typename Measure>
WorkSummary SummarizeWork(const Usage& usage, Measure measure) {
  WorkSummary summary;
  for (const std::vector<SeenDispatch>& submission : usage.submissions) {
    double sum = 0;
    for (const SeenDispatch& dispatch : submission) sum += measure(dispatch);
    summary = {summary.total + sum, std::max(summary.largest, sum)};
  }
  return summary;
}

TEST_F(LargeSteps, A512RowStepOfAn8bModelStaysUnderAFifthOfATeraflop) {
  const ModelConfig config = ConfigOf(6, 4096, 12288, 8, 1024);
  for (const bool eager : {false, true}) {
    ASSERT_OK(LoadOn(kDiscrete, 0, config, Encoding::kQ4_K, eager));
    const Usage prompt = Run({{.rows = 512}});
    const WorkSummary flops = SummarizeWork(prompt, MatmulFlops);
    EXPECT_EQ(flops.total, 2 * 512 * WeightsOfLayers(config));
    EXPECT_LE(flops.largest, 0.2e12);
    EXPECT_LT(prompt.submissions.size(), flops.total / 0.05e12) << "cut finer than it need be";
    EXPECT_EQ(Run({{.first_position = 512, .rows = 1}}).submissions.size(), 1);
  }
}

// Gate and up are 0.48 TFLOP together, and down 0.24.
TEST_F(LargeSteps, OneDispatchOfA70bModelIsCutIntoSlices) {
  const ModelConfig config = ConfigOf(1, 8192, 28672, 8, 1024);
  ASSERT_OK(LoadOn(kDiscrete, 0, config, Encoding::kQ4_K));
  const WorkSummary flops = SummarizeWork(Run({{.rows = 512}}), MatmulFlops);
  EXPECT_EQ(flops.total, 2 * 512 * WeightsOfLayers(config));
  EXPECT_LE(flops.largest, 0.2e12);
}

TEST_F(LargeSteps, ASmallCardGetsSmallerSubmissions) {
  const ModelConfig config = ConfigOf(1, 4096, 12288, 8, 1024);
  const auto largest = [&](VkPhysicalDeviceType type, uint32_t amd_compute_units) {
    EXPECT_OK(LoadOn(type, amd_compute_units, config, Encoding::kQ4_K));
    return SummarizeWork(Run({{.rows = 512}}), MatmulFlops).largest;
  };
  EXPECT_LE(largest(kIntegrated, 2), 0.01e12);
  EXPECT_LE(largest(kDiscrete, 8), 0.04e12);
  EXPECT_LE(largest(kIntegrated, 0), 0.04e12);
  EXPECT_GT(largest(kIntegrated, 40), 0.04e12);
}

// The step has 0.8 GFLOP, far below this card's limit, and 0.8 GB to read.
TEST_F(LargeSteps, OneRowIsCutByTheBytesThatItReads) {
  const ModelConfig config = ConfigOf(2, 4096, 12288, 8, 1024);
  ASSERT_OK(LoadOn(kDiscrete, 2, config, Encoding::kBf16));
  const Usage usage = Run({{.rows = 1}});
  const WorkSummary weights = SummarizeWork(usage, MatvecWeights);
  EXPECT_EQ(weights.total, WeightsOfLayers(config) + 1024 * 4096);
  EXPECT_LE(2 * weights.largest, 0.625e9);
  EXPECT_FALSE(usage.calls.contains("vkBeginCommandBuffer")) << "the commands were not reused";
}

TEST_F(LargeSteps, AttentionIsCutByTheLengthOfTheContext) {
  constexpr int kContext = 1 << 17, kPast = kContext - 512;
  ASSERT_OK(
      LoadOn(kDiscrete, 0, ConfigOf(1, 4096, 1024, 1, 1024), Encoding::kQ4_K, false, kContext));
  EXPECT_EQ(Run({{.rows = 512}}).submissions.size(), 1);

  const Usage usage = Run({{.first_position = kPast, .rows = 512}});
  const WorkSummary queries = SummarizeWork(usage, [](const SeenDispatch& dispatch) -> double {
    if (dispatch.variant.shader != Shader::kAttention) return 0;
    return dispatch.workgroups ? *dispatch.workgroups * kAttentionQueries : 512 * 32;
  });
  EXPECT_EQ(queries.total, 512 * 32);
  // For each position, a query multiplies and adds a key and a value of 128 numbers.
  EXPECT_LE(queries.largest * kContext * 4 * 128, 0.2e12);
  EXPECT_FALSE(usage.calls.contains("vkCreateComputePipelines"));
}

TEST_F(LargeSteps, ASlidingLayersAttentionIsNotCutByTheLengthOfTheContext) {
  constexpr int kContext = 1 << 16, kPast = kContext - 512;
  ASSERT_OK(
      LoadOn(kDiscrete, 0, TwoKindsOfLayer(1024, 1024, 64), Encoding::kBf16, false, kContext));
  const Usage usage = Run({{.first_position = kPast, .rows = 512}});
  const auto of_attention = [&](uint32_t head_size, auto measure) {
    return SummarizeWork(usage, [&](const SeenDispatch& dispatch) -> double {
      const bool counts = dispatch.variant == Variant{Shader::kAttention, {head_size}};
      return counts ? measure(dispatch) : 0;
    });
  };
  EXPECT_EQ(of_attention(256, [](const SeenDispatch&) { return 1; }).total, 1);
  // A workgroup has 4 queries of the full layer.
  const WorkSummary queries =
      of_attention(512, [](const SeenDispatch& slice) { return 4 * slice.workgroups.value_or(0); });
  EXPECT_EQ(queries.total, 512 * 8);
  EXPECT_LE(queries.largest * kContext * 4 * 512, 0.2e12);
}

// One layer of each kind.
TEST_F(LargeSteps, Qwen35IsSupportedAndItsRecurrenceIsCountedOnceForEachRow) {
  faults() = {.describe = [](auto& card) { card.deviceType = kDiscrete; },
              .heap_bytes = int64_t{64} << 30,
              .skips_work = true};
  for (const char* name : {"qwen3.5-9b", "qwen3.5-35b-a3b"}) {
    ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint, NamedRandomCheckpoint(name));
    ModelConfig config = checkpoint.config;
    config.layers = 2;
    config.full_layers = {1};
    ASSERT_OK(LoadWithoutWeights(config, Encoding::kQ4_K,
                                 {.max_sequences = 48, .kv_cache_tokens = 1024, .states = 48}));
    const WorkSummary recurrences =
        SummarizeWork(Run({{.rows = 512}}), [](const SeenDispatch& dispatch) {
          return dispatch.variant.shader == Shader::kDeltaRecur ? 1 : 0;
        });
    EXPECT_EQ(recurrences.total, 1) << name << " was cut finer than it need be";
    EXPECT_EQ(Run({{.first_position = 512, .rows = 1}}).submissions.size(), 1) << name;
  }
}

// A small model that really runs, with work limits small enough to cut its steps.
class SmallLimit : public Submissions {
 protected:
  static constexpr int kVocabulary = 200;
  // Limits on work, named for what they give.
  static constexpr int64_t kSeveralReusedBuffers = 100'000'000;
  static constexpr int64_t kSlicesOfEveryShader = 90'000;
  static constexpr int64_t kOneWorkgroupEach = 1;

  absl::Status LoadWith(std::optional<int64_t> work_limit, bool eager = false, int rows = 70) {
    ASSIGN_OR_RETURN(const RecordedModel recorded,
                     RecordModel(RandomCheckpoint(config_, Encoding::kBf16), kVocabulary));
    return Load(
        recorded,
        {.max_sequences = std::min(rows, 2), .max_batch_tokens = rows, .kv_cache_tokens = 256},
        eager, {.submission_work_limit = work_limit});
  }

  // Two prompts and then their decoding, with two steps in flight. Gives every sampled token, and
  // the bits of the last step's logits. With `in_parts`, a step's tail waits for the step before.
  absl::StatusOr<std::vector<int32_t>> RunPromptsAndDecode(bool in_parts = false) {
    const std::vector<Step> steps = {
        {{0, 0, 70}}, {{0, 70, 66}, {1, 0, 4}}, {{0, 136, 1}, {1, 4, 1}}, {{0, 137, 1}, {1, 5, 1}}};
    verify::Random random(1);
    const verify::Sequences sequences(steps.back(), random);
    std::vector<int32_t> results;
    for (size_t i = 0; i <= steps.size(); ++i) {
      StepBatch batch;
      if (i < steps.size()) {
        batch = sequences.Batch(steps[i]);
        std::iota(batch.tokens.begin(), batch.tokens.end(), 50 * i);
        if (batch.rows() == 2) batch.tokens = {SampleOfPreviousStep(0), SampleOfPreviousStep(1)};
        RETURN_IF_ERROR(in_parts ? model_->SubmitBody(batch) : model_->Submit(batch));
      }
      if (i > 0) {
        ASSIGN_OR_RETURN(const std::vector<SampledToken> samples, model_->Wait());
        for (const SampledToken& sample : samples) results.push_back(sample.token);
      }
      if (in_parts && i < steps.size()) RETURN_IF_ERROR(model_->SubmitTail(batch));
    }
    results.resize(results.size() + 2 * kVocabulary);
    RETURN_IF_ERROR(backend_->Read(
        model_->logits(), std::as_writable_bytes(std::span(results).last(2 * kVocabulary))));
    return results;
  }

  ModelConfig config_ = ConfigOf(2, 256, 192, 1, kVocabulary);
};

std::set<Shader> SlicedShaders(const Usage& usage) {
  std::set<Shader> sliced;
  for (const std::vector<SeenDispatch>& submission : usage.submissions) {
    for (const SeenDispatch& dispatch : submission) {
      if (dispatch.constants.first_workgroup > 0) sliced.insert(dispatch.variant.shader);
    }
  }
  return sliced;
}

TEST_F(SmallLimit, ChangesNoBit) {
  ASSERT_OK(LoadWith(std::nullopt));
  ASSERT_OK_AND_ASSIGN(const std::vector<int32_t> whole, RunPromptsAndDecode());
  ASSERT_EQ(std::ranges::count(whole, SampledToken::kNotFinite), 0);
  const size_t uncut_submissions = TakeUsage().submissions.size();

  ASSERT_OK(LoadWith(kSeveralReusedBuffers));
  EXPECT_EQ(RunPromptsAndDecode().value(), whole);
  Usage usage = TakeUsage();
  EXPECT_GT(usage.submissions.size(), uncut_submissions);
  EXPECT_EQ(usage.calls["vkCmdBindPipeline"], 0) << "the commands were not reused";

  ASSERT_OK(LoadWith(kSlicesOfEveryShader));
  EXPECT_EQ(RunPromptsAndDecode().value(), whole);
  using enum Shader;
  EXPECT_EQ(SlicedShaders(TakeUsage()), (std::set{kAttention, kEmbed, kGather, kMatmul, kMatvec,
                                                  kPrepareInput, kRopeKvWrite, kSample}));
}

TEST_F(SmallLimit, ChangesNoBitWithTwoKindsOfAttention) {
  config_ = TwoKindsOfLayer(256, /*window=*/5, kVocabulary);
  ASSERT_OK(LoadWith(std::nullopt));
  ASSERT_OK_AND_ASSIGN(const std::vector<int32_t> whole, RunPromptsAndDecode());
  ASSERT_EQ(std::ranges::count(whole, SampledToken::kNotFinite), 0);
  // Room for two chunks of the wider heads.
  ASSERT_OK(LoadWith(int64_t{2} * 4 * kAttentionQueries * kChunkLength * 512));
  EXPECT_EQ(RunPromptsAndDecode().value(), whole);
}

TEST_F(SmallLimit, ChangesNoBitWithARecurrentLayer) {
  config_ = SmallHybridConfig({.embedding_rows = kVocabulary});
  ASSERT_OK(LoadWith(std::nullopt));
  ASSERT_OK_AND_ASSIGN(const std::vector<int32_t> whole, RunPromptsAndDecode());
  ASSERT_EQ(std::ranges::count(whole, SampledToken::kNotFinite), 0);
  ASSERT_OK(LoadWith(kSlicesOfEveryShader * 10));
  EXPECT_EQ(RunPromptsAndDecode().value(), whole);
  const std::set<Shader> sliced = SlicedShaders(TakeUsage());
  EXPECT_TRUE(sliced.contains(Shader::kDeltaPrepare) && sliced.contains(Shader::kDeltaRecur));
}

TEST_F(SmallLimit, ChangesNoBitOfEagerSteps) {
  ASSERT_OK(LoadWith(std::nullopt, /*eager=*/true));
  ASSERT_OK_AND_ASSIGN(const std::vector<int32_t> whole, RunPromptsAndDecode());
  ASSERT_OK(LoadWith(kSlicesOfEveryShader, /*eager=*/true));
  EXPECT_EQ(RunPromptsAndDecode().value(), whole);
  EXPECT_GT(TakeUsage().submissions.size(), 4 * SubmissionQueue::kMaxRunning);
}

TEST_F(SmallLimit, ChangesNoBitOfStepsInTwoParts) {
  ASSERT_OK(LoadWith(std::nullopt));
  ASSERT_OK_AND_ASSIGN(const std::vector<int32_t> whole, RunPromptsAndDecode());
  for (const int64_t limit : {kSeveralReusedBuffers, kSlicesOfEveryShader}) {
    ASSERT_OK(LoadWith(limit));
    EXPECT_EQ(RunPromptsAndDecode(/*in_parts=*/true).value(), whole) << limit;
    EXPECT_EQ(TakeUsage().calls["vkCmdBindPipeline"] == 0, limit == kSeveralReusedBuffers);
  }
}

// Shows that synchronisation validation, which is silent in the tests above, does see hazards from
// one submission to the next.
TEST_F(SmallLimit, ValidationReportsABarrierThatIsLeftOutBetweenSubmissions) {
  ASSERT_OK(LoadWith(kOneWorkgroupEach, false, 1));
  const Usage usage = Run({{.rows = 1}});
  ASSERT_TRUE(
      std::ranges::all_of(usage.submissions, [](const auto& one) { return one.size() == 1; }));
  // The barriers before the first norm, before the queries' first slice, and before their second.
  for (const int dropped : {0, 1, 2}) {
    ASSERT_OK(LoadWith(kOneWorkgroupEach, false, 1));
    std::vector<std::string> messages;
    faults() = {.dropped_barrier = dropped, .messages = &messages};
    verify::Random random(1);
    const Step step = {{.rows = 1}};
    // The validation layer may refuse the submission.
    model_->Submit(verify::Sequences(step, random).Batch(step)).IgnoreError();
    model_->Wait().IgnoreError();
    faults() = {};
    EXPECT_TRUE(std::ranges::any_of(
        messages, [](const std::string& text) { return absl::StrContains(text, "SYNC-HAZARD"); }))
        << "barrier " << dropped;
  }
}

TEST_F(SmallLimit, StartingAStepNeverWaitsAndALateFailureIsReported) {
  ASSERT_OK(LoadWith(kOneWorkgroupEach, false, 1));
  verify::Random random(1);
  const Step step = {{.rows = 1}};
  ASSERT_OK(model_->Submit(verify::Sequences(step, random).Batch(step)));
  const Usage usage = TakeUsage();
  EXPECT_EQ(usage.submissions.size(), SubmissionQueue::kMaxRunning);
  EXPECT_FALSE(usage.calls.contains("vkWaitForFences"));

  faults().submit = VK_ERROR_DEVICE_LOST;
  EXPECT_TRUE(FailsWith(model_->Wait(), absl::StatusCode::kInternal, "the Vulkan device was lost"));
}

}  // namespace
}  // namespace reprise::vulkan
