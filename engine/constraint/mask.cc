// Most tokens stay inside the lexeme that they start in, and TokenIndex caches which those are.
// Only the few that leave the lexeme go through the parser, and they do so from the lexeme's end.
//
// The index knows nothing of property names and items that must be unique. Tokens whose outcome may
// depend on uniqueness are collected in `to_recheck`, and each is then parsed from its first byte.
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

// Appends every token in the subtree of `branch`.
void AddTokens(const Branch& branch, std::vector<int32_t>& tokens, Budget& budget) {
  if (!budget.Spend(kStepsPerBranch)) return;
  if (branch.token != TokenTrie::kNoToken) tokens.push_back(branch.token);
  for (const Branch& child : branch.children()) AddTokens(child, tokens, budget);
}

// Feeds a trie's tokens to the parser, and allows those that it accepts. Many tokens end alike, as
// `",` and `.",` do, so each transition from a parse state by a byte is computed once.
class TrieParser {
 public:
  TrieParser(const Grammar& grammar, Spelling spelling, Budget& budget, std::span<uint32_t> mask,
             std::vector<int32_t>& to_recheck)
      : parser_(grammar, budget),
        spelling_(spelling),
        budget_(budget),
        mask_(mask),
        to_recheck_(to_recheck) {}

  // Allows the tokens that can go on from `paths` after leaving their lexeme at `fit`'s exits.
  void AllowExits(const TokenFit& fit, std::span<const ParsePath* const> paths) {
    if (fit.exits.empty()) return;
    const ParseState* from = Intern(parser_.AfterLexemes(paths));
    if (from == nullptr) return;
    for (const std::vector<const Branch*>& group : fit.exits) {
      const ParseState* to =
          from->is_unsure ? from : Intern(parser_.AfterByte(*from, group[0]->byte, spelling_));
      if (to == nullptr) continue;
      for (const Branch* branch : group) AllowBranch(*branch, *to);
    }
  }

  void AllowBranches(std::span<const Branch> branches, const ParseState& from) {
    if (!budget_.Spend(kStepsPerBranch * branches.size())) return;
    for (const Branch& branch : branches) {
      const auto [transition, is_new] =
          transitions_.try_emplace({&from, static_cast<uint8_t>(branch.byte)});
      if (is_new) transition->second = Intern(parser_.AfterByte(from, branch.byte, spelling_));
      if (transition->second != nullptr) AllowBranch(branch, *transition->second);
    }
  }

 private:
  // `state` is the parse state after the branch's byte.
  void AllowBranch(const Branch& branch, const ParseState& state) {
    if (state.is_unsure) return AddTokens(branch, to_recheck_, budget_);
    budget_.Spend(1);
    if (branch.token != TokenTrie::kNoToken) Allow(mask_, branch.token);
    AllowBranches(branch.children(), state);
  }

  // The one stored copy of `state`, or null if `state` is dead.
  const ParseState* Intern(ParseState state) {
    if (state.is_dead()) return nullptr;
    budget_.Spend(kStepsToKeepPath * (4 + state.paths.size()));
    return &*states_.insert(std::move(state)).first;
  }

  IncrementalParser parser_;
  Spelling spelling_;
  Budget& budget_;
  std::span<uint32_t> mask_;
  std::vector<int32_t>& to_recheck_;
  absl::node_hash_set<ParseState> states_;
  absl::flat_hash_map<std::pair<const ParseState*, uint8_t>, const ParseState*> transitions_;
};

// Finds the tokens that complete a duplicate value, or after which only duplicates are possible. It
// descends the trie only while the decoded text may be the start of a value in `seen`.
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
      if (is_repeat || !CanEndAsUnique(lexeme, cursor, decoded, seen, budget)) {
        AddTokens(branch, to_recheck, budget);
      } else if (lexeme.MayContinue(cursor)) {
        Visit(branch.children(), cursor);
      }
    }
  }

  const Lexeme& lexeme;
  const TextSet& seen;
  std::string decoded;
  Budget& budget;
  std::vector<int32_t>& to_recheck;
};

void Forbid(std::span<uint32_t> mask, int32_t token) {
  mask[token / kMaskWordBits] &= ~(uint32_t{1} << (token % kMaskWordBits));
}

// Allows every token below `size`, but leaves the bits of `tokens` as they were.
void AllowAllBut(std::span<const int32_t> tokens, int32_t size, std::span<uint32_t> mask) {
  std::vector<int32_t> forbidden;
  for (const int32_t token : tokens) {
    if (!MaskAllows(mask.data(), token)) forbidden.push_back(token);
  }
  std::ranges::fill(mask.first(size / kMaskWordBits), ~uint32_t{0});
  for (int32_t token = size - size % kMaskWordBits; token < size; ++token) Allow(mask, token);
  for (const int32_t token : forbidden) Forbid(mask, token);
}

// The parse paths that have the same lexeme and representative cursor, and so the same TokenFit.
struct PathGroup {
  const Lexeme* lexeme = nullptr;
  Cursor representative;
  absl::InlinedVector<const ParsePath*, 2> paths;
};

