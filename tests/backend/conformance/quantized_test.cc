// The ops that read a matrix, in each quantised encoding.
#include <algorithm>
#include <array>
#include <numeric>

#include "kernels/arithmetic.h"
#include "tests/backend/conformance/linear_cases.h"
#include "tests/support/random_blocks.h"

namespace reprise::conformance {
namespace {

using enum Encoding;

// A width that is no multiple of 256 where the encoding allows one.
int SmallWidth(Encoding encoding) {
  return BlockValues(encoding) < 256 ? 3 * BlockValues(encoding) : 256;
}

// Each quantised encoding appears once in each position of a Mix, beside other quantised encodings.
// The last three mixes combine quantised and float encodings.
std::vector<Mix> Mixes() {
  const std::vector<Encoding> all = QuantizedEncodings();
  std::vector<Mix> mixes;
  mixes.reserve(all.size());
  for (size_t i = 0; i < all.size(); ++i) {
    mixes.push_back({all[i], all[(i + 3) % all.size()], all[(i + 2) % all.size()]});
  }
  mixes.insert(
      mixes.end(),
      {{all.front(), kBf16, kF16}, {kF16, all.back(), kF32}, {kF32, kBf16, all[all.size() / 2]}});
  return mixes;
}

class Quantized : public Conformance {
 protected:
  static void ForEachEncoding(const std::function<absl::Status(Encoding)>& check) {
    for (const Encoding encoding : QuantizedEncodings()) {
      EXPECT_OK(check(encoding)) << EncodingName(encoding);
    }
  }

