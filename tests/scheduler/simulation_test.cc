// Drives the scheduler with seeded random traffic and a fake model whose every sample depends on
// all that it reads through the page tables. Each answer must equal one worked out with no pages.
#include <algorithm>
#include <deque>
#include <map>
#include <random>
#include <set>
#include <vector>

#include "engine/scheduler/scheduler.h"
#include "gtest/gtest.h"

namespace reprise {
namespace {

constexpr int kVocabulary = 50;

// `counts` maps each token that penalties apply to, to its count in the output.
int32_t Choose(uint64_t seed, const std::vector<int32_t>& tokens,
               const std::map<int32_t, int>& counts) {
  uint64_t hash = seed;
  for (const int32_t token : tokens) hash = MixBits(hash ^ token);
  for (const auto& [token, count] : counts) hash = MixBits(hash ^ (token * 1000 + count));
  return hash % 499 == 0 ? SampledToken::kNotFinite : static_cast<int32_t>(hash % kVocabulary);
}

struct Client {
  SamplingSettings settings;
  std::vector<int32_t> tokens;
  size_t prompt_tokens = 0;
  size_t max_length = 0;

  int32_t NextToken() const {
    std::map<int32_t, int> counts;
    for (size_t i = 0; settings.has_penalties() && i < tokens.size(); ++i) {
      counts[tokens[i]] += i >= prompt_tokens ? 1 : 0;
    }
    return Choose(settings.seed, tokens, counts);
  }
};

// Its cache holds the tokens themselves.
class FakeModel {
 public:
  explicit FakeModel(int pages) : cache_(pages * kPageTokens, -1) {}

  const std::vector<SampledToken>& Run(const StepBatch& batch) {
    for (const StepBatch::Span& span : batch.spans) {
      for (int i = 0; i < span.rows; ++i) {
        Slot(batch, span, span.first_position + i) = TokenOf(batch, span.first_row + i);
      }
    }
    std::vector<SampledToken> samples;
    samples.reserve(batch.outputs.size());
    for (const StepBatch::Output& output : batch.outputs) samples.push_back(Sample(batch, output));
    return previous_ = samples;
  }

 private:
  int32_t TokenOf(const StepBatch& batch, int row) const {
    const int32_t token = batch.tokens.at(row);
    if (!IsPreviousSample(token)) return token;
    return std::max(previous_.at(PreviousSampleIndex(token)).token, 0);
  }

  int32_t& Slot(const StepBatch& batch, const StepBatch::Span& span, int position) {
    const int32_t page = batch.pages.at(span.first_page + position / kPageTokens);
    return cache_.at(page * kPageTokens + position % kPageTokens);
  }

  SampledToken Sample(const StepBatch& batch, const StepBatch::Output& output) {
    const auto span = std::ranges::find_if(
        batch.spans, [&](const auto& s) { return output.row < s.first_row + s.rows; });
    EXPECT_EQ(output.position, span->first_position + output.row - span->first_row);
    std::vector<int32_t> tokens;
    for (int p = 0; p <= output.position; ++p) tokens.push_back(Slot(batch, *span, p));

    std::map<int32_t, int> counts;
    for (int i = 0; i < output.seen_count; ++i) {
      const SeenToken& seen = batch.seen.at(output.first_seen + i);
      EXPECT_TRUE(counts.emplace(seen.token, seen.output_count).second);
    }
    if (output.settings.has_penalties() && IsPreviousSample(batch.tokens[output.row])) {
      ++counts[TokenOf(batch, output.row)];
    }
    return {.token = Choose(output.settings.seed, tokens, counts)};
  }

  std::vector<int32_t> cache_;
  std::vector<SampledToken> previous_;
};

struct Totals {
  int64_t preemptions = 0;
  int overlapped_steps = 0;
  int completed = 0;
  int failed = 0;
  int wrong_tokens = 0;
};

struct Conditions {
  size_t max_in_flight = 1;
  bool misroute_pages = false;  // A planted fault.
};

class Simulation {
 public:
  Simulation(uint32_t seed, Conditions conditions, Totals& totals)
      : random_(seed), conditions_(conditions), totals_(totals) {}

  void Run() {
    for (int turn = 0; turn < 100; ++turn) {
      if (Between(0, 5) == 0) Arrive();
      if (Between(0, 20) == 0) Cancel(Between(0, next_id_));  // Perhaps one that is gone.
      Turn();
    }
    for (int turn = 0; !clients_.empty() || !in_flight_.empty(); ++turn) {
      ASSERT_LT(turn, 100000) << "it does not drain";
      Turn();
    }
    EXPECT_EQ(scheduler_.free_pages(), pages_);
    EXPECT_EQ(scheduler_.Plan().batch.rows(), 0);
    totals_.preemptions += scheduler_.preemptions();
  }

 private:
  struct InFlight {
    std::vector<SampledToken> samples;
    std::vector<int32_t> pages;
  };

