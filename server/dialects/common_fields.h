// The fields that mean the same in every dialect, with those that vLLM and llama-server add.
#pragma once

#include <string>

#include "server/dialects/generation.h"
#include "server/dialects/request_json.h"

namespace reprise {

// Starts a Generation from `stream`, the sampling fields and vLLM's kinds of structured output.
Generation ReadCommonFields(const Field& body);

// Each of the next three does nothing if its field is unset.
void ReadMaxTokens(const Field& field, Generation& generation);
void ReadStop(const Field& field, Generation& generation);
void ReadSchema(const Field& field, Generation& generation);
// A prompt is a string or a list of token ids, and a batch is a list of up to `limit` prompts.
void ReadPrompts(const Field& field, size_t limit, Generation& generation);
// Asks for any JSON object, unless the request has a schema already.
void RequireJsonObject(Request& request);

// Reads `chat_template_kwargs`, and `effort`, which also turns thinking on, or off with "none".
void ReadTemplateOptions(const Field& body, const Field& effort, Input& input);

// A message's content: a string, or a list of parts, whose texts are joined by line breaks.
std::string ReadContent(const Field& content);
// The text of one part. Any other kind, such as an image, is a mistake.
std::string ReadTextPart(const Field& part);
// Adds `more` to `text`, on a new line unless either is empty.
void AppendLine(std::string& text, const std::string& more);

// Reads an object that has a function's name, description and `strict`.
Tool ReadFunction(const Field& function, const Field& parameters);

}  // namespace reprise
