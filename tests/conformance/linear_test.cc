// Linear, alone and in each form that fuses around it.
#include <algorithm>
#include <array>

#include "tests/conformance/conformance.h"

namespace reprise::conformance {
namespace {

SlotId Project(Case& c, SlotId x, Shape shape, Encoding encoding, bool bias, float gain = 1) {
  const SlotId matrix = c.NewMatrix(shape.rows, shape.width, encoding, gain);
  return bias ? c.Linear(x, matrix, c.NewVector(shape.rows)) : c.Linear(x, matrix);
}

Case OneLinear(Shape shape, Encoding encoding, bool bias) {
  Case c;
  c.Keep(Project(c, c.NewInput(shape.width), shape, encoding, bias));
  return c;
}

// The encodings of up to three Linears that fuse.
using Mix = std::array<Encoding, 3>;

// Runs `check` for each encoding, with and without bias.
void ForEachKind(const std::function<absl::Status(Encoding, bool bias)>& check) {
  for (const Encoding encoding : kEncodings) {
    EXPECT_OK(check(encoding, false)) << EncodingName(encoding);
    EXPECT_OK(check(encoding, true)) << EncodingName(encoding) << " with bias";
  }
}

Case NormAndQkv(int width, Mix mix, bool bias) {
  Case c;
  const SlotId x = c.Norm(c.NewInput(width), width);
  c.Keep(Project(c, x, {80, width}, mix[0], bias));
  c.Keep(Project(c, x, {16, width}, mix[1], bias));
  c.Keep(Project(c, x, {19, width}, mix[2], bias));
  return c;
}

SlotId GateAndUp(Case& c, SlotId x, Shape shape, Mix mix, bool bias) {
  const SlotId gate = Project(c, x, shape, mix[0], bias, 2);
  return c.SwiGlu(gate, Project(c, x, shape, mix[1], bias));
}

Case Gated(Shape shape, Mix mix, bool bias, bool norm) {
  Case c;
  const SlotId x = c.NewInput(shape.width);
  c.Keep(GateAndUp(c, norm ? c.Norm(x, shape.width) : x, shape, mix, bias));
  return c;
}

Case WithResidual(Shape shape, Encoding encoding, bool bias) {
  Case c;
  const SlotId projected = Project(c, c.NewInput(shape.width), shape, encoding, bias);
  c.Keep(c.Add(c.NewInput(shape.rows), projected));
  return c;
}

// SwiGLU's result passes through scratch, in whatever form the back end likes.
Case Mlp(Mix mix) {
  Case c;
  const SlotId x = c.NewInput(40);
  const SlotId inner = GateAndUp(c, c.Norm(x, 40), {72, 40}, mix, false);
  c.Keep(c.Add(x, Project(c, inner, {40, 72}, mix[2], false)));
  return c;
}

TEST_P(Conformance, LinearAtEveryRowCount) {
  ForEachKind([&](Encoding encoding, bool bias) {
    return Check(OneLinear({bias ? 37 : 48, bias ? 72 : 128}, encoding, bias), EveryRowCount());
  });
}

TEST_P(Conformance, LinearAtEveryInputWidth) {
  for (const int width : {8, 16, 24, 56, 64, 136, 264, 576, 1032, 2560, 5120}) {
    SCOPED_TRACE(width);
    ForEachKind([&](Encoding encoding, bool bias) {
      return Check(OneLinear({17, width}, encoding, bias), Prompts({1, 3, 17}));
    });
  }
}

TEST_P(Conformance, LinearAtTheLargestInputWidth) {
  ForEachKind([&](Encoding encoding, bool bias) {
    return Check(OneLinear({19, 17408}, encoding, bias), FewRows());
  });
  EXPECT_OK(Check(OneLinear({16, 17408}, Encoding::kBf16, false), Prompts({33, 129})));
}

TEST_P(Conformance, LinearAtEveryOutputWidth) {
  for (const int width : {1, 2, 7, 8, 15, 16, 31, 33, 63, 64, 65, 127, 129, 256, 257, 1001}) {
    for (const Encoding encoding : kEncodings) {
      EXPECT_OK(Check(OneLinear({width, 64}, encoding, width % 2 == 1), Prompts({1, 5, 17, 70})))
          << width << " " << EncodingName(encoding);
    }
  }
  EXPECT_OK(Check(OneLinear({17408, 32}, Encoding::kBf16, true), Prompts({1, 9})));
}

// Whole tiles in both directions, which is where a back end may hand over to a library.
TEST_P(Conformance, LinearOfWholeTilesAtManyRows) {
  for (const Encoding encoding : {Encoding::kBf16, Encoding::kF16}) {
    EXPECT_OK(Check(OneLinear({256, 256}, encoding, false), Prompts({64, 65, 129, 256, 513})));
  }
}

TEST_P(Conformance, NormFusesWithQkv) {
  ForEachKind([&](Encoding e, bool bias) {
    const bool thorough = e == Encoding::kBf16 && bias;
    return Check(NormAndQkv(136, {e, e, e}, bias), thorough ? EveryRowCount() : FewRows());
  });
  EXPECT_OK(Check(NormAndQkv(5120, {Encoding::kBf16, Encoding::kBf16, Encoding::kBf16}, false),
                  Prompts({1, 4, 17})));
}

TEST_P(Conformance, GateAndUpFuseWithSwiGlu) {
  ForEachKind([&](Encoding e, bool bias) {
    const bool thorough = e == Encoding::kBf16 && !bias;
    RETURN_IF_ERROR(
        Check(Gated({77, 72}, {e, e}, bias, true), thorough ? EveryRowCount() : FewRows()));
    return Check(Gated({128, 64}, {e, e}, bias, false), Prompts({1, 8, 17, 130}));
  });
  EXPECT_OK(
      Check(Gated({24, 5120}, {Encoding::kF16, Encoding::kF16}, false, true), Prompts({1, 4, 17})));
}

TEST_P(Conformance, LinearFusesWithResidual) {
  ForEachKind([&](Encoding encoding, bool bias) {
    const bool thorough = encoding == Encoding::kF16 && bias;
    return Check(WithResidual({45, 136}, encoding, bias), thorough ? EveryRowCount() : FewRows());
  });
  EXPECT_OK(Check(WithResidual({16, 17408}, Encoding::kBf16, false), Prompts({1, 4, 17})));
}

TEST_P(Conformance, SwiGluFeedsLinearThroughScratch) {
  for (const Encoding e : kEncodings) {
    EXPECT_OK(Check(Mlp({e, e, e}), Prompts({0, 1, 2, 3, 4, 8, 17, 65, 257}))) << EncodingName(e);
  }
}

TEST_P(Conformance, FusedPartsMayDifferInEncoding) {
  using enum Encoding;
  for (const Mix mix : {Mix{kBf16, kF16, kF32}, Mix{kF32, kBf16, kF16}, Mix{kF16, kF32, kBf16},
                        Mix{kBf16, kBf16, kF16}}) {
    SCOPED_TRACE(Cat(EncodingName(mix[0]), " ", EncodingName(mix[1]), " ", EncodingName(mix[2])));
    const std::vector<Step> steps = Prompts({1, 3, 17, 70});
    EXPECT_OK(Check(NormAndQkv(72, mix, true), steps));
    EXPECT_OK(Check(Gated({40, 72}, mix, true, true), steps));
    EXPECT_OK(Check(Mlp(mix), steps));
  }
}

// Four readers are one too many to fuse, so they take the norm's result from scratch.
TEST_P(Conformance, ScratchFeedsLinearsOfDifferentEncodings) {
  Case c;
  const SlotId x = c.Norm(c.NewInput(72), 72);
  c.Keep(Project(c, x, {24, 72}, Encoding::kBf16, false));
  for (const Encoding encoding : kEncodings) c.Keep(Project(c, x, {24, 72}, encoding, false));
  EXPECT_OK(Check(std::move(c), FewRows()));
}

TEST_P(Conformance, HeadRunsOnOutputRowsOnly) {
  const auto head = [](Encoding encoding) {
    Case c;
    const SlotId x = c.Norm(c.GatherOutputs(c.NewInput(72)), 72);
    c.Keep(Project(c, x, {131, 72}, encoding, false));
    return c;
  };
  for (const Encoding encoding : kEncodings) {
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
