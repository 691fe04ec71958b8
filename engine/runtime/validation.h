// Checks a request's fields. Every error is BAD_REQUEST, and names the field and its limit.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/request.h"
#include "engine/scheduler/sequence.h"
#include "kernels/sampling.h"

namespace reprise {

absl::Status CheckTokenIds(std::string_view field, std::span<const uint32_t> ids, int vocab_size);

absl::Status CheckAnswerCount(size_t prompts, uint32_t n);
absl::Status CheckEmbeddingCount(size_t inputs);

// The seed of a prompt's answer number `index`. Answer 0 has the request's own.
uint64_t SeedOfAnswer(uint64_t seed, uint32_t index);

absl::Status CheckInput(const Input& input, int vocab_size);

// Checks max_tokens, stop and stop_token_ids.
absl::Status CheckStopping(const Request& request, int vocab_size);

// Checks that at most one of json_schema, regex and choices is set, and the sizes of the last two.
absl::Status CheckStructuredOutputFields(const Request& request);

absl::Status CheckCacheSalt(std::string_view salt);

// Fills in what the request leaves unset: a new seed, and the rest from `defaults`.
absl::StatusOr<SamplingSettings> ResolveSampling(const Request& request,
                                                 const SamplingSettings& defaults, int vocab_size);

// The request's biases, and a ban on each of the model's `suppressed` tokens that has none.
absl::StatusOr<std::vector<LogitBias>> ResolveBiases(const Request& request,
                                                     std::span<const int32_t> suppressed,
                                                     int vocab_size);

// Empty unless prompt_logprobs is set and the prompt has a position to score.
absl::StatusOr<std::optional<PromptScoring>> ResolveScoring(const Request& request,
                                                            int64_t prompt_tokens, int max_length);

}  // namespace reprise
