// Buckets and the attention plan, which need no device.
#include <algorithm>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "engine/backend/cuda/attention_plan.h"
#include "engine/backend/cuda/buckets.h"
#include "engine/verify/sequences.h"
#include "gtest/gtest.h"

namespace reprise::cuda {
namespace {

TEST(BucketsTest, AreExactlyThoseThatSomeStepNeeds) {
  for (const auto& [rows, outputs] : {std::pair{1, 1}, {5, 5}, {100, 3}, {300, 260}, {2048, 256}}) {
    const StepLimits limits = {.rows = rows, .outputs = outputs};
    std::set<Bucket> needed;
    for (int r = 1; r <= rows; ++r) {
      for (int o = 0; o <= std::min(r, outputs); ++o) {
        const Bucket bucket = BucketFor(r, o, limits);
        ASSERT_TRUE(r <= bucket.rows && bucket.rows <= rows && o <= bucket.outputs &&
                    bucket.outputs <= outputs)
            << r << " rows and " << o << " outputs";
        needed.insert(bucket);
      }
    }
    EXPECT_EQ(AllBuckets(limits), std::vector(needed.begin(), needed.end())) << rows << " rows";
  }
}

TEST(BucketsTest, OneRowAndNoOutputsAreNotPadded) {
  EXPECT_EQ(BucketFor(1, 0, {.rows = 2048, .outputs = 256}), (Bucket{1, 0}));
}

constexpr StepLimits kLimits = {.rows = 512, .sequences = 256, .outputs = 256, .context = 32768};

StepBatch BatchOf(const std::vector<verify::Stretch>& stretches) {
  verify::Random random(1);
  return verify::Sequences(stretches, random).Batch(stretches);
}

// Each query must meet each chunk that it can see once: in its one whole task, or on the way to a
// partial of its own that its row's fold reads.
void ExpectSound(const AttentionPlan& plan, const AttentionGeometry& geometry,
                 const StepBatch& batch) {
  ASSERT_LE(std::ssize(plan.tasks), MaxAttentionTasks(geometry, kLimits));
  ASSERT_LE(std::ssize(plan.folds), MaxFolds(batch.rows()));
  std::map<int, FoldTask> folds;
  std::set<int> partials;
  for (const FoldTask& fold : plan.folds) {
    ASSERT_TRUE(folds.emplace(fold.row, fold).second);
    ASSERT_LE(fold.first_partial + fold.partials, MaxPartials(kLimits));
    for (int i = 0; i < fold.partials; ++i)
      ASSERT_TRUE(partials.insert(fold.first_partial + i).second);
  }

  std::vector<AttentionTask> tasks = plan.tasks;
  std::ranges::sort(tasks, {}, &AttentionTask::first_chunk);
  std::vector<int> chunks_met(batch.rows() * geometry.group);
  for (const AttentionTask& task : tasks) {
    ASSERT_LE(task.queries, kTaskQueries);
    for (int query = task.first_query; query < task.first_query + task.queries; ++query) {
      const int row = task.first_row + query / geometry.group;
      int& met = chunks_met.at(task.first_row * geometry.group + query);
      ASSERT_EQ(std::exchange(met, task.end_chunk), task.first_chunk);
      ASSERT_EQ(folds.contains(row), task.first_partial != AttentionTask::kWhole);
      if (!folds.contains(row)) {
        ASSERT_EQ(task.first_chunk, 0);
        continue;
      }
      ASSERT_EQ(task.first_partial + query / geometry.group * task.partials_per_row,
                folds[row].first_partial);
    }
  }

  for (const StepBatch::Span& span : batch.spans) {
    for (int query = 0; query < span.rows * geometry.group; ++query) {
      const int met = chunks_met[span.first_row * geometry.group + query];
      ASSERT_GT(met * kChunkPositions, span.first_position + query / geometry.group);
      const auto fold = folds.find(span.first_row + query / geometry.group);
      ASSERT_TRUE(fold == folds.end() || fold->second.partials == met);
    }
  }
}

TEST(AttentionPlanTest, IsSoundForRandomSteps) {
  verify::Random random(7);
  AttentionPlan plan;
  for (int trial = 0; trial < 150; ++trial) {
    const AttentionGeometry geometry = {.kv_heads = 1 + static_cast<int>(random.Below(8)),
                                        .group = 1 + static_cast<int>(random.Below(8)),
                                        .blocks = 2 + static_cast<int>(random.Below(300))};
    const int most_rows = 1 << random.Below(8);
    const int longest = 32 << random.Below(10);
    std::vector<verify::Stretch> stretches(1 + random.Below(std::min(256, 512 / most_rows)));
    for (int i = 0; i < std::ssize(stretches); ++i) {
      stretches[i] = {i, static_cast<int>(random.Below(longest)),
                      1 + static_cast<int>(random.Below(most_rows))};
    }
    const StepBatch batch = BatchOf(stretches);
    PlanAttention(geometry, kLimits, batch, plan);
    ASSERT_NO_FATAL_FAILURE(ExpectSound(plan, geometry, batch)) << "trial " << trial;
  }
}

TEST(AttentionPlanTest, OneLongStreamKeepsMostBlocksBusy) {
  const AttentionGeometry geometry = {.kv_heads = 8, .group = 5, .blocks = 264};
  AttentionPlan plan;
  PlanAttention(geometry, kLimits, BatchOf({{0, 3500, 1}}), plan);
  EXPECT_GT(std::ssize(plan.tasks) * geometry.kv_heads, geometry.blocks / 2);
}

TEST(AttentionPlanTest, SequencesThatFindNoPartialsAreDoneWhole) {
  const AttentionGeometry geometry = {.kv_heads = 1, .group = 5, .blocks = 264};
  std::vector<verify::Stretch> stretches(20);
  for (int i = 0; i < 20; ++i) stretches[i] = {i, 32000, 1};
  const StepBatch batch = BatchOf(stretches);
  AttentionPlan plan;
  PlanAttention(geometry, kLimits, batch, plan);
  ExpectSound(plan, geometry, batch);
  EXPECT_GT(plan.folds.size(), 0U);
  EXPECT_LT(plan.folds.size(), 20U);
}

}  // namespace
}  // namespace reprise::cuda
