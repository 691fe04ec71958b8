// The state of a reasoning model's thinking block, which grammars and output decoding both need.
#pragma once

namespace reprise {

// Where a prompt leaves the model with respect to its thinking block, such as <think> ... </think>.
enum class ThinkingBlock {
  kNone,     // All the output is text: a raw prompt, or a template that closed the block.
  kMayOpen,  // The model thinks if it begins by opening the block.
  kOpen,     // The template opened the block, so the output begins as reasoning.
};

}  // namespace reprise
