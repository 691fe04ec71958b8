// What is particular to Vulkan: barriers, a card's limits and the driver's failures.
#include <algorithm>
#include <cmath>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "engine/backend/vulkan/matrix.h"
#include "engine/checkpoint/random.h"
#include "engine/errors.h"
#include "engine/loader/model.h"
#include "kernels/vulkan/shaders.h"
#include "tests/backend/conformance/expert_cases.h"
#include "tests/backend/conformance/linear_cases.h"
#include "tests/backend/vulkan/fixture.h"
#include "tests/engine/harness.h"
#include "tests/support/random_blocks.h"

namespace reprise::vulkan {
namespace {

using conformance::Case;
using conformance::Decodes;
using conformance::Prompts;
using enum absl::StatusCode;

absl::StatusOr<std::unique_ptr<Model>> LoadTiny(Backend& backend, const ModelOptions& options) {
  ASSIGN_OR_RETURN(const RecordedModel recorded, RecordModel(TinyCheckpoint(), kTinyVocabulary));
  return Model::Load(backend, recorded, options);
}

constexpr ModelOptions kOneRow = {.max_batch_tokens = 1, .kv_cache_tokens = 64};

absl::StatusOr<std::unique_ptr<Engine>> StartTiny() {
  ASSIGN_OR_RETURN(std::unique_ptr<Backend> backend, Open());
  EngineOptions options;
  options.max_batch_tokens = 8;
  options.kv_cache_tokens = 256;
  return Engine::Create(options, TinyCheckpoint(), std::move(backend));
}

Request Hello(uint32_t tokens) {
  return {.input = {.prompt = "Hello"}, .max_tokens = tokens, .ignore_eos = true};
}

INSTANTIATE_TEST_SUITE_P(, Vulkan, testing::Values(conformance::Variants().front()),
                         testing::PrintToStringParamName());

// Shows that synchronisation validation, which is silent in the other tests, does see the accesses,
// and that every barrier is needed.
TEST_P(Vulkan, ValidationReportsAnyBarrierThatIsLeftOut) {
  TakeUsage();
  ASSERT_OK(LoadTiny(*backend_, kOneRow));
  const int barriers = TakeUsage().dispatch_barriers;
  ASSERT_GT(barriers, 20);
  for (int dropped = 0; dropped < barriers; ++dropped) {
    std::vector<std::string> messages;
    faults() = {.dropped_barrier = dropped, .messages = &messages};
    TakeUsage();
    ASSERT_OK_AND_ASSIGN(const auto model, LoadTiny(*backend_, kOneRow));
    // The barrier before Sample is between two command buffers, so only a submission shows that it
    // is missing.
    const conformance::Step step = {{.rows = 1}};
    ASSERT_OK(model->Submit(verify::Sequences(step, random_).Batch(step)));
    ASSERT_OK(model->Wait());
    faults() = {};
    EXPECT_TRUE(std::ranges::any_of(
        messages, [](const std::string& text) { return absl::StrContains(text, "SYNC-HAZARD"); }))
        << "barrier " << dropped << " of " << barriers;
  }
}

TEST_P(Vulkan, OpsThatShareNothingHaveNoBarrierBetweenThem) {
  Case c;
  const SlotId x = c.NewInput(64);
  c.Keep(c.Add(x, x));
  c.Keep(c.Gate(x, x));
  TakeUsage();
  EXPECT_OK(Check(std::move(c), Prompts({1})));
  EXPECT_EQ(TakeUsage().dispatch_barriers, 0);
}

TEST_P(Vulkan, ZeroRowsDispatchNothing) {
  Case c;
  c.Keep(conformance::Project(c, c.GatherOutputs(c.NewInput(64)), {16, 64}, Encoding::kF32, false));
  TakeUsage();
  ASSERT_OK_AND_ASSIGN(auto subject, Compile(std::move(c), {1, 1, 1, 16}));
  // Of the two buckets, only the one with an output has the gather and the Linear.
  EXPECT_EQ(TakeUsage().calls["vkCmdDispatch"], 2);
  ASSERT_OK(subject.runner.executable().Submit({}));
  ASSERT_OK(subject.runner.executable().Wait());
  EXPECT_TRUE(TakeUsage().calls.empty());
}

TEST_P(Vulkan, SteadyDecodeOnlySubmitsAndWaits) {
  TakeUsage();
  ASSERT_OK_AND_ASSIGN(const auto engine, StartTiny());
  Usage loading = TakeUsage();
  for (const char* call :
       {"vkBeginCommandBuffer", "vkCmdPushDescriptorSetKHR", "vkAllocateMemory"}) {
    ASSERT_GT(loading.calls[call], 0) << call;
  }

  for (const Event& answer : AskTogether(*engine, std::vector{Hello(40), Hello(20), Hello(30)})) {
    ASSERT_OK(*answer.end);
  }
  engine->Shutdown();
  const int steps = engine->stats().steps;
  const Usage usage = TakeUsage();
  EXPECT_GE(steps + engine->stats().accepted_draft_tokens, 40);
  EXPECT_EQ(usage.calls,
            (std::map<std::string, int>{{"vkQueueSubmit", steps}, {"vkWaitForFences", steps}}));
  // Only the step and its samples are copied, and no weight: the smallest matrix has 16 KiB.
  EXPECT_LT(usage.submitted_copy_bytes, steps * (8 << 10));
}

// A driver may split or regroup an fma that is not marked, which lavapipe does not show.
TEST(Shaders, EveryFmaIsMarkedNoContraction) {
  constexpr uint32_t kHeaderWords = 5, kOpExtInst = 12, kOpDecorate = 71;
  constexpr uint32_t kFma = 50, kNoContraction = 42;
  for (const Shader shader :
       {Shader::kMatvec, Shader::kMatmul, Shader::kAttention, Shader::kPackedMatvec,
        Shader::kPackedMatmul, Shader::kIntegerMatrices, Shader::kMatrixAttention,
        Shader::kPrepareInput, Shader::kDeltaPrepare, Shader::kDeltaRecur}) {
    const std::span<const uint32_t> code = CodeOf(shader);
    std::set<uint32_t> marked, calls;
    for (size_t at = kHeaderWords; at < code.size(); at += code[at] >> 16) {
      const uint32_t op = code[at] & 0xffff;
      if (op == kOpDecorate && code[at + 2] == kNoContraction) marked.insert(code[at + 1]);
      if (op == kOpExtInst && code[at + 4] == kFma) calls.insert(code[at + 2]);
    }
    EXPECT_FALSE(calls.empty());
    EXPECT_TRUE(std::ranges::includes(marked, calls));
  }
}

// Rows are padded, which costs most when they are short.
TEST_P(Vulkan, AQuantizedMatrixTakesAtMostFivePercentMoreThanInItsFile) {
  for (const Encoding encoding : conformance::QuantizedEncodings()) {
    for (const int width : {256, 288, 512, 768}) {
      if (width % BlockValues(encoding) != 0) continue;
      const WeightSource source = RandomBlocks(random_, {kPanelRows, width}, encoding, 1);
      ASSERT_OK_AND_ASSIGN(const auto buffer, backend_->UploadMatrix(source));
      EXPECT_LE(Matrix::Of({buffer.get()}).BytesOf(kPanelRows) * 100, source.bytes() * 105)
          << EncodingName(encoding) << ", width " << width;
    }
  }
}

// These encodings' blocks are larger than what the published files hold, before any padding. The
// files' sizes here leave out the scales of whole rows, tensors and squares.
TEST_P(Vulkan, ARepackedMatrixTakesAtMostFivePercentMoreThanAsPublished) {
  using enum Encoding;
  constexpr std::pair<Encoding, int> kBytesFor128Values[] = {{kNvfp4, 72},       {kFp8, 128},
                                                             {kFp8Block, 128},   {kInt4G32, 4 * 18},
                                                             {kInt4G64, 2 * 34}, {kInt4G128, 66}};
  for (const auto& [encoding, bytes] : kBytesFor128Values) {
    // Padding repeats every 8 blocks, so it costs less at any greater width.
    for (int width = 384; width <= 2560; width += 32) {
      if (width % BlockValues(encoding) != 0) continue;
      ASSERT_OK_AND_ASSIGN(const auto buffer, backend_->UploadMatrix(RandomBlocks(
                                                  random_, {kPanelRows, width}, encoding, 1)));
      EXPECT_LE(buffer->description().bytes * 100, kPanelRows * width * bytes / 128 * 105)
          << EncodingName(encoding) << ", width " << width;
    }
  }
}

// The decoder has a case for such scales, because a driver may flush a subnormal F16.
TEST_P(Vulkan, DecodesInt4WithSubnormalScales) {
  Case c;
  c.Keep(c.Embed(c.NewMatrix(RandomBlocks(random_, {1, 2048}, Encoding::kInt4G32, 3e-4F))));
  EXPECT_OK(Check(std::move(c), Prompts({1}),
                  [](StepBatch& batch, verify::SlotRows&) { batch.tokens = {0}; }));
}

// At a width of 256, a buffer of 80 KiB holds 80 rows of a matrix.
TEST_P(Vulkan, MatricesBeyondTheBufferRangeAndTheWorkgroupCount) {
  ASSERT_NO_FATAL_FAILURE(UseCard([](VkPhysicalDeviceProperties& card) {
    card.limits.maxStorageBufferRange = 80 << 10;
    card.limits.maxComputeWorkGroupCount[0] = 3;
  }));
  using enum Encoding;
  const std::vector<conformance::Step> steps = Prompts({1, 17, 70});
  TakeUsage();
  EXPECT_OK(Check(conformance::NormAndQkv(512, {kBf16, kQ4_K, kBf16}, true), Prompts({1, 17})));
  EXPECT_OK(Check(conformance::Gated({200, 256}, {kBf16, kBf16}, true, true), steps));
  EXPECT_OK(Check(conformance::WithResidual({283, 256}, kQ4_K, true), steps));
  // The slabs end inside experts, for each of the three matmul shaders.
  const conformance::ExpertSizes sizes = {.experts = 2, .chosen = 1, .width = 256};
  EXPECT_OK(Check(conformance::ExpertMlp(sizes, {kBf16, kBf16, kBf16}), steps));
  Case embed;
  embed.Keep(embed.Embed(embed.NewMatrix(200, 256, kBf16)));
  EXPECT_OK(Check(std::move(embed), steps, [](StepBatch& batch, verify::SlotRows&) {
    for (int r = 0; r < batch.rows(); ++r) batch.tokens[r] = (199 + r * 40) % 200;
  }));
  Case attend;
  const SlotId query = attend.NewInput(128), key = attend.NewInput(64);
  attend.Keep(attend.RotateAndAttend(query, key, attend.NewInput(64), {1, 2, 64}, true).second);
  EXPECT_OK(Check(std::move(attend), {Decodes({130, 20, 3, 5, 1})}));
  EXPECT_GT(TakeUsage().calls["vkCmdDispatch, wrapped"], 0);

  EXPECT_TRUE(FailsWith(Check(conformance::OneLinear({16, 256}, kBf16, false), Prompts({81})),
                        kResourceExhausted, "allows 81920; lower --max-batch-tokens"));
}

TEST_P(Vulkan, MultipliesByQwen3s297MibOutputMatrix) {
  constexpr Shape kShape = {151936, 1024};
  Recorder recorder("head");
  const SlotId matrix = recorder.Matrix("matrix", kShape.rows, kShape.width);
  recorder.Output("logits", recorder.Linear(recorder.Input("x", kShape.width), matrix));
  ASSERT_OK_AND_ASSIGN(const Graph graph, std::move(recorder).Finish());
  ASSERT_OK_AND_ASSIGN(
      auto harness,
      verify::Harness::Create(*backend_, graph,
                              {{matrix, RandomTensor("matrix", kShape, Encoding::kBf16, {})}},
                              {1, 1, 1, 16}, 0));
  ASSERT_OK_AND_ASSIGN(verify::GraphRunner runner, harness.Compile(graph));
  const StepBatch batch = verify::Sequences(Decodes({1}), random_).Batch(Decodes({1}));
  EXPECT_OK(harness.Check(runner, batch, verify::RandomInputs(random_, graph, batch),
                          {.narrow_with = &random_}));
}

// Vulkan's min and clamp may give their other operand in place of NaN.
TEST_P(Vulkan, LimitsAndCapsKeepNan) {
  Case c;
  const SlotId nan = c.NewInput(8), finite = c.NewInput(8);
  c.Keep(c.Gate(nan, finite, conformance::kClampedGating));
  c.Keep(c.Gate(finite, nan, conformance::kClampedGating));
  c.Keep(c.SoftCap(nan, 30));
  ASSERT_OK_AND_ASSIGN(auto subject, Compile(std::move(c), {1, 1, 1, 16}));
  const StepBatch batch = verify::Sequences(Decodes({1}), random_).Batch(Decodes({1}));
  verify::SlotRows inputs = verify::RandomInputs(random_, subject.runner.graph(), batch);
  std::ranges::fill(inputs.at(nan).values, NAN);
  ASSERT_OK_AND_ASSIGN(const auto result, subject.runner.Run(batch, inputs));
  ASSERT_EQ(result.rows.size(), 3);
  for (const auto& [id, rows] : result.rows) EXPECT_TRUE(std::isnan(rows[0][0]));
}

TEST_P(Vulkan, SamplesOnACardWithSmallWorkgroups) {
  ASSERT_NO_FATAL_FAILURE(UseCard(
      [](VkPhysicalDeviceProperties& card) { card.limits.maxComputeWorkGroupInvocations = 448; }));
  Case c;
  c.Sample(c.GatherOutputs(c.NewInput(3001)), 3001);
  EXPECT_OK(Check(std::move(c), {Decodes({5})}, [](StepBatch& batch, verify::SlotRows&) {
    batch.outputs[0].settings = {.temperature = 1, .top_k = 50, .top_p = 0.7F, .top_logprobs = 3};
  }));
}

TEST_P(Vulkan, ChoosesTheBestCardOrTheOneThatIsNamed) {
  constexpr std::pair<const char*, VkPhysicalDeviceType> kCards[] = {
      {"llvmpipe", VK_PHYSICAL_DEVICE_TYPE_CPU},
      {"Iris Xe", VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU},
      {"Old Card", VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU},
      {"Radeon 7900", VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU}};
  const auto choose = [&](const char* device) -> absl::StatusOr<std::string> {
    faults() = {.cards = 4, .describe = [&, next = 0](VkPhysicalDeviceProperties& card) mutable {
                  std::ranges::copy(Cat(kCards[next].first, std::string(1, 0)), card.deviceName);
                  card.deviceType = kCards[next].second;
                  if (next++ == 2) card.apiVersion = VK_API_VERSION_1_0;
                }};
    ASSIGN_OR_RETURN(const auto backend, CreateVulkanBackend({.device = device}, false));
    return backend->info().device;
  };
  EXPECT_EQ(choose("").value_or(""), "Radeon 7900");
  EXPECT_EQ(choose("1").value_or(""), "Iris Xe");
  EXPECT_EQ(choose("iris").value_or(""), "Iris Xe");
  EXPECT_TRUE(FailsWith(choose("2"), kUnavailable, "Old Card lacks Vulkan 1.1"));
  EXPECT_TRUE(FailsWith(choose("0"), kUnavailable, "software driver"));
  EXPECT_TRUE(FailsWith(choose("4"), kInvalidArgument,
                        "0 (llvmpipe), 1 (Iris Xe), 2 (Old Card), 3 (Radeon 7900)"));
}

TEST_P(Vulkan, SaysWhyItCannotStart) {
  EXPECT_TRUE(FailsWith(CreateVulkanBackend({}, /*allow_software=*/false), kUnavailable,
                        "is a software driver, which only --backend vulkan accepts"));
  faults() = {.create_instance = VK_ERROR_INCOMPATIBLE_DRIVER};
  EXPECT_TRUE(FailsWith(Open(), kUnavailable, "found no Vulkan driver"));
  faults() = {.cards = 0};
  EXPECT_TRUE(FailsWith(Open(), kUnavailable, "found no card"));
  faults() = {.describe = [](auto& card) { card.limits.maxComputeSharedMemorySize = 16 << 10; },
              .hidden_extension = VK_KHR_PUSH_DESCRIPTOR_EXTENSION_NAME};
  EXPECT_TRUE(
      FailsWith(Open(), kUnavailable, "lacks VK_KHR_push_descriptor and 32 KiB of shared memory"));
}

TEST_P(Vulkan, TheKvCacheIsSizedFromMemoryAndTheBufferRange) {
  constexpr int64_t kMebibyte = 1 << 20;
  const auto cache_bytes = [&](int64_t heap_mebibytes) -> absl::StatusOr<int64_t> {
    faults().heap_bytes = heap_mebibytes * kMebibyte;
    ASSIGN_OR_RETURN(const auto backend, Open());
    ASSIGN_OR_RETURN(const int64_t free, backend->FreeBytes());
    ASSIGN_OR_RETURN(auto model, LoadTiny(*backend, {.max_batch_tokens = 1}));
    const int64_t bytes = model->memory().kv_cache;
    EXPECT_LT(backend->FreeBytes().value_or(free), free - bytes + 1);
    model.reset();
    EXPECT_EQ(backend->FreeBytes().value_or(0), free);
    return bytes;
  };
  // On a card that shares the host's memory, the cache is only as large as one sequence can use.
  EXPECT_EQ(cache_bytes(460).value_or(0), kTinyContext * 2 * 256);

  const auto discrete = [](auto& card) { card.deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU; };
  faults().describe = discrete;
  // Of the heap, 256 MiB is the back end's overhead, 4 are for staging, and 8 hold a step's seen
  // tokens. The cache takes nine tenths of what is left.
  EXPECT_NEAR(cache_bytes(460).value_or(0), 0.9 * (460 - 256 - 4 - 8) * kMebibyte, kMebibyte);
  EXPECT_TRUE(FailsWith(cache_bytes(260), kResourceExhausted, "the model needs"));
  faults().describe = [&](auto& card) {
    discrete(card);
    card.limits.maxStorageBufferRange = 16 * kMebibyte;
  };
  EXPECT_EQ(cache_bytes(460).value_or(0), 2 * 16 * kMebibyte);

  ASSERT_OK_AND_ASSIGN(const auto backend, Open());
  EXPECT_TRUE(FailsWith(LoadTiny(*backend, {.kv_cache_tokens = 70000}), kResourceExhausted,
                        "cache for 65536 tokens, and 70000 were asked for"));
}

TEST_P(Vulkan, RunningOutOfMemoryIsAnError) {
  faults().allocate_memory = VK_ERROR_OUT_OF_DEVICE_MEMORY;
  EXPECT_TRUE(FailsWith(LoadTiny(*backend_, kOneRow), kResourceExhausted,
                        "the Vulkan device ran out of memory while allocating 1 MiB"));
}

TEST_P(Vulkan, ALostDeviceEndsRequestsAndFailsLiveness) {
  for (VkResult* call : {&faults().submit, &faults().wait}) {
    ASSERT_OK_AND_ASSIGN(const auto engine, StartTiny());
    ASSERT_OK(*Ask(*engine, Hello(1)).end);
    ASSERT_OK(engine->health());
    *call = VK_ERROR_DEVICE_LOST;
    const absl::Status end = Ask(*engine, Hello(5)).end->status();
    EXPECT_TRUE(FailsWith(end, kInternal, "the Vulkan device was lost while"));
    EXPECT_EQ(ReasonOf(end), ErrorReason::kEngineFault);
    EXPECT_TRUE(FailsWith(engine->health(), kInternal, "the Vulkan device was lost while"));
    engine->Shutdown();
    faults() = {};
  }
}

}  // namespace
}  // namespace reprise::vulkan
