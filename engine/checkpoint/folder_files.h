// The names of the files in a Hugging Face folder, for the code that opens, downloads or hashes
// them. engine/tokenizer/tokenizer_file_names.h has the tokenizer's.
#pragma once

#include <array>

namespace reprise {

inline constexpr char kConfigFile[] = "config.json";
inline constexpr char kGenerationConfigFile[] = "generation_config.json";
inline constexpr char kModelOptFile[] = "hf_quant_config.json";
inline constexpr char kWeightsFile[] = "model.safetensors";
inline constexpr char kShardIndexFile[] = "model.safetensors.index.json";

// A PEFT adapter is its configuration and one of kAdapterWeightsFiles.
inline constexpr char kAdapterConfigFile[] = "adapter_config.json";
inline constexpr std::array kAdapterWeightsFiles = {"adapter_model.safetensors",
                                                    "adapter_model.bin"};
inline constexpr char kAdapterRefusal[] =
    "adapter_config.json: expected a whole model, found a PEFT adapter; serve its base model from "
    "a folder of its own, and add the adapter with --lora NAME=PATH";

// sentence-transformers' files, which say how a text becomes an embedding.
inline constexpr char kModulesFile[] = "modules.json";
inline constexpr char kPoolingFile[] = "1_Pooling/config.json";
inline constexpr char kEncoderFile[] = "sentence_bert_config.json";
inline constexpr char kPromptsFile[] = "config_sentence_transformers.json";
inline constexpr std::array kEmbeddingFiles = {kModulesFile, kPoolingFile, kEncoderFile,
                                               kPromptsFile};

}  // namespace reprise
