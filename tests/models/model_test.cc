// Recording, planning, loading and inspecting a model.
#include "engine/loader/model.h"

#include <numeric>
#include <set>

#include "engine/backend/reference/reference_backend.h"
#include "engine/checkpoint/random.h"
#include "engine/loader/inspect.h"
#include "engine/models/families.h"
#include "gtest/gtest.h"
#include "tests/support/backends.h"
#include "tests/support/model_folder.h"
#include "tests/support/small_config.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;
constexpr auto kExhausted = absl::StatusCode::kResourceExhausted;
constexpr int64_t kGiB = 1 << 30;
constexpr ModelOptions kSmallSteps = {
    .max_context = 64, .max_sequences = 4, .max_batch_tokens = 32, .kv_cache_tokens = 64};

ModelConfig ConfigWithLayers(int layers) {
  return SmallConfig(
      {.layers = layers, .embedding_rows = 96, .max_context = 1000, .rope_theta = 1e6F});
}

RecordedModel Record(const ModelConfig& config) {
  return RecordModel(RandomCheckpoint(config, Encoding::kBf16), config.embedding_rows).value();
}

RecordedModel Record(const std::string& name) {
  const Checkpoint checkpoint = OpenCheckpoint(FamilyFormats(), name).value();
  return RecordModel(checkpoint, checkpoint.config.embedding_rows).value();
}

// Forwards to another back end, and counts the calls that only loading may make. A test can change
// the device that it reports.
class SpyBackend final : public Backend {
 public:
  explicit SpyBackend(std::unique_ptr<Backend> inner = CreateReferenceBackend({}).value())
      : reported_info(inner->info()), inner_(std::move(inner)) {}

  const BackendInfo& info() const override { return reported_info; }
  absl::StatusOr<int64_t> FreeBytes() const override { return free_bytes; }
  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(int64_t bytes) override {
    return Counted().Allocate(bytes);
  }
  absl::StatusOr<std::unique_ptr<Buffer>> AllocateKvPool(Shape heads, int pages) override {
    if (refuses_kv_pools) return absl::ResourceExhaustedError("no room");
    return Counted().AllocateKvPool(heads, pages);
  }
  absl::StatusOr<std::unique_ptr<Buffer>> UploadMatrix(const WeightSource& source) override {
    return Counted().UploadMatrix(source);
  }
  absl::Status Write(const Binding& to, std::span<const std::byte> bytes) override {
    return Counted().Write(to, bytes);
  }
  absl::Status Read(const Binding& from, std::span<std::byte> bytes) override {
    return Counted().Read(from, bytes);
  }
  int64_t WorkspaceBytes(const Graph& graph, const StepLimits& limits) const override {
    return inner_->WorkspaceBytes(graph, limits);
  }
  absl::StatusOr<std::unique_ptr<Executable>> Compile(const Program& program) override {
    return Counted().Compile(program);
  }

  BackendInfo reported_info;
  bool refuses_kv_pools = false;
  int64_t free_bytes = kGiB;
  int calls = 0;

 private:
  Backend& Counted() {
    ++calls;
    return *inner_;
  }

  std::unique_ptr<Backend> inner_;
};

// A prompt of `rows` tokens, with a greedy sample at its end.
absl::StatusOr<int32_t> RunPrompt(Model& model, int rows) {
  StepBatch batch{.tokens = std::vector<int32_t>(rows),
                  .spans = {{.rows = rows}},
                  .pages = {1, 0},
                  .state_uses = {{}},
                  .outputs = {{.row = rows - 1, .position = rows - 1}}};
  std::iota(batch.tokens.begin(), batch.tokens.end(), 1);
  RETURN_IF_ERROR(model.Submit(batch));
  ASSIGN_OR_RETURN(const std::vector<SampledToken> samples, model.Wait());
  return samples.at(0).token;
}

class LoadedModelTest : public testing::TestWithParam<BackendUnderTest> {
 protected:
  SpyBackend backend_{GetParam().create({}).value()};
};

