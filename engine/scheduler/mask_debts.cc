#include "engine/scheduler/mask_debts.h"

#include <algorithm>

namespace reprise {

void PayMaskDebts(std::span<int64_t*> debts) {
  // Smallest first, so that what a small debt leaves of its share goes to the larger ones.
  std::ranges::sort(debts, {}, [](const int64_t* debt) { return *debt; });
  int64_t left = kMaskWorkPaidPerStep;
  for (int64_t debtors = std::ssize(debts); int64_t* debt : debts) {
    const int64_t paid = std::min(*debt, left / debtors--);
    *debt -= paid;
    left -= paid;
  }
}

}  // namespace reprise