  // Runs one graph with each of `weights` in turn, in one step, as a model runs its layers.
  absl::StatusOr<Rows> Replay(const Graph& graph, const std::vector<verify::SlotWeights>& weights,
                              const StepLimits& limits, const StepBatch& batch, Rows rows) {
    const SlotId in = verify::InputsOf(graph)[0], out = verify::OutputsOf(graph)[0];
    std::array<std::unique_ptr<Buffer>, 2> hidden;
    for (auto& buffer : hidden) {
      ASSIGN_OR_RETURN(buffer, backend_->Allocate(limits.BytesOf(graph[in])));
    }
    std::vector<verify::SlotBuffers> buffers(weights.size());
    Program program{.graphs = {graph}, .limits = limits};
    for (size_t i = 0; i < weights.size(); ++i) {
      ASSIGN_OR_RETURN(buffers[i], verify::UploadWeights(*backend_, graph, weights[i]));
      Bindings bindings(graph);
      for (const auto& [id, buffer] : buffers[i]) bindings[id] = {buffer.get()};
      bindings[in] = {hidden[i % 2].get()};
      bindings[out] = {hidden[1 - i % 2].get()};
      program.replays.push_back({0, std::move(bindings)});
    }
    ASSIGN_OR_RETURN(const LinkedProgram linked, Link(*backend_, std::move(program)));
    const auto bytes = std::as_writable_bytes(std::span(rows.values));
    RETURN_IF_ERROR(backend_->Write({hidden[0].get()}, bytes));
    RETURN_IF_ERROR(linked.executable->Submit(batch));
    RETURN_IF_ERROR(linked.executable->Wait().status());
    RETURN_IF_ERROR(backend_->Read({hidden[weights.size() % 2].get()}, bytes));
    return rows;
  }
};

using QuantizedAlsoEager = Quantized;

TEST_P(QuantizedAlsoEager, LinearAtEveryRowCount) {
  // Vulkan changes its shader after 1 and 64 rows, and its tiles have 8 or 64 rows.
  const std::vector<Step> steps =
      OnLavapipe() ? Prompts({0, 1, 2, 8, 9, 64, 65, 1}) : EveryRowCount();
  ForEachEncoding(
      [&](Encoding e) { return Check(OneLinear({19, SmallWidth(e)}, e, true), steps); });
}

// With one-hot rows each result is a single weight, so no sum can hide a wrongly decoded bit.
TEST_P(Quantized, LinearOfOneHotRows) {
  ForEachEncoding([&](Encoding e) {
    const int width = SmallWidth(e);
    return Check(OneLinear({17, width}, e, false), Prompts({width, 1, 4}),
                 [&](StepBatch& batch, SlotRows& inputs) {
                   Rows& x = inputs.begin()->second;
                   std::ranges::fill(x.values, 0.0F);
                   for (int r = 0; r < batch.rows(); ++r) x[r][(r * 37 + 5) % width] = 1;
                 });
  });
}

TEST_P(Quantized, LinearAtRealInputWidths) {
  ForEachEncoding([&](Encoding e) {
    for (const int width : {32, 576, 768, 2560, 2880, 5120}) {
      if (width % BlockValues(e) != 0) continue;
      RETURN_IF_ERROR(WithContext(Check(OneLinear({17, width}, e, false), Prompts({1, 3, 17})),
                                  Cat("width ", width)));
    }
    return Check(OneLinear({9, 17408}, e, false), FewRows());
  });
}

// On the CPU, a pass has up to 256 columns in a task of over 32 rows, and half as many otherwise.
// Two threads cut these 131 rows into tasks of 32 and 33. Where blocks allow it, the last pass is
// short.
TEST_P(Quantized, LinearOfSeveralPasses) {
  ForEachEncoding([&](Encoding e) {
    const int width = static_cast<int>(RoundUp(576, BlockValues(e)));
    return Check(OneLinear({80, width}, e, false), Prompts({131}));
  });
}

TEST_P(Quantized, LinearAtEveryOutputWidth) {
  ForEachEncoding([&](Encoding e) {
    for (const int rows : {1, 7, 16, 33, 64, 65, 129, 257}) {
      RETURN_IF_ERROR(
          WithContext(Check(OneLinear({rows, SmallWidth(e)}, e, rows % 2 == 1), Prompts({1, 17})),
                      Cat(rows, " outputs")));
    }
    return Check(OneLinear({128, 256}, e, false), Prompts({129}));
  });
}

// From 16,384 weight rows, CUDA adds in another order.
TEST_P(Quantized, LinearOfVeryManyOutputs) {
  if (OnLavapipe()) GTEST_SKIP() << "it is slow there, and Vulkan has no such threshold";
  EXPECT_OK(Check(OneLinear({16384, 256}, Encoding::kQ4_K, false), Prompts({1, 9})));
}

// A real residual stream has a few huge outliers, and a gate may zero a whole run of activations.
TEST_P(Quantized, LinearOfZerosAndOfOutliers) {
  ForEachEncoding([&](Encoding e) {
    return Check(OneLinear({17, 256}, e, true), Prompts({4}), [](StepBatch&, SlotRows& inputs) {
      Rows& x = inputs.begin()->second;
      std::ranges::fill(x[0], 0.0F);
      x[1][200] = -3e4;
      for (float& value : x[2]) value *= 1e-3F;
      std::ranges::fill(x[3].subspan(32, 64), 0.0F);
    });
  });
}

// Every product has the same sign and the largest size, so an integer sum that is too narrow
// overflows. A back end that rounds weights keeps the random inputs: its equal weights would all
// have the same error, and the error model assumes independent errors.
TEST_P(Quantized, LinearOfExtremeCodes) {
  const Rounding& rounding = backend_->info().rounding;
  ForEachEncoding([&](Encoding e) {
    const bool rounds_weights = !rounding.RoundsToIntegers(e) && rounding.BitsWith(e) < 24;
    Case c;
    const SlotId x = c.NewInput(256);
    for (const uint8_t fill : {0x00, 0x7f, 0x80, 0xff}) {
      c.Keep(c.Linear(x, c.NewMatrix(RandomBlocks(random_, {3, 256}, e, 0.1F, fill))));
    }
    return Check(std::move(c), Prompts({1, 6}), [&](StepBatch& batch, SlotRows& inputs) {
      if (rounds_weights) return;
      for (int r = 0; r < batch.rows(); ++r) std::ranges::fill(inputs[x][r], r % 2 == 0 ? 1 : -1);
    });
  });
}

TEST_P(Quantized, FusedLinears) {
  ForEachEncoding([&](Encoding e) {
    const int width = SmallWidth(e);
    RETURN_IF_ERROR(Check(NormAndQkv(width, {e, e, e}, true), FewRows()));
    RETURN_IF_ERROR(Check(Gated({77, width}, {e, e}, false, true), FewRows()));
    return Check(WithResidual({45, width}, e, false), FewRows());
  });
}

TEST_P(Quantized, FusedPartsMayDifferInEncoding) {
  for (const Mix mix : Mixes()) {
    SCOPED_TRACE(NameOf(mix));
    EXPECT_OK(Check(NormAndQkv(256, mix, true), Prompts({1, 3, 17, 70})));
    EXPECT_OK(Check(Gated({40, 256}, mix, true, true), Prompts({1, 3, 17, 70})));
  }
}

TEST_P(Quantized, Embed) {
  ForEachEncoding([&](Encoding e) {
    for (const int width : {SmallWidth(e), 5120}) {
      Case c;
      c.Keep(c.Embed(c.NewMatrix(35, width, e)));
      RETURN_IF_ERROR(Check(std::move(c), Prompts({0, 1, 2, 35}), [](StepBatch& batch, SlotRows&) {
        std::iota(batch.tokens.rbegin(), batch.tokens.rend(), 35 - batch.rows());
      }));
    }
    return absl::OkStatus();
  });
}

TEST_P(Quantized, TiedHead) {
  ForEachEncoding([&](Encoding e) {
    Case c;
    const SlotId table = c.NewMatrix(67, SmallWidth(e), e);
    c.Keep(c.Linear(c.Norm(c.GatherOutputs(c.Embed(table)), SmallWidth(e)), table));
    return Check(std::move(c), FewRows(), [](StepBatch& batch, SlotRows&) {
      std::iota(batch.tokens.begin(), batch.tokens.end(), 50);
      MakeEveryRowAnOutput(batch);
    });
  });
}

// Each layer is first compared with `reference` by itself. Replaying all of them in one step must
// then give the same bits.
TEST_P(QuantizedAlsoEager, EncodingsMayDifferFromReplayToReplay) {
  constexpr int kWidth = 256;
  constexpr StepLimits kLimits = {.rows = 17, .sequences = 1, .outputs = 1, .context = 17};
  ASSERT_OK_AND_ASSIGN(const Graph graph, Mlp({kWidth, kWidth}, Mixes()[0]).Finish());
  const SlotId in = verify::InputsOf(graph)[0], out = verify::OutputsOf(graph)[0];
  for (const int rows : {1, 17}) {
    const Step step = {{.rows = rows}};
    const StepBatch batch = verify::Sequences(step, random_).Batch(step);
    const Rows first = verify::RandomRows(random_, rows, kWidth);
    StepResult singly{.rows = {{out, first}}};
    std::vector<verify::SlotWeights> weights;
    for (const Mix mix : Mixes()) {
      SCOPED_TRACE(NameOf(mix));
      Case layer = Mlp({kWidth, kWidth}, mix);
      weights.push_back(layer.weights());
      ASSERT_OK_AND_ASSIGN(CompiledCase compiled, Compile(std::move(layer), kLimits));
      ASSERT_OK_AND_ASSIGN(
          singly, compiled.harness.Check(compiled.runner, batch, {{in, singly.rows[out]}}));
    }
    ASSERT_OK_AND_ASSIGN(const Rows together, Replay(graph, weights, kLimits, batch, first));
    EXPECT_OK(verify::CheckSameBits(graph, singly, {.rows = {{out, together}}})) << rows << " rows";
  }
}

REPRISE_ON_EVERY_BACKEND(Quantized);
REPRISE_ON_EVERY_BACKEND(QuantizedAlsoEager, .eager = true);

}  // namespace
}  // namespace reprise::conformance
