// All that is done for a request on its caller's thread, so that the loop never waits for it.
#pragma once

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/chat/text_codec.h"
#include "engine/constraint/grammar_cache.h"
#include "engine/options.h"
#include "engine/runtime/answer.h"
#include "engine/runtime/request_memory.h"
#include "engine/scheduler/sequence.h"

namespace reprise {

// Any number of threads may use one at once. Every error is one of engine/errors.h.
class Preparer {
 public:
  struct Prepared {
    Sequence sequence;
    Answer answer;
    Footprint footprint;
  };

  // `codec`, `info` and `observer` outlive it and its answers.
  Preparer(const TextCodec& codec, const EngineInfo& info, const SamplingSettings& defaults,
           const EngineOptions& options, Observer& observer);

  // The quick part: the fields that can be judged without the prompt, which it leaves empty.
  absl::StatusOr<TokenizedRequest> Check(Request request) const;
  // The last part, once there is a prompt. Nothing if its grammar needs more than `effort`.
  absl::StatusOr<std::optional<Prepared>> Prepare(const TokenizedRequest& tokenized,
                                                  CompileEffort effort) const;

  // Given a `context`, it gives up early on a text that is far too long for it.
  absl::StatusOr<Prompt> Encode(const Input& input, std::optional<int> context) const;

 private:
  absl::StatusOr<Prepared> Assemble(const TokenizedRequest& tokenized,
                                    GrammarCache& grammars) const;
  absl::StatusOr<std::optional<Constraint>> Constrain(const Request& request, const Prompt& prompt,
                                                      GrammarCache& grammars) const;

  const TextCodec& codec_;
  const EngineInfo& info_;
  Observer& observer_;
  const SamplingSettings defaults_;
  const bool prefix_cache_;
  const bool speculation_;
  GrammarCache grammars_;
};

}  // namespace reprise
