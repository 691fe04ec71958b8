#include "tests/support/model_folder.h"

#include <cstdlib>
#include <fstream>

#include "engine/base/check.h"
#include "engine/base/status.h"
#include "engine/models/rope.h"

namespace reprise {

std::string SafetensorsOf(const RecordedModel& model) {
  std::string header;
  std::string data;
  for (const auto& [name, weight] : model.weights) {
    const WeightSource& source = weight.source;
    if (name == kRopeFrequencies) continue;
    const size_t start = data.size();
    data.resize(start + source.bytes());
    REPRISE_CHECK(
        source.read(0, source.shape.rows, reinterpret_cast<std::byte*>(&data[start])).ok());
    header += Cat(header.empty() ? "{\"" : ", \"", name, R"(": {"dtype": "BF16", "shape": [)",
                  source.shape.rows > 1 ? Cat(source.shape.rows, ", ") : "", source.shape.width,
                  R"(], "data_offsets": [)", start, ", ", data.size(), "]}");
  }
  header += "}";
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

ModelFolder::ModelFolder(std::string_view config_json) {
  std::string name = std::filesystem::temp_directory_path() / "reprise model XXXXXX";
  REPRISE_CHECK(mkdtemp(name.data()) != nullptr);
  path_ = name;
  Save("config.json", config_json);
}

ModelFolder::~ModelFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

void ModelFolder::Save(std::string_view file, std::string_view contents) const {
  std::ofstream(path_ / file, std::ios::binary) << contents;
}

}  // namespace reprise
