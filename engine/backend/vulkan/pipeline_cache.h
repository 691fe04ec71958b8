// Keeps a driver's compiled pipelines between runs, in a file for each card and driver. Nothing
// that goes wrong with the file is an error: it only costs the time to compile again.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "engine/backend/vulkan/card.h"

namespace reprise::vulkan {

class PipelineCacheFile {
 public:
  // With no folder, nothing is kept.
  PipelineCacheFile(const std::string& folder, const Card& card);

  // Returns nothing unless the file is intact and was made from these shaders, because drivers do
  // not validate the data.
  std::string Load();
  // Replaces the file atomically, so that processes can share it.
  void Save(std::string_view data);

 private:
  std::filesystem::path path_;
  std::string saved_checksum_;
};

}  // namespace reprise::vulkan
