// Opening GGUF files, valid and damaged.
#include "tests/checkpoint/gguf/files.h"

#include <cstring>
#include <numeric>
#include <set>

#include "absl/strings/str_join.h"
#include "engine/checkpoint/gguf/gguf.h"
#include "engine/checkpoint/gguf/parser.h"
#include "engine/engine.h"
#include "engine/models/families.h"
#include "engine/tokenizer/gguf_vocabulary.h"
#include "gmock/gmock.h"
#include "tests/engine/harness.h"
#include "tests/support/read_rows.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;
constexpr auto kNotFound = absl::StatusCode::kNotFound;
constexpr auto kDataLoss = absl::StatusCode::kDataLoss;

template <typename T>
std::string Patched(std::string bytes, size_t at, T value) {
  std::memcpy(&bytes.at(at), &value, sizeof value);
  return bytes;
}

// The offset just past the first occurrence of `name`.
size_t After(const std::string& bytes, std::string_view name) {
  return bytes.find(name) + name.size();
}

absl::Status RecordBytes(std::string_view bytes) {
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, gguf::OpenBytes(FamilyFormats(), bytes));
  return RecordModel(checkpoint, kGgufVocabulary).status();
}

class GgufTest : public GgufFilesTest {
 protected:
  void ExpectSameWeightsAsModel(const std::string& path) const {
    ASSERT_OK_AND_ASSIGN(const RecordedModel found, RecordFile(path));
    ASSERT_EQ(found.weights.size(), model_.weights.size());
    for (const auto& [name, weight] : model_.weights) {
      EXPECT_EQ(AllValues(found.weights.at(name).source), AllValues(weight.source)) << name;
    }
  }

  // Each pair is a variant's changes and a part of the error.
  void ExpectRefused(const std::vector<std::pair<std::string, std::string>>& cases) const {
    std::map<std::string, std::string> variants;
    for (size_t i = 0; i < cases.size(); ++i) variants[Cat(i, ".gguf")] = cases[i].first;
    WriteVariants(model_, variants);
    for (size_t i = 0; i < cases.size(); ++i) {
      const std::string path = Path(Cat(i, ".gguf"));
      EXPECT_TRUE(Has(Cat(RecordFile(path).status().message()), Cat(path, ": ", cases[i].second)));
    }
  }

  std::string Fingerprint(const std::string& name) const {
    return Engine::Create({.model = Path(name), .backend = "cpu"}).value()->info().fingerprint;
  }

  const RecordedModel model_ = RandomModel("llama", 2, 32);
};

