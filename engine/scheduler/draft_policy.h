// Decides how many drafted tokens each stream of a step gets. A token is drafted if it raises the
// step's expected tokens per unit of time.
#pragma once

#include <span>
#include <vector>

#include "engine/scheduler/drafter.h"

namespace reprise {

struct DraftPrice {
  // What one more row adds to the step's time, as a fraction of the time without drafts.
  double row_cost = 0;
  // A draft that is expected to gain fewer tokens than this is dropped whole.
  double min_gain = 0;
};

// What one stream could draft.
struct DraftOffer {
  const Drafter* drafter = nullptr;  // Null only if `max_length` is 0.
  int max_length = 0;
};

// False if, with that many streams in a step, not even a token that is sure to be accepted is worth
// its row.
bool DraftsCanPay(int streams, const DraftPrice& price);

// Takes an offer from every stream, and returns a draft length for each. The lengths add up to at
// most `rows`.
std::vector<int> ChooseDraftLengths(std::span<const DraftOffer> offers, int rows,
                                    const DraftPrice& price);

}  // namespace reprise
