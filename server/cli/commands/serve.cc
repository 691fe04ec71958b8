// `reprise serve`: starts the listeners, loads the model, serves, and drains.

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <future>
#include <thread>
#include <utility>

#include "engine/base/status.h"
#include "server/access/authenticator.h"
#include "server/base/background_writer.h"
#include "server/base/log.h"
#include "server/base/process_setup.h"
#include "server/cli/commands/commands.h"
#include "server/cli/commands/grpcurl_line.h"
#include "server/cli/commands/signals.h"
#include "server/core/engine_watch.h"
#include "server/core/metrics.h"
#include "server/core/metrics_server.h"
#include "server/core/served_model.h"
#include "server/grpc/server.h"
#include "server/http/server.h"

namespace reprise {
namespace {

using std::chrono::milliseconds;

// At exit, how long to wait for the engine's last step, whose results no client needs.
constexpr std::chrono::seconds kTimeToEndStep{2};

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

// Logs once when a certificate has a week left, and once when it has expired.
class ExpiryReminder {
 public:
  void Check(std::optional<std::time_t> expiry) {
    if (!expiry) return;
    const std::chrono::seconds left(*expiry - std::time(nullptr));
    const bool has_expired = left.count() < 0;
    if (left > std::chrono::weeks(1) || logged_ == std::pair(*expiry, has_expired)) return;
    logged_ = {*expiry, has_expired};
    constexpr char kAdvice[] = "; renew the file of --tls-cert or --tls-client-ca, and send SIGHUP";
    if (has_expired) {
      LogError(Cat("a certificate has expired, so clients cannot connect", kAdvice));
    } else {
      LogWarning(Cat("a certificate expires in ", left / std::chrono::hours(1), " h", kAdvice));
    }
  }