TEST_F(GgufTest, AnyNameAlignmentOrUnknownKeyIsTheSameModel) {
  WriteVariants(model_, {{"plain.gguf", ""},
                         {"sha256-1234", R"("alignment": 4096)"},
                         {"more.gguf", R"("keys": {"a.b": [[1, 2], [3]], "general.name": "x",
                             "llama.rope.scaling.type": "linear", "llama.expert_count": 0,
                             "tokenizer.ggml.padding_token_id": null, "split.count": 0})"}});
  for (const char* name : {"plain.gguf", "sha256-1234", "more.gguf"}) {
    ExpectSameWeightsAsModel(Path(name));
    EXPECT_EQ(Fingerprint(name), Fingerprint("plain.gguf"));
  }
  EXPECT_TRUE(FailsWith(OpenCheckpoint(FamilyFormats(), Path("")), kNotFound, "name its file"));
}

TEST_F(GgufTest, TheFingerprintCoversEncodingsSettingsAndTheTokenizer) {
  WriteVariants(model_, {{"a", ""},
                         {"b", R"("keys": {"tokenizer.chat_template": "other"})"},
                         {"c", R"("keys": {"llama.rope.freq_base": 500.0})"},
                         {"d", R"("keys": {"general.sampling.temp": 0.5})"},
                         {"e", R"("keys": {"tokenizer.chat_template.tool_use": "other"})"}});
  EXPECT_EQ(OpenCheckpoint(FamilyFormats(), Path("e")).value().vocabulary->tool_template, "other");
  std::string flipped = Contents(Path("a"));
  flipped.at(gguf::Parse(flipped).value().tensors.at("blk.1.attn_k.weight").offset) ^= 1;
  Save(Path("f"), flipped);
  const std::string q8_0 = Quantize(Path("a"), "Q8_0");
  const std::string q4_0 = Quantize(Path("a"), "Q4_0");
  std::set<std::string> fingerprints;
  for (const std::string& name : {q8_0, q4_0}) fingerprints.insert(Fingerprint(name));
  for (const char* name : {"a", "b", "c", "d", "e", "f"}) fingerprints.insert(Fingerprint(name));
  EXPECT_EQ(fingerprints.size(), 8);
}

TEST_F(GgufTest, ReadsOptionalSettings) {
  WriteVariants(model_, {{"tied", R"("tensors": {"output.weight": null}, "keys": {
      "llama.attention.key_length": null, "llama.rope.freq_base": null})"},
                         {"yarn", R"("keys": {"llama.rope.scaling.type": "yarn",
      "llama.rope.scaling.factor": 4.0, "llama.rope.scaling.yarn_beta_fast": 16.0,
      "llama.rope.scaling.yarn_beta_slow": 2.0, "llama.rope.scaling.yarn_truncate": false,
      "llama.rope.scaling.yarn_attn_factor": 1.5})"}});
  ASSERT_OK_AND_ASSIGN(const RecordedModel tied, RecordFile(Path("tied")));
  EXPECT_TRUE(tied.config.tied_embeddings);
  EXPECT_FALSE(tied.weights.contains(kOutputTensor));
  EXPECT_EQ(tied.config.head_size, 16);
  EXPECT_EQ(tied.config.rope.theta, 1e4);

  ASSERT_OK_AND_ASSIGN(const RecordedModel extended, RecordFile(Path("yarn")));
  const YarnRopeScaling yarn = extended.config.rope.yarn.value();
  EXPECT_EQ(extended.config.max_context, 1024);
  EXPECT_EQ(std::tuple(yarn.original_context, yarn.beta_fast, yarn.beta_slow, yarn.truncate,
                       yarn.attention_factor),
            std::tuple(256, 16, 2, false, 1.5));
}

TEST_F(GgufTest, ReadsOrRefusesTheSettingsOfExperts) {
  ModelConfig config = model_.config;
  config.architecture = "mixtral";
  config.experts = {.count = 4, .chosen = 2, .mlp_size = config.mlp_size};
  WriteVariants(
      RandomModel(config),
      {{"plain",
        R"("keys": {"llama.expert_weights_scale": 0.0, "llama.expert_weights_norm": false})"},
       {"expert_weights_scale", R"("keys": {"llama.expert_weights_scale": 2.5})"},
       {"expert_gating_func", R"("keys": {"llama.expert_gating_func": 2})"},
       {"ffn_up_shexp", R"("tensors": {"blk.0.ffn_up_shexp.weight": [32, 32]})"}});
  ASSERT_OK_AND_ASSIGN(const RecordedModel plain, RecordFile(Path("plain")));
  EXPECT_EQ(plain.config.architecture, "mixtral");
  EXPECT_FALSE(plain.config.experts.normalize);
  WriteVariants(RandomModel("qwen3", 1, 32),
                {{"expert_count", R"("keys": {"qwen3.expert_count": 8})"}});
  for (const auto& [file, part] : {std::pair{"expert_weights_scale", "llama.expert_weights_scale"},
                                   {"expert_gating_func", "llama.expert_gating_func"},
                                   {"ffn_up_shexp", "blk.0.ffn_up_shexp"},
                                   {"expert_count", "qwen3.expert_count: expected 0"}}) {
    EXPECT_TRUE(FailsWith(RecordFile(Path(file)), absl::StatusCode::kInvalidArgument, part));
  }
}

TEST_F(GgufTest, AFactorWithNoTypeIsLinearScaling) {
  WriteVariants(model_, {{"new", R"("keys": {"llama.rope.scaling.factor": 4.0})"},
                         {"old", R"("keys": {"llama.rope.scale_linear": 4.0})"},
                         {"off", R"("keys": {"llama.rope.scaling.factor": 4.0,
                                             "llama.rope.scaling.type": "none"})"}});
  for (const auto& [name, factor] : {std::pair("new", 4), {"old", 4}, {"off", 1}}) {
    EXPECT_EQ(OpenCheckpoint(FamilyFormats(), Path(name)).value().config.rope.linear_factor, factor)
        << name;
  }
}

TEST_F(GgufTest, AnEngineSamplesNoSuppressedTokenUnlessARequestGivesItABias) {
  constexpr uint32_t kAllowed = 40, kSuppressed = 41;
  std::vector<int> suppressed(kGgufVocabulary + 2);
  std::iota(suppressed.begin(), suppressed.end(), 0);
  std::erase(suppressed, kAllowed);
  WriteVariants(model_, {{"a.gguf", Cat(R"("keys": {"tokenizer.ggml.suppress_tokens": [)",
                                        absl::StrJoin(suppressed, ","), "]}")}});
  ASSERT_OK_AND_ASSIGN(const auto engine,
                       Engine::Create({.model = Path("a.gguf"), .backend = "cpu"}));
  Request request = {.input = {.prompt = "B"}, .max_tokens = 8};
  for (const uint32_t expected : {kAllowed, kSuppressed}) {
    const Event answer = Ask(*engine, request);
    EXPECT_THAT(answer.token_ids, testing::AllOf(testing::SizeIs(8), testing::Each(expected)));
    request.logit_bias[kSuppressed] = 100;
  }
}

TEST_F(GgufTest, GemmasAndGptOsssEndTokensAreKnownByName) {
  // Types are 1 for normal, 3 for control and 4 for user-defined.
  WriteVariants(model_, {{"a.gguf", R"("keys": {"tokenizer.ggml.eos_token_id": 0,
      "tokenizer.ggml.tokens": ["x", "<eos>", "<end_of_turn>", "</s>", "<|tool_response>", "<|end|>", "<|call|>"],
      "tokenizer.ggml.token_type": [3, 3, 4, 4, 4, 3, 3]})"}});
  ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint,
                       OpenCheckpoint(FamilyFormats(), Path("a.gguf")));
  EXPECT_EQ(checkpoint.generation.eos_tokens, (std::vector{0, 1, 2, 4, 6}));
}

TEST_F(GgufTest, AnEngineTakesTheFilesTokenizerTemplateAndDefaults) {
  WriteVariants(model_, {{"a.gguf", R"("keys": {"tokenizer.ggml.eot_token_id": 9,
      "general.sampling.temp": 0.5, "general.sampling.top_k": 20, "general.sampling.top_p": 0.75,
      "general.sampling.min_p": 0.25, "general.sampling.penalty_repeat": 1.5})"}});
  ASSERT_OK_AND_ASSIGN(const auto engine,
                       Engine::Create({.model = Path("a.gguf"), .backend = "cpu"}));
  const EngineInfo& info = engine->info();
  EXPECT_EQ(info.vocab_size, kGgufVocabulary);  // So no padding row is sampled.
  EXPECT_EQ(info.eos_token_ids, (std::vector{2, 3, 9}));
  const SamplingFields& s = info.defaults;
  EXPECT_EQ(std::tuple(s.temperature, s.top_k, s.top_p, s.min_p, s.repetition_penalty),
            std::tuple(0.5F, 20U, 0.75F, 0.25F, 1.5F));
  // "<s>QBA", with the space that SentencePiece puts before text.
  EXPECT_EQ(engine->Tokenize({.messages = {{"user", "B"}}}).value(), (std::vector{1, 4, 23, 8, 7}));
}

TEST_F(GgufTest, NoPageOfTheFileStaysMappedAndShrinkingIsAnError) {
  const std::string path = Write(model_);
  ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint, OpenCheckpoint(FamilyFormats(), path));
  ASSERT_OK_AND_ASSIGN(const WeightSource source, checkpoint.find_tensor(kOutputTensor, {72, 32}));
  AllValues(source);
  const std::string maps = Contents("/proc/self/maps");
  EXPECT_TRUE(Has(maps, "[stack]"));
  EXPECT_FALSE(Has(maps, path));

  fs::resize_file(path, 100);
  std::vector<std::byte> row(source.row_bytes());
  EXPECT_TRUE(FailsWith(source.read(0, 1, row.data()), kDataLoss, "my model.gguf: it shrank"));
}

TEST_F(GgufTest, OpensASplitModelByAnyPart) {
  WriteVariants(model_, {{"whole.gguf", ""}, {"py.gguf", R"("split": 8)"}});
  RunTool({"llama-gguf-split", "--split-max-tensors", "11", "--no-tensor-first-split",
           Path("whole.gguf"), Path("cpp")});
  RunTool({"llama-gguf-split", "--merge", Path("cpp-00001-of-00003.gguf"), Path("merged.gguf")});
  // In the Hugging Face cache, a file is a symbolic link to a blob.
  fs::rename(Path("py-00003-of-00003.gguf"), Path("blob"));
  fs::create_symlink("blob", Path("py-00003-of-00003.gguf"));
  for (const char* name : {"py-00001-of-00003.gguf", "py-00003-of-00003.gguf",
                           "cpp-00001-of-00003.gguf", "cpp-00002-of-00003.gguf", "merged.gguf"}) {
    ExpectSameWeightsAsModel(Path(name));
    EXPECT_EQ(Fingerprint(name), Fingerprint("whole.gguf"));
  }
}

TEST_F(GgufTest, NamesAPartThatIsMissingOrWrong) {
  WriteVariants(model_, {{"a.gguf", R"("split": 8)"}, {"b.gguf", R"("split": 7)"}});
  const std::string first = Path("a-00001-of-00003.gguf");
  const std::string second = Path("a-00002-of-00003.gguf");
  const std::string third = Path("a-00003-of-00003.gguf");
  fs::resize_file(second, fs::file_size(second) - 100);
  EXPECT_TRUE(FailsWith(OpenCheckpoint(FamilyFormats(), first), kDataLoss,
                        second + ": truncated: tensor \"blk."));
  Save(second, Contents(third));
  EXPECT_TRUE(FailsWith(OpenCheckpoint(FamilyFormats(), first), kInvalid,
                        second + ": expected part 2 of 3"));
  Save(second, Contents(Path("b-00002-of-00003.gguf")));
  EXPECT_TRUE(FailsWith(OpenCheckpoint(FamilyFormats(), first), kInvalid,
                        "21 tensors in all parts, found 20"));
  fs::remove(second);
  EXPECT_TRUE(FailsWith(OpenCheckpoint(FamilyFormats(), third), kNotFound,
                        second + ": this part is missing"));
  fs::rename(third, Path("renamed.gguf"));
  EXPECT_TRUE(FailsWith(OpenCheckpoint(FamilyFormats(), Path("renamed.gguf")), kInvalid,
                        "NAME-00003-of-00003.gguf"));
}

TEST_F(GgufTest, RefusesUnsupportedOrInvalidSettings) {
  const auto key = [](const char* member) { return Cat(R"("keys": {)", member, "}"); };
  ExpectRefused({
      {key(R"("general.architecture": "unheard_of")"), R"(general.architecture: expected ")"},
      {key(R"("general.architecture": null)"), "general.architecture: expected a string"},
      {key(R"("general.type": "adapter")"), R"(general.type: expected "model")"},
      {key(R"("general.sampling.top_p": 2.0)"), "general.sampling.top_p: expected a number"},
      {key(R"("llama.expert_count": 8)"), "llama.expert_used_count"},
      {key(R"("llama.pooling_type": 4)"), "llama.pooling_type: expected 0 to 3"},
      {key(R"("llama.attention.causal": false)"), "llama.attention.causal"},
      {key(R"("llama.attention.scale": 0.5)"), "llama.attention.scale"},
      {key(R"("llama.attention.sliding_window_pattern": 4)"), "llama.attention.sliding_window_p"},
      {key(R"("llama.block_count": null)"), "llama.block_count: expected an integer"},
      {key(R"("llama.feed_forward_length": null, "llama.expert_shared_feed_forward_length": 32)"),
       "llama.feed_forward_length: expected an integer"},
      {key(R"("llama.attention.head_count": 0)"), "llama.attention.head_count: expected"},
      {key(R"("llama.attention.head_count_kv": [1, 2])"), "llama.attention.head_count_kv"},
      {key(R"("llama.attention.value_length": 8)"), "llama.attention.value_length: expected 16"},
      {key(R"("llama.rope.dimension_count": 8)"), "llama.rope.dimension_count: expected 16"},
      {key(R"("llama.rope.scaling.type": "longrope")"), "llama.rope.scaling.type"},
      {key(R"("llama.rope.scaling.factor": -4.0)"), "llama.rope.scaling.factor"},
      {key(R"("llama.embedding_scale": 12.0)"), "llama.embedding_scale: expected none"},
      {key(R"("llama.attention.temperature_scale": 0.1)"), "llama.attention.temperature_scale"},
      {key(R"("llama.rope.scaling.type": "yarn")"), "llama.rope.scaling.factor"},
      {key(R"("tokenizer.ggml.tokens": [1, 2])"), "tokenizer.ggml.tokens: expected an array of s"},
      {key(R"("tokenizer.ggml.eos_token_id": 72)"), "tokenizer.ggml.eos_token_id: expected one"},
  });
}

TEST_F(GgufTest, NamesTheTensorThatDoesNotFitTheModel) {
  ExpectRefused({
      {R"("keys": {"llama.feed_forward_length": 64})",
       "blk.0.ffn_gate.weight: expected the shape [64, 32] from the metadata, found [32, 32]"},
      {R"("keys": {"llama.block_count": 3})", "no tensor named blk.2.attn_norm.weight"},
      {R"("keys": {"llama.block_count": 1})",
       R"(expected layers 0 to 0 from the metadata, found the tensor "blk.1.)"},
      {R"("tensors": {"token_embd.weight": [70, 32]})", "token_embd.weight: expected the shape"},
      {R"("tensors": {"blk.1.attn_v.weight": null})", "no tensor named blk.1.attn_v.weight"},
      {R"("tensors": {"blk.1.attn_q.bias": [32]})", R"(tensor "blk.1.attn_q.bias" has no place)"},
      {R"("tensors": {"blk.0.attn_q_norm.weight": [16]})", R"(tensor "blk.0.attn_q_norm.weight")"},
      {R"("tensors": {"rope_freqs.weight": [8]})", "rope_freqs.weight: expected positive"},
      {R"("tensors": {"rope_freqs.weight": [9]})", "rope_freqs.weight: expected the shape [8]"},
  });
}

TEST_F(GgufTest, AnUnsupportedTensorTypeListsTheSupportedOnes) {
  const std::string path = Quantize(Write(RandomModel("llama", 1, 256)), "TQ2_0");
  EXPECT_TRUE(
      FailsWith(OpenCheckpoint(FamilyFormats(), path), kInvalid,
                R"(.weight": expected one of F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, )"
                "Q5_1, Q4_K, Q5_K, Q6_K, MXFP4, Q2_K, Q3_K, IQ4_NL, IQ4_XS, NVFP4, found TQ2_0"));
}

TEST_F(GgufTest, EveryTruncationIsAnErrorThatNamesTheTensor) {
  const std::string bytes = Contents(Write(model_));
  ASSERT_OK_AND_ASSIGN(const gguf::Contents contents, gguf::Parse(bytes));
  const auto cut = [&](size_t size) { return RecordBytes(bytes.substr(0, size)); };
  size_t header = bytes.size();
  for (const auto& [name, tensor] : contents.tensors) {
    header = std::min<size_t>(header, tensor.offset);
    const std::string quoted = Cat("tensor \"", name, "\"");
    EXPECT_TRUE(FailsWith(cut(tensor.offset), kDataLoss, quoted));
    EXPECT_TRUE(FailsWith(cut(tensor.offset + tensor.bytes - 1), kDataLoss, quoted));
    EXPECT_TRUE(FailsWith(cut(After(bytes, name) + 5), kDataLoss, name));
  }
  for (size_t size = 0; size < header; ++size) {
    ASSERT_TRUE(FailsWith(cut(size), kDataLoss, "truncated")) << size;
  }
}

TEST_F(GgufTest, NamesTheTensorWhoseEntryIsDamaged) {
  const std::string name = "blk.1.attn_v.weight";
  const std::string bytes = Contents(Write(model_));
  const size_t rank = After(bytes, name);
  const size_t width = rank + 4;
  const size_t rows = width + 8;
  const size_t type = rows + 8;
  const size_t offset = type + 4;
  const std::vector<std::pair<std::string, std::string>> cases = {
      {Patched<uint32_t>(bytes, rank, 5), "expected 1 to 4 dimensions"},
      {Patched<uint64_t>(bytes, rows, 0), "a dimension of 0"},
      {Patched<uint64_t>(bytes, rows, uint64_t{1} << 59),
       "2^50 values"},  // The product would wrap to 0.
      {Patched<uint64_t>(bytes, rows, 1 << 30), "truncated"},
      {Patched<uint64_t>(bytes, rows, 17), "overlap"},
      {Patched<uint64_t>(bytes, width, 16), "by its type and shape"},
      {Patched<uint32_t>(bytes, type, 8), "by its type and shape"},
      {Patched<uint32_t>(bytes, type, 12), "a multiple of 256 for Q4_K"},
      {Patched<uint32_t>(bytes, type, 999), "found type 999"},
      {Patched<uint64_t>(bytes, offset, 1), "a multiple of 32"},
      {Patched<uint64_t>(bytes, offset, -32), "an offset inside the file"},
      {Patched<uint64_t>(bytes, offset, 0), "overlap"},
      {Patched(bytes, bytes.find("blk.0.attn_v.weight") + 4, '1'), "is listed twice"},
  };
  for (const auto& [damaged, cause] : cases) {
    const std::string message = Cat(RecordBytes(damaged).message());
    EXPECT_TRUE(Has(message, name));
    EXPECT_TRUE(Has(message, cause));
  }
}

TEST_F(GgufTest, NamesWhatIsWrongWithAHeader) {
  WriteVariants(model_, {{"a", R"("alignment": 64, "keys": {"x.flag": true})"},
                         {"deep", R"("keys": {"x.deep": [[[[[[[[[1]]]]]]]]]})"}});
  const std::string bytes = Contents(Path("a"));
  const size_t tokens = After(bytes, "tokenizer.ggml.tokens");
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "truncated"},
      {"<!DOCTYPE html>", "not a GGUF file"},
      {"\xff\xfe\n\x80", "not a GGUF file"},
      {"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"},
      {Patched<uint32_t>(bytes, 4, 2), "expected little-endian GGUF version 3, found version 2"},
      {Patched<uint32_t>(bytes, 4, 3 << 24), "found a big-endian file"},
      {Patched<uint64_t>(bytes, 8, -1), "at most 65536 tensors"},
      {Patched<uint64_t>(bytes, 16, -1), "at most 65536 keys"},
      {Patched<uint64_t>(bytes, 24, -1), "the first key: truncated"},
      {Patched<uint32_t>(bytes, tokens, 13), R"(tokens": expected a value type below 13)"},
      {Patched<uint64_t>(bytes, tokens + 8, uint64_t{1} << 61), R"(tokens": truncated)"},
      {Patched<uint8_t>(bytes, After(bytes, "x.flag") + 4, 2), "a boolean of 0 or 1"},
      {Patched<uint32_t>(bytes, After(bytes, "general.alignment") + 4, 0), "general.alignment"},
      {Contents(Path("deep")), "arrays nest deeper than 8"},
  };
  for (const auto& [damaged, cause] : cases) {
    Save(Path("bad.gguf"), damaged);
    const std::string message =
        Cat(OpenCheckpoint(FamilyFormats(), Path("bad.gguf")).status().message());
    EXPECT_TRUE(Has(message, "bad.gguf: "));
    EXPECT_TRUE(Has(message, cause));
  }
  // A corrupt count may still fit inside a large file. The file here is sparse, so it takes no
  // disk.
  Save(Path("bad.gguf"), Patched<uint64_t>(bytes, tokens + 8, 1 << 26));
  fs::resize_file(Path("bad.gguf"), 1 << 30);
  EXPECT_TRUE(FailsWith(OpenCheckpoint(FamilyFormats(), Path("bad.gguf")), kInvalid,
                        "the limit of 256 MiB"));
}

