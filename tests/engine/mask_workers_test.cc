// Which jobs the mask workers run. late_masks_test.cc tests them inside an engine.
#include "engine/runtime/mask_workers.h"

#include <future>
#include <vector>

#include "engine/constraint/grammar_cache.h"
#include "engine/runtime/fair_queue.h"
#include "gtest/gtest.h"
#include "tests/engine/mask_gate.h"

namespace reprise {
namespace {

// The vocabulary is one letter, which the grammar matches in too many ways for a quick worker.
MaskJob SlowJob() {
  static const Vocabulary vocabulary = [] {
    Vocabulary one;
    one.Set(0, "A");
    return one;
  }();
  static GrammarCache cache(vocabulary, {});
  const auto compose = [](GrammarBuilder& b) {
    std::vector<Rule> options(40'000);
    for (Rule& option : options) option = b.Token(0);
    return b.Repeat(b.Choice(options));
  };
  return {{cache.Start("slow", compose).value(), 1}, {0}};
}

// A cancelled job may be in either queue, or be running in the quick lane.
TEST(MaskWorkers, ACancelledJobNeverRunsInTheSlowLane) {
  constexpr SequenceId kFirst = 0, kLast = 20;
  MaskGate gate;
  std::vector<SequenceId> done;  // There is one slow worker, so it needs no lock.
  std::promise<void> last_is_done;
  {
    MaskWorkers workers(/*host_threads=*/1, gate, [&](SequenceId id, const Masks&) {
      done.push_back(id);
      if (id == kLast) last_is_done.set_value();
    });
    gate.HoldAfter(0);
    workers.Add({{kFirst, SlowJob()}});
    gate.WaitUntilHolding();
    for (SequenceId id = kFirst + 1; id < kLast; ++id) workers.Add({{id, SlowJob()}});
    for (SequenceId id = kFirst + 1; id < kLast; ++id) workers.Cancel(id);
    gate.Release();
    workers.Add({{kLast, SlowJob()}});
    last_is_done.get_future().wait();
  }
  EXPECT_EQ(done, (std::vector{kFirst, kLast}));
}

// Sequences 1 to 3 have costly jobs queued.
class FairQueueTest : public testing::Test {
 protected:
  struct Job {
    int id;
  };

  FairQueueTest() {
    for (const int id : {1, 2, 3}) {
      queue_.Charge(id, std::chrono::milliseconds(100));
      queue_.Push({id});
    }
  }

  FairQueue<Job> queue_;
};

TEST_F(FairQueueTest, CheapJobsWaitForOneCostlyJobEach) {
  constexpr int kCheap = 4;
  for (const int costly : {1, 2, 3}) {
    queue_.Push({kCheap});
    EXPECT_EQ(queue_.Pop().id, kCheap);
    queue_.Charge(kCheap, std::chrono::milliseconds(5));
    EXPECT_EQ(queue_.Pop().id, costly);
  }
  EXPECT_TRUE(queue_.empty());
}

TEST_F(FairQueueTest, AFlowOfNewSequencesStarvesNobody) {
  std::vector<int> order;
  for (int newcomer = 10; newcomer < 16; ++newcomer) {
    queue_.Push({newcomer});
    order.push_back(queue_.Pop().id);
  }
  EXPECT_EQ(order, (std::vector{10, 1, 11, 2, 12, 3}));
}

TEST_F(FairQueueTest, ARemovedSequenceIsForgotten) {
  queue_.Remove(2);
  queue_.Push({2});
  for (const int id : {2, 1, 3}) EXPECT_EQ(queue_.Pop().id, id);
  EXPECT_TRUE(queue_.empty());
}

}  // namespace
}  // namespace reprise
