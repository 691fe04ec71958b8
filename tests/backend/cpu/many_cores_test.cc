// The CPU back end as it would run on 64 cores in three NUMA nodes, where ops are cut into pieces
// that two threads never see. The conformance suite runs on that too.
#include <algorithm>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "engine/backend/cpu/cpu_backend.h"
#include "engine/backend/cpu/matmul_tasks.h"
#include "tests/backend/conformance/conformance.h"
#include "tests/backend/cpu/simulated_pool.h"

namespace reprise {
namespace {

constexpr int kThreads = 64, kNodes = 3;

cpu::SimulatedPool* newest_pool = nullptr;

}  // namespace

// One thread stays one, so that tests can compare with it.
std::vector<BackendUnderTest> BackendsUnderTest() {
  std::vector<BackendUnderTest> backends;
  for (const std::string& path : CpuPaths()) {
    backends.push_back({"many_cores_" + path, [path](const BackendOptions& options) {
                          auto pool = options.threads == 1
                                          ? std::make_unique<cpu::SimulatedPool>(1, 1)
                                          : std::make_unique<cpu::SimulatedPool>(kThreads, kNodes);
                          newest_pool = pool.get();
                          return CreateCpuBackend(options, path, std::move(pool));
                        }});
  }
  return backends;
}

namespace conformance {
namespace {

class ManyCores : public Conformance {
 protected:
  // Runs a step on one thread and on many, and expects the same bits, and that the last op had a
  // job with work for all.
  void ExpectSharedOut(const std::function<Case()>& make, const Step& step, size_t earlier_jobs,
                       const SamplingSettings& settings = {}) {
    std::vector<StepResult> results;
    for (const int threads : {1, kThreads}) {
      ASSERT_NO_FATAL_FAILURE(UseThreads(threads));
      verify::Random random(3);
      const verify::Sequences sequences(step, random);
      StepBatch batch = sequences.Batch(step);
      MakeEveryRowAnOutput(batch);
      for (StepBatch::Output& output : batch.outputs) output.settings = settings;
      ASSERT_OK_AND_ASSIGN(CompiledCase compiled,
                           Compile(make(), {64, 64, 64, 4096}, sequences.pages()));
      ASSERT_OK(compiled.harness.FillCache(sequences.History(step), random));
      const SlotRows inputs = verify::RandomInputs(random, compiled.runner.graph(), batch);
      newest_pool->job_sizes.clear();
      ASSERT_OK_AND_ASSIGN(const StepResult result, compiled.runner.Run(batch, inputs));
      results.push_back(result);
      const std::vector<int64_t>& jobs = newest_pool->job_sizes;
      ASSERT_GT(jobs.size(), earlier_jobs);
      if (threads > 1) {
        EXPECT_GE(*std::max_element(jobs.begin() + earlier_jobs, jobs.end()), threads);
      }
      ASSERT_OK(verify::CheckSameBits(compiled.runner.graph(), results.front(), result));
    }
  }
};

TEST_P(ManyCores, ShareAMatmulOfAThousandOutputs) {
  for (const Encoding encoding : kEncodings) {
    const auto make = [&] {
      Case c;
      c.Keep(c.Linear(c.NewInput(256), c.NewMatrix(1024, 256, encoding)));
      return c;
    };
    for (const int rows : {1, 15}) {
      SCOPED_TRACE(Cat(EncodingName(encoding), ", ", rows, " rows"));
      ExpectSharedOut(make, Prompts({rows})[0], 0);
    }
  }
}

TEST_P(ManyCores, ShareThePreparationOfOneWideRow) {
  constexpr int kWidth = 4 * 2048 + 256;
  for (const Encoding encoding : kEncodings) {
    const auto make = [&] {
      Case c;
      c.Keep(c.Linear(c.Norm(c.NewInput(kWidth), kWidth), c.NewMatrix(1024, kWidth, encoding)));
      return c;
    };
    SCOPED_TRACE(EncodingName(encoding));
    ExpectSharedOut(make, Prompts({1})[0], 0);
    // The last job multiplies. The one before has four tasks of 2,048 values, and the rest.
    EXPECT_EQ(newest_pool->job_sizes.rbegin()[1], 5);
  }
}

TEST_P(ManyCores, ShareOneLongContextAmongShortOnes) {
  const auto make = [] {
    constexpr Heads kHeads = {2, 2, 64};
    Case c;
    const SlotId query = c.NewInput(kHeads.query_width()), key = c.NewInput(kHeads.kv_width());
    c.Keep(c.Attend(query, key, c.NewInput(kHeads.kv_width()), kHeads));
    return c;
  };
  ExpectSharedOut(make, Decodes({5, 200, 4000, 17, 1, 130, 64, 9}), /*earlier_jobs=*/1);
}

TEST_P(ManyCores, ShareTheSamplingOfOneRow) {
  const auto make = [] {
    constexpr int kVocabulary = 50'001;
    Case c;
    c.Sample(c.Linear(c.GatherOutputs(c.NewInput(8)), c.NewMatrix(kVocabulary, 8, Encoding::kF32)),
             kVocabulary);
    return c;
  };
  for (const SamplingSettings& settings :
       {SamplingSettings{.top_logprobs = 20},
        {.seed = 1, .temperature = 1},
        {.seed = 2, .temperature = 0.7F, .top_k = 40, .top_p = 0.9F},
        {.seed = 3, .temperature = 2, .top_k = 1000},
        {.seed = 4, .temperature = 2, .top_p = 0.9F}}) {
    ExpectSharedOut(make, Decodes({1}), /*earlier_jobs=*/3, settings);
  }
}

REPRISE_ON_EVERY_BACKEND(ManyCores);

// Each node's region of a matrix starts a node_stride after the last one's.
TEST(MatmulTasks, ReadEachPanelOnceAndOnlyOnTheThreadsOwnNode) {
  constexpr int64_t kStride = 1 << 20;
  static const std::vector<std::byte> kMemory(4 * kStride);
  static std::multiset<const std::byte*> read;
  static int node_of_thread;
  const auto spy = [](const cpu::Product&, const cpu::MatmulTask& task) {
    for (const std::byte* panel : std::span(task.panels).first(task.panel_count)) {
      EXPECT_EQ((panel - kMemory.data()) / kStride, node_of_thread);
      read.insert(panel);
    }
  };
  for (const int nodes : {2, 4}) {
    for (const int64_t rows : {1024, 1000, 16384, 40000}) {
      for (const int stream_panels : {1, 2, 4}) {
        cpu::SimulatedPool pool(kThreads, nodes);
        const cpu::PanelLayout layout = {Encoding::kF32, rows, 8, false, nodes, kStride};
        const cpu::MatmulPart part = {spy, {.weight = kMemory.data(), .layout = layout}};
        read.clear();
        ForEachMatmulPiece(pool,
                           {.node_groups = layout.node_groups(), .stream_panels = stream_panels},
                           [&](cpu::MatmulPiece piece) {
                             node_of_thread = pool.NodeOf(pool.running_thread);
                             part.Multiply({0, 1}, piece);
                           });
        EXPECT_EQ(std::ssize(read), layout.panels());
        EXPECT_EQ(std::ranges::adjacent_find(read), read.end());
      }
    }
  }
}

TEST(MatmulTasks, SpanSeveralGroupsOnlyForAKernelThatReadsFewPanelsOfALargeMatrix) {
  const auto most_groups = [](int64_t groups, int stream_panels) {
    cpu::SimulatedPool pool(kThreads, 1);
    int64_t most = 0;
    ForEachMatmulPiece(
        pool, {.node_groups = groups, .stream_panels = stream_panels},
        [&](cpu::MatmulPiece piece) { most = std::max(most, piece.node_groups.count); });
    return most;
  };
  EXPECT_GT(most_groups(2000, 1), 1);
  EXPECT_GT(most_groups(2000, 2), 1);
  EXPECT_EQ(most_groups(2000, cpu::kGroupPanels), 1);
  EXPECT_EQ(most_groups(16, 1), 1);
}

// A piece that began in the fused part before this one has groups before this part's first.
TEST(MatmulTasks, SkipTheGroupsOutsideAPartOnEveryNode) {
  static const std::vector<std::byte> kMemory(1 << 20);
  static std::vector<int64_t> first_outputs;
  const auto spy = [](const cpu::Product&, const cpu::MatmulTask& task) {
    first_outputs.push_back(task.outputs.first);
  };
  const cpu::PanelLayout layout = {Encoding::kF32, 448, 8, false, 3, 1 << 16};
  const cpu::MatmulPart part = {spy, {.weight = kMemory.data(), .layout = layout}};
  first_outputs.clear();
  for (const int node : {0, 1, 2}) {
    part.Multiply({0, 1}, {node, {-2, 6}, 0, {cpu::kPanelRows, cpu::kPanelRows}});
  }
  // The second panels of groups 0, 3 and 6, then 1 and 4, then 2 and 5.
  EXPECT_EQ(first_outputs, (std::vector<int64_t>{16, 208, 400, 80, 272, 144, 336}));
}

}  // namespace
}  // namespace conformance
}  // namespace reprise
