// What a drafting layer needs of a back end: PreviousRow, and attention that starts at position 1.
#include "tests/backend/conformance/conformance.h"

namespace reprise::conformance {
namespace {

constexpr int kWidth = 301;
constexpr int32_t kNone = StateUse::kNone;
constexpr StepLimits kLimits = {
    .rows = 40, .sequences = 4, .outputs = 4, .context = 64, .states = 9};

// Each sequence's rows, and its use of the states, which start with random values.
using Parts = std::vector<std::pair<int, StateUse>>;

absl::Status CheckStep(CompiledCase& compiled, const Parts& parts, verify::Random& random) {
  Step step(parts.size());
  for (int i = 0; i < std::ssize(parts); ++i) step[i] = {i, 0, parts[i].first};
  StepBatch batch = verify::Sequences(step, random).Batch(step);
  for (size_t i = 0; i < parts.size(); ++i) batch.state_uses[i] = parts[i].second;
  return compiled.harness
      .Check(compiled.runner, batch, verify::RandomInputs(random, compiled.runner.graph(), batch))
      .status();
}

TEST_P(ConformanceAlsoEager, PreviousRowReplaysLogsAndSnapshots) {
  Case c;
  c.Keep(c.PreviousRow(c.NewInput(kWidth)));
  ASSERT_OK_AND_ASSIGN(CompiledCase compiled, Compile(std::move(c), kLimits));
  constexpr int kMost = kMaxLoggedRows;
  const Parts steps[] = {
      {{1, {.source = kNone, .target = 0}}},
      {{kMost, {.source = 0, .replayed = kMost, .target = 0, .logged = kMost}},
       {2, {.source = 1, .replayed = 1, .target = 1, .logged = 2}},
       {1, {.source = 3, .replayed = kMost, .target = 5}}},
      {{4,
        {.source = 1, .replayed = 2, .target = 1, .logged = 3, .snapshot = 7, .snapshot_rows = 3}},
       {33, {.source = kNone, .target = 2, .snapshot = 6, .snapshot_rows = 16}}}};
  for (const Parts& parts : steps) EXPECT_OK(CheckStep(compiled, parts, random_));
}

TEST_P(ConformanceAlsoEager, PreviousRowIsRecalledAndKeptInAnotherState) {
  Case c;
  const SlotId x = c.Add(c.RecallPreviousRow(kWidth), c.NewInput(kWidth));
  c.KeepPreviousRow(x);
  c.Keep(c.Add(x, x));
  ASSERT_OK_AND_ASSIGN(CompiledCase compiled, Compile(std::move(c), kLimits));
  EXPECT_OK(CheckStep(
      compiled, {{1, {.source = 1, .replayed = 3, .target = 8}}, {1, {.source = 7, .target = 7}}},
      random_));
}

TEST_P(Conformance, AttentionMayLeaveOutPositionZero) {
  constexpr Heads kHeads = {.kv = 1, .group = 2, .size = 64};
  Case c;
  const SlotId query = c.NewInput(kHeads.query_width()), key = c.NewInput(kHeads.kv_width());
  const SlotId pool = c.KvPool(kHeads.kv, kHeads.size);
  c.KvWrite(key, c.NewInput(kHeads.kv_width()), pool);
  c.Keep(c.Attention(query, pool, 0.5F, 0, std::nullopt, /*first_position=*/1));
  EXPECT_OK(Check(std::move(c), {Decodes({2}), Decodes({2, 3, 17, 129, 300})}));
}

}  // namespace
}  // namespace reprise::conformance
