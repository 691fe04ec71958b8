// What is refused in the folders that PEFT and sentence-transformers save.
#include "tests/models/saved_files.h"

#include "engine/models/families.h"
#include "nlohmann/json.hpp"
#include "tests/models/parity_cases.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

constexpr absl::StatusCode kInvalid = absl::StatusCode::kInvalidArgument;

// A copy of a saved folder in which one JSON file has been patched.
struct PatchedFolder : ModelFolder {
  PatchedFolder(const std::filesystem::path& source, const char* file, const char* patch)
      : ModelFolder("") {
    CopySavedFiles(source, *this);
    auto json = nlohmann::json::parse(SavedFiles().at(source / file));
    json.merge_patch(nlohmann::json::parse(patch));
    Save(file, json.dump());
  }
};

absl::StatusOr<Adapter> OpenPatchedAdapter(const char* patch) {
  return OpenAdapter("a", PatchedFolder("adapters/qwen2_all", "adapter_config.json", patch).path());
}

TEST(AdapterFolder, WhatIsMoreThanLoraIsRefusedByName) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"use_dora": true})", "use_dora"},
      {R"({"use_a_later_variant": true})", "use_a_later_variant"},
      {R"({"arrow_config": {"top_k": 3}})", "arrow_config"},
      {R"({"peft_type": "IA3"})", "peft_type"},
      {R"({"bias": "all"})", "bias"},
      {R"({"modules_to_save": ["lm_head"]})", "modules_to_save"},
      {R"({"alora_invocation_tokens": [1]})", "alora_invocation_tokens"},
      {R"({"init_lora_weights": "pissa"})", "init_lora_weights"},
      {R"({"r": 129})", "128"},
      {R"({"r": 4})", "lora_A.weight"},
      {R"({"alpha_pattern": {"[": 1}})", "alpha_pattern"}};
  for (const auto& [patch, words] : cases) {
    EXPECT_TRUE(FailsWith(OpenPatchedAdapter(patch).status(), kInvalid, words)) << patch;
  }
}

TEST(AdapterFolder, TheDigestFollowsTheScaleAndNotTrainingsSettings) {
  ASSERT_OK_AND_ASSIGN(const Adapter saved, OpenPatchedAdapter("{}"));
  ASSERT_OK_AND_ASSIGN(const Adapter same,
                       OpenPatchedAdapter(R"({"lora_dropout": 0.1, "runtime_config": {"a": 1}})"));
  ASSERT_OK_AND_ASSIGN(const Adapter other, OpenPatchedAdapter(R"({"lora_alpha": 5})"));
  EXPECT_EQ(same.digest, saved.digest);
  EXPECT_NE(other.digest, saved.digest);
}

TEST(AdapterFolder, AModuleThatDoesNotFitTheModelIsRefusedByName) {
  for (const char* name : {"model.layers.2.mlp.up_proj.weight", "lm_head.weight",
                           "model.layers.0.mlp.down_proj.weight"}) {
    const absl::Status status = AdapterCase("qwen2", [&](std::vector<Adapter>& adapters) {
                                  adapters[0].modules[name] =
                                      adapters[0].modules.at("model.layers.0.mlp.up_proj.weight");
                                }).status();
    EXPECT_TRUE(FailsWith(status, kInvalid, "--lora qwen2_all"));
    EXPECT_TRUE(FailsWith(status, kInvalid, name));
  }
}

TEST(EmbeddingFolder, WhatWouldChangeTheEmbeddingsIsRefusedByName) {
  const std::tuple<const char*, const char*, const char*> cases[] = {
      {"modules.json", R"([{"type": "sentence_transformers.models.Transformer", "path": ""},
           {"type": "sentence_transformers.models.Pooling", "path": "1_Pooling"},
           {"type": "sentence_transformers.models.Dense", "path": "2_Dense"}])",
       "Dense"},
      {"1_Pooling/config.json", R"({"pooling_mode": "median"})", "pooling_mode"},
      {"sentence_bert_config.json", R"({"do_lower_case": true})", "do_lower_case"},
      {"config_sentence_transformers.json", R"({"default_prompt_name": "x"})",
       "default_prompt_name"},
      {"config.json", R"({"auto_map": {"AutoModel": "own.Model"}})", "auto_map"},
      {"config.json", R"({"is_causal": false})", "is_causal"}};
  for (const auto& [file, patch, words] : cases) {
    const PatchedFolder folder("embedding", file, patch);
    EXPECT_TRUE(FailsWith(OpenCheckpoint(FamilyFormats(), folder.path().string()).status(),
                          kInvalid, words))
        << patch;
  }
}

}  // namespace
}  // namespace reprise
