// A model's compiled grammars, and the index of its vocabulary that their matchers share.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/constraint/grammar_builder.h"
#include "engine/constraint/matcher.h"
#include "engine/tokenizer/vocabulary.h"

namespace reprise {

// Any number of threads may use one at once, unless it has fewer than the full steps.
class GrammarCache {
 public:
  using Compose = std::function<absl::StatusOr<Rule>(GrammarBuilder&)>;

  // Takes no time: the first Start builds the index. `vocabulary` must outlive the cache, though
  // not its matchers. `end_tokens` are the model's EOS ids.
  GrammarCache(const Vocabulary& vocabulary, std::vector<int32_t> end_tokens);

  // A view of the same memory that finds and keeps only grammars of `scope`, and so only their
  // remembered masks. A compile gets `max_steps`; with 0, a miss compiles nothing.
  GrammarCache For(std::string_view scope, int64_t max_steps = constraint::Budget::kSteps) const;
  // Whether a Start of this view has failed because it had fewer than the full steps.
  bool gave_up() const { return gave_up_; }

  // A matcher at the start of the grammar that `compose` describes. Unless `key` is among the
  // recent ones, that is compiled on this thread, so `key` must hold all that `compose` depends on.
  // It never waits for another thread's compile.
  absl::StatusOr<Matcher> Start(const std::string& key, const Compose& compose);

 private:
  struct Parts;

  absl::StatusOr<std::shared_ptr<const Grammar>> Compile(const Compose& compose);

  std::shared_ptr<Parts> parts_;
  std::string scope_;
  int64_t max_steps_ = constraint::Budget::kSteps;
  bool gave_up_ = false;
};

}  // namespace reprise
