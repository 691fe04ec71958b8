// What a request gives the model to read, before and after it is tokenized.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace reprise {

// Every string is plain text: the name of an added token stays text in it.
struct ChatMessage {
  std::string role;
  std::string content;
  std::string reasoning;  // The assistant's earlier thinking.
};

// Where a prompt leaves the model with respect to its <think> ... </think> block.
enum class ThinkingBlock {
  kNone,     // All the output is text: a raw prompt, or a template that closed the block.
  kMayOpen,  // The model thinks if it begins by opening the block.
  kOpen,     // The template opened the block, so the output begins as reasoning.
};

struct Prompt {
  std::vector<int32_t> tokens;
  ThinkingBlock thinking = ThinkingBlock::kNone;
  // SentencePiece puts a space before a text, and a chat's answer is a text of its own. The answer
  // to a raw prompt goes on from it, so there the space is part of the output.
  bool strips_first_space = false;
};

}  // namespace reprise
