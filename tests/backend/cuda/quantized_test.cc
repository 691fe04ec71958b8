// What the CUDA back end promises of quantised weights beyond the conformance suite.
#include <any>
#include <cmath>
#include <map>

#include "kernels/encodings/blocks.h"
#include "tests/backend/conformance/linear_cases.h"
#include "tests/backend/cuda/emulated_test.h"
#include "tests/support/random_blocks.h"

namespace reprise::conformance {
namespace {

using enum Encoding;

class Panels : public Conformance {
 protected:
  ~Panels() override { emulation::InstallDevice({}); }

  void UseDevice(const emulation::Device& device) {
    emulation::InstallDevice(device);
    UseThreads(2);
  }
};

TEST_P(Panels, AreAsLargeAsTheFileExceptForPadding) {
  const auto bytes = [&](Shape shape, Encoding encoding) -> int64_t {
    const auto buffer = backend_->UploadMatrix(RandomBlocks(random_, shape, encoding, 1));
    return buffer.ok() ? (*buffer)->description().bytes : -1;
  };
  // For the encodings that come from safetensors, the bytes of 256 values in the smallest file.
  const std::map<Encoding, int> published = {{kNvfp4, 144},   {kFp8, 256},     {kFp8Block, 256},
                                             {kInt4G32, 144}, {kInt4G64, 132}, {kInt4G128, 128}};
  for (const Encoding encoding : QuantizedEncodings()) {
    const int64_t found = bytes({24, 768}, encoding);
    if (published.contains(encoding)) {
      const int least = 24 * 3 * published.at(encoding);
      EXPECT_TRUE(found >= least && found <= 1.05 * least)
          << EncodingName(encoding) << ": " << found;
    } else {
      EXPECT_EQ(found, 24 * EncodedBytes(encoding, 768));
    }
  }
  EXPECT_EQ(bytes({17, 576}, kQ8_0), 24 * EncodedBytes(kQ8_0, 640));
}

// The number of rows that fit in one staging buffer is not a multiple of a panel's.
TEST_P(Panels, ArePackedInPiecesBySeveralThreads) {
  constexpr int kRows = 811;
  Case c;
  c.Keep(c.Embed(c.NewMatrix(kRows, 5120, kQ8_0)));
  EXPECT_OK(Check(std::move(c), Prompts({kRows / 3 + 1}), [](StepBatch& batch, SlotRows&) {
    for (int row = 0; row < batch.rows(); ++row) batch.tokens[row] = 3 * row;
  }));
}

// The gate's results, which reach the second matmul through scratch, are larger still.
TEST_P(Panels, TakeActivationsBeyondTheRangeOfF16) {
  Case c;
  const SlotId x = c.NewInput(256);
  const SlotId gate = Project(c, x, {96, 256}, kQ4_K, false);
  c.Keep(Project(c, c.Gate(gate, Project(c, x, {96, 256}, kQ4_K, false)), {9, 96}, kQ8_0, false));
  Case plain = OneLinear({9, 256}, kQ6_K, false);
  const auto scale_by = [](float factor) {
    return [=](StepBatch&, SlotRows& inputs) {
      for (float& value : inputs.begin()->second.values) value *= factor;
    };
  };
  EXPECT_OK(Check(std::move(c), Prompts({1, 17}), scale_by(0x1p12F)));
  EXPECT_OK(Check(std::move(plain), Prompts({1, 17}), scale_by(0x1p30F)));
}

// With one-hot rows, each result is one decoded weight, which the conformance suite would allow
// several times the stated error. The encodings with an offset for each 32 values get twice
// the bound, because RunDecoder rounds their weights a third time.
TEST_P(Panels, DecodeEachWeightToTheStatedBits) {
  constexpr int kRows = 16, kWidth = 256;
  const Step step = {{.rows = kWidth}};
  const StepBatch batch = verify::Sequences(step, random_).Batch(step);
  Rows one_hot(kWidth, kWidth);
  for (int i = 0; i < kWidth; ++i) one_hot[i][i] = 1;
  for (const Encoding encoding : QuantizedEncodings()) {
    const bool rounds_thrice =
        encoding == kQ4_1 || encoding == kQ5_1 || encoding == kQ4_K || encoding == kQ5_K;
    const int bits = backend_->info().rounding.BitsWith(encoding);
    const float bound = std::ldexp(rounds_thrice ? 2.0F : 1.0F, -bits);
    const WeightSource source = RandomBlocks(random_, {kRows, kWidth}, encoding, 1);
    ASSERT_OK_AND_ASSIGN(const Rows weights, verify::ToRows(source));
    Case c;
    const SlotId x = c.NewInput(kWidth);
    c.Keep(c.Linear(x, c.NewMatrix(source)));
    ASSERT_OK_AND_ASSIGN(
        CompiledCase compiled,
        Compile(std::move(c), {.rows = kWidth, .sequences = 1, .outputs = 1, .context = kWidth}));
    ASSERT_OK_AND_ASSIGN(const StepResult result,
                         compiled.harness.Check(compiled.runner, batch, {{x, one_hot}}));
    const Rows& decoded = result.rows.begin()->second;
    for (int row = 0; row < kRows; ++row) {
      for (int i = 0; i < kWidth; ++i) {
        ASSERT_NEAR(decoded[i][row], weights[row][i], bound * std::abs(weights[row][i]))
            << EncodingName(encoding) << ", weight " << i << " of row " << row;
      }
    }
  }
}

// The rounding of a scale that a whole row shares moves every term the same way. That shows where
// terms agree in sign, as they do for some outputs of a trained MLP.
TEST_P(Panels, PassWhenTheTermsThatShareAScaleAgreeInSign) {
  constexpr int kWidth = 1024;
  Rows positive(16, kWidth);
  for (int row = 0; row < positive.count; ++row) {
    for (float& value : positive[row]) value = (1 + row / 16.0F) * std::abs(random_.Signed());
  }
  block::Int4<128> block = {.scales = {0x04, 0x3c, 0x04, 0x3c}};  // 1 + 2^-8, a tie in BF16.
  block.low.fill(0x21);
  const std::vector blocks(kWidth / BlockValues(kInt4G128), block);
  const auto bytes = std::as_bytes(std::span(blocks));
  for (const WeightSource& source :
       {verify::ToWeight(positive, kFp8),
        verify::WeightInMemory({1, kWidth}, kInt4G128, {bytes.begin(), bytes.end()})}) {
    Case c;
    const SlotId x = c.NewInput(kWidth);
    c.Keep(c.Linear(x, c.NewMatrix(source)));
    EXPECT_OK(Check(std::move(c), Prompts({2}), [](StepBatch&, SlotRows& inputs) {
      for (float& value : inputs.begin()->second.values) value = std::abs(value);
    })) << EncodingName(source.encoding);
  }
}

TEST_P(Panels, OfMixedEncodingsShareALaunch) {
  int launches = 0;
  UseDevice({.on_launch = [&](emulation::KernelLaunch& launch) {
    if (std::any_cast<cuda::MatmulArgs>(&launch.args) != nullptr) ++launches;
  }});
  const StepLimits one_row = {.rows = 1, .sequences = 1, .outputs = 0, .context = 1};
  ASSERT_OK(Compile(NormAndQkv(256, {kQ4_K, kQ4_K, kQ6_K}, true), one_row));
  EXPECT_EQ(launches, 1);
}

INSTANTIATE_TEST_SUITE_P(, Panels, testing::Values(Variants().front()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace reprise::conformance
