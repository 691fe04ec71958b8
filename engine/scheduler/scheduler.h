// Decides what each step holds. A pure state machine: it knows no device, thread or clock.
//
// Sequences start oldest first, when there is a place and there are pages for the tokens that they
// have. In a step, streams (sequences that need one row) come first, and prompts share the rest.
//
// When pages run out, a held sequence or else the youngest is paused: it gives its pages up, and
// later takes back what the prefix cache still has and computes the rest again. The oldest is never
// paused and nothing overtakes a waiting sequence, so every one that is not held ends.
//
// In a step with no prompts, a stream may have a draft: guessed tokens after its last, each with a
// row and an output. It takes the samples up to the first that differs from the guess, which are
// the very ones that it would have got a step at a time. The rows after that count as never run.
//
// A step does only so much work on masks, and a stream whose masks are costly sits steps out
// (mask_debts.h). A mask that passes its matcher's limits fails that sequence alone.
//
// A page enters the prefix cache when the step that fills it commits, and is never written again.
// So no span reads what another writes, and nothing of a failed step is ever shared.
#pragma once

#include <cstdint>
#include <deque>
#include <limits>
#include <list>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "engine/graph/program.h"
#include "engine/graph/step_batch.h"
#include "engine/scheduler/draft_policy.h"
#include "engine/scheduler/mask_debts.h"
#include "engine/scheduler/page_pool.h"
#include "engine/scheduler/page_table.h"
#include "engine/scheduler/sequence.h"

namespace reprise {

using SequenceId = uint64_t;  // A younger sequence has a higher one.

struct PlannedStep {
  StepBatch batch;
  std::vector<SequenceId> started;  // Those that waited until now. They may have no rows yet.
};

struct NewToken {
  enum class Kind {
    kSample,   // The sequence has gained it.
    kScore,    // It is the next of the prompt to be scored.
    kFailure,  // There is none, or it is one that the mask did not allow, or there was no mask.
  };

  SequenceId id;
  const SampledToken* sample;  // Among those given to Commit.
  Kind kind;
  bool is_last;          // The sequence is gone: it is complete, or the sample failed.
  int cached_tokens;     // Those of its prompt that it never had to compute.
  int following = 0;     // How many more tokens it gained in this step.
  absl::Status no_mask;  // Why not, for a failure of that kind.
};

// Of all the steps that have been committed.
struct DraftTotals {
  int64_t drafts = 0;
  int64_t tokens = 0;
  int64_t accepted = 0;
};

class Scheduler {
 public:
  // The pages must hold one whole context.
  Scheduler(const StepLimits& limits, int pages, PagePool::Hash hash = PageKey::Hash);

  // `sequence` must fit the context.
  void Add(SequenceId id, Sequence sequence);

  // These do nothing if the sequence is gone. A cancelled one gets no more rows or tokens. A held
  // one gets no more rows, and keeps its place and pages only while no other needs them.
  void Cancel(SequenceId id);
  void SetHeld(SequenceId id, bool held);

  // The next step, valid until the next call. It may be planned while one other is in flight, and
  // is in flight itself until its Commit. If it has no rows it is no step, and then either there is
  // a step to commit first or all sequences are held.
  //
  // Beside streams, prompts get at most `prompt_rows` rows, or as many as the streams have.
  //
  // There are drafts only if they have a price. A stream sits out the step that is planned while
  // its draft is in flight, and the one before a draft if its last token is in flight.
  //
  // A mask depends on the token before it, so no step is planned while one of a constrained stream
  // is in flight. That costs all streams the host's time, where sitting out would halve its speed.
  const PlannedStep& Plan(int prompt_rows = std::numeric_limits<int>::max(),
                          const std::optional<DraftPrice>& draft_price = std::nullopt);

  // Ends the oldest step in flight, given a sample for each of its outputs.
  std::vector<NewToken> Commit(std::span<const SampledToken> samples);

  // Ends the steps in flight as if they had never been planned, whatever they wrote.
  void Discard();

  int running() const { return static_cast<int>(running_.size()); }
  int waiting() const { return static_cast<int>(waiting_.size() + parked_.size()); }
  // How many could start without waiting for another to end, as far as the last plan showed.
  int vacancies() const;
  int steps_in_flight() const { return static_cast<int>(in_flight_.size()); }
  // Counts those that only the prefix cache keeps.
  int free_pages() const { return pool_.free_pages(); }
  // Leaves out those that only a step in flight still holds.
  int live_pages() const;
  int64_t preemptions() const { return preemptions_; }
  // What the masks of the last plan took, in a Matcher's steps.
  int64_t mask_work() const { return mask_work_; }
  const DraftTotals& draft_totals() const { return draft_totals_; }

