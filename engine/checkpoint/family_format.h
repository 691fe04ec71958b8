// The families of models that Reprise runs. engine/models has a layer for each.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace reprise {

struct Family {
  // When config.json's sliding_window counts.
  enum class Window {
    kNever,
    kUnlessNull,
    kIfSwitchedOn,  // By use_sliding_window, from layer max_window_layers on.
  };

  // How llama.cpp's converter writes it.
  enum class Gguf {
    kAsLlama,
    kPlain,             // Under its own name, as general.architecture.
    kPairsInterleaved,  // Likewise, and the rows of Q or K that RoPE turns together are neighbours.
  };

  std::string_view name;  // config.json's model_type.
  Window window;
  Gguf gguf;
};

inline constexpr std::array kFamilies = {
    Family{"llama", Family::Window::kNever, Family::Gguf::kPairsInterleaved},
    Family{"mistral", Family::Window::kUnlessNull, Family::Gguf::kAsLlama},
    Family{"qwen2", Family::Window::kIfSwitchedOn, Family::Gguf::kPlain},
    Family{"qwen3", Family::Window::kIfSwitchedOn, Family::Gguf::kPlain},
};

// An index into kFamilies. The error lists them.
absl::StatusOr<int> FindFamily(const std::string& name);

}  // namespace reprise