 private:
  std::pair<std::time_t, bool> logged_;
};

void Reload(Authenticator& authenticator) {
  if (const absl::Status status = authenticator.Load(); !status.ok()) {
    return LogError(Cat("SIGHUP: the old keys and certificates stay: ", status.message()));
  }
  LogInfo("SIGHUP: reloaded the keys and certificates");
}

// Null if HTTP is off, or if its default port is taken.
absl::StatusOr<std::unique_ptr<HttpServer>> StartHttp(const ServeFlags& flags,
                                                      FrontEnd& front_end) {
  if (!flags.http_listen) return nullptr;
  auto server = HttpServer::Start({*flags.http_listen, flags.allowed_origins}, front_end);
  if (server.ok() || !flags.http_listen_is_default) return server;
  LogWarning(Cat("going on without HTTP: ", server.status().message()));
  return nullptr;
}

std::string DescribePorts(const RpcServer& rpc, const HttpServer* http, bool has_tls,
                          const MetricsServer& metrics) {
  const std::string http_part = http == nullptr ? ""
                                                : Cat("HTTP at ", has_tls ? "https" : "http", "://",
                                                      http->address().ToString(), "/ and ");
  return Cat("listening on ", rpc.address().ToString(), ", with ", http_part, "metrics at http://",
             metrics.address().ToString(), "/metrics");
}

// The clients of both get the same time to read.
void StopTransports(std::unique_ptr<RpcServer>& rpc, std::unique_ptr<HttpServer>& http) {
  if (http) http->BeginStop();
  rpc.reset();
  http.reset();
}

void Drain(const ServeFlags& flags, ServedModel& served, FrontEnd& front_end, RpcServer& rpc,
           const std::future<absl::Status>& fault) {
  served.StopReportingReady();
  rpc.PublishHealth();
  LogInfo("draining; a second signal stops at once");
  fault.wait_for(flags.drain_delay);
  served.StopAdmitting();
  LogInfo("refusing new requests");
  if (const int cut = front_end.Drain(Clock::now() + flags.drain_timeout); cut > 0) {
    LogWarning(Cat("--drain-timeout has passed; calls cut short: ", cut));
  }
}

// Exits without running destructors, because those of a failed engine or driver may never return.
[[noreturn]] void ExitNow(const absl::Status& status) {
  if (!status.ok()) LogError(Cat("exiting, because ", status.message()));
  FlushLog();
  std::_Exit(status.ok() ? EXIT_SUCCESS : EXIT_FAILURE);
}

void StopEngine(Engine& engine) {
  const auto stopping = std::async(std::launch::async, &Engine::Shutdown, &engine);
  if (!IsReadyWithin(stopping, kTimeToEndStep) || !engine.health().ok()) ExitNow(engine.health());
}

}  // namespace

absl::Status Serve(ModelFlags model, const ServeFlags& flags, const EngineStarter& start_engine) {
  IgnoreStraySignals();
  BlockHangUps();
  MakeLogNonBlocking();
  FitMallocToAddressSpace();
  RaiseDescriptorLimit();
  Authenticator authenticator(flags.credentials, flags.share_prefix_cache);
  // Load before SIGINT is blocked, so that Ctrl-C can end a wait for a pipe.
  RETURN_IF_ERROR(authenticator.Load());
  const std::future<void> stop = AwaitStopSignals();
  const HangUpHandler reloader([&authenticator] { Reload(authenticator); });

  ServedModel served(flags.served_model_name.empty() ? ShortModelName(model.engine.model)
                                                     : flags.served_model_name);
  if (std::ranges::count(model.engine.adapters, served.name(), &AdapterSource::name) > 0) {
    return Error(ErrorReason::kBadRequest,
                 Cat("--lora ", served.name(), ": the model itself has this name"));
  }
  Metrics metrics(served, authenticator);
  std::unique_ptr<Engine> engine;  // Outlives everything that uses it.
  FrontEnd front_end({flags.readers, model.engine.max_queue_time}, served, authenticator, metrics);
  ASSIGN_OR_RETURN(auto rpc, RpcServer::Start({flags.listen}, front_end));
  ASSIGN_OR_RETURN(
      const auto metrics_server,
      MetricsServer::Start(flags.metrics_listen, [&metrics] { return metrics.Page(); }));
  ASSIGN_OR_RETURN(auto http,
                   StartHttp(flags, front_end));  // Last, so that it yields its default port.
  const std::shared_ptr<const Authenticator::Loaded> access = authenticator.loaded();
  WarnOfExposure(rpc->address(), access->credentials);
  if (http) WarnOfExposure(http->address(), access->credentials);
  LogInfo(DescribePorts(*rpc, http.get(), !access->credentials.chain.empty(), *metrics_server));

  model.engine.observer = &metrics;
  model.engine.prefix_cache = !flags.no_prefix_cache;
  auto loading = std::async(std::launch::async, start_engine, model);
  while (!IsReadyWithin(loading, milliseconds(20))) {
    if (!IsReadyWithin(stop, {})) continue;
    // Loading cannot be interrupted, and need not be: a download resumes.
    LogInfo("stopping before the model has loaded");
    StopTransports(rpc, http);
    ExitNow(absl::OkStatus());
  }
  ASSIGN_OR_RETURN(engine, loading.get());

  served.Open(*engine);
  rpc->PublishHealth();
  LogInfo(Cat("serving ", served.name()));
  BackgroundWriter(STDOUT_FILENO)
      .Write(GrpcurlLine(*engine, rpc->address(), flags.credentials,
                         authenticator.loaded()->credentials) +
             "\n");

  std::promise<absl::Status> given_up;
  std::future<absl::Status> fault = given_up.get_future();
  std::jthread watch = WatchEngine(served, flags.engine_watch, [&](const absl::Status& why) {
    front_end.FailCalls(why);
    given_up.set_value(why);
  });
  for (ExpiryReminder reminder; !IsReadyWithin(fault, {});) {
    reminder.Check(authenticator.loaded()->expiry);
    FlushLog({});
    if (!IsReadyWithin(stop, milliseconds(100))) continue;
    Drain(flags, served, front_end, *rpc, fault);
    break;
  }
  watch = {};
  StopTransports(rpc, http);
  if (IsReadyWithin(fault, {})) ExitNow(fault.get());
  StopEngine(*engine);
  return absl::OkStatus();
}

}  // namespace reprise
