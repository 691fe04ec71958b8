#include "engine/tokenizer/added_tokens.h"

#include <utf8proc.h>

#include "engine/base/utf8.h"

namespace reprise {
namespace {

// Letters, marks, decimal digits, letter-like numbers and connectors: what \w matches.
bool IsWordCharacter(std::string_view character) {
  const utf8proc_category_t category = utf8proc_category(CodePoint(character));
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC;
}

bool TouchesWord(std::string_view text, size_t begin, size_t end) {
  return (begin > 0 && IsWordCharacter(LastCharacter(text.substr(0, begin)))) ||
         (end < text.size() && IsWordCharacter(FirstCharacter(text.substr(end))));
}

}  // namespace

void AddedTokens::Insert(AddedToken token) {
  int32_t node = 0;
  for (const char byte : token.name) {
    const int32_t unused = children_.size() + 1;
    node = children_.try_emplace({node, byte}, unused).first->second;
  }
  tokens_[node] = std::move(token);
}

const AddedToken* AddedTokens::LongestAt(const MarkedText& text, size_t begin) const {
  const AddedToken* longest = nullptr;
  int32_t node = 0;
  for (size_t i = begin; i < text.size() && text.origin(i) == Origin::kTrusted; ++i) {
    const auto child = children_.find({node, text.view()[i]});
    if (child == children_.end()) break;
    node = child->second;
    if (const auto token = tokens_.find(node); token != tokens_.end()) longest = &token->second;
  }
  return longest;
}

std::optional<AddedTokens::Match> AddedTokens::Find(const MarkedText& text, size_t from) const {
  const std::string_view view = text.view();
  for (size_t begin = from; begin < view.size(); ++begin) {
    const AddedToken* token = LongestAt(text, begin);
    if (token == nullptr) continue;
    size_t end = begin + token->name.size();
    if (token->single_word && TouchesWord(view, begin, end)) {
      begin = end - 1;
      continue;
    }
    if (token->lstrip) begin -= TrailingBytes(view.substr(from, begin - from), IsWhiteSpace);
    if (token->rstrip) end += LeadingBytes(view.substr(end), IsWhiteSpace);
    return Match{begin, end, token->id};
  }
  return std::nullopt;
}

}  // namespace reprise
