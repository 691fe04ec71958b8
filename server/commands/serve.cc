#include <csignal>
#include <cstdlib>
#include <future>
#include <iostream>
#include <thread>

#include "engine/base/status.h"
#include "server/commands/commands.h"
#include "server/commands/grpcurl_line.h"
#include "server/log.h"
#include "server/metrics.h"
#include "server/rpc/server.h"
#include "server/served_model.h"

namespace reprise {
namespace {

// How long the exit waits for a step that no client wants any more.
constexpr std::chrono::seconds kTimeToEndStep{2};
// One request to stop may be delivered twice: to the process, and to its group.
constexpr std::chrono::milliseconds kEchoTime{50};

// The first SIGINT or SIGTERM makes the result ready, and the second ends the process, whatever it
// is doing. Threads that start later inherit the blocked signals, so only this one receives them.
std::future<void> AwaitStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  std::promise<void> first;
  std::future<void> stop = first.get_future();
  std::thread([signals, first = std::move(first)]() mutable {
    int signal = 0;
    sigwait(&signals, &signal);
    const Clock::time_point earliest = Clock::now() + kEchoTime;
    first.set_value();
    do {
      sigwait(&signals, &signal);
    } while (Clock::now() < earliest);
    std::_Exit(EXIT_FAILURE);
  }).detach();
  return stop;
}

template <typename T>
bool IsReadyWithin(const std::future<T>& future, Clock::duration time) {
  return future.wait_for(time) == std::future_status::ready;
}

void WarnOfExposure(const Address& address, const Credentials& credentials) {
  if (address.IsLoopbackOnly()) return;
  if (credentials.api_keys.empty() && credentials.authorities.empty()) {
    LogWarning(Cat(address.ToString(), " is not loopback and needs no key, so anyone who reaches ",
                   "it can use the model; see --api-key-file"));
  } else if (credentials.chain.empty()) {
    LogWarning(Cat(address.ToString(), " is not loopback and has no TLS, so keys and prompts ",
                   "cross the network in the clear; see --tls-cert"));
  }
}

void Drain(const ServeFlags& flags, ServedModel& served, RpcServer& rpc) {
  served.Withdraw();
  rpc.PublishHealth();
  LogInfo("draining; a second signal stops at once");
  std::this_thread::sleep_for(flags.drain_delay);
  served.Close();
  LogInfo("refusing new requests");
  if (const int cut = rpc.Drain(Clock::now() + flags.drain_timeout); cut > 0) {
    LogWarning(Cat("--drain-timeout has passed; calls cut short: ", cut));
  }
}

// A hung engine cannot be destroyed, so the process may end here.
absl::Status StopEngine(Engine& engine) {
  const auto stopping = std::async(std::launch::async, &Engine::Shutdown, &engine);
  if (IsReadyWithin(stopping, kTimeToEndStep)) return engine.health();
  FlushLog();
  std::_Exit(engine.health().ok() ? EXIT_SUCCESS : EXIT_FAILURE);
}

}  // namespace

absl::Status Serve(ModelFlags model, const ServeFlags& flags) {
  const std::future<void> stop = AwaitStopSignals();
  NeverWaitForLog();
  ASSIGN_OR_RETURN(const Credentials credentials, LoadCredentials(flags.credentials));
  ServedModel served(flags.served_model_name.empty() ? ShortModelName(model.engine.model)
                                                     : flags.served_model_name);
  Metrics metrics(served);
  std::unique_ptr<Engine> engine;  // Outlives the two servers that use it.
  ASSIGN_OR_RETURN(auto rpc,
                   RpcServer::Start({flags.listen, credentials, flags.readers}, served, metrics));
  ASSIGN_OR_RETURN(const auto exposer, MetricsServer::Start(flags.metrics_listen, metrics));
  WarnOfExposure(rpc->address(), credentials);
  LogInfo(Cat("listening on ", rpc->address().ToString(), ", with metrics at http://",
              exposer->address().ToString(), "/metrics"));

  model.engine.observer = &metrics;
  model.engine.prefix_cache = !flags.no_prefix_cache;
  auto loading = std::async(std::launch::async, StartEngine, model);
  while (!IsReadyWithin(loading, std::chrono::milliseconds(20))) {
    if (!IsReadyWithin(stop, {})) continue;
    // Loading cannot be interrupted, and need not be: a download resumes.
    LogInfo("stopping before the model has loaded");
    rpc.reset();
    FlushLog();
    std::_Exit(EXIT_SUCCESS);
  }
  ASSIGN_OR_RETURN(engine, loading.get());

  served.Open(*engine);
  rpc->PublishHealth();
  LogInfo(Cat("serving ", served.name()));
  std::cout << GrpcurlLine(*engine, rpc->address(), flags.credentials, credentials) << '\n'
            << std::flush;
  std::cout.clear();  // Nobody need be reading.

  stop.wait();
  Drain(flags, served, *rpc);
  rpc.reset();
  return StopEngine(*engine);
}

}  // namespace reprise
