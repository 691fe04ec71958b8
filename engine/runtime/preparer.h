// Turns a Request into what the loop runs, in three stages: Check, Encode and Build. They run on
// the caller's thread, so that the loop thread never waits for a tokenizer or a grammar.
#pragma once

#include <algorithm>
#include <atomic>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/chat/text_codec.h"
#include "engine/constraint/grammar_cache.h"
#include "engine/options.h"
#include "engine/runtime/answer.h"
#include "engine/runtime/embedder.h"
#include "engine/runtime/request_memory.h"
#include "engine/scheduler/sequence.h"

namespace reprise {

// Has a sequence for each answer.
struct PreparedRequest {
  std::vector<Sequence> sequences;
  std::vector<Answer> answers;
  Footprint footprint;
};

// Any number of threads may use a Preparer at once. Every error is one of engine/errors.h.
class Preparer {
 public:
  // `codec`, `info` and `observer` must outlive the preparer and the answers that it builds.
  Preparer(const TextCodec& codec, const EngineInfo& info, const SamplingSettings& defaults,
           std::vector<int32_t> suppressed_tokens, Embedder embedder, const EngineOptions& options,
           Observer& observer);

  // Validates the fields that do not depend on the prompt. Leaves the result's prompt empty.
  absl::StatusOr<TokenizedRequest> Check(Request request) const;
  // Renders and tokenises a checked request's input. It gives up early on a text that is far too
  // long.
  absl::StatusOr<Prompt> Encode(const Request& request) const;
  // Encode for an input that is to be answered. Without a `context`, any length will do.
  absl::StatusOr<Prompt> EncodeInput(const Input& input, std::optional<int> context) const;
  // Compiles the grammars and builds the result. Empty if a grammar needs more than `effort`.
  absl::StatusOr<std::optional<PreparedRequest>> Build(std::span<const TokenizedRequest> prompts,
                                                       CompileEffort effort) const;

 private:
  // Appends the answers to one prompt to `prepared`.
  absl::Status AddAnswers(const TokenizedRequest& tokenized, GrammarCache& grammars,
                          PreparedRequest& prepared) const;
  absl::Status AddEmbedding(const TokenizedRequest& tokenized, PreparedRequest& prepared) const;
  int32_t AdapterOf(const Request& request) const;
  int max_embedded_tokens() const {
    return std::min(info_.context_length, embedder_.config().max_tokens);
  }
  // What Sequence takes as its cache salt.
  std::optional<std::string> SaltFor(const Request& request) const;
  absl::StatusOr<std::optional<Constraint>> MakeConstraint(const Request& request,
                                                           const Prompt& prompt,
                                                           GrammarCache& grammars) const;

  const TextCodec& codec_;
  const EngineInfo& info_;
  Observer& observer_;
  const SamplingSettings defaults_;
  const std::vector<int32_t> suppressed_tokens_;
  const Embedder embedder_;
  const bool prefix_cache_;
  const bool speculation_;
  const int64_t max_request_bytes_;
  GrammarCache grammars_;
  mutable std::atomic<uint64_t> private_salts_ = 0;  // How many SaltFor has made.
};

}  // namespace reprise
