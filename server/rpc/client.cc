#include "server/rpc/client.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <chrono>
#include <memory>

#include "engine/base/status.h"
#include "grpc/health/v1/health.grpc.pb.h"
#include "reprise/v1/inference.grpc.pb.h"
#include "server/rpc/messages.h"
#include "server/rpc/status.h"

namespace reprise {
namespace {

namespace health = grpc::health::v1;

constexpr std::chrono::seconds kHealthTimeout{5};

std::shared_ptr<grpc::Channel> Connect(const std::string& target) {
  grpc::ChannelArguments arguments;
  // A proxy that is set for downloads would get calls to loopback too.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return grpc::CreateCustomChannel(target, grpc::InsecureChannelCredentials(), arguments);
}

}  // namespace

absl::Status CallGenerate(const std::string& target, const Request& request,
                          const AnswerSink& sink) {
  v1::InferenceService::Stub stub(Connect(target));
  grpc::ClientContext context;
  const auto stream = stub.Generate(&context, ToMessage(request));
  for (v1::GenerateResponse response; stream->Read(&response);) {
    sink(response.reasoning(), response.text());
  }
  const absl::Status status = FromGrpc(stream->Finish(), context);
  return ReasonOf(status) ? status : WithContext(status, target);
}

absl::Status CallHealthCheck(const std::string& target) {
  health::Health::Stub stub(Connect(target));
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kHealthTimeout);
  health::HealthCheckResponse response;
  RETURN_IF_ERROR(WithContext(FromGrpc(stub.Check(&context, {}, &response), context), target));
  if (response.status() == health::HealthCheckResponse::SERVING) return absl::OkStatus();
  return absl::UnavailableError(Cat(target, " is NOT_SERVING: loading, stopping or failed"));
}

}  // namespace reprise
