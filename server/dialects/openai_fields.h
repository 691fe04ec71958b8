// What OpenAI's three APIs share, in requests and in responses.
#pragma once

#include <string>

#include "server/dialects/generation.h"
#include "server/dialects/request_json.h"

namespace reprise {

// Reads the conversation of a chat completion: its messages, tools and template options.
void ReadChatInput(const Field& body, Input& input);

// A message's role, as the engine names it.
std::string ReadRole(const Field& message);
// The arguments of an earlier call. A stream may have ended in the middle of them, and clients send
// such a call back. Templates need an object, so it gets one with the member "unfinished".
std::string ReadArguments(const Field& arguments);
// Whether the tool is a function. A tool that OpenAI hosts, such as web_search, is not, and is left
// out. A custom tool is a mistake, because the client expects calls of it.
bool IsFunction(const Field& tool);
// Reads `tool_choice` and `parallel_tool_calls`.
void ReadToolChoice(const Field& body, Generation& generation);
// Reads a response format, whose `schema` is in the object `details`.
void ReadFormat(const Field& format, const Field& details, Generation& generation);

// JSON has no infinity, so a token that cannot occur gets OpenAI's -9999.
JsonText LogprobJson(float logprob);
// A token's text, bytes and score, with those of the likeliest tokens.
JsonText ScoresJson(const TokenScores& scores);

}  // namespace reprise
