#include "server/rpc/server.h"

#include <grpc/support/log.h>
#include <grpcpp/channel.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <filesystem>
#include <thread>
#include <utility>

#include "engine/base/status.h"
#include "server/log.h"
#include "server/rpc/health_service.h"
#include "server/rpc/inference_service.h"
#include "server/rpc/reflection_service.h"
#include "server/rpc/wire.h"

namespace reprise {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr seconds kTimeToRead{1};
constexpr milliseconds kRoundTime{100};
constexpr int kRoundsToNudge = 5;
// A process that was itself suspended finds its engine hung, but only until the step ends.
constexpr int kRoundsToRecover = seconds(5) / kRoundTime;

// Above the service's own limit, so that the usual refusal is the one that gives its reason.
constexpr int kMaxTransportBytes = 4 * kMaxRequestBytes;
// For gRPC's connections, calls and buffers. Past it, gRPC ends some of them.
constexpr size_t kTransportMemory = size_t{1} << 30;
// Half of the 10 s that is promised, since two pings may arrive closer than they were sent.
constexpr milliseconds kLeastPingInterval = seconds(5);

std::shared_ptr<grpc::ServerCredentials> ToGrpc(const Credentials& credentials) {
  if (credentials.chain.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions tls(
      credentials.authorities.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                      : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  tls.pem_root_certs = credentials.authorities;
  tls.pem_key_cert_pairs = {{credentials.private_key, credentials.chain}};
  return grpc::SslServerCredentials(tls);
}

void SetLimits(const ReaderLimits& readers, grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(kMaxTransportBytes);
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(kTransportMemory));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             kLeastPingInterval.count());
  // A reset cannot reach a peer that has frozen or vanished, so its connection is closed instead.
  const int patience =
      std::clamp<Clock::duration>(readers.reset_time(), seconds(60), std::chrono::days(1)) /
      milliseconds(1);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, patience);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, patience);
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
  Parts(const RpcOptions& options, const ServedModel& served, Metrics& metrics)
      : model(served),
        readers(options.readers),
        keys(options.credentials.api_keys),
        inference(served, keys, calls, metrics),
        health(served),
        reflection(keys, {v1::InferenceService::service_full_name(),
                          grpc::health::v1::Health::service_full_name()}) {}

  // Looks for what causes no event: a client that does not read, and an engine that has stopped.
  void MakeRounds(const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any never;
    grpc::health::v1::Health::Stub self(server->InProcessChannel({}));
    for (int64_t round = 0; !stop.stop_requested(); ++round) {
      if (round % kRoundsToNudge == 0) Nudge(self);
      calls.ChaseReaders(readers, Clock::now());
      CheckEngine();
      health.Publish();
      FlushLog({});
      never.wait_for(lock, stop, kRoundTime, [] { return false; });
    }
  }

  // A faulty engine leaves the process up, so that its metrics and liveness can tell of it.
  void CheckEngine() {
    const absl::Status fault = model.health();
    if (fault.ok()) {
      if (std::exchange(faulty_rounds, 0) > 0) LogInfo("the engine has recovered");
      return;
    }
    if (++faulty_rounds == 1) LogError(Cat("the engine has failed: ", fault.message()));
    if (faulty_rounds != kRoundsToRecover) return;
    for (const auto& call : calls.All()) call->Fail(fault);
  }

  const ServedModel& model;
  const ReaderLimits readers;
  const ApiKeys keys;
  OpenCalls calls;
  InferenceService inference;
  HealthService health;
  ReflectionService reflection;
  std::unique_ptr<grpc::Server> server;
  int64_t faulty_rounds = 0;
  std::jthread rounds;
};

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(const RpcOptions& options,
                                                            const ServedModel& model,
                                                            Metrics& metrics) {
  // Their own words about a taken port or a malformed request would only repeat ours.
  gpr_set_log_function([](gpr_log_func_args*) {});
  google::protobuf::SetLogHandler(nullptr);

  auto parts = std::make_unique<Parts>(options, model, metrics);
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort(options.listen.ToString(), ToGrpc(options.credentials), &port);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);  // Or two servers share a port unawares.
  SetLimits(options.readers, builder);
  builder.RegisterService(&parts->inference)
      .RegisterService(&parts->health)
      .RegisterService(&parts->reflection);
  parts->server = builder.BuildAndStart();
  if (parts->server == nullptr) return CannotListen(options.listen, "--listen");

  gpr_set_log_function(LogForGrpc);
  parts->rounds = std::jthread(std::bind_front(&Parts::MakeRounds, parts.get()));
  return std::unique_ptr<RpcServer>(new RpcServer({options.listen.host, port}, std::move(parts)));
}

RpcServer::RpcServer(Address address, std::unique_ptr<Parts> parts)
    : address_(std::move(address)), parts_(std::move(parts)) {}

RpcServer::~RpcServer() {
  parts_->rounds = {};
  parts_->health.EndWatches();
  // gRPC waits for every call to be finished, which must not be left to an engine that may hang.
  for (const auto& call : parts_->calls.All()) {
    call->Fail(Error(ErrorReason::kNotReady, "the server is stopping"));
  }
  parts_->server->Shutdown(std::chrono::system_clock::now() + kTimeToRead);
}

void RpcServer::PublishHealth() { parts_->health.Publish(); }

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
