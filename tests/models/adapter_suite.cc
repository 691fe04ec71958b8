// Adapters that PEFT wrote against PEFT's logits, on every back end under test.
#include <string>
#include <tuple>

#include "gtest/gtest.h"
#include "tests/models/expect_parity.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

using AdapterParityTest = testing::TestWithParam<std::tuple<std::string, BackendUnderTest>>;

// Two of ExpectParity's schedules put sequences of different adapters in one step.
TEST_P(AdapterParityTest, MatchesPeft) {
  const auto& [name, backend] = GetParam();
  ASSERT_OK_AND_ASSIGN(const ParityCase parity_case, AdapterCase(name));
  if (name == "qwen2") {
    ExpectParity(backend, /*eager=*/false, parity_case);
  } else {
    ExpectParityInOneRun(backend, parity_case);
  }
}

INSTANTIATE_TEST_SUITE_P(Backends, AdapterParityTest,
                         testing::Combine(testing::ValuesIn(AdapterCaseNames()),
                                          testing::ValuesIn(BackendsUnderTest())),
                         [](const auto& test) {
                           return Cat(std::get<1>(test.param).name, "_", std::get<0>(test.param));
                         });

using FaultyAdapterParityTest = testing::TestWithParam<BackendUnderTest>;

TEST_P(FaultyAdapterParityTest, FailsIfOneModuleHasTheWrongScale) {
  ASSERT_OK_AND_ASSIGN(const ParityCase faulty,
                       AdapterCase("qwen2", [](std::vector<Adapter>& adapters) {
                         adapters.at(0).modules.at("model.layers.1.mlp.up_proj.weight").scale /= 2;
                       }));
  ASSERT_OK_AND_ASSIGN(ParityRunner runner, ParityRunner::Create(GetParam(), false, faulty));
  ASSERT_OK(runner.Run({{{1, static_cast<int>(faulty.expected.sequences[1].tokens.size())}}}));
  const ParityErrors errors = PrintErrors(runner);
  EXPECT_GT(errors.found, errors.allowed);
}

INSTANTIATE_TEST_SUITE_P(Backends, FaultyAdapterParityTest, testing::ValuesIn(BackendsUnderTest()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace reprise
