// Checks, for any small model, that a request gives the same bits however it is scheduled.
#pragma once

#include "engine/checkpoint/config.h"
#include "engine/request.h"
#include "tests/support/backends.h"

namespace reprise {

// Tokens of the tiny vocabulary.
Input RandomPrompt(uint32_t seed, uint32_t tokens);

// A seeded request with such a prompt, for exactly `tokens` tokens and their scores.
Request Sampled(uint32_t seed, uint32_t prompt_tokens, uint32_t tokens);

void ExpectSameAnswer(const Event& found, const Event& expected);

// Gives `config` random weights, the tiny vocabulary and, if it has a sliding window, a short one.
// Then runs two requests alone, batched, cached, chunked and preempted. Only the first run keeps
// the pages behind the window.
void ExpectSameBitsHoweverScheduled(const BackendUnderTest& backend, ModelConfig config);

}  // namespace reprise
