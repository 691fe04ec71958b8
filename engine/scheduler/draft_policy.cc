#include "engine/scheduler/draft_policy.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

namespace reprise {
namespace {

// A less likely token is never drafted: however cheap a row looks, its sampling and attention are
// not free.
constexpr double kMinChance = 0.1;

struct Guess {
  double chance;  // That this token and all before it in its draft are accepted.
  int stream;
};

// Sorted likeliest first. Chances fall along a draft, so each stream's guesses stay in order.
std::vector<Guess> LikelyGuesses(std::span<const DraftOffer> offers) {
  std::vector<Guess> guesses;
  for (int stream = 0; stream < std::ssize(offers); ++stream) {
    for (const float chance : offers[stream].chances()) guesses.push_back({chance, stream});
  }
  std::ranges::sort(guesses, std::greater(), &Guess::chance);
  return guesses;
}

}  // namespace

bool DraftOffer::Extend(float chance) {
  if (length_ > 0) chance *= chances_[length_ - 1];
  if (length_ == kMaxLength || chance <= kMinChance) return false;
  chances_[length_++] = chance;
  return true;
}

double DraftOffer::expected_tokens() const {
  return std::reduce(chances().begin(), chances().end(), 0.0);
}

bool DraftsCanPay(int streams, const DraftPrice& price) { return streams * price.row_cost < 1; }

DraftChoice ChooseDrafts(std::span<const DraftOffer> offers, int rows, const DraftPrice& price) {
  DraftChoice choice = {std::vector<int>(offers.size()), static_cast<double>(offers.size())};
  std::vector<double> gains(offers.size());
  for (const Guess& guess : LikelyGuesses(offers)) {
    if (rows-- == 0 || guess.chance <= price.row_cost * choice.tokens / choice.time) break;
    choice.tokens += guess.chance;
    choice.time += price.row_cost;
    ++choice.lengths[guess.stream];
    gains[guess.stream] += guess.chance;
  }
  for (size_t i = 0; i < offers.size(); ++i) {
    if (gains[i] >= price.min_gain) continue;
    choice.tokens -= gains[i];
    choice.time -= std::exchange(choice.lengths[i], 0) * price.row_cost;
  }
  return choice;
}

}  // namespace reprise
