// A pipeline for each shader and choice of its constants, compiled when it is first asked for.
#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "engine/backend/vulkan/device.h"
#include "engine/backend/vulkan/pipeline_cache.h"
#include "kernels/vulkan/shaders.h"

namespace reprise::vulkan {

// What PUSH_CONSTANTS declares in a shader.
struct PushConstants {
  uint32_t first_workgroup = 0;
  std::array<std::byte, 60> arguments = {};
};

struct Variant {
  Shader shader;
  std::array<uint32_t, 6> constants = {};  // By constant_id.

  auto operator<=>(const Variant&) const = default;
};

// Several threads may use it at once.
class Pipelines {
 public:
  static absl::StatusOr<std::unique_ptr<Pipelines>> Create(const Device& device,
                                                           const std::string& cache_folder);
  ~Pipelines() { Save(); }

  // Of them all: kBindings storage buffers, which are pushed, and PushConstants.
  VkPipelineLayout layout() const { return layout_.get(); }

  absl::StatusOr<VkPipeline> Get(const Variant& variant);

  // Keeps what has been compiled for the next run.
  void Save();

 private:
  Pipelines(const Device& device, const std::string& cache_folder)
      : device_(device), file_(cache_folder, device.card()) {}

  absl::Status MakeLayout();
  absl::Status LoadCache();
  absl::StatusOr<Owned<VkPipeline>> Compile(const Variant& variant) const;

  const Device& device_;
  Owned<VkDescriptorSetLayout> bindings_;
  Owned<VkPipelineLayout> layout_;
  Owned<VkPipelineCache> cache_;

  std::mutex mutex_;  // Guards the rest.
  PipelineCacheFile file_;
  std::map<Variant, Owned<VkPipeline>> pipelines_;
  size_t saved_pipelines_ = 0;
};

}  // namespace reprise::vulkan
