// A compute pipeline for each shader and choice of specialisation constants, compiled on first use.
#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "engine/backend/vulkan/device.h"
#include "engine/backend/vulkan/pipeline_cache.h"
#include "engine/base/mutex.h"
#include "kernels/vulkan/shaders.h"

namespace reprise::vulkan {

// The host's side of PUSH_CONSTANTS in kernels/vulkan/common.glsl.
struct PushConstants {
  uint32_t first_workgroup = 0;
  std::array<std::byte, 80> arguments = {};
};

// A shader with values for its specialisation constants.
struct Variant {
  Shader shader;
  std::array<uint32_t, 16> constants = {};  // By constant_id.
  uint32_t lanes = 1;  // kLanes of common.glsl, from Features::LanesFor. It has the next id.

  // Sets the constants of fragments.glsl.
  void SetFragments(FragmentShape shape) {
    constants[13] = shape.rows;
    constants[14] = shape.columns;
    constants[15] = shape.depth;
  }

  auto operator<=>(const Variant&) const = default;
};

// Thread-safe.
class Pipelines {
 public:
  static absl::StatusOr<std::unique_ptr<Pipelines>> Create(const Device& device,
                                                           const std::string& cache_folder);
  ~Pipelines() { Save(); }

  // The layout that every pipeline has: kBindings storage buffers as push descriptors, and
  // PushConstants.
  VkPipelineLayout layout() const { return layout_.get(); }

  absl::StatusOr<VkPipeline> Get(const Variant& variant);

  // Writes the compiled pipelines to the cache file, for the next run.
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

  Mutex mutex_;
  PipelineCacheFile file_ ABSL_GUARDED_BY(mutex_);
  std::map<Variant, Owned<VkPipeline>> pipelines_ ABSL_GUARDED_BY(mutex_);
  size_t saved_pipelines_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace reprise::vulkan
