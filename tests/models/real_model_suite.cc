// A trained model against Hugging Face transformers, on every back end under test.
#include <cstdlib>

#include "gtest/gtest.h"
#include "tests/models/expect_parity.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

class RealModelTest : public testing::TestWithParam<BackendUnderTest> {
 protected:
  static void Check(bool eager) {
    const char* folder = std::getenv("REPRISE_TEST_MODEL");
    if (folder == nullptr) {
      GTEST_SKIP() << "set REPRISE_TEST_MODEL to HuggingFaceTB/SmolLM2-135M-Instruct's folder";
    }
    ASSERT_OK_AND_ASSIGN(const ParityCase parity_case, SmolLm2Case(folder));
    ExpectParity(GetParam(), eager, parity_case);
  }
};

TEST_P(RealModelTest, Fused) { Check(false); }
TEST_P(RealModelTest, Eager) { Check(true); }

INSTANTIATE_TEST_SUITE_P(Backends, RealModelTest, testing::ValuesIn(BackendsUnderTest()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace reprise
