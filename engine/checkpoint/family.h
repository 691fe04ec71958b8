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

  std::string_view name;  // config.json's model_type.
  Window window;
};

inline constexpr std::array kFamilies = {
    Family{"llama", Family::Window::kNever},
    Family{"mistral", Family::Window::kUnlessNull},
    Family{"qwen2", Family::Window::kIfSwitchedOn},
    Family{"qwen3", Family::Window::kIfSwitchedOn},
};

// An index into kFamilies. The error lists them.
absl::StatusOr<int> FindFamily(const std::string& name);

}  // namespace reprise