  int Between(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }

  void Arrive() {
    Client client = {.settings = {.seed = random_(), .repetition_penalty = 1.0F + Between(0, 1)}};
    client.prompt_tokens = Between(1, Between(1, limits_.context - 1));
    client.max_length = std::min<size_t>(client.prompt_tokens + Between(1, 60), limits_.context);
    client.tokens.resize(client.prompt_tokens);
    for (int32_t& token : client.tokens) token = Between(0, kVocabulary - 1);
    scheduler_.Add(next_id_, {client.tokens, static_cast<int>(client.max_length), client.settings});
    clients_[next_id_++] = client;
  }

  void Cancel(SequenceId id) {
    scheduler_.Cancel(id);
    clients_.erase(id);
  }

  void Turn() {
    StepBatch batch = scheduler_.Plan().batch;
    if (batch.rows() > 0) {
      CheckShape(batch);
      totals_.overlapped_steps += static_cast<int>(in_flight_.size());
      in_flight_.push_back({.pages = batch.pages});
      if (conditions_.misroute_pages) std::swap(batch.pages.front(), batch.pages.back());
      in_flight_.back().samples = model_.Run(batch);
    }
    EXPECT_TRUE(clients_.empty() || !in_flight_.empty()) << "it is stuck";
    CheckPages();
    const bool must_wait = batch.rows() == 0 || in_flight_.size() == conditions_.max_in_flight;
    if (!in_flight_.empty() && (must_wait || Between(0, 9) == 0)) Commit();
    EXPECT_EQ(scheduler_.running() + scheduler_.waiting(), clients_.size());
  }

  void CheckShape(const StepBatch& batch) const {
    EXPECT_LE(batch.rows(), limits_.rows);
    EXPECT_LE(batch.spans.size(), limits_.sequences);
    EXPECT_LE(batch.outputs.size(), limits_.outputs);
    int row = 0;
    for (const StepBatch::Span& span : batch.spans) {
      EXPECT_EQ(span.first_row, row);
      EXPECT_GT(span.rows, 0);
      EXPECT_LE(span.first_position + span.rows, limits_.context);
      row += span.rows;
    }
    EXPECT_EQ(row, batch.rows());
    EXPECT_EQ(std::set(batch.pages.begin(), batch.pages.end()).size(), batch.pages.size());
  }

  // No page of a step in flight is free.
  void CheckPages() const {
    std::set<int32_t> used;
    for (const InFlight& step : in_flight_) used.insert(step.pages.begin(), step.pages.end());
    EXPECT_LE(used.size() + scheduler_.free_pages(), pages_);
  }

  void Commit() {
    for (const auto& [id, sample, is_last] : scheduler_.Commit(in_flight_.front().samples)) {
      Client& client = clients_.at(id);
      totals_.wrong_tokens += sample->token != client.NextToken();
      client.tokens.push_back(sample->token);
      const bool failed = sample->token == SampledToken::kNotFinite;
      EXPECT_EQ(is_last, failed || client.tokens.size() == client.max_length);
      if (is_last) {
        ++(failed ? totals_.failed : totals_.completed);
        clients_.erase(id);
      } else if (Between(0, 100) == 0) {
        Cancel(id);  // As an EOS does.
      }
    }
    in_flight_.pop_front();
  }

  std::mt19937 random_;
  Conditions conditions_;
  Totals& totals_;
  StepLimits limits_ = {.rows = Between(1, 40),
                        .sequences = Between(1, 8),
                        .outputs = Between(1, 8),
                        .context = Between(2, 6 * kPageTokens)};
  int pages_ = (limits_.context + kPageTokens - 1) / kPageTokens + Between(0, Between(0, 12));
  Scheduler scheduler_{limits_, pages_};
  FakeModel model_{pages_};
  std::map<SequenceId, Client> clients_;
  std::deque<InFlight> in_flight_;
  int next_id_ = 0;
};

Totals Simulate(uint32_t seeds, Conditions conditions) {
  Totals totals;
  for (uint32_t seed = 0; seed < seeds && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Simulation(seed, conditions, totals).Run();
    EXPECT_TRUE(conditions.misroute_pages || totals.wrong_tokens == 0);
  }
  return totals;
}

TEST(Simulation, AnswersAreRightAndEveryPageComesBack) {
  for (const size_t max_in_flight : {1, 2}) {
    const Totals totals = Simulate(200, {.max_in_flight = max_in_flight});
    // The traffic reached the hard parts.
    EXPECT_GT(totals.completed, 1000);
    EXPECT_GT(totals.preemptions, 100);
    EXPECT_GT(totals.failed, 10);
    EXPECT_EQ(totals.overlapped_steps > 0, max_in_flight == 2);
  }
}

TEST(Simulation, NoticesAMisroutedPage) {
  EXPECT_GT(Simulate(5, {.misroute_pages = true}).wrong_tokens, 0);
}

}  // namespace
}  // namespace reprise
