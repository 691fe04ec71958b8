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

// Thread-safe, except that a view with a reduced `max_steps` is for one thread.
class GrammarCache {
 public:
  using Compose = std::function<absl::StatusOr<Rule>(GrammarBuilder&)>;

  // Cheap, because the vocabulary is not indexed until the first Start. `vocabulary` must outlive
  // the cache, but need not outlive its matchers. `end_tokens` are the model's EOS ids.
  GrammarCache(const Vocabulary& vocabulary, std::vector<int32_t> end_tokens);

  // A view that shares this cache's storage, but finds and stores only the grammars of `scope`.
  // Cached mask results belong to a grammar, so they are not shared between scopes either. A
  // compile gets a budget of `max_steps`; with 0, a cache miss compiles nothing.
  GrammarCache ScopedView(std::string_view scope,
                          int64_t max_steps = constraint::Budget::kMaxSteps) const;
  // Whether a Start on this view has failed because `max_steps` was below Budget::kMaxSteps. A
  // retry with the full budget may succeed.
  bool gave_up() const { return gave_up_; }

  // A matcher at the start of the grammar that `compose` describes. Unless `key` is cached, the
  // grammar is compiled on the calling thread, so `key` must cover everything that `compose`
  // depends on. Never waits for another thread's compile.
  absl::StatusOr<Matcher> Start(const std::string& key, const Compose& compose);

 private:
  struct Impl;

  absl::StatusOr<std::shared_ptr<const Grammar>> Compile(const Compose& compose);

  std::shared_ptr<Impl> impl_;
  std::string scope_;
  int64_t max_steps_ = constraint::Budget::kMaxSteps;
  bool gave_up_ = false;
};

}  // namespace reprise
