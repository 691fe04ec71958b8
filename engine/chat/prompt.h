// What a request gives the model to read, before and after it is tokenized, and what it asks of the
// answer. A field means what the field of that name means in proto/reprise/v1/inference.proto.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/tokenizer/thinking_block.h"

namespace reprise {

// In these three, every string is plain text: the name of an added token stays text in it.
struct Tool {
  std::string name;
  std::string description;
  std::string parameters;  // A JSON Schema. Empty for a tool that takes no arguments.
  bool strict = false;
};

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // A JSON object. Empty stands for {} in a request.
  std::vector<std::string> unchecked;

  bool operator==(const ToolCall&) const = default;
};

struct ChatMessage {
  std::string role;
  std::string content;
  std::string reasoning;  // The assistant's earlier thinking.
  std::vector<ToolCall> tool_calls;
  std::string tool_call_id;
};

enum class ToolChoice { kAuto, kNone, kRequired };

// A view of the fields that limit what the model may answer. Nothing keeps it past a call.
struct AnswerRules {
  std::string_view json_schema;
  std::span<const Tool> tools;
  ToolChoice tool_choice = ToolChoice::kAuto;
  std::string_view tool_name;
};

struct ToolFormat;

struct Prompt {
  std::vector<int32_t> tokens;
  ThinkingBlock thinking = ThinkingBlock::kNone;
  // SentencePiece puts a space before a text, and a chat's answer is a text of its own. The answer
  // to a raw prompt goes on from it, so there the space is part of the output.
  bool strips_first_space = false;
  // These two are set for a chat with tools. The codec owns the first.
  const ToolFormat* tool_format = nullptr;
  uint64_t conversation = 0;  // A digest of the messages, from which new calls get their ids.
};

}  // namespace reprise