 private:
  struct Entry;
  using Queue = std::list<Entry>;

  struct Entry {
    Entry(SequenceId id, Sequence sequence, Queue& queue, PagePool& pool)
        : id(id), sequence(std::move(sequence)), table(pool, this->sequence), queue(&queue) {}

    SequenceId id;
    Sequence sequence;
    PageTable table;
    Queue* queue;      // The one that it is in.
    int computed = 0;  // Positions that are in its pages.
    int planned = 0;   // Those too that will be, once the steps in flight end.
    int furthest = 0;  // The most that were ever planned, before any pause too.
    int cached_tokens = 0;
    int last_output = 0;  // Its index in the last step that sampled this sequence.
    int steps_in_flight = 0;
    int64_t mask_debt = 0;
    int64_t last_mask_work = 0;
    bool held = false;

    // Whether its next token is a sample that the step in flight has yet to give.
    bool awaits_sample() const { return planned == sequence.length(); }
    bool awaits_draft() const { return planned > sequence.length(); }
    // The position up to which rows can be planned now, with no draft. The last token needs none.
    int horizon() const;
    int rows_left() const { return horizon() - planned; }
  };

  // One sequence's share of a step. Its outputs follow those of the share before.
  struct Share {
    Queue::iterator entry;
    int end;  // The position after its last row.
    int scores;
    int samples;  // After the scores: none, or one more than the draft has tokens.
    std::vector<int32_t> draft;
    absl::Status no_mask;  // If it is an error, the sample is of no use.
  };

  // The running sequences that could have rows in a step.
  struct Candidates {
    std::vector<Queue::iterator> streams, prompts;
    int spare_seen = StepLimits::kSeenTokens;  // After an output for each of them.
    bool some_constrained = false;             // Of the streams.
    bool must_wait = false;                    // For the token of a constrained stream.
    bool some_await_drafts = false;            // Those are not among the streams.
  };

  // In planning.cc: which rows a step gets.
  Candidates FindCandidates();
  void LeaveOutDebtors(Candidates& candidates);
  std::vector<int> DraftLengths(const Candidates& candidates, DraftPrice price) const;
  bool PlanStreams(Candidates& candidates, const std::optional<DraftPrice>& draft_price);
  std::vector<int32_t> FitDraft(Entry& entry, int length, int& spare_seen);
  void PlanPrompts(std::vector<Queue::iterator> prompts, int rows);
  void PlanRows(Queue::iterator entry, int rows, std::vector<int32_t> draft = {});
  absl::Status PlanMasks(Entry& entry, std::vector<int32_t>& draft);
  bool has_time_for_masks() const { return mask_work_ < kMaxMaskWorkPerStep; }

  // In scheduler.cc: places, pages and commits.
  bool GrowPageTables();
  bool StartNext();
  void SkipCachedPages(Entry& entry);
  void CommitShare(const Share& share, std::span<const SampledToken> samples,
                   std::vector<NewToken>& tokens);
  int AcceptSamples(const Share& share, std::span<const SampledToken> samples,
                    std::vector<NewToken>& tokens);
  bool Accept(Queue::iterator entry, const SampledToken& sample, NewToken::Kind kind,
              std::vector<NewToken>& tokens, const absl::Status& no_mask = {});
  void Pause(Queue::iterator entry);
  void Retire(Queue::iterator entry);
  void ForgetIfUnused(Queue::iterator entry);
  Queue::iterator YoungestHeld();
  bool pages_are_coming() const { return !leaving_.empty() || !replaced_.empty(); }
  static void DropPages(Entry& entry);
  void Move(Queue::iterator entry, Queue& to);

  StepLimits limits_;
  int places_;  // How many sequences may run. Each can have a row in every step.
  PagePool pool_;
  Queue running_, waiting_;  // Oldest first.
  Queue parked_;             // Held, with no place and no pages.
  Queue leaving_;            // Gone, but a step in flight still uses their pages.
  absl::flat_hash_map<SequenceId, Queue::iterator> live_;  // All but those.
  std::vector<int32_t> replaced_;  // In no table, but held until the next commit.
  bool lacks_pages_ = false;       // The first of waiting_ does, and no commit will bring any.
  bool shortest_first_ = false;    // How the next step with prompts orders them.
  std::deque<std::vector<Share>> in_flight_;
  PlannedStep step_;           // Kept, so that its vectors' memory is.
  std::vector<Share> shares_;  // Of step_, while it is being planned.
  int64_t mask_work_ = 0;      // Of step_.
  int64_t preemptions_ = 0;
  DraftTotals draft_totals_;
};

}  // namespace reprise
