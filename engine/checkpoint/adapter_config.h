// The settings in a PEFT adapter's adapter_config.json.
#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace reprise {

class AdapterConfig {
 public:
  struct ModuleSettings {
    int rank;
    float scale;
  };

  // A setting that would change the model's logits, and that Reprise does not implement, is an
  // error.
  static absl::StatusOr<AdapterConfig> Read(const std::filesystem::path& folder);

  // `module` is named as in the model that PEFT wrapped, such as "model.layers.0.mlp.up_proj".
  absl::StatusOr<ModuleSettings> SettingsOf(const std::string& module) const;

 private:
  // The first pattern that matches the end of a module's name gives the value.
  struct ByPattern {
    absl::StatusOr<double> For(const std::string& module) const;

    std::vector<std::pair<std::string, double>> patterns;
    double otherwise = 0;
  };

  ByPattern ranks_, alphas_;
  bool is_rank_stabilized_ = false;
};

}  // namespace reprise
