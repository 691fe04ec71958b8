// An observer that holds token masks back, on their way from a worker to the engine.
#pragma once

#include "engine/base/mutex.h"
#include "engine/observer.h"

namespace reprise {

class MaskGate final : public Observer {
 public:
  // Lets `passes` jobs through, and then holds one until Release. With `only_slow`, quick jobs pass
  // and are not counted.
  void HoldAfter(int passes, bool only_slow = false) {
    const MutexLock lock(mutex_);
    passes_ = passes;
    only_slow_ = only_slow;
  }

  void WaitUntilHolding() {
    const MutexLock lock(mutex_);
    while (!is_holding_) changed_.Wait(mutex_);
  }

  // Also cancels a hold that has not begun.
  void Release() {
    const MutexLock lock(mutex_);
    passes_ = -1;
    is_holding_ = false;
    changed_.NotifyAll();
  }

  void OnMasks(const MaskReport& masks) override {
    const MutexLock lock(mutex_);
    if (passes_ < 0 || (only_slow_ && !masks.is_slow) || passes_-- > 0) return;
    is_holding_ = true;
    changed_.NotifyAll();
    while (is_holding_) changed_.Wait(mutex_);
  }

 private:
  Mutex mutex_;
  CondVar changed_;
  int passes_ ABSL_GUARDED_BY(mutex_) = -1;  // Negative if nothing is to be held.
  bool only_slow_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_holding_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace reprise
