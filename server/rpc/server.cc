#include "server/rpc/server.h"

#include <grpc/support/log.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <chrono>
#include <utility>

#include "engine/base/status.h"
#include "server/log.h"
#include "server/rpc/health_service.h"
#include "server/rpc/inference_service.h"

namespace reprise {
namespace {

constexpr std::chrono::seconds kTimeToRead{1};

// Above the service's own limit, so that the usual refusal is the one that gives its reason.
constexpr int kMaxTransportBytes = 4 * kMaxRequestBytes;

}  // namespace

struct RpcServer::Parts {
  Parts(const ServedModel& model, Metrics& metrics) : inference(model, metrics), health(model) {}

  InferenceService inference;
  HealthService health;
  std::unique_ptr<grpc::Server> server;
};

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(const Address& address,
                                                            const ServedModel& model,
                                                            Metrics& metrics) {
  // Their own words about a taken port or a malformed request would only repeat ours.
  gpr_set_log_function([](gpr_log_func_args*) {});
  google::protobuf::SetLogHandler(nullptr);

  auto parts = std::make_unique<Parts>(model, metrics);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort(address.ToString(), grpc::InsecureServerCredentials(), &port);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);  // Or two servers share a port unawares.
  builder.SetMaxReceiveMessageSize(kMaxTransportBytes);
  builder.RegisterService(&parts->inference).RegisterService(&parts->health);
  parts->server = builder.BuildAndStart();
  if (parts->server == nullptr) return CannotListen(address, "--listen");

  gpr_set_log_function([](gpr_log_func_args* log) { LogWarning(Cat("gRPC: ", log->message)); });
  return std::unique_ptr<RpcServer>(new RpcServer({address.host, port}, std::move(parts)));
}

RpcServer::RpcServer(Address address, std::unique_ptr<Parts> parts)
    : address_(std::move(address)), parts_(std::move(parts)) {}

RpcServer::~RpcServer() {
  parts_->health.EndWatches();
  parts_->server->Shutdown(std::chrono::system_clock::now() + kTimeToRead);
}

void RpcServer::PublishHealth() { parts_->health.Publish(); }

}  // namespace reprise
