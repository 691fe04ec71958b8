// What the gRPC server adds to a decode step of 64 streams, and the CPU time that it uses while
// idle. One engine is driven alternately in process and over loopback, and its steps are timed in
// the same way for both. The clients share this process and its cores.
//
// It then compares the processor time that a token costs the server over gRPC and over HTTP. There
// the client is `reprise bench`, in a process of its own.
//
//   server_overhead_benchmark MODEL [PAIRS]

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <latch>
#include <thread>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "engine/base/check.h"
#include "engine/base/mutex.h"
#include "engine/base/status.h"
#include "reprise/v1/inference.grpc.pb.h"
#include "server/base/allowed_cpus.h"
#include "server/base/log.h"
#include "server/core/metrics_server.h"
#include "server/grpc/channel.h"
#include "server/grpc/messages.h"
#include "server/grpc/server.h"
#include "server/http/server.h"

namespace reprise {
namespace {

constexpr int kStreams = 64;
constexpr int kTokens = 16;
constexpr std::chrono::seconds kIdleTime{10};

using Milliseconds = std::chrono::duration<double, std::milli>;

// Forwards steps and token gaps to the metrics, and records when each step with all the streams
// ends.
class StepTimer final : public Observer {
 public:
  explicit StepTimer(Metrics& metrics) : metrics_(metrics) {}

  void OnStep(const StepReport& step) override {
    const Clock::time_point now = Clock::now();
    const MutexLock lock(mutex_);
    if (step.rows == kStreams) ends_.push_back(now);
    metrics_.OnStep(step);
  }
  void OnLaterToken(Clock::duration gap) override { metrics_.OnLaterToken(gap); }

  // The mean time from one step's end to the next one's, which includes the work between steps.
  double TakeMeanMilliseconds() {
    const MutexLock lock(mutex_);
    const std::vector<Clock::time_point> ends = std::exchange(ends_, {});
    REPRISE_CHECK(ends.size() > 1);
    return Milliseconds(ends.back() - ends.front()).count() / (ends.size() - 1);
  }

