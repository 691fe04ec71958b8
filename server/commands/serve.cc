#include <csignal>
#include <cstdlib>
#include <future>
#include <iostream>

#include "engine/base/status.h"
#include "server/commands/commands.h"
#include "server/log.h"
#include "server/metrics.h"
#include "server/rpc/server.h"
#include "server/served_model.h"

namespace reprise {
namespace {

using std::chrono::milliseconds;

// Threads that start later inherit the blocked signals, so only Wait receives them.
class StopSignals {
 public:
  StopSignals() {
    sigemptyset(&signals_);
    sigaddset(&signals_, SIGINT);
    sigaddset(&signals_, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
    std::signal(SIGPIPE, SIG_IGN);
  }

  // Whether one came within `timeout`, which is under a second.
  bool Wait(std::chrono::nanoseconds timeout) const {
    const timespec limit = {.tv_nsec = timeout.count()};
    const int signal = sigtimedwait(&signals_, nullptr, &limit);
    if (signal > 0) LogInfo(Cat("stopping on ", signal == SIGINT ? "SIGINT" : "SIGTERM"));
    return signal > 0;
  }

 private:
  sigset_t signals_{};
};

// A first request that this model takes: a chat if it has a template and room for one.
std::string ExampleRequest(const Engine& engine) {
  const std::string question = "What is the capital of France?";
  const auto chat = engine.Tokenize({.messages = {{"user", question}}, .thinking = false});
  if (!chat.ok() || std::ssize(*chat) >= engine.info().context_length) {
    return R"({"prompt": "Paris is", "max_tokens": 32})";
  }
  return Cat(R"({"messages": [{"role": "user", "content": ")", question,
             R"("}], "thinking": false, "temperature": 0, "max_tokens": 64})");
}

std::string GrpcurlLine(const Engine& engine, Address address) {
  if (address.host == "0.0.0.0" || address.host == "[::]") address.host = "127.0.0.1";
  const char* quote = address.host.starts_with('[') ? "'" : "";
  return Cat("grpcurl -plaintext -d '", ExampleRequest(engine), "' ", quote, address.ToString(),
             quote, " reprise.v1.InferenceService/Generate");
}

// A failed engine leaves the process up, so that its metrics and liveness can tell of it.
void WaitForStop(const StopSignals& signals, const Engine& engine, RpcServer& rpc) {
  bool failed = false;
  while (!signals.Wait(milliseconds(250))) {
    if (failed || engine.health().ok()) continue;
    failed = true;
    LogError(Cat("the engine has failed: ", engine.health().message()));
    rpc.PublishHealth();
  }
}

}  // namespace

absl::Status Serve(const ModelFlags& model, const ServeFlags& flags) {
  const StopSignals signals;
  ServedModel served(flags.served_model_name.empty() ? ShortModelName(model.engine.model)
                                                     : flags.served_model_name);
  Metrics metrics(served);
  std::unique_ptr<Engine> engine;  // Outlives the two servers that use it.
  ASSIGN_OR_RETURN(auto rpc, RpcServer::Start(flags.listen, served, metrics));
  ASSIGN_OR_RETURN(const auto exposer, MetricsServer::Start(flags.metrics_listen, metrics));
  LogInfo(Cat("listening on ", rpc->address().ToString(), ", with metrics at http://",
              exposer->address().ToString(), "/metrics"));

  ModelFlags observed = model;
  observed.engine.observer = &metrics;
  auto loading = std::async(std::launch::async, StartEngine, observed);
  while (loading.wait_for(milliseconds(20)) != std::future_status::ready) {
    if (!signals.Wait({})) continue;
    // Loading cannot be interrupted, and need not be: a download resumes.
    rpc.reset();
    std::_Exit(EXIT_SUCCESS);
  }
  ASSIGN_OR_RETURN(engine, loading.get());

  served.Open(*engine);
  rpc->PublishHealth();
  LogInfo(Cat("serving ", served.name()));
  std::cout << GrpcurlLine(*engine, rpc->address()) << '\n' << std::flush;
  std::cout.clear();  // Nobody need be reading.
  WaitForStop(signals, *engine, *rpc);

  served.Close();
  rpc->PublishHealth();
  engine->Shutdown();
  rpc.reset();
  return engine->health();
}

}  // namespace reprise
