// How a model turns a text into an embedding.
#pragma once

#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace reprise {

// What is kept of the rows that the last norm gives for a text's tokens.
enum class Pooling {
  kFirst,
  kMax,
  kMean,
  kSumOverRoot,   // The sum, divided by the square root of the number of tokens.
  kWeightedMean,  // Token i has the weight i + 1.
  kLast,
};

struct EmbeddingConfig {
  std::vector<Pooling> poolings;  // Their results lie side by side.
  bool normalizes = false;        // To a length of 1.
  int max_tokens = std::numeric_limits<int>::max();
  // Whether a text is a user's message in the chat template, and a prompt a system message.
  // Otherwise the prompt comes just before the text.
  bool uses_chat_template = false;
  bool pools_prompt = true;
  std::map<std::string, std::string> prompts;  // By name, such as "query".
  std::string default_prompt;                  // The text.
  std::optional<int> dimensions;               // For a request that asks for no other number.
};

}  // namespace reprise
