// Writing a model as Hugging Face stores it.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "engine/models/recorded_model.h"

namespace reprise {

// The bytes of a safetensors file with the weights of a model in BF16.
std::string SafetensorsOf(const RecordedModel& model);

// A temporary folder that starts with a config.json.
class ModelFolder {
 public:
  explicit ModelFolder(std::string_view config_json);
  ModelFolder(const ModelFolder&) = delete;
  ~ModelFolder();

  const std::filesystem::path& path() const { return path_; }
  void Save(std::string_view file, std::string_view contents) const;

 private:
  std::filesystem::path path_;
};

}  // namespace reprise
