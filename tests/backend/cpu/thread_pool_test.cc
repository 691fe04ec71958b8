// The CPU back end's threads, and where they and their weights are placed.
#include "engine/backend/cpu/thread_pool.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <latch>
#include <string>
#include <thread>
#include <vector>

#include "engine/backend/cpu/matrices.h"
#include "tests/support/process.h"
#include "tests/support/status_matchers.h"

namespace reprise::cpu {
namespace {

TEST(ThreadPool, RunsEachTaskOnceAndConcurrentTasksHaveDifferentThreadNumbers) {
  for (const int threads : {1, 2, 5, 67}) {
    ASSERT_OK_AND_ASSIGN(const auto pool, ThreadPool::Create(threads));
    std::vector<std::atomic<bool>> busy(threads);
    for (int job = 0; job < 500; ++job) {
      std::vector<int> runs(job % 23 * (job % 7));
      pool->Run(std::ssize(runs), [&](int64_t index, int thread) {
        EXPECT_FALSE(busy.at(thread).exchange(true));
        ++runs.at(index);
        busy[thread] = false;
      });
      ASSERT_EQ(runs, std::vector<int>(runs.size(), 1));
    }
  }
}

// The operating system's state of a thread of this process: 'S' while it sleeps.
char StateOf(pid_t thread) {
  std::ifstream file(Cat("/proc/self/task/", thread, "/stat"));
  std::string line;
  std::getline(file, line);
  return line.at(line.rfind(')') + 2);
}

// A failure shows as a hang: a job's tasks wait for each other, and the test waits until the
// workers sleep.
TEST(ThreadPool, WorkersSleepWhenIdleAndAllWakeForTheNextJob) {
  constexpr int kThreads = 3;
  ASSERT_OK_AND_ASSIGN(const auto pool, ThreadPool::Create(kThreads));
  for (int job = 0; job < 3; ++job) {
    std::latch together(kThreads);
    std::vector<pid_t> ids(kThreads);
    pool->Run(kThreads, [&](int64_t, int thread) {
      ids[thread] = gettid();
      together.arrive_and_wait();
    });
    ASSERT_EQ(ids[0], gettid());
    while (StateOf(ids[1]) != 'S' || StateOf(ids[2]) != 'S') {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
}

// A failure shows as a hang: the worker's task ends only once the caller sleeps.
TEST(ThreadPool, TheLastTaskWakesACallerThatSleeps) {
  ASSERT_OK_AND_ASSIGN(const auto pool, ThreadPool::Create(2));
  const pid_t caller = gettid();
  std::latch started(2);
  std::atomic<bool> caller_is_done = false;
  bool ended = false;
  pool->Run(2, [&](int64_t, int thread) {
    started.arrive_and_wait();
    if (thread == 0) {
      caller_is_done = true;
      return;
    }
    while (!caller_is_done || StateOf(caller) != 'S') std::this_thread::yield();
    ended = true;
  });
  EXPECT_TRUE(ended);
}

TEST(ThreadPool, CallersTakeTurns) {
  ASSERT_OK_AND_ASSIGN(const auto pool, ThreadPool::Create(2));
  std::atomic<int64_t> total = 0;
  const auto call = [&] {
    for (int job = 0; job < 200; ++job) pool->Run(10, [&](int64_t index, int) { total += index; });
  };
  std::thread other(call);
  call();
  other.join();
  EXPECT_EQ(total, 2 * 200 * 45);
}

// Two of this machine's CPUs stand for two nodes.
TEST(ThreadPool, WorkersStayOnTheirNodeAndEachGroupIsLoadedOnItsOwn) {
  const Cpus allowed = AffinityOfThisThread();
  if (allowed.size() < 2) GTEST_SKIP() << "needs two CPUs";
  const std::vector<Cpus> nodes = {{allowed[0]}, {allowed[1]}};
  ASSERT_OK_AND_ASSIGN(const auto pool, ThreadPool::Create(2, nodes));
  std::latch together(2);
  pool->Run(2, [&](int64_t, int thread) {
    EXPECT_EQ(AffinityOfThisThread(), thread == 0 ? allowed : nodes[1]);
    together.arrive_and_wait();
  });

  std::atomic<int> groups = 0;
  const auto read = [&](int64_t first, int64_t, std::byte*) {
    EXPECT_EQ(AffinityOfThisThread(), nodes[first / kGroupRows % 2]);
    ++groups;
    return absl::OkStatus();
  };
  ASSERT_OK(MatrixLoader()
                .Load({.shape = {420, 8}, .read = read}, {Encoding::kF32, 420, 8}, *pool)
                .status());
  EXPECT_EQ(groups, 7);
  EXPECT_EQ(AffinityOfThisThread(), allowed);
}

// Two nodes of two cores, each with the CPUs n and n + 4.
void DescribeMachine(const TempFolder& root) {
  for (int cpu = 0; cpu < 8; ++cpu) {
    const auto folder = root.path() / Cat("sys/devices/system/cpu/cpu", cpu);
    std::filesystem::create_directories(folder / "topology");
    std::filesystem::create_directory(folder / Cat("node", cpu % 4 / 2));
    std::ofstream(folder / "topology/thread_siblings_list")
        << cpu % 4 << "," << cpu % 4 + 4 << "\n";
  }
}

TEST(CpuTopology, ThreadsSpreadOverNodesOnlyIfTheyFitThemEvenly) {
  const TempFolder root;
  DescribeMachine(root);
  const auto nodes_used = [&](int threads, const Cpus& cpus) {
    return NodesToSpreadOver(threads, cpus, root.path()).size();
  };
  const Cpus all = {0, 1, 2, 3, 4, 5, 6, 7};
  for (const int threads : {2, 3, 4, 8}) EXPECT_EQ(nodes_used(threads, all), 2) << threads;
  EXPECT_EQ(nodes_used(1, all), 0);
  EXPECT_EQ(nodes_used(9, all), 0);
  EXPECT_EQ(nodes_used(2, {0, 1}), 0);
  EXPECT_EQ(nodes_used(3, {0, 1, 2, 4, 5, 6}), 0) << "the second node has two CPUs, but one core";
}

TEST(CpuTopology, CountsPhysicalCoresAndGroupsCpusByNode) {
  const TempFolder root;
  DescribeMachine(root);
  EXPECT_EQ(CountCores({0, 1, 2, 3, 4, 5, 6, 7}, root.path()), 4);
  EXPECT_EQ(CountCores({0, 4, 5}, root.path()), 2);
  EXPECT_EQ(GroupByNode({0, 2, 3, 5}, root.path()), (std::vector<Cpus>{{0, 5}, {2, 3}}));
  EXPECT_EQ(CountCores({0, 1, 4}, root.path() / "no sys"), 3);
  EXPECT_EQ(GroupByNode({0, 2}, root.path() / "no sys"), (std::vector<Cpus>{{0, 2}}));
}

}  // namespace
}  // namespace reprise::cpu
