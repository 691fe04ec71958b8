// Nothing large is fetched for a model that would be refused.

#include <cstring>

#include "absl/strings/str_replace.h"
#include "tests/server/hub/hub_fixture.h"
#include "tests/support/paths.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMebibyte = 1 << 20;
constexpr size_t kLarge = 8 * kMebibyte;

template <typename T>
std::string BytesOf(T number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

// A file of one tensor, with spaces after its header's JSON.
std::string LargeSafetensors(const std::string& name, const std::string& type, size_t spaces = 0) {
  const std::string header =
      Cat("{\"", name, R"(": {"dtype": ")", type, R"(", "shape": [128], )",
          R"("data_offsets": [0, )", kLarge, "]}}", std::string(spaces, ' '));
  return BytesOf<uint64_t>(header.size()) + header + std::string(kLarge, 0);
}

// A small model that the `gguf` package wrote, with one more key of `padding` bytes in its header,
// and zeros after its tensors.
std::string LargeGguf(uint64_t padding = 0) {
  constexpr size_t kKeyCountAt = 16;
  constexpr size_t kKeysAt = 24;
  constexpr uint32_t kStringType = 8;
  std::string file = Contents(SourcePath("tests/fuzz/data/llama.gguf"));
  ++file[kKeyCountAt];
  // The rest of the entry takes 32 bytes, so the tensors stay aligned.
  file.insert(kKeysAt, BytesOf<uint64_t>(12) + "test.padding" + BytesOf(kStringType) +
                           BytesOf(padding) + std::string(padding, ' '));
  return file + std::string(kLarge, 0);
}

std::string Replaced(const std::string& bytes, const std::string& from, const std::string& to) {
  EXPECT_NE(bytes.find(from), std::string::npos) << from;
  return absl::StrReplaceAll(bytes, {{from, to}});
}

class HubRefusalTest : public HubTest {
 protected:
  // Publishes `files`, and expects a pull to fail after asking for at most `max_bytes` of weights.
  void ExpectRefused(const Files& files, std::string_view cause, size_t max_bytes) {
    SCOPED_TRACE(cause);
    fs::remove_all(Repo());
    mock_.Publish(kCommit, files);
    EXPECT_TRUE(Failed(Pull(), 1, cause));
    size_t asked = 0;
    for (const MockRequest& request : mock_.storage().TakeRequests()) {
      if (request.method != "GET") continue;
      const size_t size = files.at(request.path.substr(std::strlen("/content/"))).size();
      asked += std::min(request.range_last, size - 1) + 1 - request.range_start;
    }
    EXPECT_LE(asked, max_bytes);
    ExpectNoWeights();
  }

  Files With(const Files& changes) const {
    Files files = changes;
    files.insert(files_.begin(), files_.end());
    return files;
  }
  Files WithConfig(const std::string& from, const std::string& to) const {
    return With({{"config.json", Replaced(files_.at("config.json"), from, to)}});
  }
};

TEST_F(HubRefusalTest, RefusesAFolderByItsConfiguration) {
  ExpectRefused(WithConfig(R"("qwen3")", R"("gemma2")"), R"(found "gemma2")", 0);
  ExpectRefused(WithConfig("{", R"({"quantization_config": {"quant_method": "hqq"}, )"),
                R"(found "hqq")", 0);
  ExpectRefused(WithConfig("{", R"({"quantization_config": {"quant_method": "gptq", "bits": 8}, )"),
                "quantization_config.bits", 0);
  ExpectRefused(WithConfig("{", R"({"dtype": "float8_e4m3fn", )"), "float8_e4m3fn", 0);
}

TEST_F(HubRefusalTest, RefusesAFolderByItsHeadersOrItsTokenizer) {
  const std::string embeddings = "model.embed_tokens.weight";
  ExpectRefused(With({{kWeights, LargeSafetensors(embeddings, "F8_E4M3")}}), "F8_E4M3", kMebibyte);
  ExpectRefused(With({{kWeights, LargeSafetensors(embeddings, "U32", 3 * kMebibyte)}}), "U32",
                4 * kMebibyte);
  ExpectRefused(With({{kWeights, std::string(kLarge, '<')}}), "not a safetensors", kMebibyte);
  ExpectRefused(With({{"tokenizer.json", R"({"model": {"type": "Unigram"}})"}}), "Unigram",
                kMebibyte);
}

TEST_F(HubRefusalTest, FetchesModelOptsSettingsAndRefusesByThem) {
  const auto with_algorithm = [&](const char* name) {
    return With(
        {{"hf_quant_config.json", Cat(R"({"quantization": {"quant_algo": ")", name, "\"}}")}});
  };
  ExpectRefused(with_algorithm("NVFP4_AWQ"), R"(found "NVFP4_AWQ")", 0);
  fs::remove_all(Repo());
  files_ = with_algorithm("NVFP4");
  mock_.Publish(kCommit, files_);
  ExpectPulled(Pull());
}

