#include "engine/constraint/matcher.h"

#include <utility>

#include "engine/base/status.h"
#include "engine/constraint/incremental_parser.h"
#include "engine/constraint/mask.h"
#include "engine/constraint/parse_state.h"
#include "engine/constraint/token_index.h"

namespace reprise {

using constraint::Budget;
using constraint::Stepper;

// A mask may be cheap where a long token is not, since that moves every path for each of its bytes.
constexpr int64_t kStepsPerPathToAccept = 64;

Matcher::Matcher(std::shared_ptr<const Grammar> grammar, std::shared_ptr<const TokenIndex> index)
    : grammar_(std::move(grammar)), index_(std::move(index)) {
  Budget budget(kMaxSteps);
  Position start = Stepper(*grammar_, budget).Start();
  MoveTo(std::move(start), kMaxSteps - budget.left());
}

absl::Status Matcher::FillMask(std::span<uint32_t> mask, int64_t* steps) const {
  Budget budget(kMaxSteps - steps_to_position_);
  const int64_t saved = constraint::FillMask(*grammar_, *index_, *position_, budget, mask);
  if (steps != nullptr) *steps += kMaxSteps - budget.left() - saved;
  if (position_bytes_ > kMaxBytes) {
    return InvalidArgument("following the answer through the schema takes more than the limit of ",
                           kMaxBytes >> 20, " MiB; use fewer alternatives that overlap, or allow ",
                           "fewer unique items");
  }
  if (budget.exhausted()) {
    return InvalidArgument("finding the tokens that may come next takes more than the limit of ",
                           kMaxSteps, " steps; use fewer alternatives that overlap, for example ",
                           "by starting each with a required property that has its own const");
  }
  if (steps != nullptr) *steps += kStepsPerPathToAccept * position_->paths.size();
  return absl::OkStatus();
}

bool Matcher::Accept(int32_t token) {
  if (token < 0 || token >= index_->size()) return false;
  if (index_->use(token) == TokenIndex::Use::kEnd) return MayEnd();
  Budget budget(kMaxSteps);
  Stepper stepper(*grammar_, budget);
  Position next = AfterToken(stepper, *index_, *position_, token);
  if (next.is_dead() && !budget.exhausted()) return false;
  MoveTo(std::move(next), kMaxSteps - budget.left());
  return true;
}

bool Matcher::MayEnd() const { return position_->may_end; }

std::span<const std::string> Matcher::Unchecked(const std::string& name) const {
  return grammar_->Unchecked(name);
}

int64_t Matcher::grammar_bytes() const { return grammar_->bytes(); }

void Matcher::MoveTo(Position position, int64_t steps) {
  steps_to_position_ = steps;
  position_bytes_ = position.bytes();
  if (position_bytes_ > kMaxBytes) position = {};
  position_ = std::make_shared<const Position>(std::move(position));
}

}  // namespace reprise
