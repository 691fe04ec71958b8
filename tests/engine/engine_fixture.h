// A fixture for suites that start small engines on each back end under test.
#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "tests/engine/harness.h"
#include "tests/engine/same_bits.h"
#include "tests/support/backends.h"
#include "tests/support/status_matchers.h"

namespace reprise {

class EngineFixture : public testing::TestWithParam<BackendUnderTest> {
 protected:
  // Replaces engine_ with one for checkpoint_ and draft_.
  void Start(EngineOptions options, bool overlap = false) {
    engine_.reset();
    options.max_sequences = 4;
    options.max_batch_tokens = options.max_batch_tokens.value_or(64);
    options.kv_cache_tokens = options.kv_cache_tokens.value_or(512);
    ASSERT_OK_AND_ASSIGN(auto backend, GetParam().create({}));
    ASSERT_OK_AND_ASSIGN(
        engine_, Engine::Create(options, checkpoint_, SpyOn(std::move(backend), overlap, spy_),
                                draft_ ? &*draft_ : nullptr));
  }

  std::vector<Event> AskOneByOne(std::span<const Request> requests) {
    std::vector<Event> answers;
    for (const Request& request : requests) answers.push_back(Ask(*engine_, request));
    return answers;
  }

  void ExpectSameTogether(std::span<const Request> requests, std::span<const Event> expected) {
    const std::vector<Event> together = AskTogether(*engine_, requests);
    for (size_t i = 0; i < requests.size(); ++i) ExpectSameAnswer(together[i], expected[i]);
    ExpectIdle(*engine_);
  }

  Checkpoint checkpoint_ = TinyCheckpoint();
  std::optional<Checkpoint> draft_;
  Spy spy_;
  std::unique_ptr<Engine> engine_;
};

}  // namespace reprise