TEST_P(LoadedModelTest, StepsRecordAllocateAndUploadNothing) {
  ASSERT_OK_AND_ASSIGN(const auto model,
                       Model::Load(backend_, Record(ConfigWithLayers(3)), kSmallSteps));
  const int calls = backend_.calls;
  // BF16 embeddings, output matrix, last norm and layers, and the FP32 RoPE frequencies.
  constexpr int kLayerValues = 64 * (128 + 64 + 64 + 128 + 3 * 128) + 4 * 64;
  constexpr int kStoredBytes = 2 * (2 * 96 * 64 + 64 + 3 * kLayerValues) + 4 * 32;
  EXPECT_EQ(model->counters().weight_upload_bytes, kStoredBytes);
  EXPECT_EQ(model->counters().layer_replays, 0);

  for (int step = 0; step < 100; ++step) ASSERT_OK(RunPrompt(*model, 1 + step % 32));
  ASSERT_OK(model->Submit({}));
  ASSERT_OK(model->Wait());

  EXPECT_EQ(model->counters().layer_recordings, 1);
  EXPECT_EQ(model->counters().layer_replays, 3 * 100);
  EXPECT_EQ(model->counters().weight_upload_bytes, kStoredBytes);
  EXPECT_EQ(backend_.calls, calls);
}

TEST_P(LoadedModelTest, HiddenAndScratchAreTheSameFor2LayersAsFor40) {
  ASSERT_OK_AND_ASSIGN(const auto two,
                       Model::Load(backend_, Record(ConfigWithLayers(2)), kSmallSteps));
  ASSERT_OK_AND_ASSIGN(const auto forty,
                       Model::Load(backend_, Record(ConfigWithLayers(40)), kSmallSteps));
  EXPECT_EQ(two->memory().hidden, 2 * 32 * 64 * 4);
  EXPECT_EQ(forty->memory().hidden, two->memory().hidden);
  EXPECT_GT(two->memory().scratch, 0);
  EXPECT_EQ(forty->memory().scratch, two->memory().scratch);
  EXPECT_EQ(forty->memory().kv_cache, 20 * two->memory().kv_cache);
  EXPECT_EQ(forty->program().graphs.size(), 3);
  EXPECT_EQ(forty->program().replays.size(), 42);
}

// A back end may pack BF16 weights. How much that saves depends on their values, which the plan has
// not read.
TEST_P(LoadedModelTest, TakesNoMoreThanWasPlannedInBf16) {
  const RecordedModel recorded = Record(ConfigWithLayers(2));
  ASSERT_OK_AND_ASSIGN(const MemoryPlan plan, PlanMemory(backend_, recorded, kSmallSteps));
  ASSERT_OK_AND_ASSIGN(const auto model, Model::Load(backend_, recorded, kSmallSteps));
  EXPECT_LE(model->memory().weights, plan.bytes.weights);
  EXPECT_GT(model->memory().weights, 0.75 * plan.bytes.weights);
}

TEST_P(LoadedModelTest, TakesTheMemoryThatWasPlanned) {
  ASSERT_OK_AND_ASSIGN(const RecordedModel recorded,
                       RecordModel(RandomCheckpoint(ConfigWithLayers(2), Encoding::kF16), 96));
  ASSERT_OK_AND_ASSIGN(const MemoryPlan plan, PlanMemory(backend_, recorded, kSmallSteps));
  ASSERT_OK_AND_ASSIGN(const auto model, Model::Load(backend_, recorded, kSmallSteps));
  EXPECT_EQ(model->memory().weights, plan.bytes.weights);
  EXPECT_EQ(model->memory().kv_cache, plan.bytes.kv_cache);
  EXPECT_EQ(model->memory().hidden, plan.bytes.hidden);
  EXPECT_EQ(model->memory().scratch, plan.bytes.scratch);
}

TEST_P(LoadedModelTest, TiedEmbeddingsShareOneBuffer) {
  ModelConfig config = ConfigWithLayers(1);
  config.tied_embeddings = true;
  const RecordedModel recorded = Record(config);
  ASSERT_OK_AND_ASSIGN(const auto model, Model::Load(backend_, recorded, kSmallSteps));
  const auto matrix_of = [&](const Replay& replay) {
    return replay.bindings[recorded.graphs[replay.graph].SlotsOf(SlotKind::kMatrix).at(0)].buffer;
  };
  EXPECT_EQ(matrix_of(model->program().replays.front()),
            matrix_of(model->program().replays.back()));
}