// The groups keep the order of the paths, so that the budget spent does not depend on addresses.
std::vector<PathGroup> GroupPaths(const Grammar& grammar, const TokenIndex& index,
                                  const ParseState& state) {
  std::vector<PathGroup> groups;
  absl::flat_hash_map<std::pair<const Lexeme*, Cursor>, size_t> found;
  for (const ParsePath& path : state.paths) {
    const Lexeme* lexeme = grammar.node(path.node).lexeme;
    if (lexeme == nullptr) continue;
    const Cursor representative = index.Representative(*lexeme, path.cursor);
    const auto [entry, is_new] = found.try_emplace({lexeme, representative}, groups.size());
    if (is_new) groups.push_back({lexeme, representative});
    groups[entry->second].paths.push_back(&path);
  }
  return groups;
}

// The tokens of `mask` that some path may have to refuse as a repeat.
std::vector<int32_t> PossibleRepeats(const Grammar& grammar, const TokenIndex& index,
                                     const ParseState& state, Budget& budget,
                                     std::span<const uint32_t> mask) {
  std::vector<int32_t> tokens;
  for (const ParsePath& path : state.paths) {
    const Node& node = grammar.node(path.node);
    const ContainerContents& contents = path.contents();
    const std::span<const Branch> branches = index.ordinary().branches();
    if (node.must_be_unique && MayRepeat(contents.decoded, contents.values, budget)) {
      RepeatFinder finder = {*node.lexeme, contents.values, contents.decoded, budget, tokens};
      finder.Visit(branches, path.cursor);
    }
    // A closing bracket may end an item that is a repeat.
    if (path.frame == nullptr || !path.frame->needs_transcript) continue;
    if (grammar.node(node.next).kind != Node::Kind::kReturn) continue;
    for (const Branch& branch : branches) {
      Cursor cursor = path.cursor;
      if (!budget.Spend(kStepsPerBranch)) break;
      if (node.lexeme->Advance(cursor, branch.byte)) AddTokens(branch, tokens, budget);
    }
  }
  std::erase_if(tokens, [&](int32_t token) { return !MaskAllows(mask.data(), token); });
  return tokens;
}

}  // namespace

int64_t FillMask(const Grammar& grammar, const TokenIndex& index, const ParseState& state,
                 Budget& budget, std::span<uint32_t> mask) {
  REPRISE_CHECK(std::ssize(mask) >= MaskWords(index.size()));
  std::ranges::fill(mask, 0);
  budget.Spend(kStepsToKeepPath * state.paths.size());
  for (const ParsePath& path : state.paths) {
    const Node& node = grammar.node(path.node);
    if (node.kind == Node::Kind::kOtherToken) {
      AllowAllBut(node.tokens, index.size(), mask);
    } else {
      for (const int32_t token : node.tokens) Allow(mask, token);
    }
  }

  std::vector<int32_t> to_recheck;
  TrieParser trie_parser(grammar, Spelling::kAnything, budget, mask, to_recheck);
  int64_t steps_saved = 0;
  bool has_text = false;
  for (const PathGroup& group : GroupPaths(grammar, index, state)) {
    int64_t saved = 0;
    const std::shared_ptr<const TokenFit> fit =
        index.FitAt(*group.lexeme, group.representative, saved);
    budget.Excuse(saved);
    steps_saved += saved;
    const int64_t words = fit->plain_mask.size() + fit->mask.size() + fit->tokens.size();
    if (!budget.Spend(fit->steps + words / 16)) return steps_saved;
    fit->AllowInside(mask);
    trie_parser.AllowExits(*fit, group.paths);
    has_text |= group.lexeme->kind() == Lexeme::Kind::kText;
  }
  if (has_text) {
    TrieParser(grammar, Spelling::kTextOnly, budget, mask, to_recheck)
        .AllowBranches(index.added().branches(), state);
  }

  const std::vector<int32_t> repeats = PossibleRepeats(grammar, index, state, budget, mask);
  to_recheck.insert(to_recheck.end(), repeats.begin(), repeats.end());
  std::ranges::sort(to_recheck);
  to_recheck.erase(std::unique(to_recheck.begin(), to_recheck.end()), to_recheck.end());
  IncrementalParser parser(grammar, budget);
  for (const int32_t token : to_recheck) {
    if (!budget.Spend(state.paths.size())) break;
    (AfterToken(parser, index, state, token).is_dead() ? Forbid : Allow)(mask, token);
  }
  for (const int32_t token : index.end_tokens()) (state.may_end ? Allow : Forbid)(mask, token);
  return steps_saved;
}

ParseState AfterToken(IncrementalParser& parser, const TokenIndex& index, const ParseState& state,
                      int32_t token) {
  const bool is_added = index.role(token) == TokenIndex::Role::kAdded;
  return parser.AfterToken(state, token, index.bytes(token),
                           is_added ? Spelling::kTextOnly : Spelling::kAnything);
}

}  // namespace reprise::constraint
