// Says which input of a batch an error of the engine's is about.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "engine/base/status.h"
#include "engine/errors.h"

namespace reprise {

// If `status` is about a request's prompt, the result is about `list`[`index`] instead.
inline absl::Status AboutInput(const absl::Status& status, std::string_view list, size_t index) {
  const std::string field = FieldOf(status);
  const std::string name = field.substr(0, field.find('['));
  const std::string message(status.message());
  if ((name != "prompt" && name != "prompt_token_ids") || !message.starts_with(name)) return status;
  return FieldError(ReasonOf(status).value(),
                    Cat(list, "[", index, "]", message.substr(name.size())));
}

}  // namespace reprise
