// The card times a model's kernels, remembers its choices, and takes none that changes a bit.
#include <algorithm>
#include <filesystem>

#include <string>
#include <vector>

#include "engine/checkpoint/quantized.h"
#include "engine/checkpoint/random.h"
#include "engine/loader/kernel_table.h"
#include "engine/loader/model.h"
#include "nlohmann/json.hpp"
#include "tests/backend/vulkan/fixture.h"
#include "tests/support/process.h"
#include "tests/support/small_config.h"

namespace reprise::vulkan {
namespace {

constexpr int kVocabulary = 64;
constexpr size_t kHasNormConstant = 2, kOwnInputConstant = 7;  // Of the matmul shaders.

bool PreparesOwnInput(const Variant& variant) {
  using enum Shader;
  return (variant.shader == kMatvec || variant.shader == kPackedMatvec) &&
         variant.constants[kOwnInputConstant] > 0;
}

class Tuning : public testing::Test {
 protected:
  void TearDown() override {
    model_.reset();
    backend_.reset();
    faults() = {};
  }

  // Loads a quantised model.
  absl::Status Load(const std::optional<TuningOptions>& tuning) {
    model_.reset();
    ASSIGN_OR_RETURN(backend_, CreateVulkanBackend({.cache_folder = folder_.path()},
                                                   /*allow_software=*/true, {.tuning = tuning}));
    ASSIGN_OR_RETURN(const Checkpoint checkpoint,
                     Quantized(RandomCheckpoint(config_, Encoding::kBf16), Encoding::kQ8_0));
    ASSIGN_OR_RETURN(recorded_, RecordModel(checkpoint, kVocabulary));
    TakeUsage();
    ASSIGN_OR_RETURN(model_, Model::Load(*backend_, recorded_, options_));
    loading_ = TakeUsage();
    return absl::OkStatus();
  }

  // Runs a step, and gives the bits of its logits.
  std::vector<uint32_t> Logits(int rows = 1) {
    verify::Random random(1);
    const conformance::Step step = {{.rows = rows}};
    EXPECT_OK(model_->Submit(verify::Sequences(step, random).Batch(step)));
    EXPECT_OK(model_->Wait());
    dispatches_ = TakeUsage().submissions.at(0);
    std::vector<uint32_t> bits(kVocabulary);
    EXPECT_OK(backend_->Read(model_->logits(), std::as_writable_bytes(std::span(bits))));
    return bits;
  }

  int64_t DispatchesWithOwnInput() const {
    return std::ranges::count_if(dispatches_, PreparesOwnInput, &SeenDispatch::variant);
  }

  std::string Table() const {
    return KernelTable(*backend_, recorded_, PlanMemory(*backend_, recorded_, options_).value());
  }

  std::filesystem::path ChoicesFile() const {
    for (const auto& file : std::filesystem::directory_iterator(folder_.path())) {
      if (file.path().extension() == ".json") return file;
    }
    return {};
  }

  ModelConfig config_ = SmallConfig({.layers = 2, .embedding_rows = kVocabulary});
  ModelOptions options_ = {.max_sequences = 1, .max_batch_tokens = 1, .kv_cache_tokens = 64};
  TempFolder folder_;
  RecordedModel recorded_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Model> model_;
  Usage loading_;
  std::vector<SeenDispatch> dispatches_;  // Of the last step.
};

TEST_F(Tuning, ChoicesAreTimedOnceAndCheckedAtEveryStart) {
  ASSERT_OK(Load(std::nullopt));
  const std::vector<uint32_t> baseline = Logits();
  EXPECT_TRUE(Has(Table(), "none has been timed")) << "a software driver is not timed";

  ASSERT_OK(Load(TuningOptions{}));
  EXPECT_EQ(Logits(), baseline);
  EXPECT_TRUE(Has(Table(), "q8_0 twice, gate\n"));
  EXPECT_FALSE(Has(Table(), "not timed"));
  const int dispatches_with_timing = loading_.calls["vkCmdDispatch"];

  // Whichever kernels won here, those that prepare their own input are put in their place.
  nlohmann::json saved = nlohmann::json::parse(Contents(ChoicesFile()));
  EXPECT_GT(saved["limits"]["bytes_per_microsecond"], 0);
  ASSERT_EQ(saved["choices"].size(), 4);  // The output and down projections have one shape.
  for (nlohmann::json& choice : saved["choices"]) {
    const std::string name = choice["kernel"];
    if (!name.ends_with("own input")) choice["kernel"] = name + ", own input";
  }
  Save(ChoicesFile(), saved.dump());
  ASSERT_OK(Load(TuningOptions{}));
  EXPECT_LT(loading_.calls["vkCmdDispatch"], dispatches_with_timing / 10);
  EXPECT_EQ(Logits(), baseline);
  EXPECT_EQ(DispatchesWithOwnInput(), 2 * 6 + 1);

  // Those kernels now skip their norm. Only the two matmuls of a layer that have none may stay.
  faults().miscompile = [](Variant& variant) {
    if (PreparesOwnInput(variant)) variant.constants[kHasNormConstant] = 0;
  };
  ASSERT_OK(Load(TuningOptions{}));
  EXPECT_EQ(Logits(), baseline);
  EXPECT_EQ(DispatchesWithOwnInput(), 2 * 2);

  faults() = {.refuses = PreparesOwnInput};
  ASSERT_OK(Load(TuningOptions{}));
  EXPECT_EQ(Logits(), baseline);
  EXPECT_EQ(DispatchesWithOwnInput(), 0);
}

// The router stays a float, so both arithmetics are timed, with sorted choices and without.
TEST_F(Tuning, ExpertsAndSeveralRowsAreTimedToo) {
  config_.architecture = "qwen3_moe";
  config_.experts = {.count = 4, .chosen = 2, .mlp_size = 32};
  options_.max_batch_tokens = 8;
  ASSERT_OK(Load(std::nullopt));
  const std::vector<uint32_t> baseline = Logits(7);
  ASSERT_OK(Load(TuningOptions{}));
  EXPECT_EQ(Logits(7), baseline);
  EXPECT_TRUE(Has(Table(), "experts, "));
  EXPECT_FALSE(Has(Table(), "not timed"));
}

// Q, K and V; RoPE with the KV write; attention; its fold; the output; gate and up; down.
TEST_F(Tuning, ALayerOfOneRowCanTakeSevenBarriersAndNineDispatches) {
  const TuningOptions own_inputs = {.choose = [](const KernelJob&, auto kernels) -> size_t {
    return std::ranges::find(kernels, true, &MatmulKernel::prepares_input) - kernels.begin();
  }};
  ASSERT_OK(Load(own_inputs));
  Logits();
  const int barriers = loading_.dispatch_barriers;
  const size_t dispatches = dispatches_.size();
  ++config_.layers;
  ASSERT_OK(Load(own_inputs));
  Logits();
  // A layer is recorded for two buckets: with an output and without.
  EXPECT_EQ(loading_.dispatch_barriers - barriers, 2 * 7);
  EXPECT_EQ(dispatches_.size() - dispatches, 9);
}

}  // namespace
}  // namespace reprise::vulkan
