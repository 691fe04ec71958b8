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
#include <condition_variable>
#include <filesystem>
#include <thread>
#include <utility>

#include "engine/base/status.h"
#include "server/base/log.h"
#include "server/base/process_setup.h"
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

constexpr seconds kTimeToRead{1};
constexpr milliseconds kRoundTime{100};
constexpr int kRoundsToNudge = 5;

// Twice what the proxy in deploy/ may open.
constexpr size_t kMaxConnections = 8192;
// Above the service's own limit, so that the usual refusal is the one that gives its reason.
constexpr int kMaxTransportBytes = 4 * kMaxRequestBytes;
// For gRPC's connections, calls and buffers. Past it, gRPC ends some of them.
constexpr size_t kTransportMemory = size_t{1} << 30;
// Half of the 10 s that is promised, since two pings may arrive closer than they were sent.
constexpr milliseconds kLeastPingInterval = seconds(5);

// A reset cannot reach a peer that has frozen or vanished, so after this long its connection is
// closed instead.
int DeadPeerMilliseconds(const ReaderLimits& readers) {
  return std::clamp<Clock::duration>(readers.reset_time(), seconds(60), std::chrono::days(1)) /
         milliseconds(1);
}

void SetLimits(const ReaderLimits& readers, grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(kMaxTransportBytes);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);  // See rpc/wire.h.
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(kTransportMemory));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             kLeastPingInterval.count());
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, DeadPeerMilliseconds(readers));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, DeadPeerMilliseconds(readers));
}

// gRPC quotes headers, keys among them, so only its words about a TLS handshake are passed on.
void LogForGrpc(gpr_log_func_args* entry) {
  if (entry->severity != GPR_LOG_SEVERITY_ERROR) return;
  const std::string file = std::filesystem::path(entry->file).filename();
  LogWarning(file == "ssl_transport_security.cc"
                 ? Cat("TLS: ", entry->message)
                 : Cat("gRPC reports an error at ", file, ":", entry->line));
}

// After a second with no event, each of gRPC's threads sleeps for 100 ms, and a request that comes
// then must wait. A call to ourselves keeps one of them awake.
void Nudge(grpc::health::v1::Health::Stub& self) {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kRoundTime);
  HealthService::Response response;
  self.Check(&context, {}, &response);
}

}  // namespace

struct RpcServer::Parts {
  Parts(const RpcOptions& options, std::unique_ptr<Listener> bound, const ServedModel& model,
        const Gatekeeper& gatekeeper, Metrics& metrics)
      : readers(options.readers),
        listener(std::move(bound)),
        calls(listener->connections()),
        inference(model, gatekeeper, calls, metrics, options.max_queue_time),
        health(model),
        reflection(gatekeeper, {v1::InferenceService::service_full_name(),
                                grpc::health::v1::Health::service_full_name()}) {}

  void HandOver(int socket) {
    // A keepalive ping cannot be sent, and so never times out, behind data that the peer leaves.
    const int timeout = DeadPeerMilliseconds(readers);
    setsockopt(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, &timeout, sizeof(timeout));
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection;
    connection.fd = socket;
    acceptor->HandleNewConnection(&connection);
  }

  // Looks for what causes no event: a client that does not read, a request that has waited too
  // long, and an engine that hangs.
  void RunWatchdog(const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any never;
    grpc::health::v1::Health::Stub self(server->InProcessChannel({}));
    for (int64_t round = 0; !stop.stop_requested(); ++round) {
      if (round % kRoundsToNudge == 0) Nudge(self);
      calls.ChaseReaders(readers, Clock::now());
      inference.intake().EndOverdue(Clock::now());
      health.Publish();
      never.wait_for(lock, stop, kRoundTime, [] { return false; });
    }
  }

  const ReaderLimits readers;
  const std::unique_ptr<Listener> listener;
  OpenCalls calls;
  InferenceService inference;
  HealthService health;
  ReflectionService reflection;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor;
  std::unique_ptr<grpc::Server> server;
  std::jthread watchdog;
};

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(const RpcOptions& options,
                                                            const ServedModel& model,
                                                            const Gatekeeper& gatekeeper,
                                                            Metrics& metrics) {
  gpr_set_log_function(LogForGrpc);
  google::protobuf::SetLogHandler(nullptr);  // Its words about a malformed request repeat ours.

  ASSIGN_OR_RETURN(
      std::unique_ptr<Listener> listener,
      Listener::Bind({.address = options.listen,
                      .flag = "--listen",
                      .max_connections = std::min(DescriptorLimit() / 4 * 3, kMaxConnections),
                      .wildcard_takes_ipv6 = true}));
  auto parts = std::make_unique<Parts>(options, std::move(listener), model, gatekeeper, metrics);
  grpc::ServerBuilder builder;
  parts->acceptor = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
      ServerCredentialsOf(gatekeeper));
  SetLimits(options.readers, builder);
  builder.RegisterService(&parts->inference)
      .RegisterService(&parts->health)
      .RegisterService(&parts->reflection);
  parts->server = builder.BuildAndStart();
  if (parts->server == nullptr) return absl::InternalError("gRPC could not start its server");

  parts->listener->Start(std::bind_front(&Parts::HandOver, parts.get()));
  parts->watchdog = std::jthread(std::bind_front(&Parts::RunWatchdog, parts.get()));
  return std::unique_ptr<RpcServer>(new RpcServer(std::move(parts)));
}

RpcServer::RpcServer(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

RpcServer::~RpcServer() {
  parts_->listener->Stop();
  parts_->watchdog = {};
  parts_->health.EndWatches();
  // gRPC waits for every call to be finished, which must not be left to an engine that may hang.
  FailCalls(Error(ErrorReason::kNotReady, "the server is stopping"));
  parts_->server->Shutdown(std::chrono::system_clock::now() + kTimeToRead);
}

const Address& RpcServer::address() const { return parts_->listener->address(); }

void RpcServer::PublishHealth() { parts_->health.Publish(); }

void RpcServer::FailCalls(const absl::Status& why) {
  for (const auto& call : parts_->calls.All()) call->Fail(why);
}

int RpcServer::Drain(Clock::time_point deadline) {
  // Later calls are only refused, and under load there is always one.
  std::vector<std::shared_ptr<ServerCall>> left = parts_->calls.All();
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

}  // namespace reprise
