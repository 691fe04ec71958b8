#include "engine/loader/kv_cache_plan.h"

#include <algorithm>

#include "engine/graph/window_pages.h"
#include "engine/loader/state_plan.h"
#include "kernels/arithmetic.h"

namespace reprise {
namespace {

// The share of spare memory that the KV cache and the states take by default. It is lower on the
// host, whose memory other programs need too.
constexpr double kAcceleratorKvShare = 0.9;
constexpr double kHostKvShare = 0.5;

// For the prefix cache, a sliding pool has one page for so many of a full pool's, and so many
// windows more: the few that one conversation leaves behind (engine/scheduler/window_table.h).
constexpr int kPagesPerCachedWindowPage = 8;
constexpr int kCachedWindows = 4;

constexpr int64_t kMaxPages = kMaxKvTokens / kPageTokens;

// The pools of one kind.
struct Pools {
  int64_t page_bytes = 0;  // Of one page in all of them.
  int64_t most_pages = kMaxPages;
};

// A budget is counted in pages: it is the memory of that many pages in every pool.
class KvCacheSizer {
 public:
  KvCacheSizer(const BackendInfo& backend, const RecordedModel& model, const StepLimits& limits)
      : backend_(backend), limits_(limits), state_bytes_(limits.states * StateBytesOf(model)) {
    for (const KvPoolShape& pool : KvPoolsOf(model)) {
      const bool slides = pool.window > 0 && pool.window < limits.context;
      if (slides) window_ = pool.window;
      const int64_t bytes = backend.KvPageBytes(pool.heads);
      Pools& kind = slides ? sliding_ : full_;
      kind.page_bytes += bytes;
      kind.most_pages = std::min(kind.most_pages, backend.max_kv_pool_bytes / bytes);
    }
  }

  KvCachePlan Plan(const ModelOptions& options, int64_t free_bytes, int64_t other_bytes) const {
    int64_t pages = CeilDiv(options.kv_cache_tokens, kPageTokens);
    int64_t window_pages = WantedWindowPages(pages);
    if (pages == 0) {
      const auto [budget, affordable] = Afford(free_bytes, other_bytes);
      pages = std::max({std::min(affordable, most_pages()),
                        CeilDiv(options.max_context, kPageTokens), int64_t{1}});
      window_pages = std::min(WantedWindowPages(pages), WindowPagesBeside(pages, budget));
    }
    if (options.kv_window_tokens > 0) {
      window_pages =
          std::max<int64_t>(CeilDiv(options.kv_window_tokens, kPageTokens), PagesInWindow(window_));
    }
    KvCachePlan plan = {.pages = static_cast<int>(pages),
                        .sliding = SlidingPlanOf(pages, std::min(window_pages, pages))};
    plan.bytes = pages * full_.page_bytes + plan.sliding.bytes();
    return plan;
  }

 private:
  struct Affordable {
    int64_t budget;
    int64_t pages;  // In a full pool.
  };

  bool all_slide() const { return full_.page_bytes == 0; }
  int64_t page_bytes() const { return full_.page_bytes + sliding_.page_bytes; }
  int64_t context_pages() const { return CeilDiv(limits_.context, kPageTokens); }
  // Lets one sequence take whole steps.
  int64_t least_window_pages() const {
    return PagesInWindow(window_) + CeilDiv(limits_.rows, kPageTokens);
  }
  // The back end's limit on a full pool, and so on the context. The limit on a sliding pool applies
  // too if it is too low for least_window_pages.
  int64_t most_pages() const {
    if (sliding_.most_pages >= least_window_pages()) return full_.most_pages;
    return std::min(full_.most_pages, sliding_.most_pages);
  }
  // The part of WantedWindowPages that does not grow with the cache. A sequence's rows may reach
  // into one more page, and the scheduler keeps another free for it.
  int64_t fixed_window_pages() const {
    return int64_t{limits_.sequences + kCachedWindows} * (PagesInWindow(window_) + 2) +
           Executable::kMaxStepsInFlight * CeilDiv(limits_.rows, kPageTokens);
  }

