#include "tests/models/expect_parity.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <iostream>

#include "gtest/gtest.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

constexpr int kDecodeSteps = ExpectedLogits::kDecodeSteps;

// A schedule is a function from the sequences' lengths to the steps that run them.
using Lengths = std::vector<int>;

std::vector<Step> Prefill(const Lengths& lengths) {
  std::vector<Step> steps(lengths.size());
  for (int s = 0; s < std::ssize(lengths); ++s) steps[s].push_back({s, lengths[s]});
  return steps;
}

// All sequences share each step, in chunks that start and end inside pages.
std::vector<Step> ChunkedPrefill(const Lengths& lengths) {
  constexpr std::array kSizes = {3, 17, 2, 45, 8, 61, 4};
  std::vector<Step> steps;
  for (int s = 0; s < std::ssize(lengths); ++s) {
    for (int done = 0, i = 0; done < lengths[s]; ++i) {
      const int rows = std::min(kSizes[(i + 2 * s) % kSizes.size()], lengths[s] - done);
      if (i == std::ssize(steps)) steps.emplace_back();
      steps[i].push_back({s, rows});
      done += rows;
    }
  }
  return steps;
}

std::vector<Step> SingleDecode(const Lengths& lengths) {
  std::vector<Step> steps;
  for (int s = 0; s < std::ssize(lengths); ++s) {
    steps.push_back({{s, lengths[s] - kDecodeSteps}});
    steps.insert(steps.end(), kDecodeSteps, Step{{s, 1}});
  }
  return steps;
}

// Sequences join one step apart, the last first, so that prompts share steps with running streams.
std::vector<Step> BatchedDecode(const Lengths& lengths) {
  const int count = std::ssize(lengths);
  std::vector<Step> steps(count + kDecodeSteps);
  for (int joined = 0; joined < count; ++joined) {
    const int s = count - 1 - joined;
    steps[joined].push_back({s, lengths[s] - kDecodeSteps});
    for (int i = 1; i <= kDecodeSteps; ++i) steps[joined + i].push_back({s, 1});
  }
  return steps;
}

std::vector<Step> PrefillThenOneDecode(const Lengths& lengths) {
  std::vector<Step> steps;
  Step decode;
  for (int s = 0; s < std::ssize(lengths); ++s) {
    steps.push_back({{s, lengths[s] - 1}});
    decode.push_back({s, 1});
  }
  steps.push_back(decode);
  return steps;
}

struct Schedule {
  const char* name;
  std::vector<Step> (*steps)(const Lengths&);
};

void ExpectSameBits(const ProbedLogits& found, const ProbedLogits& expected) {
  for (const auto& [place, row] : expected) {
    EXPECT_EQ(std::memcmp(found.at(place).data(), row.data(), row.size() * sizeof(float)), 0)
        << "the bits differ from prefill's: sequence " << place.first << ", position "
        << place.second;
  }
}

void CheckSchedules(const BackendUnderTest& backend, bool eager, const ParityCase& parity_case,
                    const std::vector<Schedule>& schedules) {
  Lengths lengths;
  size_t probes = 0;
  for (const ExpectedLogits::Sequence& sequence : parity_case.expected.sequences) {
    lengths.push_back(sequence.tokens.size());
    probes += sequence.probes.size();
  }
  ASSERT_OK_AND_ASSIGN(ParityRunner runner, ParityRunner::Create(backend, eager, parity_case));
  ProbedLogits first;
  for (const Schedule& schedule : schedules) {
    SCOPED_TRACE(schedule.name);
    runner.Restart();
    ASSERT_OK(runner.Run(schedule.steps(lengths)));
    ASSERT_EQ(runner.logits().size(), probes);
    const ParityErrors errors = first.empty() ? PrintErrors(runner) : runner.errors();
    EXPECT_LT(errors.found, errors.allowed);
    if (first.empty()) first = runner.logits();
    ExpectSameBits(runner.logits(), first);
  }
}

}  // namespace

ParityErrors PrintErrors(const ParityRunner& runner) {
  const ParityErrors errors = runner.errors();
  std::cout << "relative RMS error " << errors.found << ", allowed " << errors.allowed << "\n";
  return errors;
}

void ExpectParity(const BackendUnderTest& backend, bool eager, const ParityCase& parity_case) {
  CheckSchedules(backend, eager, parity_case,
                 {{"prefill", Prefill},
                  {"chunked prefill", ChunkedPrefill},
                  {"single decode", SingleDecode},
                  {"batched decode", BatchedDecode}});
}

void ExpectParityInOneRun(const BackendUnderTest& backend, const ParityCase& parity_case) {
  CheckSchedules(backend, /*eager=*/false, parity_case, {{"one run", PrefillThenOneDecode}});
}

}  // namespace reprise
