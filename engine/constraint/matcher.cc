#include "engine/constraint/matcher.h"

#include <utility>

#include "engine/base/status.h"
#include "engine/constraint/incremental_parser.h"
#include "engine/constraint/mask.h"
#include "engine/constraint/parse_state.h"
#include "engine/constraint/token_index.h"

namespace reprise {

using constraint::Budget;
using constraint::IncrementalParser;

namespace {

Budget BudgetOf(int64_t steps, const int64_t* allowance) {
  return {steps, allowance != nullptr ? *allowance : steps};
}

}  // namespace

Matcher::Matcher(std::shared_ptr<const Grammar> grammar, std::shared_ptr<const TokenIndex> index)
    : grammar_(std::move(grammar)), index_(std::move(index)) {
  Budget budget(kMaxSteps);
  ParseState start = IncrementalParser(*grammar_, budget).Start();
  MoveTo(std::move(start), kMaxSteps - budget.left());
}

absl::Status Matcher::FillMask(std::span<uint32_t> mask, int64_t* allowance) const {
  const int64_t limit = kMaxSteps - steps_to_state_;
  Budget budget = BudgetOf(limit, allowance);
  const int64_t saved = constraint::FillMask(*grammar_, *index_, *state_, budget, mask);
  if (allowance != nullptr) *allowance -= limit - budget.left() - saved;
  if (state_bytes_ > kMaxBytes) {
    return InvalidArgument("following the answer through the schema takes more than the limit of ",
                           kMaxBytes >> 20, " MiB; use fewer alternatives that overlap, or allow ",
                           "fewer unique items");
  }
  if (budget.exhausted()) {
    return InvalidArgument("finding the tokens that may come next takes more than the limit of ",
                           kMaxSteps, " steps; use fewer alternatives that overlap, for example ",
                           "by starting each with a required property that has its own const");
  }
  return absl::OkStatus();
}

bool Matcher::Accept(int32_t token, int64_t* allowance) {
  if (token < 0 || token >= index_->size()) return false;
  if (index_->role(token) == TokenIndex::Role::kEnd) return MayEnd();
  Budget budget = BudgetOf(kMaxSteps, allowance);
  IncrementalParser parser(*grammar_, budget);
  ParseState next = AfterToken(parser, *index_, *state_, token);
  const int64_t steps = kMaxSteps - budget.left();
  if (allowance != nullptr) *allowance -= steps;
  if (allowance != nullptr && *allowance < 0) return false;
  if (next.is_dead() && !budget.exhausted()) return false;
  MoveTo(std::move(next), steps);
  return true;
}

absl::Status Matcher::AcceptText(std::string_view text) {
  constexpr int32_t kOrdinaryToken = -1;  // No node of a grammar lists it.
  if (text.empty()) return absl::OkStatus();
  Budget budget(kMaxTextSteps);
  IncrementalParser parser(*grammar_, budget);
  ParseState state = *state_;
  for (size_t i = 0; i < text.size() && !state.is_dead(); ++i) {
    state = parser.AfterToken(state, kOrdinaryToken, text.substr(i, 1),
                              constraint::Spelling::kAnything);
    budget.Spend(state.paths.size());
  }
  MoveTo(std::move(state), 0);
  if (!budget.exhausted() && state_bytes_ <= kMaxBytes) return absl::OkStatus();
  return InvalidArgument("following the text through the grammar takes more than the limit of ",
                         kMaxTextSteps, " steps or ", kMaxBytes >> 20, " MiB; shorten the text");
}

bool Matcher::is_dead() const { return state_->is_dead(); }

bool Matcher::MayEnd() const { return state_->may_end; }

std::span<const std::string> Matcher::Unchecked(const std::string& name) const {
  return grammar_->Unchecked(name);
}

uint8_t Matcher::TypesOfParameter(const std::string& tool, const std::string& parameter) const {
  return grammar_->TypesOfParameter(tool, parameter);
}

int64_t Matcher::grammar_bytes() const { return grammar_->bytes(); }

void Matcher::MoveTo(ParseState state, int64_t steps) {
  steps_to_state_ = steps;
  state_bytes_ = state.bytes();
  if (state_bytes_ > kMaxBytes) state = {};
  state_ = std::make_shared<const ParseState>(std::move(state));
}

}  // namespace reprise
