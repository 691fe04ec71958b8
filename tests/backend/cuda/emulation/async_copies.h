// One thread's cp.async operations, with the worst timing that PTX allows: a copy reads its source
// and poisons its target at once, and delivers the data only when its group is waited for.
#pragma once

#include <array>
#include <cstddef>
#include <cstring>
#include <vector>

#include "tests/backend/cuda/emulation/memory.h"

namespace reprise::emulation {

class AsyncCopies {
 public:
  static constexpr int kBytes = 16;

  void Clear() {
    copies_.clear();
    open_group_ = 0;
  }

  // A null source stands for zeros.
  void Start(void* target, const void* source) {
    Copy& copy = copies_.emplace_back();
    copy.target = target;
    copy.group = open_group_;
    if (source != nullptr) std::memcpy(copy.bytes.data(), source, kBytes);
    std::memset(target, kPoison, kBytes);
  }

  void Commit() { ++open_group_; }

  // Delivers every committed group but the latest `pending`.
  void Deliver(int pending) {
    auto copy = copies_.begin();
    for (; copy != copies_.end() && copy->group < open_group_ - pending; ++copy) {
      std::memcpy(copy->target, copy->bytes.data(), kBytes);
    }
    copies_.erase(copies_.begin(), copy);
  }

 private:
  struct Copy {
    std::array<std::byte, kBytes> bytes;
    void* target;
    int group;
  };

  std::vector<Copy> copies_;  // Oldest first.
  int open_group_ = 0;
};

}  // namespace reprise::emulation
