#include "engine/constraint/grammar_cache.h"

#include <mutex>
#include <utility>

#include "engine/base/status.h"
#include "engine/constraint/grammar.h"
#include "engine/constraint/lru_cache.h"
#include "engine/constraint/token_index.h"

namespace reprise {

struct GrammarCache::Impl {
  static constexpr int64_t kMaxBytes = 64 << 20;

  const Vocabulary& vocabulary;
  std::vector<int32_t> end_tokens;
  std::once_flag indexed;
  std::shared_ptr<const TokenIndex> index;
  constraint::LruCache<std::string, Grammar> grammars{kMaxBytes};
};

GrammarCache::GrammarCache(const Vocabulary& vocabulary, std::vector<int32_t> end_tokens)
    : impl_(new Impl{vocabulary, std::move(end_tokens)}) {}

GrammarCache GrammarCache::ScopedView(std::string_view scope, int64_t max_steps) const {
  GrammarCache view = *this;
  view.scope_ = scope;
  view.max_steps_ = max_steps;
  view.gave_up_ = false;
  return view;
}

absl::StatusOr<std::shared_ptr<const Grammar>> GrammarCache::Compile(const Compose& compose) {
  if (max_steps_ > 0) {
    GrammarBuilder builder(max_steps_);
    const absl::StatusOr<Rule> start = compose(builder);
    auto grammar = start.ok() ? std::move(builder).Build(*start) : start.status();
    // NOLINTNEXTLINE(bugprone-use-after-move): ran_out_of_steps is valid after Build.
    if (max_steps_ >= constraint::Budget::kMaxSteps || !builder.ran_out_of_steps()) return grammar;
  }
  gave_up_ = true;
  return absl::ResourceExhaustedError(Cat("compiling takes more than ", max_steps_, " steps"));
}

absl::StatusOr<Matcher> GrammarCache::Start(const std::string& key, const Compose& compose) {
  const std::string scoped_key = Cat(scope_.size(), " ", scope_, key);
  std::shared_ptr<const Grammar> grammar = impl_->grammars.Find(scoped_key);
  if (grammar == nullptr) {
    ASSIGN_OR_RETURN(grammar, Compile(compose));
    impl_->grammars.Insert(scoped_key, grammar, grammar->bytes() + 2 * scoped_key.size());
  }
  std::call_once(impl_->indexed, [&] {
    impl_->index = std::make_shared<const TokenIndex>(impl_->vocabulary, impl_->end_tokens);
  });
  return Matcher(std::move(grammar), impl_->index);
}

}  // namespace reprise