 private:
  Metrics& metrics_;
  Mutex mutex_;
  std::vector<Clock::time_point> ends_ ABSL_GUARDED_BY(mutex_);
};

// A prompt of one token makes every row a decode row, and the step as short as it can be.
Request RequestFor(uint32_t stream) {
  return {.input = {.prompt_token_ids = {100 + stream}},
          .max_tokens = kTokens,
          .ignore_eos = true,
          .sampling = {.temperature = 0}};
}

void RunInProcess(Engine& engine) {
  const auto ended = std::make_shared<std::latch>(kStreams);
  for (int i = 0; i < kStreams; ++i) {
    const auto sink = [ended](const Event& event) {
      if (event.end) ended->count_down();
    };
    REPRISE_CHECK(engine.Generate(RequestFor(i), sink).ok());
  }
  ended->wait();
}

void RunOverGrpc(std::vector<v1::InferenceService::Stub>& stubs) {
  std::vector<std::jthread> clients(kStreams);
  for (int i = 0; i < kStreams; ++i) {
    clients[i] = std::jthread([&stubs, i] {
      grpc::ClientContext context;
      const auto stream = stubs[i].Generate(&context, ToMessage(RequestFor(i)));
      int tokens = 0;
      for (v1::GenerateResponse next; stream->Read(&next);) tokens += next.token_ids_size();
      REPRISE_CHECK(stream->Finish().ok() && tokens == kTokens);
    });
  }
}

// Each stub has its own connection, so each token is a separate socket write.
std::vector<v1::InferenceService::Stub> Connect(const Address& address) {
  std::vector<v1::InferenceService::Stub> stubs;
  stubs.reserve(kStreams);
  while (stubs.size() < kStreams) {
    stubs.emplace_back(OpenChannel(address.ToString(), grpc::InsecureChannelCredentials()));
  }
  return stubs;
}

using Threads = std::vector<std::filesystem::path>;

Threads LiveThreads() { return {std::filesystem::directory_iterator("/proc/self/task"), {}}; }

// The processor time of the process, less that of `threads`.
double CpuMillisecondsBesides(const Threads& threads) {
  double time = 1e3 * std::clock() / CLOCKS_PER_SEC;
  for (const std::filesystem::path& thread : threads) {
    double nanoseconds = 0;
    std::ifstream(thread / "schedstat") >> nanoseconds;
    time -= nanoseconds / 1e6;
  }
  return time;
}

void PrintMedian(std::vector<double> ratios) {
  std::ranges::sort(ratios);
  const double median = (ratios[(ratios.size() - 1) / 2] + ratios[ratios.size() / 2]) / 2;
  std::cout << absl::StrFormat("median ratio %.3f, from %.3f to %.3f\n", median, ratios.front(),
                               ratios.back())
            << std::flush;
}

// The processor time of all threads but the engine's, for each token that `target` streams.
double MicrosecondsPerToken(const std::string& target, const Threads& engine_threads) {
  constexpr int kOutputTokens = 48;
  const std::filesystem::path reprise =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("reprise");
  const std::string command =
      Cat("'", reprise.string(), "' bench --target ", target, " --prompt-tokens 1 --output-tokens ",
          kOutputTokens, " --requests ", kStreams, " --concurrency ", kStreams, " --connections ",
          kStreams, " >/dev/null");
  const double before = CpuMillisecondsBesides(engine_threads);
  REPRISE_CHECK(std::system(command.c_str()) == 0);  // NOLINT(bugprone-command-processor)
  return 1e3 * (CpuMillisecondsBesides(engine_threads) - before) / (kStreams * kOutputTokens);
}

void CompareTransports(const Address& grpc, const Address& http, const Threads& engine_threads,
                       int pairs) {
  std::vector<double> ratios;
  std::cout << "gRPC µs a token  HTTP µs a token  ratio\n";
  for (int pair = 0; pair < pairs; ++pair) {
    const double over_grpc = MicrosecondsPerToken(grpc.ToString(), engine_threads);
    const double over_http = MicrosecondsPerToken("http://" + http.ToString(), engine_threads);
    ratios.push_back(over_http / over_grpc);
    std::cout << absl::StrFormat("%15.1f  %15.1f  %5.3f\n", over_grpc, over_http, ratios.back());
  }
  PrintMedian(ratios);
}

double IdleShareOfACore() {
  std::this_thread::sleep_for(std::chrono::seconds(1));
  const std::clock_t start = std::clock();
  std::this_thread::sleep_for(kIdleTime);
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC / kIdleTime.count();
}

absl::Status Measure(const std::string& model, int pairs) {
  ServedModel served(model);
  const Authenticator authenticator;
  Metrics metrics(served, authenticator);
  StepTimer timer(metrics);
  ASSIGN_OR_RETURN(const auto engine,
                   Engine::Create({.model = model,
                                   .backend_options = {.threads = AllowedCores()},
                                   .max_sequences = kStreams,
                                   .kv_cache_tokens = 64 * kStreams,
                                   .observer = &timer,
                                   .speculation = false}));
  const Threads engine_threads = LiveThreads();
  served.Open(*engine);
  FrontEnd front_end({}, served, authenticator, metrics);
  ASSIGN_OR_RETURN(const auto rpc, RpcServer::Start({.listen = {"127.0.0.1", 0}}, front_end));
  ASSIGN_OR_RETURN(const auto http, HttpServer::Start({.listen = {"127.0.0.1", 0}}, front_end));
  ASSIGN_OR_RETURN(const auto exposer,
                   MetricsServer::Start({"127.0.0.1", 0}, [&] { return metrics.Page(); }));
  std::vector<v1::InferenceService::Stub> stubs = Connect(rpc->address());
  const auto time = [&](bool over_grpc) {
    over_grpc ? RunOverGrpc(stubs) : RunInProcess(*engine);
    return timer.TakeMeanMilliseconds();
  };

  time(true);  // A warm-up.
  const double cpu_before = CpuMillisecondsBesides(engine_threads);
  std::vector<double> ratios;
  std::cout << "in process ms  over gRPC ms  ratio\n";
  for (int pair = 0; pair < pairs; ++pair) {
    const bool grpc_first = pair % 2 == 0;
    double direct = time(grpc_first);
    double remote = time(!grpc_first);
    if (grpc_first) std::swap(direct, remote);
    ratios.push_back(remote / direct);
    std::cout << absl::StrFormat("%13.2f  %12.2f  %5.3f\n", direct, remote, ratios.back());
  }
  std::cout << absl::StrFormat(
      "processor time of server and clients: %.2f ms a step\n",
      (CpuMillisecondsBesides(engine_threads) - cpu_before) / (pairs * kTokens));
  PrintMedian(ratios);
  std::cout << absl::StrFormat("idle, with %d connections: %.2f%% of a core\n", kStreams,
                               100 * IdleShareOfACore());
  CompareTransports(rpc->address(), http->address(), engine_threads, pairs);
  return absl::OkStatus();
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) {
  int pairs = 11;
  if (argc < 2 || argc > 3 || (argc == 3 && (!absl::SimpleAtoi(argv[2], &pairs) || pairs < 1))) {
    std::cerr << "usage: server_overhead_benchmark MODEL [PAIRS]\n";
    return 2;
  }
  reprise::StartLogging(reprise::LogFormat::kText);
  const absl::Status status = reprise::Measure(argv[1], pairs);
  if (!status.ok()) reprise::LogError(reprise::Cat(status.message()));
  return status.ok() ? 0 : 1;
}
