// The 40-layer model against Hugging Face transformers, under every schedule. That takes minutes on
// an emulated device, where PlantedFaultTest.NoFaultPasses runs the model's short sequences
// instead.
#include "gtest/gtest.h"
#include "tests/models/expect_parity.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

using DeepParityTest = testing::TestWithParam<BackendUnderTest>;

TEST_P(DeepParityTest, Qwen3Fused) {
  ASSERT_OK_AND_ASSIGN(const ParityCase parity_case, RandomQwen3Case());
  ExpectParity(GetParam(), /*eager=*/false, parity_case);
}

TEST_P(DeepParityTest, Qwen3Eager) {
  if (!HasFusedForm(GetParam())) GTEST_SKIP() << "Qwen3Fused has run the same ops";
  ASSERT_OK_AND_ASSIGN(const ParityCase parity_case, RandomQwen3Case());
  ExpectParity(GetParam(), /*eager=*/true, parity_case);
}

INSTANTIATE_TEST_SUITE_P(Slow, DeepParityTest, testing::ValuesIn(BackendsUnderTest()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace reprise
