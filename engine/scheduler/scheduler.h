// Decides which rows each step has. A pure state machine: it knows no device, thread or clock.
//
// Sequences start oldest first, when fewer than the maximum are running and there are pages for the
// tokens that they have. A running sequence that needs one row is called a stream, and one that
// needs more a prompt. In a step, streams come first, and prompts share the remaining rows.
//
// A sequence's age counts from when it joins the line. Of a group, such as the answers of one
// request, only one sequence that has never started is in the line, and the next joins at the back
// when that one starts. So a large group takes turns with later arrivals, and still starts all at
// once if there is room.
//
// When pages run out, a suspended sequence, or else the youngest, is preempted: it releases its
// pages, and later reuses what the prefix cache still has and recomputes the rest. The oldest is
// never preempted unless it is suspended, and nothing overtakes a waiting sequence, so every
// sequence that is not suspended ends.
//
// In a step with no prompts, a stream may have a draft: guessed tokens after its last one, each
// with a row and an output. The stream takes the samples up to the first that differs from the
// guess, which are exactly those that it would have got one step at a time. The later rows count as
// never run. The guesses come from the sequence's own tokens, or from a model that the caller runs
// between steps.
//
// A sequence for an embedding is a prompt that samples nothing. The commit names its rows, whose
// final values the caller reads.
//
// The scheduler makes no token masks. A constrained sequence's rows are planned like any others,
// and their step is then open: all of it can run but the sampling. The caller has the masks made as
// their tokens become known, and seals the step when it has them all or will wait no longer. A
// sample whose mask is late is dropped, and its row is planned again once the mask has come. A mask
// that exceeds its matcher's limits fails only its own sequence.
//
// Sliding layers may have pools of their own, with fewer pages. A running sequence then holds one
// window of those pages, and more only for the rows that it has in flight, so a prompt gets no more
// rows than there are free pages for. A page behind the window is released by the commit that
// passes it: no later row starts before a committed position, whatever is rejected or discarded.
//
// If layers are recurrent, no more sequences run than there are states, and the states that they
// leave hold the prefix cache's snapshots (see StateTable). A sequence's steps update its state in
// place, except for the rows that may count as never run: a draft's, and one whose mask may be
// late. Those are logged, and the next span replays the ones that stood.
//
// A page or a snapshot enters the prefix cache when the step that completes it commits, and is not
// written while it is there. So no span reads what another writes, and nothing from a failed step
// is ever shared.
#pragma once

#include <algorithm>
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
#include "engine/scheduler/draft_steps.h"
#include "engine/scheduler/page_pool.h"
#include "engine/scheduler/page_table.h"
#include "engine/scheduler/sequence.h"

namespace reprise {

// Consecutive rows of a step.
struct RowRange {
  int first = 0;
  int count = 0;
};

struct PlannedStep {
  StepBatch batch;
  // The sequences that waited until this plan, preempted ones included. They may have no rows yet.
  std::vector<SequenceId> started;
  RowRange exported;  // Covers all the rows whose final values some sequence wants.
};

struct SequenceMaskJob {
  SequenceId id;
  MaskJob job;
};

// What a committed step gave one sequence. A sequence may get several from one step.
struct NewToken {
  enum class Kind {
    kSample,   // A generated token, which was appended to the sequence.
    kScore,    // The score of the next prompt token.
    kRows,     // The next final rows of a sequence that exports them.
    kFailure,  // Logits that are not finite, a token that the mask forbids, or a failed mask.
  };

