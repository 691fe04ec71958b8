// LoraShrink and LoraExpand, with rows of several adapters and of none in one step.
#include <numeric>

#include "tests/backend/conformance/conformance.h"

namespace reprise::conformance {
namespace {

// Of each adapter. The first value of each one's product belongs to another projection.
constexpr int kRanks[] = {3, 0, 129, 17, 3};
constexpr int kAdapters = std::size(kRanks);

struct LoraGraph {
  LoraGraph(verify::Random& random, int width, int out_width, Encoding encoding) {
    const auto rows = [&](const char* name, SlotKind kind, int columns) {
      return graph.Add({name, kind, Extent::kBatch, {0, columns}});
    };
    const auto weight = [&](const char* name, SlotKind kind, const Rows& values) {
      const Encoding stored = kind == SlotKind::kVector ? Encoding::kF32 : encoding;
      const SlotId id =
          graph.Add({name, kind, Extent::kFixed, {values.count, values.width}, stored});
      weights[id] = verify::ToWeight(values, stored);
      return id;
    };
    Rows a_ranges(1, kAdapters * LoraRange::kFloats), b_ranges = a_ranges;
    int all = 0;
    for (int i = 0; i < kAdapters; all += kRanks[i++]) {
      std::ranges::copy(std::array{all, kRanks[i], 0}, &a_ranges[0][i * LoraRange::kFloats]);
      std::ranges::copy(std::array{all, std::max(kRanks[i] - 1, 0), 1},
                        &b_ranges[0][i * LoraRange::kFloats]);
    }
    const op::LoraShrink shrink = {
        rows("x", SlotKind::kHidden, width),
        weight("a", SlotKind::kPlainMatrix, verify::RandomRows(random, all, width)),
        weight("scales", SlotKind::kVector, verify::RandomRows(random, 1, all)),
        weight("a ranges", SlotKind::kVector, a_ranges),
        rows("adapters", SlotKind::kRequest, 1),
        rows("shrunk", SlotKind::kHidden, std::ranges::max(kRanks))};
    graph.ops = {
        shrink, op::LoraExpand{
                    rows("y", SlotKind::kHidden, out_width), shrink.out,
                    weight("b", SlotKind::kPlainMatrix, verify::RandomRows(random, all, out_width)),
                    weight("b ranges", SlotKind::kVector, b_ranges), shrink.adapters,
                    rows("out", SlotKind::kHidden, out_width)}};
  }

  Graph graph = {.name = "adapters"};
  verify::SlotWeights weights;
};

TEST_P(ConformanceAlsoEager, AdaptersOfEveryRankAndEncodingShareAStep) {
  constexpr StepLimits kLimits = {.rows = 40, .sequences = 7, .outputs = 7, .context = 48};
  const Step mixed = {{0, 0, 7}, {1, 0, 1}, {2, 0, 2}, {3, 0, 4}, {4, 0, 1}, {5, 0, 3}, {6, 0, 19}};
  for (const auto& [encoding, width, out_width] :
       {std::tuple(Encoding::kBf16, 75, 301), {Encoding::kF16, 520, 9}, {Encoding::kF32, 7, 64}}) {
    SCOPED_TRACE(EncodingName(encoding));
    const LoraGraph lora(random_, width, out_width, encoding);
    ASSERT_OK_AND_ASSIGN(verify::Harness harness,
                         verify::Harness::Create(*backend_, lora.graph, lora.weights, kLimits, 0));
    ASSERT_OK_AND_ASSIGN(verify::GraphRunner runner, harness.Compile(lora.graph));
    for (const Step& step : {mixed, Decodes({1}), Decodes({1, 2, 3, 4, 5})}) {
      StepBatch batch = verify::Sequences(step, random_).Batch(step);
      for (int i = 0; i < std::ssize(batch.spans); ++i)
        batch.spans[i].adapter = (i + batch.rows()) % (kAdapters + 1) - 1;
      EXPECT_OK(
          harness.Check(runner, batch, verify::RandomInputs(random_, lora.graph, batch)).status());
    }
  }
}

}  // namespace
}  // namespace reprise::conformance
