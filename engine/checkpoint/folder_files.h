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
    "adapter_config.json: expected a whole model, found a PEFT adapter, which Reprise cannot "
    "apply; merge it into its base model with PEFT's merge_and_unload, or use the base model alone";

}  // namespace reprise
