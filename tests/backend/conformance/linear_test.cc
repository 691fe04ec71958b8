// Linear with each float encoding, alone and with each set of ops that fuses around it.
#include <algorithm>

#include "tests/backend/conformance/linear_cases.h"

namespace reprise::conformance {
namespace {

// Runs `check` for each encoding, with and without bias.
void ForEachEncodingAndBias(const std::function<absl::Status(Encoding, bool bias)>& check) {
  for (const Encoding encoding : kFloatEncodings) {
    EXPECT_OK(check(encoding, false)) << EncodingName(encoding);
    EXPECT_OK(check(encoding, true)) << EncodingName(encoding) << " with bias";
  }
}

TEST_P(ConformanceAlsoEager, LinearAtEveryRowCount) {
  ForEachEncodingAndBias([&](Encoding encoding, bool bias) {
    return Check(OneLinear({bias ? 37 : 48, bias ? 72 : 128}, encoding, bias), EveryRowCount());
  });
}

TEST_P(Conformance, LinearAtEveryInputWidth) {
  for (const int width : {8, 16, 24, 56, 64, 136, 264, 576, 1032, 2560, 5120}) {
    SCOPED_TRACE(width);
    ForEachEncodingAndBias([&](Encoding encoding, bool bias) {
      return Check(OneLinear({17, width}, encoding, bias), Prompts({1, 3, 17}));
    });
  }
}

TEST_P(Conformance, LinearAtTheLargestInputWidth) {
  ForEachEncodingAndBias([&](Encoding encoding, bool bias) {
    return Check(OneLinear({19, 17408}, encoding, bias), FewRows());
  });
  EXPECT_OK(Check(OneLinear({16, 17408}, Encoding::kBf16, false), Prompts({33, 129})));
}

TEST_P(Conformance, LinearAtEveryOutputWidth) {
  for (const int width : {1, 2, 7, 8, 15, 16, 31, 33, 63, 64, 65, 127, 129, 256, 257, 1001}) {
    for (const Encoding encoding : kFloatEncodings) {
      EXPECT_OK(Check(OneLinear({width, 64}, encoding, width % 2 == 1), Prompts({1, 5, 17, 70})))
          << width << " " << EncodingName(encoding);
    }
  }
  EXPECT_OK(Check(OneLinear({17408, 32}, Encoding::kBf16, true), Prompts({1, 9})));
}

// Both dimensions are whole tiles, which is when a back end may call a library such as cuBLASLt.
TEST_P(Conformance, LinearOfWholeTilesAtManyRows) {
  for (const Encoding encoding : {Encoding::kBf16, Encoding::kF16}) {
    EXPECT_OK(Check(OneLinear({256, 256}, encoding, false), Prompts({64, 65, 129, 256, 513})));
  }
}

TEST_P(Conformance, NormFusesWithQkv) {
  ForEachEncodingAndBias([&](Encoding e, bool bias) {
    const bool thorough = e == Encoding::kBf16 && bias;
    return Check(NormAndQkv(136, {e, e, e}, bias), thorough ? EveryRowCount() : FewRows());
  });
  EXPECT_OK(Check(NormAndQkv(5120, {Encoding::kBf16, Encoding::kBf16, Encoding::kBf16}, false),
                  Prompts({1, 4, 17})));
}

TEST_P(Conformance, GateAndUpFuseWithTheGate) {
  ForEachEncodingAndBias([&](Encoding e, bool bias) {
    const bool thorough = e == Encoding::kBf16 && !bias;
    RETURN_IF_ERROR(
        Check(Gated({77, 72}, {e, e}, bias, true), thorough ? EveryRowCount() : FewRows()));
    return Check(Gated({128, 64}, {e, e}, bias, false), Prompts({1, 8, 17, 130}));
  });
  EXPECT_OK(
      Check(Gated({24, 5120}, {Encoding::kF16, Encoding::kF16}, false, true), Prompts({1, 4, 17})));
}

TEST_P(Conformance, LinearFusesWithResidual) {
  ForEachEncodingAndBias([&](Encoding encoding, bool bias) {
    const bool thorough = encoding == Encoding::kF16 && bias;
    return Check(WithResidual({45, 136}, encoding, bias), thorough ? EveryRowCount() : FewRows());
  });
  EXPECT_OK(Check(WithResidual({16, 17408}, Encoding::kBf16, false), Prompts({1, 4, 17})));
}

TEST_P(Conformance, GateAndUpFuseWithOtherGatings) {
  for (const auto& [gating, encoding] :
       {std::pair{kGeluGating, Encoding::kBf16}, {kClampedGating, Encoding::kQ8_0}}) {
    Case c;
    const SlotId x = c.NewInput(96);
    const SlotId gate = c.Linear(x, c.NewMatrix(64, 96, encoding));
    const SlotId gated = c.Gate(gate, c.Linear(x, c.NewMatrix(64, 96, encoding)), gating);
    c.Keep(c.Norm(c.Linear(gated, c.NewMatrix(40, 64, encoding)), 40));
    EXPECT_OK(Check(std::move(c), Prompts({1, 9, 130}))) << EncodingName(encoding);
  }
}

TEST_P(ConformanceAlsoEager, GateFeedsLinearThroughScratch) {
  for (const Encoding e : kFloatEncodings) {
    EXPECT_OK(Check(Mlp({72, 40}, {e, e, e}), Prompts({0, 1, 2, 3, 4, 8, 17, 65, 257})))
        << EncodingName(e);
  }
}

TEST_P(Conformance, FusedPartsMayDifferInEncoding) {
  using enum Encoding;
  const Mix mixes[] = {
      {kBf16, kF16, kF32}, {kF32, kBf16, kF16}, {kF16, kF32, kBf16}, {kBf16, kBf16, kF16}};
  for (const Mix mix : mixes) {
    SCOPED_TRACE(NameOf(mix));
    EXPECT_OK(Check(NormAndQkv(72, mix, true), Prompts({1, 3, 17, 70})));
    EXPECT_OK(Check(Gated({40, 72}, mix, true, true), Prompts({1, 3, 17, 70})));
    EXPECT_OK(Check(Mlp({72, 40}, mix), Prompts({1, 3, 17, 70})));
  }
}

// With one row and this many outputs, a task on the CPU may take panels from several groups of 64.
// Some tasks then reach from one fused part into the next, and the last is short.
TEST_P(Conformance, LoneRowOfManyOutputs) {
  using enum Encoding;
  for (const Mix mix : {Mix{kBf16, kBf16, kBf16},
                        {kQ8_0, kQ8_0, kQ8_0},
                        {kQ6_K, kQ8_0, kQ8_0},
                        {kQ8_0, kBf16, kQ6_K}}) {
    SCOPED_TRACE(NameOf(mix));
    Case c;
    const SlotId x = c.Norm(c.NewInput(256), 256);
    c.Keep(Project(c, x, {700, 256}, mix[0], true));
    c.Keep(Project(c, x, {330, 256}, mix[1], true));
    c.Keep(Project(c, x, {1100, 256}, mix[2], true));
    EXPECT_OK(Check(std::move(c), Prompts({1})));
    EXPECT_OK(Check(Gated({1190, 256}, mix, false, true), Prompts({1})));
    EXPECT_OK(Check(WithResidual({1190, 256}, mix[0], false), Prompts({1})));
  }
}

// At most three Linears fuse with a norm, so these four read the norm's result from scratch.
TEST_P(Conformance, ScratchFeedsLinearsOfDifferentEncodings) {
  Case c;
  const SlotId x = c.Norm(c.NewInput(72), 72);
  c.Keep(Project(c, x, {24, 72}, Encoding::kBf16, false));
  for (const Encoding encoding : kFloatEncodings) c.Keep(Project(c, x, {24, 72}, encoding, false));
  EXPECT_OK(Check(std::move(c), FewRows()));
}

TEST_P(ConformanceAlsoEager, HeadRunsOnOutputRowsOnly) {
  const auto head = [](Encoding encoding) {
    Case c;
    const SlotId x = c.Norm(c.GatherOutputs(c.NewInput(72)), 72);
    c.Keep(Project(c, x, {131, 72}, encoding, false));
    return c;
  };
  for (const Encoding encoding : kFloatEncodings) {
    for (const size_t outputs : {0, 1, 3, 17, 70}) {
      EXPECT_OK(Check(head(encoding), Prompts({2, 70}),
                      [&](StepBatch& batch, SlotRows&) {
                        MakeEveryRowAnOutput(batch);
                        batch.outputs.erase(
                            batch.outputs.begin(),
                            batch.outputs.end() - std::min(outputs, batch.outputs.size()));
                      }))
          << EncodingName(encoding) << ", " << outputs << " outputs";
    }
  }
}

}  // namespace
}  // namespace reprise::conformance
