#include "server/cli/client/client.h"

#include <chrono>

#include "engine/base/status.h"
#include "grpc/health/v1/health.grpc.pb.h"
#include "reprise/v1/inference.grpc.pb.h"
#include "server/cli/client/connection.h"
#include "server/grpc/messages.h"

namespace reprise {
namespace {

namespace health = grpc::health::v1;

constexpr std::chrono::seconds kHealthTimeout{5};

}  // namespace

absl::StatusOr<bool> CallGenerate(const Target& target, const Request& request,
                                  const AnswerSink& sink) {
  ASSIGN_OR_RETURN(const Connection connection, Connection::Open(target));
  grpc::ClientContext context;
  connection.Authorize(context);
  v1::InferenceService::Stub stub(connection.channel());
  const auto stream = stub.Generate(&context, ToMessage(request));
  bool ended_with_eos = false;
  for (v1::GenerateResponse response; stream->Read(&response);) {
    sink(response.reasoning(), response.text());
    ended_with_eos = response.finish().reason() == v1::FINISH_REASON_EOS;
  }
  RETURN_IF_ERROR(connection.Explain(stream->Finish(), context));
  return ended_with_eos;
}

absl::Status CallHealthCheck(const Target& target) {
  ASSIGN_OR_RETURN(const Connection connection, Connection::Open(target));
  grpc::ClientContext context;
  connection.Authorize(context);
  health::Health::Stub stub(connection.channel());
  context.set_deadline(std::chrono::system_clock::now() + kHealthTimeout);
  health::HealthCheckResponse response;
  RETURN_IF_ERROR(connection.Explain(stub.Check(&context, {}, &response), context));
  if (response.status() == health::HealthCheckResponse::SERVING) return absl::OkStatus();
  return absl::UnavailableError(
      Cat(target.address, " is NOT_SERVING: loading, stopping or failed"));
}

}  // namespace reprise