TEST_F(GgufTest, CommandsTakeAFile) {
  const std::string path = Write(RandomModel("qwen3", 4, 256));
  const std::string mixed = Quantize(path, "Q4_K_M");
  const auto run = [](const Arguments& arguments, const std::string& model) {
    return RunReprise(Join(arguments, {"--backend", "cpu", "--threads", "1", "--model", model}));
  };
  const std::string plan = run({"inspect"}, mixed).out;
  EXPECT_TRUE(Has(plan, "mlp.down_proj.weight, q4_k or q6_k"));
  // Q4_K_M gives Q6_K to the output matrix (72 rows) and, in two layers, to V (128 rows) and the
  // down projection (256 rows).
  EXPECT_TRUE(Has(plan, "5 q6_k (172.3 KiB)"));
  EXPECT_TRUE(Has(run({"inspect", "--quantize", "Q8_0"}, path).out, "down_proj.weight, q8_0\n"));
  EXPECT_TRUE(Failed(run({"inspect", "--quantize", "q8_0"}, mixed), 1, "quantised already"));
  EXPECT_TRUE(Failed(run({"inspect", "--quantize", "q6_k"}, path), 2, "one of fp8, q8_0, q4_k"));
  EXPECT_EQ(run({"generate", "Hi", "--max-tokens", "4"}, mixed).status, 0);
}

TEST_F(GgufTest, QuantizeLogsItsFallbackOnce) {
  const Outcome outcome = RunReprise({"generate", "Hi", "--max-tokens", "1", "--backend", "cpu",
                                      "--quantize", "q4_k", "--model", Write(model_)});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  const auto is_note = [](const std::string& line) { return line.ends_with("get q8_0"); };
  EXPECT_EQ(std::ranges::count_if(Lines(outcome.err), is_note), 1) << outcome.err;
}

}  // namespace
}  // namespace reprise
