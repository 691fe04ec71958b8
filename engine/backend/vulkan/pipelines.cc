#include "engine/backend/vulkan/pipelines.h"

#include <algorithm>
#include <utility>

namespace reprise::vulkan {
namespace {

constexpr char kCompiling[] = "compiling a shader";

}  // namespace

absl::StatusOr<std::unique_ptr<Pipelines>> Pipelines::Create(const Device& device,
                                                             const std::string& cache_folder) {
  std::unique_ptr<Pipelines> pipelines(new Pipelines(device, cache_folder));
  RETURN_IF_ERROR(pipelines->MakeLayout());
  RETURN_IF_ERROR(pipelines->LoadCache());
  return pipelines;
}

absl::Status Pipelines::MakeLayout() {
  std::array<VkDescriptorSetLayoutBinding, kBindings> buffers;
  for (uint32_t i = 0; i < kBindings; ++i) {
    buffers[i] = {i, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT};
  }
  ASSIGN_OR_RETURN(bindings_,
                   device_.Make(vkCreateDescriptorSetLayout, vkDestroyDescriptorSetLayout,
                                {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                 .flags = VK_DESCRIPTOR_SET_LAYOUT_CREATE_PUSH_DESCRIPTOR_BIT_KHR,
                                 .bindingCount = kBindings,
                                 .pBindings = buffers.data()},
                                kCompiling));
  VkDescriptorSetLayout set = bindings_.get();
  const VkPushConstantRange arguments = {VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(PushConstants)};
  ASSIGN_OR_RETURN(layout_, device_.Make(vkCreatePipelineLayout, vkDestroyPipelineLayout,
                                         {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                          .setLayoutCount = 1,
                                          .pSetLayouts = &set,
                                          .pushConstantRangeCount = 1,
                                          .pPushConstantRanges = &arguments},
                                         kCompiling));
  return absl::OkStatus();
}

absl::Status Pipelines::LoadCache() {
  const MutexLock lock(mutex_);
  const std::string data = file_.Load();
  ASSIGN_OR_RETURN(cache_, device_.Make(vkCreatePipelineCache, vkDestroyPipelineCache,
                                        {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                         .initialDataSize = data.size(),
                                         .pInitialData = data.data()},
                                        kCompiling));
  return absl::OkStatus();
}

absl::StatusOr<VkPipeline> Pipelines::Get(const Variant& variant) {
  const MutexLock lock(mutex_);
  Owned<VkPipeline>& pipeline = pipelines_[variant];
  if (pipeline == nullptr) {
    ASSIGN_OR_RETURN(pipeline, Compile(variant));
  }
  return pipeline.get();
}

absl::StatusOr<Owned<VkPipeline>> Pipelines::Compile(const Variant& variant) const {
  const std::span<const uint32_t> code = CodeOf(variant.shader);
  ASSIGN_OR_RETURN(const Owned<VkShaderModule> module,
                   device_.Make(vkCreateShaderModule, vkDestroyShaderModule,
                                {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                 .codeSize = code.size_bytes(),
                                 .pCode = code.data()},
                                kCompiling));
  std::array<uint32_t, Variant().constants.size() + 1> values;
  *std::ranges::copy(variant.constants, values.begin()).out = variant.lanes;
  std::array<VkSpecializationMapEntry, values.size()> entries;
  for (uint32_t i = 0; i < entries.size(); ++i) {
    entries[i] = {i, static_cast<uint32_t>(i * sizeof(uint32_t)), sizeof(uint32_t)};
  }
  const VkSpecializationInfo constants = {entries.size(), entries.data(), sizeof values,
                                          values.data()};
  const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo size = {
      VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO, nullptr,
      variant.lanes};
  const bool uses_subgroups = variant.lanes > 1;
  const bool asks_for_size = uses_subgroups && device_.card().features.max_sized_subgroups;
  const VkPipelineShaderStageCreateFlags full_subgroups =
      VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  const VkComputePipelineCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .pNext = asks_for_size ? &size : nullptr,
                .flags = uses_subgroups ? full_subgroups : 0,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = module.get(),
                .pName = "main",
                .pSpecializationInfo = &constants},
      .layout = layout()};
  VkPipeline pipeline = nullptr;
  RETURN_IF_ERROR(
      Check(vkCreateComputePipelines(device_.handle(), cache_.get(), 1, &info, nullptr, &pipeline),
            kCompiling));
  return Owned<VkPipeline>(pipeline, {device_.handle(), vkDestroyPipeline});
}

void Pipelines::Save() {
  const MutexLock lock(mutex_);
  if (std::exchange(saved_pipelines_, pipelines_.size()) == pipelines_.size()) return;
  size_t size = 0;
  if (vkGetPipelineCacheData(device_.handle(), cache_.get(), &size, nullptr) != VK_SUCCESS) return;
  std::string data(size, '\0');
  if (vkGetPipelineCacheData(device_.handle(), cache_.get(), &size, data.data()) != VK_SUCCESS) {
    return;
  }
  file_.Save({data.data(), size});
}

}  // namespace reprise::vulkan