TEST_P(LoadedModelTest, AFailedReadNamesItsTensor) {
  RecordedModel recorded = Record(ConfigWithLayers(2));
  recorded.weights.at("model.layers.1.mlp.up_proj.weight").source.read = [](auto...) {
    return absl::DataLossError("gone");
  };
  EXPECT_TRUE(FailsWith(Model::Load(backend_, recorded, kSmallSteps), absl::StatusCode::kDataLoss,
                        "model.layers.1.mlp.up_proj.weight: gone"));
}

INSTANTIATE_TEST_SUITE_P(Backends, LoadedModelTest, testing::ValuesIn(BackendsUnderTest()),
                         testing::PrintToStringParamName());

// The minimum for a family that has no parity test yet.
TEST(FamiliesTest, EachOpensFromAFolderAndRunsAPrompt) {
  std::set<std::string> model_types;
  for (const FamilyFormat& family : FamilyFormats()) {
    SCOPED_TRACE(family.model_type);
    EXPECT_TRUE(model_types.insert(family.model_type).second) << "two families have this name";
    ModelConfig config = SmallConfig();
    if (family.is_hybrid) config = SmallHybridConfig();
    config.architecture = family.model_type;
    if (family.experts) {
      config.experts = {.count = 3,
                        .chosen = 2,
                        .mlp_size = config.mlp_size,
                        .shared_mlp_size = family.experts->has_shared_expert ? 32 : 0};
    }
    ASSERT_OK_AND_ASSIGN(
        const RecordedModel random,
        RecordModel(RandomCheckpoint(config, Encoding::kBf16), config.embedding_rows));
    const ModelFolder folder(ConfigJsonOf(config));
    folder.Save("model.safetensors", SafetensorsOf(random));

    ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint,
                         OpenCheckpoint(FamilyFormats(), folder.path().string()));
    ASSERT_OK_AND_ASSIGN(const RecordedModel recorded,
                         RecordModel(checkpoint, config.embedding_rows));
    ASSERT_OK_AND_ASSIGN(const auto backend, CreateReferenceBackend({}));
    ASSERT_OK_AND_ASSIGN(const auto model, Model::Load(*backend, recorded, kSmallSteps));
    ASSERT_OK_AND_ASSIGN(const int32_t token, RunPrompt(*model, 20));
    EXPECT_GE(token, 0) << "sampling failed, so the logits are not finite";
  }
}

