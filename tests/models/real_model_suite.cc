// A trained model against Hugging Face transformers, on every back end under test. Trained weights
// have outliers that random ones lack. Schedules and eager mode are left to parity_suite.cc.
#include <cstdlib>

#include "gtest/gtest.h"
#include "tests/models/expect_parity.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

using RealModelTest = testing::TestWithParam<BackendUnderTest>;

TEST_P(RealModelTest, MatchesTransformers) {
  const char* folder = std::getenv("REPRISE_TEST_MODEL");
  if (folder == nullptr) {
    GTEST_SKIP() << "set REPRISE_TEST_MODEL to HuggingFaceTB/SmolLM2-135M-Instruct's folder";
  }
  ASSERT_OK_AND_ASSIGN(const ParityCase parity_case, SmolLm2Case(folder));
  ExpectParityInOneRun(GetParam(), parity_case);
}

INSTANTIATE_TEST_SUITE_P(Backends, RealModelTest, testing::ValuesIn(BackendsUnderTest()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace reprise
