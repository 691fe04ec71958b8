// Most tokens stay inside the lexeme that they start in, and the index remembers those. Only the
// few that leave it are put through the grammar.
//
// The index knows nothing of names and items that may not come twice. The tokens whose fate might
// depend on those are doubts, and each is put through the grammar by itself, from its first byte.
#include "engine/constraint/mask.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/container/node_hash_set.h"
#include "engine/base/check.h"
#include "engine/constraint/distinct_values.h"

namespace reprise::constraint {
namespace {

using Branch = TokenTrie::Branch;

constexpr int64_t kStepsPerBranch = 2;
constexpr int64_t kStepsToKeepPath = 4;

// Every token at `branch` or past it.
void AddTokens(const Branch& branch, std::vector<int32_t>& tokens, Budget& budget) {
  if (!budget.Spend(kStepsPerBranch)) return;
  if (branch.token != TokenTrie::kNoToken) tokens.push_back(branch.token);
  for (const Branch& child : branch.children()) AddTokens(child, tokens, budget);
}

// Puts tokens through the grammar. Many end alike, as `",` and `.",` do, so no step is made twice.
class Walk {
 public:
  Walk(const Grammar& grammar, Spelling spelling, Budget& budget, std::span<uint32_t> mask,
       std::vector<int32_t>& doubts)
      : stepper_(grammar, budget),
        spelling_(spelling),
        budget_(budget),
        mask_(mask),
        doubts_(doubts) {}

  // Allows the tokens that can go on from `paths` after leaving their lexeme at `fit`'s exits.
  void AllowExits(const Fit& fit, std::span<const ParsePath* const> paths) {
    if (fit.exits.empty()) return;
    const Position* from = Keep(stepper_.AfterLexemes(paths));
    if (from == nullptr) return;
    for (const std::vector<const Branch*>& group : fit.exits) {
      const Position* to =
          from->is_unsure ? from : Keep(stepper_.AfterByte(*from, group[0]->byte, spelling_));
      if (to == nullptr) continue;
      for (const Branch* branch : group) AllowBranch(*branch, *to);
    }
  }

  void AllowBranches(std::span<const Branch> branches, const Position& from) {
    if (!budget_.Spend(kStepsPerBranch * branches.size())) return;
    for (const Branch& branch : branches) {
      const auto [step, is_new] = steps_.try_emplace({&from, static_cast<uint8_t>(branch.byte)});
      if (is_new) step->second = Keep(stepper_.AfterByte(from, branch.byte, spelling_));
      if (step->second != nullptr) AllowBranch(branch, *step->second);
    }
  }

 private:
  // `position` is after the branch's byte.
  void AllowBranch(const Branch& branch, const Position& position) {
    if (position.is_unsure) return AddTokens(branch, doubts_, budget_);
    budget_.Spend(1);
    if (branch.token != TokenTrie::kNoToken) Allow(mask_, branch.token);
    AllowBranches(branch.children(), position);
  }

  // Null if it is dead.
  const Position* Keep(Position position) {
    if (position.is_dead()) return nullptr;
    budget_.Spend(kStepsToKeepPath * (4 + position.paths.size()));
    return &*positions_.insert(std::move(position)).first;
  }

  Stepper stepper_;
  Spelling spelling_;
  Budget& budget_;
  std::span<uint32_t> mask_;
  std::vector<int32_t>& doubts_;
  absl::node_hash_set<Position> positions_;
  absl::flat_hash_map<std::pair<const Position*, uint8_t>, const Position*> steps_;
};

// Follows tokens for as long as they spell the start of a value that has been seen, to find those
// that end it as a repeat, or leave it no other end.
struct RepeatFinder {
  void Visit(std::span<const Branch> branches, const Cursor& from) {
    if (!budget.Spend(kStepsPerBranch * branches.size())) return;
    const size_t kept = decoded.size();
    for (const Branch& branch : branches) {
      Cursor cursor = from;
      decoded.resize(kept);
      if (!lexeme.Decode(cursor, branch.byte, decoded) || !MayRepeat(decoded, seen, budget)) {
        continue;
      }
      const bool is_repeat = lexeme.MayEnd(cursor) && seen.Contains(CanonicalScalar(decoded));
      if (is_repeat || !CanEndAsNew(lexeme, cursor, decoded, seen, budget)) {
        AddTokens(branch, doubts, budget);
      } else if (lexeme.MayGoOn(cursor)) {
        Visit(branch.children(), cursor);
      }
    }
  }