TEST_F(HubRefusalTest, RefusesAPackedMatrixByItsHeader) {
  Files files = WithConfig("{", R"({"quantization_config": {"quant_method": "fp8"}, )");
  files[kWeights] = LargeSafetensors("model.embed_tokens.weight", "F8_E5M2");
  ExpectRefused(files, "F8_E5M2", kMebibyte);
}

TEST_F(HubRefusalTest, ReadsTheHeadersOfAllShardsBeforeTheWeightsOfAny) {
  Files files = With({{kIndex, R"({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}})"},
                      {"1.safetensors", files_[kWeights] + std::string(kLarge, 0)},
                      {"2.safetensors", LargeSafetensors("model.norm.bias", "BF16")}});
  files.erase(kWeights);
  ExpectRefused(files, R"(2.safetensors: tensor "model.norm.bias" has no place)", 2 * kMebibyte);

  files["2.safetensors"] = LargeSafetensors("v_head.weight", "BF16", 2 * kMebibyte);
  files_ = files;
  mock_.Publish(kCommit, files_);
  ExpectPulled(Pull());
  mock_.storage().TakeRequests();
  ExpectPulled(Pull());
  EXPECT_TRUE(StartsOfDownloads().empty());
}

TEST_F(HubRefusalTest, RefusesAGgufFileByItsHeader) {
  const auto expect_refused = [&](const std::string& bytes, const char* cause, size_t max_bytes) {
    ExpectRefused({{"a-Q4_K_M.gguf", bytes}}, cause, max_bytes);
    EXPECT_FALSE(fs::exists(Snapshot() / "a-Q4_K_M.gguf"));
  };
  expect_refused(Replaced(LargeGguf(), "llama", "gemma"), R"(found "gemma")", kMebibyte);
  expect_refused(Replaced(Contents(SourcePath("tests/fuzz/data/llama.gguf")), "llama", "gemma"),
                 R"(found "gemma")", kMebibyte);

  // A matrix's type follows its name, its rank and its two dimensions.
  constexpr std::string_view kMatrix = "blk.0.ffn_up.weight";
  constexpr char kIq3Xxs = 18;
  std::string bytes = LargeGguf(3 * kMebibyte);
  bytes[bytes.find(kMatrix) + kMatrix.size() + 4 + 8 + 8] = kIq3Xxs;
  expect_refused(bytes, "found IQ3_XXS", 4 * kMebibyte);
}

TEST_F(HubRefusalTest, PullsAGgufFileWithALongHeaderFromAServerThatIgnoresRanges) {
  const std::string bytes = LargeGguf(3 * kMebibyte);
  mock_.Publish(kCommit, {{"a.gguf", bytes}, {"config.json", R"({"model_type": "mistral3"})"}});
  mock_.Intercept([&](const MockRequest& request, MockResponse& response) {
    if (request.path == "/content/a.gguf") response = {.body = bytes};
  });
  const Outcome outcome = Pull();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_TRUE(Contents(Snapshot() / "a.gguf") == bytes);
}

TEST_F(HubRefusalTest, RefusesAnAdapterBesideAModelOrAlone) {
  const Files adapter = {{"adapter_config.json", "{}"}, {"adapter_model.safetensors", "weights"}};
  ExpectRefused(With(adapter), "adapter_config.json", 0);
  ExpectRefused(adapter, "adapter_config.json", 0);

  // A model with its adapter merged in may still have the adapter's configuration.
  files_["adapter_config.json"] = "{}";
  mock_.Publish(kCommit, files_);
  fs::remove_all(Repo());
  ExpectPulled(Pull());
  variables_["HF_HUB_OFFLINE"] = "1";
  EXPECT_EQ(Generate().status, 0);
}

TEST_F(HubRefusalTest, RefusesACachedBaseModelOnceTheHubHasToldOfItsAdapter) {
  SaveFiles(Snapshot(), files_);
  Save(Repo() / "refs/main", kCommit);
  mock_.Publish(kCommit, With({{"adapter_config.json", "{}"}, {"adapter_model.bin", "weights"}}));
  // Retry, because a busy machine may miss the 1 s timeout for optional files.
  EXPECT_TRUE(Eventually([&] { return Generate().status != 0; }));
  variables_["HF_HUB_OFFLINE"] = "1";
  EXPECT_TRUE(Failed(Generate(), 1, "found a PEFT adapter"));
}

}  // namespace
}  // namespace reprise
