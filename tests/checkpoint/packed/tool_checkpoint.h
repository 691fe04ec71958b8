// A checkpoint of tests/models/quantized, which a format's own tool wrote, as a copy to be edited.
#pragma once

#include <cstring>
#include <filesystem>
#include <string>

#include "engine/base/status.h"
#include "engine/models/families.h"
#include "engine/models/recorded_model.h"
#include "nlohmann/json.hpp"
#include "tests/support/model_folder.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace reprise {

inline std::filesystem::path ToolFolder(const std::string& name) {
  return SourcePath("tests/models/quantized/" + name);
}

class ToolCheckpoint {
 public:
  explicit ToolCheckpoint(const std::string& name)
      : config(nlohmann::json::parse(Contents(ToolFolder(name) / "config.json"))) {
    const std::string file = Contents(ToolFolder(name) / "model.safetensors");
    uint64_t length = 0;
    std::memcpy(&length, file.data(), sizeof length);
    header = nlohmann::json::parse(file.substr(sizeof length, length));
    data_ = file.substr(sizeof length + length);
  }

  // Overwrites value `index` of a tensor whose values have the size of T.
  template <typename T>
  void Set(const std::string& tensor, size_t index, T value) {
    std::memcpy(&At(tensor, index * sizeof value), &value, sizeof value);
  }
  char& At(const std::string& tensor, size_t byte) {
    return data_.at(header.at(tensor).at("data_offsets").at(0).get<size_t>() + byte);
  }

  absl::StatusOr<Checkpoint> Open() {
    Save();
    return OpenCheckpoint(FamilyFormats(), folder.path().string());
  }

  // What a download checks before it fetches any weight.
  absl::Status CheckHeaders() {
    const std::string start = Save();
    const std::vector<FileStart> files = {
        {"weights", start, std::ssize(start) + std::ssize(data_)}};
    ASSIGN_OR_RETURN(const Checkpoint checkpoint,
                     OpenFolderFromHeaders(FamilyFormats(), folder.path(), files));
    return RecordModel(checkpoint, 1).status();
  }

  absl::Status ReadAll() {
    ASSIGN_OR_RETURN(const Checkpoint checkpoint, Open());
    return ReadAll(checkpoint);
  }
  static absl::Status ReadAll(const Checkpoint& checkpoint) {
    ASSIGN_OR_RETURN(const RecordedModel model, RecordModel(checkpoint, 1));
    for (const auto& [name, weight] : model.weights) {
      std::vector<std::byte> bytes(weight.source.bytes());
      RETURN_IF_ERROR(weight.source.read(0, weight.source.shape.rows, bytes.data()));
    }
    return absl::OkStatus();
  }

  nlohmann::json config;
  nlohmann::json header;
  const ModelFolder folder{""};

 private:
  // Returns the start of the weights' file, up to the end of its header.
  std::string Save() const {
    std::string start = header.dump();
    const uint64_t length = start.size();
    start.insert(0, reinterpret_cast<const char*>(&length), sizeof length);
    folder.Save("config.json", config.dump());
    folder.Save("model.safetensors", start + data_);
    return start;
  }

  std::string data_;
};

}  // namespace reprise
