#include "engine/runtime/loop.h"

#include <algorithm>
#include <span>

#include "engine/base/status.h"
#include "engine/errors.h"

namespace reprise {
namespace {

// A stream that drafts sits out every other step of those that overlap, so a draft must win more
// than that step's token, with a margin for the wider bucket and the host's time.
constexpr double kLeastGainWithOverlap = 1.5;

// A device is input too, and its token ids go on to index tables.
absl::Status CheckSamples(std::span<const SampledToken> samples, std::span<const int> top_logprobs,
                          int vocab_size) {
  if (samples.size() != top_logprobs.size()) {
    return absl::InternalError(
        Cat("expected ", top_logprobs.size(), " samples, found ", samples.size()));
  }
  const auto is_token = [vocab_size](int32_t token) { return token >= 0 && token < vocab_size; };
  for (size_t i = 0; i < samples.size(); ++i) {
    if (samples[i].token == SampledToken::kNotFinite) continue;
    const std::span top(samples[i].top, std::clamp(top_logprobs[i], 0, vocab_size));
    if (!is_token(samples[i].token) || !std::ranges::all_of(top, is_token, &TokenLogprob::token)) {
      return absl::InternalError(Cat("a sample has a token id outside 0 to ", vocab_size - 1));
    }
  }
  return absl::OkStatus();
}

absl::Status NoRoom(int max_queue, Clock::duration longest_wait) {
  return QueueFull(Cat("the request cannot start now, and the queue is at its limit of ", max_queue,
                       " (--max-queue); try again later"),
                   longest_wait);
}

}  // namespace

Loop::Loop(Model& model, const EngineOptions& options, int vocab_size, bool overlap,
           Observer& observer)
    : model_(model),
      observer_(observer),
      vocab_size_(vocab_size),
      max_in_flight_(overlap ? Executable::kMaxStepsInFlight : 1),
      prefix_cache_(options.prefix_cache),
      draft_row_cost_(options.draft_row_cost),
      max_queue_(options.max_queue),
      max_queue_time_(options.max_queue_time),
      hang_time_(options.hang_time),
      scheduler_(model.limits(), model.pages()),
      step_costs_(model.memory().weights, model.memory().kv_cache / model.pages() / kPageTokens),
      backlog_{.vacancies = scheduler_.vacancies()},
      memory_(options.max_request_bytes),
      thread_([this] { Run(); }) {}

absl::Status Loop::Admission() const {
  const std::lock_guard lock(mutex_);
  return Refusal();
}

absl::StatusOr<RequestId> Loop::Add(Sequence sequence, Client client) {
  auto shared = std::make_shared<Client>(std::move(client));
  const std::lock_guard lock(mutex_);
  RETURN_IF_ERROR(Refusal());
  RETURN_IF_ERROR(memory_.Add(shared->footprint));
  mail_.arrivals.push_back({next_id_, std::move(sequence), std::move(shared)});
  ++published_stats_.waiting;
  ++backlog_.size;
  wake_.notify_one();
  return next_id_++;
}

void Loop::Post(RequestId id, Order order) {
  const std::lock_guard lock(mutex_);
  if (closed_.ok()) mail_.orders.emplace_back(id, order);
  wake_.notify_one();
}

void Loop::Shutdown() {
  {
    const std::lock_guard lock(mutex_);
    closed_.Update(Error(ErrorReason::kNotReady, "the engine is shutting down"));
    wake_.notify_one();
  }
  std::call_once(joined_, [this] { thread_.join(); });
}

EngineStats Loop::stats() const {
  const ModelCounters counters = model_.counters();
  const std::lock_guard lock(mutex_);
  EngineStats stats = published_stats_;
  stats.request_bytes = memory_.bytes();
  stats.layer_recordings = counters.layer_recordings;
  stats.layer_replays = counters.layer_replays;
  stats.weight_upload_bytes = counters.weight_upload_bytes;
  return stats;
}

absl::Status Loop::health() const {
  const std::lock_guard lock(mutex_);
  return Fault();
}

bool Loop::has_failed() const {
  const std::lock_guard lock(mutex_);
  return ReasonOf(closed_) == ErrorReason::kEngineFault;
}

// This and Fault need mutex_.
absl::Status Loop::Refusal() const {
  RETURN_IF_ERROR(Fault());
  RETURN_IF_ERROR(closed_);
  if (backlog_.size - backlog_.vacancies < max_queue_) return absl::OkStatus();
  return NoRoom(max_queue_, backlog_.oldest ? Clock::now() - *backlog_.oldest : Clock::duration());
}

absl::Status Loop::Fault() const {
  if (ReasonOf(closed_) == ErrorReason::kEngineFault) return closed_;
  const Clock::time_point now = Clock::now();  // First, or a delay here could pass for a hang.
  if (now < hangs_at_.load()) return absl::OkStatus();
  return Error(ErrorReason::kEngineFault,
               "the engine hangs: a step has taken far longer than its size explains");
}

void Loop::Run() {
  while (true) {
    if (const absl::Status closed = ReadMail(); !closed.ok()) return Close(closed);
    EndOverdue();
    if (const absl::Status status = Advance(); !status.ok()) {
      const std::lock_guard lock(mutex_);
      closed_ = Error(ErrorReason::kEngineFault, Cat("the back end failed: ", status.message()));
    }
    Flush();
  }
}

// Sleeps while there is nothing to do. Fails with the last of the mail, when the engine is closed.
absl::Status Loop::ReadMail() {
  std::unique_lock lock(mutex_);
  if (idle_) {
    hangs_at_ = Clock::time_point::max();
    const auto alarm = deadlines_.empty() ? Clock::time_point::max() : deadlines_.begin()->first;
    wake_.wait_until(lock, alarm, [this] {
      return !mail_.arrivals.empty() || !mail_.orders.empty() || !closed_.ok();
    });
  }
  Mail mail = std::exchange(mail_, {});
  absl::Status closed = closed_;
  lock.unlock();

  ExpectProgress(0);
  for (auto& [id, sequence, client] : mail.arrivals) {
    scheduler_.Add(id, std::move(sequence));
    queued_.emplace(client->arrival, id);
    deadlines_.emplace(client->deadline, id);
    clients_[id] = std::move(client);
  }
  for (const auto& [id, order] : mail.orders) Obey(id, order);
  return closed;
}

void Loop::Obey(RequestId id, Order order) {
  if (order != Order::kCancel) {
    scheduler_.SetHeld(id, order == Order::kSuspend);
  } else if (clients_.contains(id)) {
    Send(id, {.end = absl::CancelledError("the request was cancelled")});
  }
}

void Loop::EndOverdue() {
  const Clock::time_point now = Clock::now();
  while (!deadlines_.empty() && deadlines_.begin()->first <= now) {
    Send(deadlines_.begin()->second,
         {.end = absl::DeadlineExceededError("the deadline passed before the answer ended")});
  }
}

// Add cannot know whether there are pages for a request. After a plan, those that must wait are
// known, and the queue's limits apply to them.
void Loop::BoundQueue(Clock::time_point now) {
  if (queued_.empty() || scheduler_.vacancies() > 0) return;
  while (!queued_.empty() && now - queued_.begin()->first >= max_queue_time_) {
    Send(queued_.begin()->second, {.end = WaitedTooLong("start", max_queue_time_)});
  }
  while (std::ssize(queued_) > max_queue_) {
    Send(queued_.rbegin()->second, {.end = NoRoom(max_queue_, now - queued_.begin()->first)});
  }
}

// Submits a step if there is one, and completes the oldest unless another may be submitted first.
absl::Status Loop::Advance() {
  const PlannedStep& step = scheduler_.Plan(step_costs_.prompt_rows(), PriceOfDrafts());
  const Clock::time_point now = Clock::now();
  for (const RequestId id : step.started) {
    Client& client = *clients_.at(id);
    if (queued_.erase({client.arrival, id}) > 0) client.answer.Start(now);
  }
  BoundQueue(now);
  Flush();  // Before a step that may be long: who has left, and who now runs.
  idle_ = step.batch.rows() == 0 && in_flight_.empty();
  if (step.batch.rows() > 0) {
    RETURN_IF_ERROR(Submit(step.batch));
    if (in_flight_.size() < max_in_flight_) return absl::OkStatus();
  }
  return idle_ ? absl::OkStatus() : Complete();
}

DraftPrice Loop::PriceOfDrafts() const {
  return {.row = draft_row_cost_.value_or(step_costs_.DraftRowCost()),
          .least_gain = max_in_flight_ > 1 ? kLeastGainWithOverlap : 0};
}

absl::Status Loop::Submit(const StepBatch& batch) {
  StepInFlight step = {.submitted = Clock::now(), .size = step_costs_.Describe(batch)};
  step.top_logprobs.reserve(batch.outputs.size());
  for (const StepBatch::Output& output : batch.outputs) {
    step.top_logprobs.push_back(output.settings.top_logprobs);
  }
  ExpectProgress(step.size.work);
  RETURN_IF_ERROR(model_.Submit(batch));
  in_flight_.push_back(std::move(step));
  return absl::OkStatus();
}

absl::Status Loop::Complete() {
  const StepInFlight step = std::move(in_flight_.front());
  in_flight_.pop_front();
  ASSIGN_OR_RETURN(const std::vector<SampledToken> samples, model_.Wait());
  RETURN_IF_ERROR(CheckSamples(samples, step.top_logprobs, vocab_size_));

  const Clock::time_point now = Clock::now();
  const Clock::duration time = now - std::max(step.submitted, last_step_end_);
  observer_.OnStep({.time = time, .rows = step.size.rows});
  step_costs_.Record(step.size, time);
  last_step_end_ = now;
  ++stats_.steps;
  stats_.last_step = std::chrono::system_clock::now();
  for (const NewToken& token : scheduler_.Commit(samples)) Accept(token, now);
  return absl::OkStatus();
}

void Loop::Accept(const NewToken& token, Clock::time_point now) {
  const auto client = clients_.find(token.id);
  if (client == clients_.end()) return;  // An earlier token of its draft ended the answer.
  Answer& answer = client->second->answer;
  const bool in_prompt = !answer.prompt_has_run();
  Event event = answer.Add(token, now);
  stats_.generation_tokens += std::ssize(event.token_ids);
  if (in_prompt && answer.prompt_has_run()) {
    stats_.prompt_tokens += answer.prompt_tokens();
    if (prefix_cache_) stats_.prefix_cache_query_tokens += answer.prompt_tokens();
    stats_.prefix_cache_hit_tokens += token.cached_tokens;
  }
  Send(token.id, std::move(event));
}

// The request is forgotten with its final event, so it can get no second one.
void Loop::Send(RequestId id, Event event) {
  std::shared_ptr<Client> client = clients_.at(id);
  if (event.end) {
    scheduler_.Cancel(id);
    deadlines_.erase({client->deadline, id});
    queued_.erase({client->arrival, id});
    clients_.erase(id);
  }
  outbox_.push_back({std::move(client), std::move(event)});
}

// Publishes the statistics and the room in the queue, and only then the events that they count.
void Loop::Flush() {
  stats_.running = scheduler_.running();
  stats_.waiting = scheduler_.waiting();
  stats_.kv_cache_usage = static_cast<double>(scheduler_.live_pages()) / model_.pages();
  stats_.preemptions = scheduler_.preemptions();
  stats_.drafts = scheduler_.draft_totals().drafts;
  stats_.draft_tokens = scheduler_.draft_totals().tokens;
  stats_.accepted_draft_tokens = scheduler_.draft_totals().accepted;
  Backlog backlog = {.size = static_cast<int>(queued_.size()), .vacancies = scheduler_.vacancies()};
  if (!queued_.empty()) backlog.oldest = queued_.begin()->first;
  {
    const std::lock_guard lock(mutex_);
    const int unread = static_cast<int>(mail_.arrivals.size());
    published_stats_ = stats_;
    published_stats_.waiting += unread;
    backlog_ = backlog;
    backlog_.size += unread;
    for (const auto& [client, event] : outbox_) {
      if (event.end) memory_.Remove(client->footprint);
    }
  }
  for (auto& [client, event] : outbox_) client->sink(std::move(event));
  outbox_.clear();
}

void Loop::ExpectProgress(double new_work) {
  double work = new_work;
  for (const StepInFlight& step : in_flight_) work += step.size.work;
  hangs_at_ = Clock::now() + hang_time_ + step_costs_.Allowance(work);
}

void Loop::Close(const absl::Status& why) {
  scheduler_.Discard();
  while (!deadlines_.empty()) Send(deadlines_.begin()->second, {.end = why});
  Flush();
  // The model's buffers must outlast the steps that use them.
  for (; !in_flight_.empty(); in_flight_.pop_front()) model_.Wait().IgnoreError();
  hangs_at_ = Clock::time_point::max();
}

}  // namespace reprise
