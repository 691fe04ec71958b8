// A matmul's kernels: that all give the same bits, and that F16 takes no precision from BF16.
#include <algorithm>
#include <cmath>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "tests/backend/conformance/linear_cases.h"
#include "tests/backend/vulkan/fixture.h"

namespace reprise::vulkan {
namespace {

using conformance::Case;
using enum Encoding;

void KeepFirstRows(verify::SlotRows& slots, int count) {
  for (auto& [id, rows] : slots) {
    rows.count = count;
    rows.values.resize(count * rows.width);
  }
}

class VulkanKernels : public Vulkan {
 protected:
  // Compares the baseline with `reference`. Then every candidate of several buckets gets the first
  // of the same rows, and must give the same bits.
  void ExpectSameBitsFromEveryKernel(const std::function<Case()>& make_case) {
    constexpr int kRows = 130;
    size_t turn = 0, turns = 1;
    std::set<std::string> names;
    const auto choose = [&](const KernelJob&, std::span<const MatmulKernel> kernels) {
      turns = std::max(turns, kernels.size());
      names.insert(kernels[turn % kernels.size()].Name());
      return turn % kernels.size();
    };
    ASSERT_OK_AND_ASSIGN(backend_, CreateVulkanBackend({}, true, {.tuning = {{.choose = choose}}}));

    const verify::Sequences sequences({{.rows = kRows}}, random_);
    verify::SlotRows all_inputs;
    verify::StepResult baseline;
    for (; turn < turns; ++turn) {
      ASSERT_OK_AND_ASSIGN(auto subject, Compile(make_case(), {kRows, 1, 1, kRows}));
      const Graph& graph = subject.runner.graph();
      if (turn == 0) {
        const StepBatch all = sequences.Batch({{.rows = kRows}});
        all_inputs = verify::RandomInputs(random_, graph, all);
        ASSERT_OK_AND_ASSIGN(baseline, subject.harness.Check(subject.runner, all, all_inputs));
      }
      verify::SlotRows inputs = all_inputs;
      verify::StepResult expected = baseline;
      for (const int rows : {kRows, 65, 33, 17, 9, 5, 1}) {  // One for each bucket.
        KeepFirstRows(inputs, rows);
        KeepFirstRows(expected.rows, rows);
        ASSERT_OK_AND_ASSIGN(const auto found,
                             subject.runner.Run(sequences.Batch({{.rows = rows}}), inputs));
        EXPECT_OK(verify::CheckSameBits(graph, expected, found)) << rows << " rows, turn " << turn;
      }
    }
    EXPECT_GE(names.size(), 8);
  }
};

INSTANTIATE_TEST_SUITE_P(, VulkanKernels, testing::Values(conformance::Variants().front()),
                         testing::PrintToStringParamName());

// The last two of the eight segments are empty.
TEST_P(VulkanKernels, AgreeOnAGateWithOffsets) {
  ExpectSameBitsFromEveryKernel(
      [] { return conformance::Gated({70, 768}, {kQ4_K, kQ4_K}, true, true); });
}

TEST_P(VulkanKernels, AgreeAtTheLargestWidth) {
  for (const Encoding encoding : {kBf16, kQ4_K}) {
    ExpectSameBitsFromEveryKernel(
        [&] { return conformance::OneLinear({19, 17408}, encoding, true); });
  }
}

TEST_P(VulkanKernels, AgreeOnGroupsOfSixteen) {
  ExpectSameBitsFromEveryKernel([] { return conformance::WithResidual({45, 1280}, kQ6_K, true); });
}

// Each segment has three units, and the row ends within one.
TEST_P(VulkanKernels, AgreeOnFloats) {
  ExpectSameBitsFromEveryKernel(
      [] { return conformance::NormAndQkv(584, {kBf16, kBf16, kBf16}, true); });
}

TEST_P(VulkanKernels, AgreeOnExperts) {
  ExpectSameBitsFromEveryKernel([] {
    Case c;
    const SlotId routes = c.Route(c.NewInput(5), 2, /*normalize=*/true);
    c.Keep(c.ExpertLinear(c.NewInput(2 * 160), c.NewMatrix(5 * 40, 160, kQ8_0), routes));
    return c;
  });
}

// Rows of weights and of inputs lie far outside F16's range, and a row's weights span 2^26. With
// one-hot inputs, each result must be exactly one weight times a power of 2.
TEST_P(VulkanKernels, Bf16WeightsKeepEveryBitAtAnyMagnitude) {
  constexpr int kWidth = 32;
  constexpr int kWeightExponents[] = {-60, -20, 0, 20, 60};
  verify::Rows weights(std::ssize(kWeightExponents), kWidth);
  for (int n = 0; n < weights.count; ++n) {
    for (int i = 0; i < kWidth; ++i) {
      weights[n][i] =
          std::ldexp(i % 2 == 0 ? 255 - 2 * i : 2 * i - 255, kWeightExponents[n] - i % 27);
    }
  }
  Case c;
  const SlotId x = c.NewInput(kWidth);
  c.Keep(c.Linear(x, c.NewMatrix(weights, kBf16)));
  ASSERT_OK_AND_ASSIGN(auto subject, Compile(std::move(c), {kWidth, 1, 1, kWidth}));
  const auto input_exponent = [](int row) { return (row % 3 - 1) * 30; };
  verify::Rows inputs(kWidth, kWidth);
  for (int r = 0; r < kWidth; ++r) inputs[r][r] = std::ldexp(1.0F, input_exponent(r));
  const conformance::Step step = {{.rows = kWidth}};
  ASSERT_OK_AND_ASSIGN(
      const auto result,
      subject.runner.Run(verify::Sequences(step, random_).Batch(step), {{x, inputs}}));
  for (int r = 0; r < kWidth; ++r) {
    for (int n = 0; n < weights.count; ++n) {
      EXPECT_EQ(result.rows.begin()->second[r][n], std::ldexp(weights[n][r], input_exponent(r)))
          << "input " << r << ", row of weights " << n;
    }
  }
}

// The engine notices a broken model by its logits, so no rounding may swallow a NaN.
TEST_P(VulkanKernels, ANanReachesItsOwnRowAndNoOther) {
  for (const Encoding encoding : {kBf16, kQ8_0}) {
    ASSERT_OK_AND_ASSIGN(auto subject,
                         Compile(conformance::OneLinear({16, 96}, encoding, false), {8, 1, 1, 16}));
    const conformance::Step step = {{.rows = 2}};
    const StepBatch batch = verify::Sequences(step, random_).Batch(step);
    verify::SlotRows inputs = verify::RandomInputs(random_, subject.runner.graph(), batch);
    inputs.begin()->second[1][40] = NAN;
    ASSERT_OK_AND_ASSIGN(const auto result, subject.runner.Run(batch, inputs));
    const verify::Rows& rows = result.rows.begin()->second;
    EXPECT_TRUE(std::ranges::all_of(rows[0], [](float value) { return std::isfinite(value); }));
    EXPECT_TRUE(std::ranges::all_of(rows[1], [](float value) { return std::isnan(value); }));
  }
}

// lavapipe has the subgroups of an older Intel card, and the dot products of an older AMD card.
TEST_P(VulkanKernels, F16MatricesAreLeftOutWhereADriverMayEmulateThem) {
  if (!absl::StrContains(backend_->info().numerics, "F16 matrices")) {
    GTEST_SKIP() << "this driver has no cooperative matrices";
  }
  constexpr std::pair<uint32_t, const char*> kVendors[] = {{0x10de, "F16 matrices"},
                                                           {0x1002, "FP32 floats"},
                                                           {0x8086, "FP32 floats"},
                                                           {0x13b5, "FP32 floats"}};
  for (const auto& [vendor, floats] : kVendors) {
    faults().describe = [id = vendor](VkPhysicalDeviceProperties& card) { card.vendorID = id; };
    ASSERT_OK_AND_ASSIGN(backend_, Open());
    EXPECT_TRUE(absl::StrContains(backend_->info().numerics, floats)) << vendor;
    EXPECT_TRUE(absl::StrContains(backend_->info().numerics, "integer matrices")) << vendor;
  }
  ExpectSameBitsFromEveryKernel([] { return conformance::WithResidual({45, 1280}, kQ6_K, true); });
}

}  // namespace
}  // namespace reprise::vulkan
