#include "engine/backend/vulkan/recording.h"

#include <algorithm>
#include <span>

#include "engine/backend/vulkan/commands.h"

namespace reprise::vulkan {
namespace {

struct Access {
  Range range;
  bool writes;
};

// Weights never change, and the request's buffers are copied outside the program.
std::vector<Access> AccessesOf(const Site& site, const Op& op) {
  std::vector<Access> accesses;
  if (const Range workspace = site.WorkspaceOf(op); workspace.bytes > 0) {
    accesses.push_back({workspace, true});
  }
  const auto add = [&](std::span<const SlotId> ids, bool writes) {
    for (const SlotId id : ids) {
      const SlotKind kind = site.graph[id].kind;
      if (kind == SlotKind::kHidden || kind == SlotKind::kScratch || kind == SlotKind::kKvPool) {
        accesses.push_back({site.RangeOf(id), writes});
      }
    }
  };
  const Signature signature = SignatureOf(op);
  add(signature.reads, false);
  add(signature.writes, true);
  return accesses;
}

class Recording {
 public:
  Recording(VkCommandBuffer commands, const Device& device, Pipelines& pipelines)
      : commands_(commands), device_(device), pipelines_(pipelines) {}

  absl::Status Add(const Site& site, const Op& op) {
    const std::vector<Access> accesses = AccessesOf(site, op);
    // An op's later stages meet its first in this way too, since each is taken to do all it does.
    for (const Stage& stage : Lower(site, op)) {
      if (std::ranges::any_of(accesses, [&](const Access& next) { return MustWait(next); })) {
        AddBarrier(commands_);
        unordered_.clear();
      }
      unordered_.insert(unordered_.end(), accesses.begin(), accesses.end());
      for (const Dispatch& dispatch : stage) RETURN_IF_ERROR(Add(dispatch));
    }
    return absl::OkStatus();
  }

 private:
  bool MustWait(const Access& next) const {
    return std::ranges::any_of(unordered_, [&](const Access& earlier) {
      return (earlier.writes || next.writes) && earlier.range.Overlaps(next.range);
    });
  }

  absl::Status Add(const Dispatch& dispatch) {
    ASSIGN_OR_RETURN(VkPipeline pipeline, pipelines_.Get(dispatch.variant));
    vkCmdBindPipeline(commands_, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
    Bind(dispatch.buffers);
    vkCmdPushConstants(commands_, pipelines_.layout(), VK_SHADER_STAGE_COMPUTE_BIT, 0,
                       kMaxArgumentBytes, dispatch.arguments.data());
    if (dispatch.grid) {
      vkCmdDispatchIndirect(commands_, dispatch.grid->buffer, dispatch.grid->offset);
    } else {
      const auto [x, y, z] = device_.GridFor(dispatch.workgroups);
      vkCmdDispatch(commands_, x, y, z);
    }
    return absl::OkStatus();
  }

  // Each buffer is bound with its exact range, and never by address, so that synchronisation
  // validation sees every access.
  void Bind(const std::array<Range, kBindings>& buffers) const {
    std::array<VkDescriptorBufferInfo, kBindings> ranges;
    std::array<VkWriteDescriptorSet, kBindings> writes;
    for (uint32_t i = 0; i < kBindings; ++i) {
      const Range& range = buffers[i].buffer != nullptr ? buffers[i] : buffers.front();
      ranges[i] = {range.buffer, static_cast<VkDeviceSize>(range.offset),
                   static_cast<VkDeviceSize>(range.bytes)};
      writes[i] = {.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                   .dstBinding = i,
                   .descriptorCount = 1,
                   .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                   .pBufferInfo = &ranges[i]};
    }
    device_.push_descriptors()(commands_, VK_PIPELINE_BIND_POINT_COMPUTE, pipelines_.layout(), 0,
                               kBindings, writes.data());
  }

  VkCommandBuffer commands_;
  const Device& device_;
  Pipelines& pipelines_;
  std::vector<Access> unordered_;  // Since the last barrier.
};

}  // namespace

absl::Status AddProgram(VkCommandBuffer commands, const Device& device, Pipelines& pipelines,
                        const Program& program, const RequestBuffers& request, Bucket bucket) {
  Recording recording(commands, device, pipelines);
  for (const auto& [graph, bindings] : program.replays) {
    const Site site = {device.card(), program, program.graphs[graph], bindings, request, bucket};
    for (const Op& op : site.graph.ops) RETURN_IF_ERROR(recording.Add(site, op));
  }
  return absl::OkStatus();
}

}  // namespace reprise::vulkan
