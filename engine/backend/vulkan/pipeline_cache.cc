#include "engine/backend/vulkan/pipeline_cache.h"

#include <functional>
#include <system_error>

#include "absl/strings/escaping.h"
#include "engine/backend/gpu/cache_file.h"
#include "engine/base/file.h"
#include "engine/base/status.h"
#include "kernels/sampling.h"
#include "kernels/vulkan/shaders.h"
#include "spdlog/spdlog.h"

namespace reprise::vulkan {
namespace {

constexpr size_t kChecksumDigits = 16;

// The checksum that starts the file. It covers the shaders too, so that the pipelines of old builds
// are dropped and do not pile up.
std::string ChecksumOf(std::string_view data) {
  const std::hash<std::string_view> hash;
  uint64_t sum = hash(data);
  for (int i = 0; i < kShaderCount; ++i) {
    const std::span<const uint32_t> code = CodeOf(Shader{i});
    sum = MixBits(sum) ^ hash({reinterpret_cast<const char*>(code.data()), code.size_bytes()});
  }
  return absl::StrCat(absl::Hex(sum, absl::kZeroPad16));
}

}  // namespace

PipelineCacheFile::PipelineCacheFile(const std::string& folder, const Card& card) {
  if (folder.empty()) return;
  const VkPhysicalDeviceProperties& properties = card.properties;
  const std::string driver = absl::BytesToHexString(
      {reinterpret_cast<const char*>(properties.pipelineCacheUUID), VK_UUID_SIZE});
  path_ = std::filesystem::path(folder) / Cat("vulkan-", absl::Hex(properties.vendorID), "-",
                                              absl::Hex(properties.deviceID), "-", driver);
}

std::string PipelineCacheFile::Load() {
  const std::string contents = ReadFile(path_).value_or("");
  if (contents.size() < kChecksumDigits) return "";
  std::string data = contents.substr(kChecksumDigits);
  const std::string checksum = ChecksumOf(data);
  if (!contents.starts_with(checksum)) return "";
  saved_checksum_ = checksum;
  return data;
}

void PipelineCacheFile::Save(std::string_view data) {
  if (path_.empty()) return;
  const std::string checksum = ChecksumOf(data);
  if (checksum == saved_checksum_) return;
  saved_checksum_ = checksum;
  if (const std::error_code error = ReplaceFile(path_, Cat(checksum, data))) {
    spdlog::warn("cannot write {} ({}), so the next start will compile its shaders again",
                 path_.string(), error.message());
    path_.clear();
  }
}

}  // namespace reprise::vulkan
