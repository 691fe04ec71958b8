// The life of a call, which gRPC and HTTP share: admission, the lanes, the limits on slow readers,
// and the drain. A transport only reads requests and writes results.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "server/access/authenticator.h"
#include "server/core/generate_call.h"
#include "server/core/intake.h"
#include "server/core/metrics.h"
#include "server/core/open_calls.h"
#include "server/core/reader_limits.h"
#include "server/core/served_model.h"

namespace reprise {

// At shutdown, how long a transport gives its clients to read what has been sent.
inline constexpr std::chrono::seconds kShutdownGraceTime{1};

struct FrontEndOptions {
  ReaderLimits readers;
  Clock::duration max_queue_time = EngineOptions().max_queue_time;
};

// What an admitted call may use.
struct Admission {
  Engine* engine = nullptr;
  std::string cache_scope;

  // Checks and tokenises one prompt of `call`. It belongs on the intake's threads.
  absl::StatusOr<TokenizedRequest> Prepare(const GenerateCall& call, Request request) const;
};

// Any thread may call any method, except as noted.
class FrontEnd {
 public:
  // The last three arguments must outlive the front end, which must outlive its transports.
  FrontEnd(const FrontEndOptions& options, const ServedModel& model,
           const Authenticator& authenticator, Metrics& metrics);

  const ReaderLimits& readers() const { return readers_; }
  const ServedModel& model() const { return model_; }
  const Authenticator& authenticator() const { return authenticator_; }
  Metrics& metrics() { return metrics_; }
  OpenCalls& calls() { return calls_; }
  Intake& intake() { return intake_; }

  // Opens the call, and checks its key and that the model is ready. It is quick enough for a
  // transport's threads. The arguments are as for Authenticator::Admit. After an error, the caller
  // must call Fail.
  absl::StatusOr<Admission> Admit(std::shared_ptr<ServerCall> call, std::string_view authorization,
                                  std::string_view certificate);

  // Submits the prompts to the engine as one request. If their grammar is not in the cache, they go
  // through the compile lanes first, where they hold `bytes` of memory besides their tokens.
  absl::Status Submit(const std::shared_ptr<GenerateCall>& call, Engine& engine,
                      std::vector<TokenizedRequest> prompts, size_t bytes);

  // Ends every open call with `why`. This works even if the engine hangs.
  void FailCalls(const absl::Status& why);

  // Waits for the open calls to end. Call it after ServedModel::StopAdmitting. Calls that are still
  // open at `deadline` end with DRAIN_TIMEOUT, and the result is their number.
  int Drain(Clock::time_point deadline);

  // Ends every open call and refuses new ones, with NOT_READY. After it, only a transport's own
  // threads call into that transport. So each transport calls it as it stops, on the same thread.
  void Close();

 private:
  using Prompts = std::shared_ptr<const std::vector<TokenizedRequest>>;

  absl::Status SubmitWith(CompileEffort effort, const std::shared_ptr<GenerateCall>& call,
                          Engine& engine, const Prompts& prompts, size_t bytes);
  void RunWatchdog(const std::stop_token& stop);

  const ReaderLimits readers_;
  const ServedModel& model_;
  const Authenticator& authenticator_;
  Metrics& metrics_;
  std::atomic<bool> closed_ = false;
  OpenCalls calls_;
  Intake intake_;
  std::jthread watchdog_;
};

}  // namespace reprise
