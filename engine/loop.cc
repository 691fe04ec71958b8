#include "engine/loop.h"

#include <algorithm>
#include <span>

#include "engine/base/status.h"
#include "engine/errors.h"

namespace reprise {
namespace {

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

}  // namespace

Loop::Loop(Model& model, int vocab_size, bool overlap, Observer& observer)
    : model_(model),
      observer_(observer),
      vocab_size_(vocab_size),
      max_in_flight_(overlap ? Executable::kMaxStepsInFlight : 1),
      scheduler_(model.limits(), model.pages()),
      thread_([this] { Run(); }) {}

absl::StatusOr<RequestId> Loop::Add(Sequence sequence, Client client) {
  auto shared = std::make_shared<Client>(std::move(client));
  const std::lock_guard lock(mutex_);
  RETURN_IF_ERROR(closed_);
  mail_.arrivals.push_back({next_id_, std::move(sequence), std::move(shared)});
  ++published_stats_.waiting;
  wake_.notify_one();
  return next_id_++;
}

void Loop::Cancel(RequestId id) {
  const std::lock_guard lock(mutex_);
  if (closed_.ok()) mail_.cancels.push_back(id);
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
  stats.layer_recordings = counters.layer_recordings;
  stats.layer_replays = counters.layer_replays;
  stats.weight_upload_bytes = counters.weight_upload_bytes;
  return stats;
}

absl::Status Loop::health() const {
  const std::lock_guard lock(mutex_);
  return ReasonOf(closed_) == ErrorReason::kEngineFault ? closed_ : absl::OkStatus();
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
  wake_.wait(lock, [this] {
    return !clients_.empty() || !in_flight_.empty() || !mail_.arrivals.empty() ||
           !mail_.cancels.empty() || !closed_.ok();
  });
  Mail mail = std::exchange(mail_, {});
  absl::Status closed = closed_;
  lock.unlock();

  for (auto& [id, sequence, client] : mail.arrivals) {
    scheduler_.Add(id, std::move(sequence));
    deadlines_.emplace(client->deadline, id);
    clients_[id] = std::move(client);
  }
  for (const RequestId id : mail.cancels) {
    if (clients_.contains(id)) Send(id, {.end = absl::CancelledError("the request was cancelled")});
  }
  return closed;
}

void Loop::EndOverdue() {
  const Clock::time_point now = Clock::now();
  while (!deadlines_.empty() && deadlines_.begin()->first <= now) {
    Send(deadlines_.begin()->second,
         {.end = absl::DeadlineExceededError("the deadline passed before the answer ended")});
  }
}

// Submits a step if there is one, and completes the oldest unless another may be submitted first.
absl::Status Loop::Advance() {
  const PlannedStep& step = scheduler_.Plan();
  Flush();  // Before a step that may be long: who has left, and who now runs.
  if (step.batch.rows() > 0) {
    RETURN_IF_ERROR(Submit(step));
    if (in_flight_.size() < max_in_flight_) return absl::OkStatus();
  }
  return in_flight_.empty() ? absl::OkStatus() : Complete();
}

absl::Status Loop::Submit(const PlannedStep& step) {
  const Clock::time_point now = Clock::now();
  for (const RequestId id : step.started) clients_.at(id)->answer.Start(now);
  RETURN_IF_ERROR(model_.Submit(step.batch));
  in_flight_.push_back({.submitted = now, .rows = step.batch.rows()});
  for (const StepBatch::Output& output : step.batch.outputs) {
    in_flight_.back().top_logprobs.push_back(output.settings.top_logprobs);
  }
  return absl::OkStatus();
}

absl::Status Loop::Complete() {
  const StepInFlight step = std::move(in_flight_.front());
  in_flight_.pop_front();
  ASSIGN_OR_RETURN(const std::vector<SampledToken> samples, model_.Wait());
  RETURN_IF_ERROR(CheckSamples(samples, step.top_logprobs, vocab_size_));

  const Clock::time_point now = Clock::now();
  observer_.OnStep({.time = now - std::max(step.submitted, last_step_end_), .rows = step.rows});
  last_step_end_ = now;
  ++stats_.steps;
  stats_.last_step = std::chrono::system_clock::now();
  for (const NewToken& token : scheduler_.Commit(samples)) Accept(token, now);
  return absl::OkStatus();
}

void Loop::Accept(const NewToken& token, Clock::time_point now) {
  Answer& answer = clients_.at(token.id)->answer;
  Event event = answer.Add(*token.sample, token.is_last, now);
  if (!event.token_ids.empty()) {
    ++stats_.generation_tokens;
    if (answer.output_tokens() == 1) stats_.prompt_tokens += answer.prompt_tokens();
  }
  Send(token.id, std::move(event));
}

// The request is forgotten with its final event, so it can get no second one.
void Loop::Send(RequestId id, Event event) {
  std::shared_ptr<Client> client = clients_.at(id);
  if (event.end) {
    scheduler_.Cancel(id);
    deadlines_.erase({client->deadline, id});
    clients_.erase(id);
  }
  outbox_.push_back({std::move(client), std::move(event)});
}

// Publishes the statistics, and only then the events that they count.
void Loop::Flush() {
  stats_.running = scheduler_.running();
  stats_.waiting = scheduler_.waiting();
  stats_.kv_cache_usage = static_cast<double>(scheduler_.live_pages()) / model_.pages();
  stats_.preemptions = scheduler_.preemptions();
  {
    const std::lock_guard lock(mutex_);
    published_stats_ = stats_;
    published_stats_.waiting += static_cast<int>(mail_.arrivals.size());
  }
  for (auto& [client, event] : outbox_) client->sink(std::move(event));
  outbox_.clear();
}

void Loop::Close(const absl::Status& why) {
  while (!deadlines_.empty()) Send(deadlines_.begin()->second, {.end = why});
  Flush();
  // The model's buffers must outlast the steps that use them.
  for (; !in_flight_.empty(); in_flight_.pop_front()) model_.Wait().IgnoreError();
}

}  // namespace reprise
