#include "server/core/front_end.h"

#include <chrono>
#include <functional>
#include <span>
#include <utility>

#include "engine/base/status.h"
#include "server/base/stoppable_sleep.h"

namespace reprise {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kWatchdogInterval{100};

absl::Status StoppingError() { return Error(ErrorReason::kNotReady, "the server is stopping"); }

}  // namespace

absl::StatusOr<TokenizedRequest> Admission::Prepare(const GenerateCall& call,
                                                    Request request) const {
  request.cache_scope = cache_scope;
  request.arrival = call.arrival();
  request.deadline = call.deadline();
  return engine->Prepare(std::move(request));
}

FrontEnd::FrontEnd(const FrontEndOptions& options, const ServedModel& model,
                   const Authenticator& authenticator, Metrics& metrics)
    : readers_(options.readers),
      model_(model),
      authenticator_(authenticator),
      metrics_(metrics),
      intake_(options.max_queue_time, metrics.lane_loads()),
      watchdog_(std::bind_front(&FrontEnd::RunWatchdog, this)) {}

absl::StatusOr<Admission> FrontEnd::Admit(std::shared_ptr<ServerCall> call,
                                          std::string_view authorization,
                                          std::string_view certificate) {
  calls_.Add(std::move(call));  // Before the checks, so that Drain and Close cannot miss the call.
  Admission admission;
  ASSIGN_OR_RETURN(admission.cache_scope, authenticator_.Admit(authorization, certificate));
  if (closed_) return StoppingError();
  ASSIGN_OR_RETURN(admission.engine, model_.Admit());
  return admission;
}

absl::Status FrontEnd::Submit(const std::shared_ptr<GenerateCall>& call, Engine& engine,
                              std::vector<TokenizedRequest> prompts, size_t bytes) {
  for (const TokenizedRequest& tokenized : prompts) {
    bytes += std::span(tokenized.prompt.tokens).size_bytes();
  }
  return SubmitWith(CompileEffort::kNone, call, engine,
                    std::make_shared<std::vector<TokenizedRequest>>(std::move(prompts)), bytes);
}

// If the grammar needs more than `effort`, the request moves on to the next compile lane.
absl::Status FrontEnd::SubmitWith(CompileEffort effort, const std::shared_ptr<GenerateCall>& call,
                                  Engine& engine, const Prompts& prompts, size_t bytes) {
  // Do not compile for a queue that has filled meanwhile.
  RETURN_IF_ERROR(engine.CheckAdmission());
  ASSIGN_OR_RETURN(const bool submitted, call->Submit(engine, *prompts, effort));
  if (submitted) return absl::OkStatus();
  const bool is_first_try = effort == CompileEffort::kNone;
  const Lane lane = is_first_try ? Lane::kBriefCompile : Lane::kFullCompile;
  const CompileEffort more_effort = is_first_try ? CompileEffort::kBrief : CompileEffort::kFull;
  return intake_.Post(lane, call, bytes, [=, this, &engine] {
    return SubmitWith(more_effort, call, engine, prompts, bytes);
  });
}

// Polls for the problems that cause no event: a client that does not read, and a request that has
// waited too long in a lane.
void FrontEnd::RunWatchdog(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    calls_.EnforceReaderLimits(readers_, Clock::now());
    intake_.EndOverdue(Clock::now());
    SleepUnlessStopped(stop, kWatchdogInterval);
  }
}

void FrontEnd::FailCalls(const absl::Status& why) {
  for (const auto& call : calls_.All()) call->Fail(why);
}

int FrontEnd::Drain(Clock::time_point deadline) {
  // Wait only for the calls that are open now. Later calls are refused, and under load one of those
  // is always open.
  std::vector<std::shared_ptr<ServerCall>> left = calls_.All();
  while (true) {
    std::erase_if(left, std::mem_fn(&ServerCall::settled));
    if (left.empty() || Clock::now() >= deadline) break;
    std::this_thread::sleep_for(milliseconds(10));
  }
  for (const auto& call : left) {
    call->Fail(Error(ErrorReason::kDrainTimeout, "the server stopped before the answer ended"));
  }
  return static_cast<int>(left.size());
}

void FrontEnd::Close() {
  closed_ = true;
  watchdog_ = {};
  FailCalls(StoppingError());
  intake_.Stop();
}

}  // namespace reprise
