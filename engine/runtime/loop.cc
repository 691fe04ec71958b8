#include "engine/runtime/loop.h"

#include <algorithm>

#include "engine/base/status.h"
#include "engine/errors.h"
#include "kernels/arithmetic.h"

namespace reprise {
namespace {

// Bounds the host memory of the prefix cache's index, for a model whose layers all slide.
constexpr int64_t kMaxPagesPerWindowPage = 16;

Scheduler SchedulerFor(const Model& model) {
  const SlidingPlan& sliding = model.sliding();
  if (!sliding.has_own_tables) return {model.limits(), model.pages()};
  int64_t pages = model.pages();
  // Without full layers, their pages take no device memory, and only index the prefix cache. So
  // there are enough for sequences that fill the context and hold one window each.
  if (sliding.is_every_layer) {
    const int64_t windows = CeilDiv(model.limits().context, sliding.window);
    pages = std::max(pages, sliding.pages * std::min(windows, kMaxPagesPerWindowPage));
  }
  return {model.limits(), static_cast<int>(pages), {sliding.window, sliding.pages}};
}

}  // namespace

Loop::Loop(Model& model, Model* drafter, const EngineOptions& options, const EngineInfo& info,
           bool overlap, Observer& observer)
    : model_(model),
      prefix_cache_(options.prefix_cache),
      watchdog_(options.hang_time),
      scheduler_(SchedulerFor(model)),
      stepper_(model, options, info.vocab_size, overlap, watchdog_, observer),
      drafter_(drafter != nullptr
                   ? std::make_optional<ModelDrafter>(*drafter, scheduler_, options, info, overlap)
                   : std::nullopt),
      queue_(options.max_queue, options.max_queue_time),
      mailbox_(queue_.Snapshot(scheduler_.vacancies()), options.max_request_bytes),
      mask_workers_(
          options.backend_options.threads, observer,
          [this](SequenceId id, Masks masks) { mailbox_.PostMasks(id, std::move(masks)); }),
      thread_([this] { Run(); }) {}

void Loop::Run() {
  while (true) {
    if (wake_time_) SleepUntilMailOr(*std::exchange(wake_time_, std::nullopt));
    if (const absl::Status closed = ReadMail(); !closed.ok()) return EndAllRequests(closed);
    EndRequestsPastDeadline();
    const absl::Status status = scheduler_.has_open_step() ? FinishOpenStep() : StartStep();
    if (!status.ok()) {
      mailbox_.CloseWithFault(
          Error(ErrorReason::kEngineFault, Cat("the back end failed: ", status.message())));
    }
    PublishAndDeliver();
  }
}

// Plans a step and submits it, if it has rows: only its body, if it is open. Then completes the
// oldest step in flight, unless another step can be submitted first.
absl::Status Loop::StartStep() {
  if (!stepper_.can_submit()) return CompleteStep();
  DraftPrice price = stepper_.draft_price();
  if (DraftsNext()) {
    // A draft starts from the streams' latest tokens.
    if (stepper_.has_step_in_flight()) return CompleteStep();
    RETURN_IF_ERROR(drafter_->Draft(price.row_cost, stepper_.decode_time()));
    price.min_gain = 0;  // No stream skips a step for its draft.
  }
  const PlannedStep& step = scheduler_.Plan(stepper_.prompt_rows(), price);
  UpdateQueue(step);
  mask_workers_.Add(scheduler_.TakeMaskJobs());
  PublishAndDeliver();  // The step may be long, so first report which requests ended or started.
  if (scheduler_.has_open_step()) {
    RETURN_IF_ERROR(stepper_.SubmitBody(step));
  } else if (step.batch.rows() > 0) {
    RETURN_IF_ERROR(stepper_.Submit(step));
    if (stepper_.can_submit()) return absl::OkStatus();
  } else if (!stepper_.has_step_in_flight()) {
    wake_time_ = Clock::time_point::max();
  }
  return stepper_.has_step_in_flight() ? CompleteStep() : absl::OkStatus();
}

// One step without drafts comes first, whose time the drafter's are compared with.
bool Loop::DraftsNext() {
  return drafter_ && stepper_.decode_time() > Clock::duration::zero() &&
         drafter_->Pays(stepper_.draft_price().row_cost);
}

// Submits the open step's tail, unless it is better to wait for more masks. The step before it has
// been completed. Masks come as mail, so the loop serves commands and deadlines while it waits.
absl::Status Loop::FinishOpenStep() {
  if (std::exchange(is_stalled_, false)) stepper_.EndStall();
  if (scheduler_.lacks_masks()) {
    is_stalled_ = scheduler_.all_wait_for_masks();
    const Clock::time_point deadline =
        is_stalled_ ? Clock::time_point::max() : stepper_.mask_deadline();
    if (Clock::now() < deadline) {
      wake_time_ = deadline;
      return absl::OkStatus();
    }
  }
  RETURN_IF_ERROR(stepper_.SubmitTail(scheduler_.Seal()));
  return stepper_.can_submit() ? absl::OkStatus() : CompleteStep();
}

absl::Status Loop::CompleteStep() {
  ASSIGN_OR_RETURN(const Stepper::CompletedStep step, stepper_.Complete());
  ++stats_.steps;
  stats_.last_step = std::chrono::system_clock::now();
  for (const NewToken& token : scheduler_.Commit(step.samples)) AddToAnswer(token, step);
  mask_workers_.Add(scheduler_.TakeMaskJobs());
  return absl::OkStatus();
}

// Also wakes at the first deadline of a request.
void Loop::SleepUntilMailOr(Clock::time_point wake_time) {
  watchdog_.Disarm();
  mailbox_.WaitForMail(deadlines_.empty() ? wake_time
                                          : std::min(wake_time, deadlines_.begin()->first));
}

// Once the mailbox is closed, this reads the last mail and returns the reason for the closing.
absl::Status Loop::ReadMail() {
  Mailbox::Mail mail = mailbox_.TakeMail();
  stepper_.ArmWatchdog();
  for (auto& [sequences, request] : mail.arrivals) {
    queue_.Add(request->id, request->arrival);
    deadlines_.emplace(request->deadline, request->id);
    for (size_t i = 0; i < sequences.size(); ++i) requests_[request->id + i] = request;
    const absl::Status room =
        sequences.size() > 1 ? queue_.CheckRoomForSeveralAnswers(Clock::now()) : absl::OkStatus();
    scheduler_.AddGroup(request->id, std::move(sequences));
    if (!room.ok()) QueueEvent(request->id, {.end = room});
  }
  for (const Command& command : mail.commands) Apply(command);
  for (auto& [id, masks] : mail.masks) scheduler_.AddMasks(id, std::move(masks));
  return mail.close_reason;
}

void Loop::Apply(const Command& command) {
  const auto found = requests_.find(command.id);
  if (found == requests_.end()) return;
  if (command.kind == Command::Kind::kCancel) {
    return QueueEvent(command.id, {.end = absl::CancelledError("the request was cancelled")});
  }
  ActiveRequest& request = *found->second;
  request.is_suspended = command.kind == Command::Kind::kSuspend;
  queue_.SetTakingTurns(request.id, request.arrival, request.takes_turns());
  for (size_t i = 0; i < request.answers.size(); ++i) {
    scheduler_.SetSuspended(command.id + i, request.is_suspended);
  }
}

void Loop::EndRequestsPastDeadline() {
  const Clock::time_point now = Clock::now();
  while (!deadlines_.empty() && deadlines_.begin()->first <= now) {
    QueueEvent(deadlines_.begin()->second,
               {.end = absl::DeadlineExceededError("the deadline passed before the answer ended")});
  }
}

// Takes the requests that `step` starts out of the queue, and applies the queue's limits to those
// that have to wait.
void Loop::UpdateQueue(const PlannedStep& step) {
  const Clock::time_point now = Clock::now();
  for (const SequenceId id : step.started) {
    ActiveRequest& request = *requests_.at(id);
    if (!request.answers[id - request.id].EndQueueTime(now)) continue;
    ++request.started_answers;
    queue_.SetTakingTurns(request.id, request.arrival, request.takes_turns());
    // A request leaves the queue with its first answer.
    if (queue_.Remove(request.id, request.arrival) && request.reports_start)
      QueueEvent(request.id, {});
  }
  if (queue_.empty() || scheduler_.vacancies() > 0) return;
  while (const auto refusal = queue_.PopOverLimit(now)) {
    QueueEvent(refusal->id, {.end = refusal->error});
  }
}

void Loop::AddToAnswer(const NewToken& token, const Stepper::CompletedStep& step) {
  // An earlier token of the same step may have ended the answer, or the whole request.
  const auto found = requests_.find(token.id);
  if (found == requests_.end()) return;
  ActiveRequest& request = *found->second;
  const int index = static_cast<int>(token.id - request.id);
  Answer& answer = request.answers[index];
  if (answer.has_ended()) return;

  const bool was_in_prompt = !answer.prompt_has_run();
  const bool has_rows = token.kind == NewToken::Kind::kRows;
  Event event = has_rows ? answer.AddRows(token, step.FinalRows(token.rows), step.end)
                         : answer.Add(token, step.end);
  if (has_rows && !event.end) return;
  stats_.generation_tokens += std::ssize(event.token_ids);
  if (was_in_prompt && answer.prompt_has_run()) {
    stats_.prompt_tokens += answer.prompt_tokens();
    if (prefix_cache_) {
      stats_.prefix_cache_query_tokens += answer.prompt_tokens();
      stats_.prefix_cache_hit_tokens += token.cached_tokens;
    }
  }
  event.index = index;
  if (answer.has_ended()) {
    EndSequence(token.id);
    event.more_answers = ++request.ended_answers < std::ssize(request.answers);
  }
  QueueEvent(request.id, std::move(event));
}

void Loop::EndSequence(SequenceId id) {
  scheduler_.Cancel(id);
  mask_workers_.Cancel(id);
}

// A final event removes its request from every table, so no request can get a second one.
void Loop::QueueEvent(RequestId id, Event event) {
  std::shared_ptr<ActiveRequest> request = requests_.at(id);
  if (event.is_final()) {
    deadlines_.erase({request->deadline, id});
    queue_.Remove(id, request->arrival);
    queue_.SetTakingTurns(id, request->arrival, false);
    for (size_t i = 0; i < request->answers.size(); ++i) {
      EndSequence(id + i);
      requests_.erase(id + i);
    }
  }
  pending_events_.push_back({std::move(request), std::move(event)});
}

// Publishes the statistics and the backlog before it delivers the events that they count. So a
// caller that has seen a final event finds that request's room in the queue and its memory free.
void Loop::PublishAndDeliver() {
  stats_.running = scheduler_.running();
  stats_.waiting = scheduler_.waiting();
  stats_.kv_cache_usage = scheduler_.usage();
  stats_.state_usage = scheduler_.state_usage();
  stats_.snapshots = scheduler_.snapshots();
  stats_.preemptions = scheduler_.preemptions();
  stats_.late_masks = scheduler_.late_masks();
  stats_.drafts = scheduler_.draft_totals().drafts;
  stats_.draft_tokens = scheduler_.draft_totals().tokens;
  stats_.accepted_draft_tokens = scheduler_.draft_totals().accepted;
  std::vector<const Footprint*> ended;
  for (const auto& [request, event] : pending_events_) {
    if (event.is_final()) ended.push_back(&request->footprint);
  }
  mailbox_.Publish(stats_, queue_.Snapshot(scheduler_.vacancies()), ended);

  for (auto& [request, event] : pending_events_) request->sink(std::move(event));
  pending_events_.clear();
}

// The last thing that the loop thread does.
void Loop::EndAllRequests(const absl::Status& reason) {
  scheduler_.Discard();
  while (!deadlines_.empty()) QueueEvent(deadlines_.begin()->second, {.end = reason});
  PublishAndDeliver();
  stepper_.Drain();
  watchdog_.Disarm();
}

// The methods below run on callers' threads.

absl::Status Loop::CheckAdmission() const {
  RETURN_IF_ERROR(health());
  return mailbox_.CheckAdmission();
}

absl::StatusOr<RequestId> Loop::Add(std::vector<Sequence> sequences, ActiveRequest request) {
  RETURN_IF_ERROR(health());
  return mailbox_.Add(std::move(sequences), std::move(request));
}

void Loop::Shutdown() {
  mailbox_.Close();
  std::call_once(joined_, [this] { thread_.join(); });
}

EngineStats Loop::stats() const {
  const ModelCounters counters = model_.counters();
  EngineStats stats = mailbox_.stats();
  stats.layer_recordings = counters.layer_recordings;
  stats.layer_replays = counters.layer_replays;
  stats.weight_upload_bytes = counters.weight_upload_bytes;
  return stats;
}

absl::Status Loop::health() const {
  RETURN_IF_ERROR(mailbox_.fault());
  return watchdog_.Check();
}

}  // namespace reprise
