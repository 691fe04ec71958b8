// A fixture for the engine's own logic, with a back end whose samples the tests choose.
#pragma once

#include <deque>
#include <map>
#include <string>

#include "engine/backend/reference/reference_backend.h"
#include "tests/engine/harness.h"
#include "tests/support/status_matchers.h"

namespace reprise {

using Ids = std::vector<uint32_t>;

inline Ids Bytes(std::string_view text) {
  const std::vector<unsigned char> bytes(text.begin(), text.end());
  return {bytes.begin(), bytes.end()};
}

inline Ids operator+(Ids ids, const Ids& more) {
  ids.insert(ids.end(), more.begin(), more.end());
  return ids;
}

inline const Input kHi = {.prompt = "Hi"};

// Whether `answer` ended with an error of that code, ErrorReason and message.
inline testing::AssertionResult EndsWith(const Event& answer, absl::StatusCode code,
                                         std::string_view reason,
                                         std::string_view part_of_message) {
  const std::optional<ErrorReason> found = ReasonOf(answer.end->status());
  if (!found || NameOf(*found) != reason) {
    return testing::AssertionFailure() << "expected " << reason << ": " << answer.end->status();
  }
  return FailsWith(*answer.end, code, part_of_message);
}

// The parameter is whether steps overlap.
class ScriptedEngine : public testing::TestWithParam<bool> {
 protected:
  absl::Status Start() {
    engine_.reset();
    spy_.after_step = nullptr;
    ASSIGN_OR_RETURN(auto backend, CreateReferenceBackend({}));
    ASSIGN_OR_RETURN(engine_, Engine::Create(options_, checkpoint_,
                                             SpyOn(std::move(backend), GetParam(), spy_)));
    spy_.after_step = [this](const StepBatch& batch, std::vector<SampledToken>& samples) {
      for (size_t i = 0; i < samples.size(); ++i) {
        if (batch.outputs[i].given_token != kNotGiven) continue;
        const auto script = scripts_.find(batch.outputs[i].settings.seed);
        samples[i].token = '.';
        if (script == scripts_.end() || script->second.empty()) continue;
        samples[i].token = script->second.front();
        script->second.pop_front();
      }
      return on_step_(batch, samples);
    };
    return absl::OkStatus();
  }

  void TearDown() override {
    if (engine_ != nullptr) ExpectIdle(*engine_);
  }

  // Sends `request`, to which the model answers with `tokens` and then with '.' forever.
  Event AskScripted(const Ids& tokens, Request request) {
    request.seed = ++last_seed_;
    RunOnEngineThread([&] { scripts_[last_seed_].assign(tokens.begin(), tokens.end()); });
    return Ask(*engine_, request);
  }

  // Runs `change` on the engine's thread, so that it cannot race with a step that outlived its
  // request. It uses the sink of a request whose deadline has passed.
  void RunOnEngineThread(const std::function<void()>& change) {
    std::promise<void> done;
    ASSERT_OK(engine_->Generate({.input = kHi, .deadline = Clock::now()}, [&](const Event&) {
      change();
      done.set_value();
    }));
    done.get_future().wait();
  }

  // Calls `action` on the engine's thread as the `number`th step from now ends.
  void AtStep(int number, const std::function<absl::Status(std::vector<SampledToken>&)>& action) {
    RunOnEngineThread([&] {
      on_step_ = [=](const StepBatch&, std::vector<SampledToken>& samples) mutable {
        return --number == 0 ? action(samples) : absl::OkStatus();
      };
    });
  }

  // Speculation is off and no mask is ever late, because the outputs that are dropped would use up
  // a script's tokens.
  EngineOptions options_ = {.max_sequences = 4,
                            .max_batch_tokens = 16,
                            .kv_cache_tokens = 1024,
                            .speculation = false,
                            .mask_wait = std::chrono::hours(1)};
  Checkpoint checkpoint_ = TinyCheckpoint();
  std::map<uint64_t, std::deque<int32_t>> scripts_;  // The tokens still to give, by request seed.
  uint64_t last_seed_ = 0;
  decltype(Spy::after_step) on_step_ = [](auto&&...) { return absl::OkStatus(); };
  Spy spy_;
  std::unique_ptr<Engine> engine_;
};

inline std::string OverlapName(const testing::TestParamInfo<bool>& info) {
  return info.param ? "overlapped" : "in_turn";
}

}  // namespace reprise
