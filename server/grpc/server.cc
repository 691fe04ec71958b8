#include "server/grpc/server.h"

#include <grpc/support/log.h>
#include <grpcpp/channel.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <thread>
#include <utility>

#include "engine/base/status.h"
#include "server/base/log.h"
#include "server/base/stoppable_sleep.h"
#include "server/core/connection_limits.h"
#include "server/core/listener.h"
#include "server/grpc/health_service.h"
#include "server/grpc/inference_service.h"
#include "server/grpc/reflection_service.h"
#include "server/grpc/tls.h"
#include "server/grpc/wire.h"

namespace reprise {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr milliseconds kWatchdogInterval{100};
constexpr int kRoundsPerWakeUp = 5;

// gRPC's limit on a request's size. It is above the service's own limit, so that most oversized
// requests get the service's error, which gives a reason.
constexpr int kMaxTransportBytes = 4 * kMaxRequestBytes;
// The memory quota for gRPC's connections, calls and buffers. Above it, gRPC ends some of them.
constexpr size_t kTransportMemory = size_t{1} << 30;

// How long an unresponsive peer keeps its connection. The reset of a call cannot reach a peer that
// has frozen or vanished, so the whole connection is closed instead.
int DeadPeerMilliseconds(const ReaderLimits& readers) {
  return std::clamp<Clock::duration>(readers.reset_time(), seconds(60), std::chrono::days(1)) /
         milliseconds(1);
}

void SetLimits(const RpcOptions& options, const ReaderLimits& readers,
               grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(kMaxTransportBytes);
  // The services inflate requests themselves; server/grpc/wire.h says why.
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(kTransportMemory));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             options.min_ping_interval.count());
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, DeadPeerMilliseconds(readers));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, DeadPeerMilliseconds(readers));
}

// gRPC's messages may quote headers, including keys. So only messages about TLS handshakes are
// logged in full, and other errors only by their place in gRPC's source.
void LogForGrpc(gpr_log_func_args* entry) {
  if (entry->severity != GPR_LOG_SEVERITY_ERROR) return;
  const std::string file = std::filesystem::path(entry->file).filename();
  LogWarning(file == "ssl_transport_security.cc"
                 ? Cat("TLS: ", entry->message)
                 : Cat("gRPC reports an error at ", file, ":", entry->line));
}

// After a second with no event, each of gRPC's threads sleeps for 100 ms, which delays a request
// that arrives meanwhile. A regular in-process health check keeps one thread awake.
void KeepGrpcAwake(grpc::health::v1::Health::Stub& self) {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kWatchdogInterval);
  HealthService::Response response;
  self.Check(&context, {}, &response);
}

}  // namespace

struct RpcServer::Impl {
  Impl(std::unique_ptr<Listener> bound, FrontEnd& front)
      : front_end(front),
        listener(std::move(bound)),
        inference(front, listener->connections()),
        health(front.model()),
        reflection(front.authenticator(), {v1::InferenceService::service_full_name(),
                                           grpc::health::v1::Health::service_full_name()}) {}

  void HandToGrpc(int socket, const std::string& /*peer*/) {
    // A keepalive ping that is queued behind unread data is never sent, and so never times out.
    // TCP_USER_TIMEOUT covers that case.
    const int timeout = DeadPeerMilliseconds(front_end.readers());
    setsockopt(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, &timeout, sizeof(timeout));
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection;
    connection.fd = socket;
    acceptor->HandleNewConnection(&connection);
  }

  // Polls the engine's health, because a hang causes no event.
  void RunWatchdog(const std::stop_token& stop) {
    grpc::health::v1::Health::Stub self(server->InProcessChannel({}));
    for (int64_t round = 0; !stop.stop_requested(); ++round) {
      if (round % kRoundsPerWakeUp == 0) KeepGrpcAwake(self);
      health.Publish();
      SleepUnlessStopped(stop, kWatchdogInterval);
    }
  }

  FrontEnd& front_end;
  const std::unique_ptr<Listener> listener;
  InferenceService inference;
  HealthService health;
  ReflectionService reflection;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor;
  std::unique_ptr<grpc::Server> server;
  std::jthread watchdog;
};

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(const RpcOptions& options,
                                                            FrontEnd& front_end) {
  gpr_set_log_function(LogForGrpc);
  // Protobuf's log of a malformed request would repeat the service's error.
  google::protobuf::SetLogHandler(nullptr);

  ASSIGN_OR_RETURN(std::unique_ptr<Listener> listener,
                   Listener::Bind({.address = options.listen,
                                   .flag = "--listen",
                                   .max_connections = LimitsOnConnections().grpc,
                                   .wildcard_takes_ipv6 = true}));
  auto impl = std::make_unique<Impl>(std::move(listener), front_end);
  grpc::ServerBuilder builder;
  impl->acceptor = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
      ServerCredentialsOf(front_end.authenticator()));
  SetLimits(options, front_end.readers(), builder);
  builder.RegisterService(&impl->inference)
      .RegisterService(&impl->health)
      .RegisterService(&impl->reflection);
  impl->server = builder.BuildAndStart();
  if (impl->server == nullptr) return absl::InternalError("gRPC could not start its server");

  impl->listener->Start(std::bind_front(&Impl::HandToGrpc, impl.get()));
  impl->watchdog = std::jthread(std::bind_front(&Impl::RunWatchdog, impl.get()));
  return std::unique_ptr<RpcServer>(new RpcServer(std::move(impl)));
}

RpcServer::RpcServer(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

RpcServer::~RpcServer() {
  impl_->listener->Stop();
  impl_->watchdog = {};
  impl_->health.EndWatches();
  // Shutdown waits for every call to finish, and a hung engine would never finish its calls.
  impl_->front_end.Close();
  impl_->server->Shutdown(std::chrono::system_clock::now() + kShutdownGraceTime);
}

const Address& RpcServer::address() const { return impl_->listener->address(); }

void RpcServer::PublishHealth() { impl_->health.Publish(); }

}  // namespace reprise
