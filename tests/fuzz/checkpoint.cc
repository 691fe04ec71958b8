// Input: the files of a Hugging Face folder, namely config.json, generation_config.json, the index
// of shards, and the header of a safetensors file.
//
// Properties: an error names a file, and every weight of an accepted folder can be read.
#include "engine/checkpoint/checkpoint.h"

#include "absl/strings/str_join.h"
#include "engine/base/check.h"
#include "engine/base/status.h"
#include "engine/models/families.h"
#include "tests/fuzz/mutators.h"
#include "tests/fuzz/properties.h"
#include "tests/fuzz/target.h"

namespace reprise::fuzz {
namespace {

constexpr int kWidth = 4;  // The width of every tensor, and the height of every matrix.
constexpr int kDataBytes = 32 << 10;
constexpr char kGenerationConfig[] =
    R"({"do_sample":true,"temperature":0.5,"top_k":2,"top_p":0.9,"eos_token_id":3})";

std::string Header() {
  std::string header = R"({"__metadata__":{"format":"pt"})";
  int offset = 0;
  const auto add = [&](const std::string& module, bool is_matrix) {
    const int end = offset + 2 * kWidth * (is_matrix ? kWidth : 1);
    header +=
        Cat(",\"model.", module, R"(.weight":{"dtype":"BF16","shape":[)", kWidth,
            is_matrix ? Cat(",", kWidth) : "", R"(],"data_offsets":[)", offset, ",", end, "]}");
    offset = end;
  };
  add("embed_tokens", true);
  add("norm", false);
  for (const char* norm : {"input", "post_attention"})
    add(Cat("layers.0.", norm, "_layernorm"), false);
  for (const char* part : {"q", "k", "v", "o"})
    add(Cat("layers.0.self_attn.", part, "_proj"), true);
  for (const char* part : {"gate", "up", "down"}) add(Cat("layers.0.mlp.", part, "_proj"), true);
  return header + "}";
}

// A model of width 64, with a matrix in each packed format.
std::string PackedSeed(const char* quantization, bool is_awq) {
  std::vector<std::string> entries;
  int offset = 0;
  const auto add = [&](const std::string& name, const char* type, const char* shape, int bytes) {
    entries.push_back(Cat("\"model.", name, R"(":{"dtype":")", type, R"(","shape":[)", shape,
                          R"(],"data_offsets":[)", offset, ",", offset + bytes, "]}"));
    offset += bytes;
  };
  add("embed_tokens.weight", "BF16", "4,64", 512);
  for (const char* norm : {"norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"})
    add(Cat(norm, ".weight"), "BF16", "64", 128);
  for (const char* part : {"q", "k", "v", "o"}) {
    const std::string module = Cat("layers.0.self_attn.", part, "_proj.");
    add(module + "qweight", "I32", is_awq ? "64,8" : "8,64", 2048);
    add(module + "qzeros", "I32", "2,8", 64);
    add(module + "scales", "F16", "2,64", 256);
  }
  add("layers.0.mlp.gate_proj.weight", "F8_E4M3", "64,64", 4096);
  add("layers.0.mlp.gate_proj.weight_scale", "F32", "64,1", 256);
  add("layers.0.mlp.up_proj.weight_packed", "I32", "64,8", 2048);
  add("layers.0.mlp.up_proj.weight_scale", "BF16", "64,2", 256);
  add("layers.0.mlp.up_proj.weight_zero_point", "I32", "8,2", 64);
  add("layers.0.mlp.down_proj.weight_packed", "U8", "64,32", 2048);
  add("layers.0.mlp.down_proj.weight_scale", "F8_E4M3", "64,4", 256);
  add("layers.0.mlp.down_proj.weight_global_scale", "F32", "1", 4);
  return Cat(R"({"model_type":"llama","num_hidden_layers":1,"hidden_size":64,"vocab_size":4,)",
             R"("intermediate_size":64,"num_attention_heads":1,"max_position_embeddings":64,)",
             R"("tie_word_embeddings":true,"quantization_config":{"bits":4,"group_size":32,)",
             quantization, "}}", kSeparator, kGenerationConfig, kSeparator, kSeparator, "{",
             absl::StrJoin(entries, ","), "}");
}

std::vector<std::string> Seeds() {
  const auto seed = [](const char* settings, const char* index) {
    return Cat("{", settings, R"(,"hidden_act":"silu","rms_norm_eps":1e-6,"num_hidden_layers":1,)",
               R"("hidden_size":4,"intermediate_size":4,"num_attention_heads":1,"vocab_size":4,)",
               R"("num_key_value_heads":1,"head_dim":4,"max_position_embeddings":64,)",
               R"("tie_word_embeddings":true,"eos_token_id":[1,2]})", kSeparator, kGenerationConfig,
               kSeparator, index, kSeparator, Header());
  };
  return {
      seed(R"("model_type":"llama","rope_theta":1e4,"attention_bias":false,"mlp_bias":false)", ""),
      seed(R"("model_type":"llama","rope_parameters":{"rope_type":"llama3","rope_theta":5e5,)"
           R"("factor":8,"low_freq_factor":1,"high_freq_factor":4,)"
           R"("original_max_position_embeddings":16})",
           R"({"weight_map":{"model.norm.weight":"shard"}})"),
      PackedSeed(R"("quant_method":"awq","version":"gemm")", /*is_awq=*/true),
      PackedSeed(R"("quant_method":"gptq","dynamic":{"a":{"group_size":-1}})", /*is_awq=*/false),
  };
}

bool Run(std::string_view input) {
  const std::vector<std::string> parts = SplitInput(input, 4);
  // A part that starts like a JSON header gets a length before it and data after it. Any other part
  // is used as the whole file.
  std::string tensors = parts[3];
  if (const uint64_t length = tensors.size(); tensors.starts_with('{')) {
    tensors.insert(0, reinterpret_cast<const char*>(&length), sizeof length).append(kDataBytes, 1);
  }
  const std::filesystem::path& folder = ScratchFolder();
  WriteOrRemove(folder / "config.json", parts[0]);
  WriteOrRemove(folder / "generation_config.json", parts[1]);
  WriteOrRemove(folder / "model.safetensors.index.json", parts[2]);
  WriteOrRemove(folder / "model.safetensors", parts[2].empty() ? tensors : "");
  WriteOrRemove(folder / "shard", tensors);

  const absl::StatusOr<Checkpoint> checkpoint = OpenCheckpoint(FamilyFormats(), folder.string());
  REPRISE_CHECK(checkpoint.ok() ||
                checkpoint.status().message().find(folder.string()) != std::string::npos);
  return checkpoint.ok() && CheckWeightsAreReadable(*checkpoint);
}

// Edits one of the files. Picking among all members would mostly hit the tensors' header, which
// hardly any change leaves valid.
void Edit(std::string& input, const std::string& donor, std::mt19937& random) {
  std::vector<std::string> parts = SplitInput(input, 4);
  const size_t file = random() % parts.size();
  if (!parts[file].empty()) EditJson(parts[file], SplitInput(donor, 4)[file], random);
  input = absl::StrJoin(parts, kSeparator);
}

}  // namespace

const Target kCheckpoint = {"checkpoint", Seeds, Run, Edit};

}  // namespace reprise::fuzz