  const Lexeme& lexeme;
  const TextSet& seen;
  std::string decoded;
  Budget& budget;
  std::vector<int32_t>& doubts;
};

void Forbid(std::span<uint32_t> mask, int32_t token) {
  mask[token / kMaskWordBits] &= ~(uint32_t{1} << (token % kMaskWordBits));
}

void AllowAllBut(std::span<const int32_t> tokens, int32_t size, std::span<uint32_t> mask) {
  std::vector<int32_t> forbidden;
  for (const int32_t token : tokens) {
    if (!MaskAllows(mask.data(), token)) forbidden.push_back(token);
  }
  std::ranges::fill(mask.first(size / kMaskWordBits), ~uint32_t{0});
  for (int32_t token = size - size % kMaskWordBits; token < size; ++token) Allow(mask, token);
  for (const int32_t token : forbidden) Forbid(mask, token);
}

// The paths at one place in a lexeme.
struct Place {
  const Lexeme* lexeme = nullptr;
  Cursor typical;
  absl::InlinedVector<const ParsePath*, 2> paths;
};

// In the order of the paths, so that the steps spent do not depend on addresses.
std::vector<Place> PlacesOf(const Grammar& grammar, const TokenIndex& index,
                            const Position& position) {
  std::vector<Place> places;
  absl::flat_hash_map<std::pair<const Lexeme*, Cursor>, size_t> found;
  for (const ParsePath& path : position.paths) {
    const Lexeme* lexeme = grammar.node(path.node).lexeme;
    if (lexeme == nullptr) continue;
    const Cursor typical = index.Typical(*lexeme, path.cursor);
    const auto [entry, is_new] = found.try_emplace({lexeme, typical}, places.size());
    if (is_new) places.push_back({lexeme, typical});
    places[entry->second].paths.push_back(&path);
  }
  return places;
}

// The tokens of `mask` that some path may have to refuse as a repeat.
std::vector<int32_t> PossibleRepeats(const Grammar& grammar, const TokenIndex& index,
                                     const Position& position, Budget& budget,
                                     std::span<const uint32_t> mask) {
  std::vector<int32_t> tokens;
  for (const ParsePath& path : position.paths) {
    const Node& node = grammar.node(path.node);
    const Contents& contents = path.contents();
    const std::span<const Branch> branches = index.ordinary().branches();
    if (node.must_be_new && MayRepeat(contents.decoded, contents.values, budget)) {
      RepeatFinder finder = {*node.lexeme, contents.values, contents.decoded, budget, tokens};
      finder.Visit(branches, path.cursor);
    }
    // A closing bracket may end an item that is a repeat.
    if (path.frame == nullptr || !path.frame->needs_transcript) continue;
    if (grammar.node(node.next).kind != Node::Kind::kReturn) continue;
    for (const Branch& branch : branches) {
      Cursor cursor = path.cursor;
      if (!budget.Spend(kStepsPerBranch)) break;
      if (node.lexeme->Step(cursor, branch.byte)) AddTokens(branch, tokens, budget);
    }
  }
  std::erase_if(tokens, [&](int32_t token) { return !MaskAllows(mask.data(), token); });
  return tokens;
}

}  // namespace

int64_t FillMask(const Grammar& grammar, const TokenIndex& index, const Position& position,
                 Budget& budget, std::span<uint32_t> mask) {
  REPRISE_CHECK(std::ssize(mask) >= MaskWords(index.size()));
  std::ranges::fill(mask, 0);
  budget.Spend(kStepsToKeepPath * position.paths.size());
  for (const ParsePath& path : position.paths) {
    const Node& node = grammar.node(path.node);
    if (node.kind == Node::Kind::kOtherToken) {
      AllowAllBut(node.tokens, index.size(), mask);
    } else {
      for (const int32_t token : node.tokens) Allow(mask, token);
    }
  }

  std::vector<int32_t> doubts;
  Walk walk(grammar, Spelling::kAnything, budget, mask, doubts);
  int64_t steps_saved = 0;
  bool has_text = false;
  for (const Place& place : PlacesOf(grammar, index, position)) {
    const std::shared_ptr<const Fit> fit = index.FitAt(*place.lexeme, place.typical, steps_saved);
    const int64_t words = fit->plain_mask.size() + fit->mask.size() + fit->tokens.size();
    if (!budget.Spend(fit->steps + words / 16)) return steps_saved;
    fit->AllowInside(mask);
    walk.AllowExits(*fit, place.paths);
    has_text |= place.lexeme->kind() == Lexeme::Kind::kText;
  }
  if (has_text) {
    Walk(grammar, Spelling::kTextOnly, budget, mask, doubts)
        .AllowBranches(index.added().branches(), position);
  }

  const std::vector<int32_t> repeats = PossibleRepeats(grammar, index, position, budget, mask);
  doubts.insert(doubts.end(), repeats.begin(), repeats.end());
  std::ranges::sort(doubts);
  doubts.erase(std::unique(doubts.begin(), doubts.end()), doubts.end());
  Stepper stepper(grammar, budget);
  for (const int32_t token : doubts) {
    if (!budget.Spend(position.paths.size())) break;
    (AfterToken(stepper, index, position, token).is_dead() ? Forbid : Allow)(mask, token);
  }
  for (const int32_t token : index.end_tokens()) (position.may_end ? Allow : Forbid)(mask, token);
  return steps_saved;
}

Position AfterToken(Stepper& stepper, const TokenIndex& index, const Position& position,
                    int32_t token) {
  const bool is_added = index.use(token) == TokenIndex::Use::kAdded;
  return stepper.AfterToken(position, token, index.bytes(token),
                            is_added ? Spelling::kTextOnly : Spelling::kAnything);
}

}  // namespace reprise::constraint
