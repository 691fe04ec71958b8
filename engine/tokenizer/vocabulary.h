// What each token stands for.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace reprise {

// What a reasoning model writes around its thinking.
struct ThinkingMarks {
  std::string_view open;
  std::string_view close;
};

// The commonest first.
inline constexpr auto kThinkingMarks = std::to_array<ThinkingMarks>({
    {"<think>", "</think>"},
    {"[THINK]", "[/THINK]"},
    {"<seed:think>", "</seed:think>"},
    {"<|START_THINKING|>", "<|END_THINKING|>"},
    {"<|begin_of_thought|>", "<|end_of_thought|>"},
    {"◁think▷", "◁/think▷"},
    {"<thought>", "</thought>"},
    {"<thinking>", "</thinking>"},
    {"<reasoning>", "</reasoning>"},
});

class Vocabulary {
 public:
  static constexpr int32_t kMaxSize = 1 << 22;

  // An id that is skipped stands for no bytes.
  void Set(int32_t token, std::string bytes, bool special = false) {
    if (token >= size()) {
      bytes_.resize(token + 1);
      special_.resize(token + 1);
      added_.resize(token + 1);
    }
    for (size_t i = 0; i < kThinkingMarks.size(); ++i) {
      if (bytes == kThinkingMarks[i].close) marks_with_tokens_ |= 1U << i;
    }
    bytes_[token] = std::move(bytes);
    special_[token] = special;
  }
  void MarkAdded(int32_t token) { added_[token] = true; }
  // Notes which marks of thinking the source of a chat template mentions.
  void NoteTemplate(std::string_view source) {
    for (size_t i = 0; i < kThinkingMarks.size(); ++i) {
      for (const std::string_view mark : {kThinkingMarks[i].open, kThinkingMarks[i].close}) {
        if (source.find(mark) != std::string_view::npos) marks_in_template_ |= 1U << i;
      }
    }
  }

  int32_t size() const { return bytes_.size(); }
  std::string_view bytes(int32_t token) const { return bytes_[token]; }
  // A special token is structure, such as the end of a turn, and is never shown as text.
  bool is_special(int32_t token) const { return special_[token]; }
  // An added token is found by its name and not by merges. It may be markup, such as <tool_call>.
  bool is_added(int32_t token) const { return added_[token]; }
  // Whether the model has marks of thinking, as tokens or in its template.
  bool can_think() const { return (marks_with_tokens_ | marks_in_template_) != 0; }
  const ThinkingMarks& thinking_marks() const { return kThinkingMarks[ThinkingMarksIndex()]; }
  // Whether the marks of the thinking block are single tokens. Some models spell them out.
  bool has_thinking_tokens() const { return (marks_with_tokens_ >> ThinkingMarksIndex() & 1) != 0; }

 private:
  // The template counts for more than the tokens, since a vocabulary may have some that are unused.
  int ThinkingMarksIndex() const {
    for (const uint32_t marks :
         {marks_in_template_ & marks_with_tokens_, marks_in_template_, marks_with_tokens_}) {
      if (marks != 0) return std::countr_zero(marks);
    }
    return 0;
  }

  std::vector<std::string> bytes_;
  std::vector<bool> special_;
  std::vector<bool> added_;
  // These two have a bit for each entry of kThinkingMarks.
  uint32_t marks_with_tokens_ = 0;
  uint32_t marks_in_template_ = 0;
};

}  // namespace reprise
