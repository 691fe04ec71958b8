// A step that is submitted in two parts samples with the masks that its tail brings.
#include "tests/backend/conformance/sampling.h"

namespace reprise::conformance {
namespace {

constexpr int kTokens = 64;

// An output for each of `tokens`, which allows only `allowed`.
StepBatch Masked(const Tokens& tokens, const Tokens& allowed) {
  StepBatch batch =
      BatchOf(std::vector<Draw>(tokens.size(), {.mask = verify::MaskOf(allowed, kTokens)}));
  batch.tokens = tokens;
  return batch;
}

class BodyAndTail : public Sampling {
 protected:
  // Token t leads to the first allowed token after it, counting in a cycle.
  absl::StatusOr<CompiledCase> CompileCounter() {
    Rows table(kTokens, kTokens);
    for (int from = 0; from < kTokens; ++from) {
      for (int ahead = 1; ahead <= kTokens; ++ahead) {
        table[from][(from + ahead) % kTokens] = static_cast<float>(-ahead);
      }
    }
    return CompileChain(table);
  }
};

TEST_P(BodyAndTail, MasksMayDependOnTheSamplesOfTheStepBefore) {
  ASSERT_OK_AND_ASSIGN(CompiledCase compiled, CompileCounter());
  Executable& executable = compiled.runner.executable();
  const Tokens chained = {SampleOfPreviousStep(0), SampleOfPreviousStep(1)};
  ASSERT_OK(executable.Submit(Masked({0, 32}, {3, 35})));
  Tokens expected = {3, 35};
  for (int step = 0; step < 4; ++step) {
    ASSERT_OK(executable.SubmitBody(Masked(chained, {0})));
    ASSERT_OK_AND_ASSIGN(const std::vector<SampledToken> samples, executable.Wait());
    ASSERT_EQ(TokensOf(samples), expected);
    expected = {samples[0].token + 5, samples[1].token + 7};
    ASSERT_OK(executable.SubmitTail(Masked(chained, expected)));
  }
  ASSERT_OK(executable.Submit(Masked(chained, {1, 40})));
  EXPECT_EQ(TokensOf(executable.Wait().value()), (Tokens{23, 63}));
  EXPECT_EQ(TokensOf(executable.Wait().value()), (Tokens{40, 1}));
}

TEST_P(BodyAndTail, NeedNoMasksOutputsOrRows) {
  ASSERT_OK_AND_ASSIGN(CompiledCase compiled, CompileCounter());
  Executable& executable = compiled.runner.executable();
  StepBatch unmasked = BatchOf({Draw{}});
  unmasked.tokens = {9};
  StepBatch unsampled = unmasked;
  unsampled.outputs.clear();
  for (const StepBatch& batch : {unmasked, unsampled, StepBatch{}}) {
    ASSERT_OK(executable.SubmitBody(batch));
    ASSERT_OK(executable.SubmitTail(batch));
    EXPECT_EQ(TokensOf(executable.Wait().value()), Tokens(batch.outputs.size(), 10));
  }
  EXPECT_OK(executable.SubmitBody(unmasked));  // The executable is destroyed without the tail.
}

REPRISE_ON_EVERY_BACKEND(BodyAndTail, .reference = true, .eager = true);

}  // namespace
}  // namespace reprise::conformance