TEST(RecordModelTest, RandomModelsHaveThePublishedParameterCounts) {
  const std::pair<const char*, int64_t> counts[] = {
      {"0.6b", 596'049'920}, {"1.7b", 1'720'574'976}, {"4b", 4'022'468'096},
      {"8b", 8'190'735'360}, {"14b", 14'768'307'200}, {"32b", 32'762'123'264}};
  for (const auto& [size, expected] : counts) {
    int64_t count = 0;
    for (const auto& [name, weight] : Record(Cat("random:qwen3-", size)).weights) {
      if (name.ends_with(".weight")) count += weight.source.shape.rows * weight.source.shape.width;
    }
    EXPECT_EQ(count, expected) << size;
  }
}

// The counts are those of transformers' Qwen3_5ForCausalLM and Qwen3_5MoeForCausalLM.
TEST(RecordModelTest, RandomHybridsHaveThePublishedParameterCounts) {
  for (const auto& [size, expected] :
       {std::pair{"9b", int64_t{8'953'803'264}}, {"35b-a3b", 34'660'610'688}}) {
    int64_t count = 0;
    for (const auto& [name, weight] : Record(Cat("random:qwen3.5-", size)).weights) {
      if (name.starts_with("model.") || name == kOutputTensor)
        count += weight.source.shape.rows * weight.source.shape.width;
    }
    EXPECT_EQ(count, expected) << size;
  }
}

// The figures are those of the model's card: 20.9 billion parameters, in 12.8 GiB.
TEST(RecordModelTest, RandomGptOssHasThePublishedSize) {
  double count = 0, bytes = 0;
  for (const auto& [name, weight] : Record("random:gpt-oss-20b").weights) {
    count += weight.source.shape.rows * weight.source.shape.width;
    bytes += weight.source.bytes();
  }
  EXPECT_NEAR(count, 20.91e9, 0.01e9);
  EXPECT_NEAR(bytes / (1 << 30), 12.8, 0.05);
}

TEST(RecordModelTest, RefusesAnUnknownArchitecture) {
  ModelConfig config = ConfigWithLayers(1);
  config.architecture = "unheard_of";
  EXPECT_TRUE(FailsWith(RecordModel(RandomCheckpoint(config, Encoding::kF32), 96), kInvalid,
                        R"(", found "unheard_of")"));
}

TEST(RecordModelTest, RefusesATokenizerLargerThanTheEmbeddings) {
  EXPECT_TRUE(FailsWith(RecordModel(RandomCheckpoint(ConfigWithLayers(1), Encoding::kF32), 97),
                        kInvalid, "the tokenizer has 97 tokens"));
}

// Qwen3-14B on a device with a 16-bit cache: 27.51 GiB of weights, and 160 KiB a token.
class MemoryPlanTest : public testing::Test {
 protected:
  MemoryPlanTest() {
    backend_.free_bytes = 80 * kGiB;
    backend_.reported_info = {.name = "gpu",
                              .device = "H100",
                              .is_accelerator = true,
                              .fusions = {true, true},

                              .default_step_rows = 512,
                              .default_step_sequences = 8};
  }

  absl::StatusOr<MemoryPlan> Plan(const ModelOptions& options) const {
    return PlanMemory(backend_, model_, options);
  }

  SpyBackend backend_;
  RecordedModel model_ = Record("random:qwen3-14b");
};

TEST_F(MemoryPlanTest, AnAcceleratorGivesMostOfItsSpareMemoryToTheCache) {
  ASSERT_OK_AND_ASSIGN(const MemoryPlan plan, Plan({.max_sequences = 1}));
  EXPECT_EQ(plan.bytes.kv_cache, int64_t{plan.pages} * kPageTokens * 160 * 1024);
  EXPECT_GT(plan.bytes.total(), 74 * kGiB);
  EXPECT_LT(plan.bytes.total(), 76 * kGiB);
  EXPECT_EQ(plan.limits.context, 40960);
}

TEST_F(MemoryPlanTest, TheHostPlansNoMoreCacheThanItsSequencesCanFill) {
  backend_.reported_info.is_accelerator = false;
  ASSERT_OK_AND_ASSIGN(const MemoryPlan plan, Plan({.max_context = 100, .max_sequences = 3}));
  EXPECT_EQ(plan.pages, 3 * 7);
}

TEST_F(MemoryPlanTest, ASmallCacheCutsTheDefaultContext) {
  ASSERT_OK_AND_ASSIGN(MemoryPlan plan, Plan({.kv_cache_tokens = 1000}));
  EXPECT_EQ(plan.pages, 63);
  EXPECT_EQ(plan.limits.context, 1008);

  backend_.free_bytes = 29 * kGiB;
  ASSERT_OK_AND_ASSIGN(plan, Plan({}));
  EXPECT_EQ(plan.limits.context, plan.pages * kPageTokens);
  EXPECT_NEAR(plan.limits.context, 8000, 1000);
}

TEST_F(MemoryPlanTest, AStatedContextIsKeptOrRefused) {
  backend_.free_bytes = 29 * kGiB;
  backend_.reported_info.is_accelerator = false;
  ASSERT_OK_AND_ASSIGN(const MemoryPlan plan, Plan({.max_context = 8000}));
  EXPECT_OK(plan.fit);
  EXPECT_EQ(plan.limits.context, 8000);
  EXPECT_TRUE(FailsWith(Plan({.max_context = 16384})->fit, kExhausted, "16384 tokens 2.50 GiB"));
}

TEST_F(MemoryPlanTest, EverySequenceOfAStepHasARow) {
  ASSERT_OK_AND_ASSIGN(MemoryPlan plan, Plan({.max_sequences = 600}));
  EXPECT_EQ(plan.limits.rows, 600);
  ASSERT_OK_AND_ASSIGN(plan, Plan({.max_batch_tokens = 3}));
  EXPECT_EQ(plan.limits.sequences, 3);
}

TEST_F(MemoryPlanTest, RefusesOptionsOutOfRange) {
  EXPECT_TRUE(FailsWith(Plan({.max_context = 40961}), kInvalid, "2 to 40960, found 40961"));
  EXPECT_TRUE(FailsWith(Plan({.max_sequences = -1}), kInvalid, "--max-sequences"));
  EXPECT_TRUE(FailsWith(Plan({.max_batch_tokens = 1 << 30}), kInvalid, "--max-batch-tokens"));
  EXPECT_TRUE(FailsWith(Plan({.kv_cache_tokens = INT64_MAX}), kInvalid, "--kv-cache-tokens"));
  EXPECT_TRUE(FailsWith(Plan({.max_context = 100, .kv_cache_tokens = 96}), kInvalid,
                        "at least --max-context"));
}

TEST_F(MemoryPlanTest, AModelThatDoesNotFitIsRefusedBeforeLoading) {
  backend_.free_bytes = 24 * kGiB;
  const auto model = Model::Load(backend_, model_, {});
  EXPECT_TRUE(FailsWith(model, kExhausted, "weights 27.51 GiB"));
  EXPECT_TRUE(FailsWith(model, kExhausted, "the gpu back end (H100) has 24.00 GiB free"));
  EXPECT_EQ(backend_.calls, 0);
}

TEST(LoadModelTest, ACacheThatCannotBeAllocatedNamesItsSizeAndItsFlag) {
  SpyBackend backend;
  backend.refuses_kv_pools = true;
  // 64 tokens, each with a key and a value of 64 floats in each of 2 layers.
  const auto model = Model::Load(backend, Record(ConfigWithLayers(2)), kSmallSteps);
  EXPECT_TRUE(FailsWith(model, kExhausted, "KV cache of 64.0 KiB, which --kv-cache-tokens"));
  EXPECT_TRUE(FailsWith(model, kExhausted, "no room"));
}

using InspectTest = MemoryPlanTest;

void ExpectContains(const std::string& text, const std::vector<std::string>& parts) {
  for (const std::string& part : parts) {
    EXPECT_NE(text.find(part), std::string::npos) << "no \"" << part << "\" in:\n" << text;
  }
}

TEST_F(InspectTest, TextHasTheLayerItsBindingsAndTheMemoryPlan) {
  ASSERT_OK_AND_ASSIGN(const MemoryPlan plan, Plan({.kv_cache_tokens = 65536}));
  ExpectContains(
      InspectAsText(model_, plan),
      {"one layer replayed 40 times", "as recorded, 18 ops", "runs it, 6 ops",
       "0  t0 = rms_norm(hidden_in, input_layernorm.weight)", "+  hidden_out = add(t11, t16)",
       "[17408, 5120]   model.layers.i.mlp.up_proj.weight, bf16", "hidden[(i + 1) % 2]",
       "KV pool i, 4096 pages", "27.51 GiB", "10.00 GiB  65536 tokens", "20.0 MiB  two buffers"});
  EXPECT_EQ(backend_.calls, 0);
}

TEST_F(InspectTest, ShowsAModelThatDoesNotFit) {
  backend_.free_bytes = kGiB;
  ASSERT_OK_AND_ASSIGN(const MemoryPlan plan, Plan({}));
  ExpectContains(InspectAsText(model_, plan),
                 {"as recorded", "It does not fit: the model needs 27."});
}

TEST_F(InspectTest, DotHasBothFormsOfTheLayer) {
  ASSERT_OK_AND_ASSIGN(const MemoryPlan plan, Plan({}));
  ExpectContains(InspectAsDot(model_, plan),
                 {"digraph layer {", "recorded_slot0 -> recorded_op0;", "\"17: add\"",
                  "\"4: rms_norm + linear + linear + gate\"", "\\nhidden[i % 2]", "27.51 GiB"});
}

}  // namespace
}  // namespace reprise
