// Shares out the host's time for token masks, so that no grammar can hold up other streams for
// long. The work of a sequence's masks is its debt, and it sits steps out until that is paid off.
// Each step pays off a fixed amount, in equal parts, so usual masks never wait for costly ones.
//
// Work is counted in a Matcher's steps. It decides when a token comes, and never which.
#pragma once

#include <cstdint>
#include <span>

namespace reprise {

// About 10 ms.
inline constexpr int64_t kMaskWorkPaidPerStep = 1'000'000;
// A step that has done so much starts no further mask. It is more than a step pays off, so not
// every step can reach it, and the sequences that come last get their turn.
inline constexpr int64_t kMaxMaskWorkPerStep = 2 * kMaskWorkPaidPerStep;

// Pays off one step's amount.
void PayMaskDebts(std::span<int64_t*> debts);

}  // namespace reprise
