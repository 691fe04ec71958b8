#include "engine/scheduler/draft_policy.h"

#include <algorithm>
#include <functional>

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
    double chance = 1;
    for (int i = 0; i < offers[stream].max_length; ++i) {
      chance *= offers[stream].drafter->Chance(i);
      if (chance <= kMinChance) break;
      guesses.push_back({chance, stream});
    }
  }
  std::ranges::sort(guesses, std::greater(), &Guess::chance);
  return guesses;
}

}  // namespace

bool DraftsCanPay(int streams, const DraftPrice& price) { return streams * price.row_cost < 1; }

std::vector<int> ChooseDraftLengths(std::span<const DraftOffer> offers, int rows,
                                    const DraftPrice& price) {
  std::vector<int> lengths(offers.size());
  std::vector<double> gains(offers.size());
  // The step's expected tokens, and its time relative to a step without drafts.
  double tokens = static_cast<double>(offers.size());
  double time = 1;
  for (const Guess& guess : LikelyGuesses(offers)) {
    if (rows-- == 0 || guess.chance <= price.row_cost * tokens / time) break;
    tokens += guess.chance;
    time += price.row_cost;
    ++lengths[guess.stream];
    gains[guess.stream] += guess.chance;
  }
  for (size_t i = 0; i < offers.size(); ++i) {
    if (gains[i] < price.min_gain) lengths[i] = 0;
  }
  return lengths;
}

}  // namespace reprise
