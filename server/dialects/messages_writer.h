// Anthropic's /v1/messages: writing the response.
#pragma once

#include <memory>
#include <string>

#include "server/dialects/generation.h"

namespace reprise {

// Without `shows_thinking`, thinking blocks have no text.
std::unique_ptr<ResponseWriter> NewMessagesWriter(bool stream, std::string model,
                                                  bool shows_thinking);

}  // namespace reprise
