// The dispatches of RoPE, the KV write and attention.
#pragma once

#include "engine/backend/vulkan/dispatch.h"
#include "engine/backend/vulkan/replay_context.h"

namespace reprise::vulkan {

Dispatch LowerHeads(const ReplayContext& context, const op::Rope& op);
Dispatch LowerHeads(const ReplayContext& context, const op::KvWrite& op);
Dispatch LowerHeads(const ReplayContext& context, const op::FusedRopeKvWrite& op);

Variant AttentionVariant(const Card& card, uint head_size, bool is_fp8);

// `workspace` gets the partials.
Stages LowerAttention(const ReplayContext& context, const op::Attention& op,
                      const Range& workspace);

}  // namespace reprise::vulkan