  // If every layer slides, there is no other pool to spend the memory on.
  int64_t WantedWindowPages(int64_t pages) const {
    return all_slide() ? pages : fixed_window_pages() + pages / kPagesPerCachedWindowPage;
  }

  // What `budget` leaves for the sliding pools if the full ones have `pages`.
  int64_t WindowPagesBeside(int64_t pages, int64_t budget) const {
    if (window_ == 0) return 0;
    const int64_t left = (budget * page_bytes() - pages * full_.page_bytes) / sliding_.page_bytes;
    return std::max(std::min(left, sliding_.most_pages), least_window_pages());
  }

  // The pages of a full pool within `budget`. To make room for one whole context, the sliding pools
  // go without what they want, down to half of what they would have if all pools were equal.
  int64_t PagesWithin(int64_t budget) const {
    if (window_ == 0 || budget <= least_window_pages()) return budget;
    if (all_slide()) return std::max(std::min(budget, sliding_.most_pages), context_pages());
    const auto bytes_beside = [&](int64_t window_pages) {
      return budget * page_bytes() - window_pages * sliding_.page_bytes;
    };
    const int64_t beside_wanted =
        bytes_beside(fixed_window_pages()) /
        (full_.page_bytes + CeilDiv(sliding_.page_bytes, kPagesPerCachedWindowPage));
    const int64_t beside_half =
        bytes_beside(std::max(budget / 2, least_window_pages())) / full_.page_bytes;
    return std::max({budget, beside_wanted, std::min(beside_half, context_pages())});
  }

  Affordable Afford(int64_t free_bytes, int64_t other_bytes) const {
    const auto budget_in = [&](int64_t bytes, double share) -> int64_t {
      const int64_t spare_pages = (bytes - other_bytes) / page_bytes();
      const int64_t state_pages = CeilDiv(state_bytes_, page_bytes());
      // States that were asked for may exceed the share. The cache then gets some of the rest.
      return std::max(spare_pages * share - state_pages, (spare_pages - state_pages) * share / 2);
    };
    if (backend_.is_accelerator && !backend_.shares_host_memory) {
      const int64_t budget = budget_in(free_bytes, kAcceleratorKvShare);
      return {budget, PagesWithin(budget)};
    }
    const int64_t host = budget_in(free_bytes, kHostKvShare);
    const int64_t dedicated =
        budget_in(std::min(backend_.dedicated_bytes, free_bytes), kAcceleratorKvShare);
    return {std::max(host, dedicated),
            std::max(std::min(PagesWithin(host), limits_.sequences * context_pages()),
                     PagesWithin(dedicated))};
  }

  SlidingPlan SlidingPlanOf(int64_t pages, int64_t window_pages) const {
    if (window_ == 0) return {};
    return {.window = window_,
            .pages = static_cast<int>(window_pages),
            .page_bytes = sliding_.page_bytes,
            .is_every_layer = all_slide(),
            .has_own_tables =
                window_pages < pages || (all_slide() && window_pages >= PagesInWindow(window_))};
  }

  const BackendInfo& backend_;
  StepLimits limits_;
  int64_t state_bytes_;
  int window_ = 0;
  Pools full_;
  Pools sliding_;
};

}  // namespace

int64_t DefaultCacheBytes(const BackendInfo& backend, int64_t free_bytes, int64_t other_bytes) {
  const bool has_own_memory = backend.is_accelerator && !backend.shares_host_memory;
  const int64_t own = has_own_memory ? free_bytes : std::min(backend.dedicated_bytes, free_bytes);
  return std::max((own - other_bytes) * kAcceleratorKvShare,
                  (free_bytes - other_bytes) * kHostKvShare);
}

KvCachePlan PlanKvCache(const BackendInfo& backend, const RecordedModel& model,
                        const ModelOptions& options, const StepLimits& limits, int64_t free_bytes,
                        int64_t other_bytes) {
  return KvCacheSizer(backend, model, limits).Plan(options, free_bytes, other_bytes);
}

}  // namespace reprise
