// The names that a text model's tensors have when it is saved as a whole of its own.
#pragma once

#include <optional>
#include <string>

#include "engine/checkpoint/stored_tensors.h"

namespace reprise {

// transformers also saves a text model inside one with a vision tower, under either of two
// prefixes, and as a bare decoder, whose names lack "model.".
class TextModelNames {
 public:
  explicit TextModelNames(const TensorTable& tensors);

  // Empty for a tower's tensor.
  std::optional<std::string> operator()(const std::string& stored_name) const;

 private:
  bool has_towers_;
};

}  // namespace reprise