  SequenceId id;
  const SampledToken* sample;  // Points into the argument of Commit. Null for kRows.
  Kind kind;
  bool is_last;                  // The sequence has ended: it is complete, or has failed.
  int cached_tokens;             // Prompt tokens that the sequence never had to compute.
  int later_in_step = 0;         // How many more tokens the same step gave the sequence.
  absl::Status mask_status;      // An error if the failure is that of computing the mask.
  bool rules_out_calls = false;  // Constraint::call_matcher refuses the token.
  RowRange rows;                 // For kRows.
};

// Totals over all committed steps.
struct DraftTotals {
  int64_t drafts = 0;
  int64_t tokens = 0;
  int64_t accepted = 0;
};

class Scheduler {
 public:
  // `pages` must be enough for one sequence that fills the context, and `sliding.pages` for
  // PagesInWindow. A model with `limits.states` must have no `sliding` pools.
  Scheduler(const StepLimits& limits, int pages, const SlidingPools& sliding = {},
            PagePool::Hash hash = PageKey::Hash);

  // `sequence` must fit the context.
  void Add(SequenceId id, Sequence sequence);
  // Adds a group, whose ids count up from `first_id`. A sequence that is suspended before it starts
  // also keeps the rest of its group waiting.
  void AddGroup(SequenceId first_id, std::vector<Sequence> sequences);

  // Both do nothing if the sequence has ended. A cancelled sequence gets no more rows or tokens. A
  // suspended one gets no more rows, and is preempted as soon as another sequence needs its pages
  // or its place among the running ones.
  void Cancel(SequenceId id);
  void SetSuspended(SequenceId id, bool suspended);

  // Plans the next step. The result is valid until the next call. At most one other step may be in
  // flight, which must not be open, and the new step is in flight until its Commit. A batch with no
  // rows is not a step, and means that a step must be committed first or that all sequences are
  // suspended or wait for masks.
  //
  // If the step has streams, prompts get at most `prompt_rows` rows, or as many as the streams have
  // if that is more.
  //
  // Without a `draft_price` there are no drafts. A stream skips the step that is planned while its
  // draft is in flight. It also skips a step if it is about to draft and its last token is still in
  // flight.
  const PlannedStep& Plan(int prompt_rows = std::numeric_limits<int>::max(),
                          const std::optional<DraftPrice>& draft_price = std::nullopt);

  // All the streams of the next step, for a model to draft for. Empty if there are more than
  // `most`, or if that step will have a prompt.
  std::vector<DraftableStream> DraftableStreams(int most);
  // How many drafted tokens a step with that many streams has room for.
  int RowsForDrafts(int streams) const { return std::min(limits_.rows, limits_.outputs) - streams; }
  // Plans steps for the drafting layer, whose limits are given. It uses the streams' own pages, and
  // reads their states. No step may be in flight.
  DraftSteps PlanDraftingLayer(std::span<const DraftableStream> streams, const StepLimits& limits);

  // Whether the newest step in flight is open: the words of its batch's masks are not yet written.
  bool has_open_step() const { return has_open_step_; }
  // The jobs that the open step needs and that can start now. Call it after Plan and after Commit.
  // Each job's result must come to AddMasks, however late, unless its sequence ends. A sequence has
  // one job at a time.
  std::vector<SequenceMaskJob> TakeMaskJobs();
  // Does nothing if the sequence has ended.
  void AddMasks(SequenceId id, Masks masks);
  // Whether Seal would drop a sample.
  bool lacks_masks() const;
  // Whether no sequence can get further until a mask comes, so that waiting for one delays nobody.
  bool all_wait_for_masks() const;
  // Writes the masks that have come into the open step's batch, the one that Plan returned.
  const StepBatch& Seal();

  // Ends the oldest step in flight, which must not be open, given a sample for each of its outputs.
  std::vector<NewToken> Commit(std::span<const SampledToken> samples);

  // Ends the steps in flight as if they had never been planned, whatever they wrote. With
  // recurrent layers, their sequences have lost their states, and are preempted.
  void Discard();

