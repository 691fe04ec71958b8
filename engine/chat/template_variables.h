// The variables that a request's reasoning_effort and chat_template_kwargs give a chat template.
#pragma once

#include <cstddef>

#include "absl/status/statusor.h"
#include "engine/chat/jinja/value.h"
#include "engine/chat/prompt.h"

namespace reprise {

inline constexpr size_t kMaxReasoningEffortBytes = 64;
inline constexpr size_t kMaxTemplateKwargsBytes = 1 << 20;

// Their strings are the request's, so none becomes a special token. An error is INVALID_ARGUMENT,
// and begins with its field.
absl::StatusOr<jinja::Variables> ReadTemplateVariables(const ChatOptions& options);

}  // namespace reprise
