// Divides the host's time for computing token masks fairly, so that no grammar can delay other
// streams for long. The work that a sequence's masks took is its debt, and the sequence gets no
// rows until the debt is paid off. Each step pays off a fixed amount, split evenly among the
// debtors, so ordinary masks never wait for costly ones.
//
// Work is counted in the units that Matcher::FillMask reports. It affects when a token comes, never
// which token.
#pragma once

#include <cstdint>
#include <span>

namespace reprise {

// About 10 ms.
inline constexpr int64_t kMaskWorkPaidPerStep = 1'000'000;
// Once the masks of a step have taken this much work, no further mask is started for it. This is
// more than a step pays off, so not every step can reach it, and the sequences that are planned
// last get their turn.
inline constexpr int64_t kMaxMaskWorkPerStep = 2 * kMaskWorkPaidPerStep;

// Reduces the debts by at most kMaskWorkPaidPerStep in total. Reorders `debts`.
void PayMaskDebts(std::span<int64_t*> debts);

}  // namespace reprise