  int running() const { return static_cast<int>(running_.size()); }
  int waiting() const {
    return static_cast<int>(waiting_.size() + waiting_suspended_.size() + deferred_.size());
  }
  // How many sequences could start without waiting for another to end, judging by the last plan.
  int vacancies() const;
  int steps_in_flight() const { return static_cast<int>(in_flight_.size()); }
  // Includes pages that only the prefix cache keeps.
  int free_pages() const { return pools_.full.free_pages(); }
  int free_window_pages() const { return pools_.sliding.free_pages(); }
  // The held pages, without those that are held only because a step in flight uses them.
  int live_pages() const;
  int live_window_pages() const;
  // The share of its pages that are live, in the kind of pool where that share is higher.
  double usage() const;
  // Includes snapshots that no sequence holds.
  int free_states() const { return pools_.states.free_pages(); }
  // The share of the states that running sequences have as their own.
  double state_usage() const;
  // How many snapshots have entered the prefix cache.
  int64_t snapshots() const { return pools_.states.publications(); }
  int64_t preemptions() const { return preemptions_; }
  // How many times Seal has dropped a sequence's samples.
  int64_t late_masks() const { return late_masks_; }
  const DraftTotals& draft_totals() const { return draft_totals_; }

 private:
  struct Entry;
  using Queue = std::list<Entry>;

  // An older sequence, and the position of the snapshot that it is to leave.
  struct Leader {
    SequenceId id;
    int position;
  };

  struct Entry {
    Entry(SequenceId id, Sequence sequence, Queue& queue, PagePools& pools)
        : id(id), sequence(std::move(sequence)), table(pools, this->sequence), queue(&queue) {}

    SequenceId id;
    Sequence sequence;
    PageTable table;
    Queue* queue;         // The queue that holds this entry.
    uint64_t ticket = 0;  // Its place in the line. A younger sequence has a higher one.
    // How many ids after its own are in its group. Zero once it has let the next one join the line.
    int later_in_group = 0;
    int computed = 0;  // Positions whose keys and values are in its pages.
    int planned = 0;   // `computed`, plus the positions in the steps in flight.
    int furthest = 0;  // The highest that `planned` has been, even before a preemption.
    int cached_tokens = 0;
    int last_output = 0;  // The index of its output in the last step that sampled it.
    int steps_in_flight = 0;
    bool suspended = false;
    bool has_dropped_row = false;  // The step in flight samples it without its mask.
    std::optional<Leader> leader;  // It gets no rows while it follows one.

    // Whether its next token is a sample that the step in flight has yet to give.
    bool awaits_sample() const { return planned == sequence.length(); }
    // Whether the step in flight has a draft of this sequence.
    bool awaits_draft() const { return planned > sequence.length(); }
    bool awaits_mask() const {
      return sequence.masks() != nullptr &&
             sequence.masks()->stage() == MaskState::Stage::kBeingMade;
    }
    // The position up to which rows can be planned now, without a draft.
    int plannable_end() const;
    int rows_left() const { return plannable_end() - planned; }
    // The position up to which it must have window pages while it runs.
    int window_end() const;
  };

  // One sequence's part of a step. Its outputs follow those of the previous span.
  struct PlannedSpan {
    Queue::iterator entry;
    int end;      // The position after its last row.
    int scores;   // Outputs that score prompt tokens. They come first.
    int samples;  // Outputs that are sampled: none, or one more than the draft has tokens.
    std::vector<int32_t> draft;
    int32_t first_mask_word;  // Where the masks of its samples start in the batch, or kNoMask.
    int usable_samples;       // The first of `samples`. Seal leaves out those that got no mask.
    RowRange exported;        // The span's last rows.

    // Whether the sequence has the token of the row that the span samples first.
    bool follows_known_token() const { return entry->sequence.length() == end - std::ssize(draft); }
    bool has_mask() const {
      return follows_known_token() && entry->sequence.masks()->stage() == MaskState::Stage::kReady;
    }
  };

  // The running sequences that could have rows in the next step.
  struct Candidates {
    std::vector<Queue::iterator> streams, prompts;
    // The room that is left in StepBatch::seen once every candidate has an output.
    int spare_seen = StepLimits::kSeenTokens;
    bool some_await_drafts = false;  // A stream is left out because its draft is in flight.
  };

