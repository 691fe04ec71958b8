// A limit on memory that all connections share.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <utility>

#include "absl/status/status.h"
#include "engine/errors.h"

namespace reprise {

class ByteBudget {
 public:
  // The part of a budget that one owner holds, until the share is destroyed.
  class Share {
   public:
    explicit Share(ByteBudget& budget) : budget_(budget) {}
    Share(const Share&) = delete;
    ~Share() { Release(); }

    // Grows the share to `bytes`, or fails with QUEUE_FULL if the budget lacks them.
    absl::Status GrowTo(size_t bytes) {
      if (bytes <= bytes_) return absl::OkStatus();
      const size_t more = bytes - bytes_;
      if (budget_.used_.fetch_add(more) + more <= budget_.limit_) {
        bytes_ = bytes;
        return absl::OkStatus();
      }
      budget_.used_ -= more;
      return QueueFull("the server's memory for HTTP bodies is full; try again later",
                       std::chrono::seconds(1));
    }

    void Release() {
      if (bytes_ > 0) budget_.used_ -= std::exchange(bytes_, 0);
    }

   private:
    ByteBudget& budget_;
    size_t bytes_ = 0;
  };

  explicit ByteBudget(size_t limit) : limit_(limit) {}

 private:
  const size_t limit_;
  std::atomic<size_t> used_ = 0;
};

// The limits of HttpLimits that all calls share.
struct HttpBudgets {
  ByteBudget requests;
  ByteBudget output;
};

}  // namespace reprise
