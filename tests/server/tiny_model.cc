#include "tests/server/tiny_model.h"

#include "engine/base/status.h"
#include "engine/models/recorded_model.h"
#include "tests/engine/harness.h"
#include "tests/support/model_folder.h"

namespace reprise {
namespace {

std::string ConfigJson(const ModelConfig& config) {
  return Cat(R"({"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3", )",
             R"("hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 10000, )",
             R"("tie_word_embeddings": false, "num_hidden_layers": )", config.layers,
             R"(, "hidden_size": )", config.hidden_size, R"(, "intermediate_size": )",
             config.mlp_size, R"(, "num_attention_heads": )", config.query_heads,
             R"(, "num_key_value_heads": )", config.kv_heads, R"(, "head_dim": )", config.head_size,
             R"(, "vocab_size": )", config.embedding_rows, R"(, "max_position_embeddings": )",
             kTinyModelContext, "}");
}

}  // namespace

Files TinyModelFiles() {
  const Checkpoint checkpoint = TinyCheckpoint();
  const ByteTokenizerFolder tokenizer;
  return {
      {"config.json", ConfigJson(checkpoint.config)},
      {"generation_config.json", R"({"do_sample": true, "temperature": 0.5, "top_k": 40})"},
      {"model.safetensors",
       SafetensorsOf(*RecordModel(checkpoint, ByteTokenizerFolder::kVocabulary))},
      {"tokenizer.json", Contents(tokenizer.path() / "tokenizer.json")},
      {"tokenizer_config.json", Contents(tokenizer.path() / "tokenizer_config.json")},
      {"chat_template.jinja",
       "{% for message in messages %}{{ message.content }}{% endfor %}>"
       "{% if enable_thinking is defined and enable_thinking %}<think>{% endif %}"},
  };
}

std::string SaveFiles(const std::filesystem::path& folder, const Files& files) {
  for (const auto& [name, contents] : files) Save(folder / name, contents);
  return folder;
}

}  // namespace reprise