  // In planning.cc: which rows a step gets.
  Candidates FindCandidates();
  bool PlanStreams(Candidates& candidates, const std::optional<DraftPrice>& draft_price);
  void PlanPrompts(std::vector<Queue::iterator> prompts, int rows);
  void PlanRows(Queue::iterator entry, int rows, std::vector<int32_t> draft = {});
  void PlanSnapshots();
  bool HasStateToRun(const Entry& entry) const;

  // In drafting.cc, with the public methods for drafters.
  int DraftRoom(const Entry& entry) const;
  std::vector<int> DraftLengths(const Candidates& candidates, const DraftPrice& price) const;
  std::vector<int32_t> FitDraft(Entry& entry, int length, int& spare_seen);

  // In following.cc.
  void ChooseLeader(Queue::iterator entry);
  void CheckLeader(Queue::iterator entry);
  void SortShortestFirst(std::vector<Queue::iterator>& prompts) const;

  // In masking.cc, with the public methods for the open step.
  bool NeedsMask(const PlannedSpan& span) const;

  // In scheduler.cc: starting, preempting and committing.
  bool GrowPageTables();
  static bool HasRoom(const Entry& entry, int spare);
  void JoinLine(Queue::iterator entry);
  void LetNextOfGroupJoinLine(Entry& entry);
  bool StartNext();
  void SkipCachedPages(Entry& entry);
  void CommitSpan(const PlannedSpan& span, std::span<const SampledToken> samples,
                  std::vector<NewToken>& tokens);
  void Export(const PlannedSpan& span, std::vector<NewToken>& tokens);
  int AcceptSamples(const PlannedSpan& span, std::span<const SampledToken> samples,
                    std::vector<NewToken>& tokens);
  bool Accept(Queue::iterator entry, const SampledToken& sample, NewToken::Kind kind,
              std::vector<NewToken>& tokens);
  void Preempt(Queue::iterator entry);
  void Retire(Queue::iterator entry);
  void EraseIfUnused(Queue::iterator entry);
  Queue::iterator YoungestSuspended();
  bool is_recurrent() const { return limits_.states > 0; }
  bool commit_will_free_pages() const { return !ended_.empty() || pools_.has_deferred_releases(); }
  static void ReleasePages(Entry& entry);
  void Move(Queue::iterator entry, Queue& to);

  StepLimits limits_;
  int max_running_;  // Small enough that every running sequence can have a state, and a row in
                     // every step.
  // Their deferred releases are pages that the prefix cache's copies have replaced in a page table.
  // A step in flight may use those, so they are held until the next commit.
  PagePools pools_;

  // Every entry is in one of these five queues.
  Queue deferred_;  // Not in the line yet, because an earlier one of their group has to start.
  Queue running_;   // Oldest first. A suspended sequence stays here until it is preempted.
  Queue waiting_;   // Oldest first: new and preempted sequences, which hold no pages.
  Queue waiting_suspended_;  // Like waiting_, but suspended, so they may not start.
  Queue ended_;              // Complete or cancelled, but a step in flight still uses their pages.
  absl::flat_hash_map<SequenceId, Queue::iterator> live_;  // All entries but those in ended_.

  // The first of waiting_ cannot start for lack of pages, and no commit will free any.
  bool lacks_pages_ = false;
  bool shortest_first_ = false;                     // How the next step with prompts orders them.
  std::deque<std::vector<PlannedSpan>> in_flight_;  // Oldest step first.
  PlannedStep step_;                                // Reused for every step, to avoid allocating.
  std::vector<PlannedSpan> spans_;                  // Of step_, while it is being planned.
  bool has_open_step_ = false;
  uint64_t next_ticket_ = 0;
  int64_t preemptions_ = 0;
  int64_t late_masks_ = 0;
  DraftTotals draft_totals_;
};

}  // namespace reprise
