#include "server/rpc/client.h"

#include <grpc/support/log.h>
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

bool UsesTls(const Target& target) {
  return target.tls || !target.tls_server_name.empty() || !target.credentials.tls_ca.empty() ||
         !target.credentials.tls_cert.empty();
}

// Also gives `context` the first key, if there is one.
absl::StatusOr<std::shared_ptr<grpc::Channel>> Connect(const Target& target,
                                                       grpc::ClientContext& context) {
  gpr_set_log_function([](gpr_log_func_args*) {});  // The call's status says the same.
  ASSIGN_OR_RETURN(const Credentials mine, LoadCredentials(target.credentials));
  if (!mine.api_keys.empty()) context.AddMetadata(kKeyHeader, "Bearer " + mine.api_keys.front());
  grpc::ChannelArguments arguments;
  // A proxy that is set for downloads would get calls to loopback too.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  if (!target.tls_server_name.empty()) arguments.SetSslTargetNameOverride(target.tls_server_name);
  return grpc::CreateCustomChannel(
      target.address,
      UsesTls(target) ? grpc::SslCredentials({mine.authorities, mine.private_key, mine.chain})
                      : grpc::InsecureChannelCredentials(),
      arguments);
}

// Names the server, and the flags that may be missing.
absl::Status Explain(const grpc::Status& result, const grpc::ClientContext& context,
                     const Target& target) {
  absl::Status status = FromGrpc(result, context);
  if (status.ok() || ReasonOf(status)) return status;
  const char* hint = "";
  if (absl::IsUnauthenticated(status)) hint = "; see --api-key-file";
  if (absl::IsUnavailable(status) &&
      !context.GetServerTrailingMetadata().contains(kReasonTrailer)) {
    hint = UsesTls(target) ? "; if it is up, check --tls-ca, --tls-server-name and --tls-cert"
                           : "; if it is up and has TLS, give --tls or --tls-ca";
  }
  return {status.code(), Cat(target.address, ": ", status.message(), hint)};
}

}  // namespace

absl::Status CallGenerate(const Target& target, const Request& request, const AnswerSink& sink) {
  grpc::ClientContext context;
  ASSIGN_OR_RETURN(const auto channel, Connect(target, context));
  v1::InferenceService::Stub stub(channel);
  const auto stream = stub.Generate(&context, ToMessage(request));
  for (v1::GenerateResponse response; stream->Read(&response);) {
    sink(response.reasoning(), response.text());
  }
  return Explain(stream->Finish(), context, target);
}

absl::Status CallHealthCheck(const Target& target) {
  grpc::ClientContext context;
  ASSIGN_OR_RETURN(const auto channel, Connect(target, context));
  health::Health::Stub stub(channel);
  context.set_deadline(std::chrono::system_clock::now() + kHealthTimeout);
  health::HealthCheckResponse response;
  RETURN_IF_ERROR(Explain(stub.Check(&context, {}, &response), context, target));
  if (response.status() == health::HealthCheckResponse::SERVING) return absl::OkStatus();
  return absl::UnavailableError(
      Cat(target.address, " is NOT_SERVING: loading, stopping or failed"));
}

}  // namespace reprise
