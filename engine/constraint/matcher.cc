#include "engine/constraint/matcher.h"

#include <utility>

#include "engine/constraint/mask.h"
#include "engine/constraint/position.h"
#include "engine/constraint/token_index.h"

namespace reprise {
namespace {

using constraint::Lexeme;
using constraint::Spelling;
using constraint::Stepper;
using constraint::Thread;

// A mask takes time for each thread, and up to milliseconds for each open string.
constexpr size_t kMaxThreads = 2048;
constexpr size_t kMaxOpenStrings = 32;

// Drops the last threads of a position that has too many. Each of the others can still finish.
std::shared_ptr<const Position> Bounded(const Grammar& grammar, Position position) {
  absl::flat_hash_set<const Lexeme*> open_strings;
  std::vector<Thread> kept;
  for (Thread& thread : position.threads) {
    const Lexeme* lexeme = grammar.node(thread.node).lexeme;
    if (lexeme != nullptr && lexeme->kind() == Lexeme::Kind::kOpenString) {
      if (open_strings.size() < kMaxOpenStrings) open_strings.insert(lexeme);
      if (!open_strings.contains(lexeme)) continue;
    }
    if (kept.size() < kMaxThreads) kept.push_back(std::move(thread));
  }
  return std::make_shared<const Position>(Position{std::move(kept), position.may_end});
}

}  // namespace

Matcher::Matcher(std::shared_ptr<const Grammar> grammar, std::shared_ptr<const TokenIndex> index)
    : grammar_(std::move(grammar)),
      index_(std::move(index)),
      position_(Bounded(*grammar_, Stepper(*grammar_).Start())) {}

void Matcher::FillMask(std::span<uint32_t> mask) const {
  constraint::FillMask(*grammar_, *index_, *position_, mask);
}

bool Matcher::Accept(int32_t token) {
  if (token < 0 || token >= index_->size()) return false;
  const TokenIndex::Use use = index_->use(token);
  if (use == TokenIndex::Use::kEnd) return MayEnd();
  Position next = Stepper(*grammar_).AfterToken(
      *position_, token, index_->bytes(token),
      use == TokenIndex::Use::kAdded ? Spelling::kTextOnly : Spelling::kAnything);
  if (next.is_dead()) return false;
  position_ = Bounded(*grammar_, std::move(next));
  return true;
}

bool Matcher::MayEnd() const { return position_->may_end; }

std::span<const std::string> Matcher::Unchecked(const std::string& name) const {
  return grammar_->Unchecked(name);
}

}  // namespace reprise
