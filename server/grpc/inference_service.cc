#include "server/grpc/inference_service.h"

#include <memory>
#include <utility>

#include "engine/base/status.h"
#include "server/core/batch_errors.h"
#include "server/grpc/calls.h"
#include "server/grpc/messages.h"
#include "server/grpc/status.h"
#include "server/grpc/tls.h"
#include "server/grpc/wire.h"

namespace reprise {

void InferenceService::AdmitCall(const std::shared_ptr<ServerCall>& call,
                                 const grpc::CallbackServerContext& context,
                                 const grpc::ByteBuffer& request, bool needs_queue,
                                 const Handler& handler) {
  const auto admitted = std::make_shared<Admitted>();
  // Take the bytes from gRPC, which would otherwise keep them until the call ends.
  admitted->request.Swap(const_cast<grpc::ByteBuffer*>(&request));
  // The request is missing if a cancel overtook it, but gRPC reports that cancel only later.
  if (!admitted->request.Valid()) call->DeferRecordingUntilClosed();
  const auto accept = [&] {
    ASSIGN_OR_RETURN(admitted->admission, front_end_.Admit(call, HeaderOf(context, kKeyHeader),
                                                           ClientCertificateOf(context)));
    RETURN_IF_ERROR(CheckRequestSize(admitted->request));
    if (needs_queue) RETURN_IF_ERROR(admitted->admission.engine->CheckAdmission());
    return PostToLane(call, admitted, handler);
  };
  if (const absl::Status refusal = accept(); !refusal.ok()) call->Fail(refusal);
}

absl::Status InferenceService::PostToLane(const std::shared_ptr<ServerCall>& call,
                                          const std::shared_ptr<Admitted>& admitted,
                                          const Handler& handler) {
  const size_t bytes = admitted->request.Length();
  if (!IsCompressed(admitted->request)) {
    return front_end_.intake().Post(LaneForSize(bytes), call, bytes,
                                    [=] { return handler(*admitted); });
  }
  return front_end_.intake().Post(Lane::kCompressed, call, bytes, [=, this] {
    RETURN_IF_ERROR(Inflate(admitted->request, kMaxRequestBytes));
    return PostToLane(call, admitted, handler);
  });
}

grpc::ServerWriteReactor<grpc::ByteBuffer>* InferenceService::Generate(
    grpc::CallbackServerContext* context, const grpc::ByteBuffer* request) {
  const auto call = std::make_shared<GenerateRpc>(
      front_end_, OriginOf("Generate", *context, connections_), *context, writers_);
  AdmitCall(call, *context, *request, /*needs_queue=*/true,
            std::bind_front(&InferenceService::HandleGenerate, this, call));
  return call.get();
}

absl::Status InferenceService::HandleGenerate(const std::shared_ptr<GenerateCall>& call,
                                              Admitted& admitted) {
  v1::GenerateRequest message;
  RETURN_IF_ERROR(ParseRequest(admitted.request, message));
  Request request = FromMessage(message);
  ASSIGN_OR_RETURN(request.adapter, front_end_.model().AdapterFor(message.model()));
  std::vector<TokenizedRequest> prompts(1);
  ASSIGN_OR_RETURN(prompts[0], admitted.admission.Prepare(*call, std::move(request)));
  // A Request takes about as much memory as the message that it was made from.
  return front_end_.Submit(call, *admitted.admission.engine, std::move(prompts),
                           message.SpaceUsedLong());
}

grpc::ServerUnaryReactor* InferenceService::Embed(grpc::CallbackServerContext* context,
                                                  const grpc::ByteBuffer* request,
                                                  grpc::ByteBuffer* response) {
  const auto call = std::make_shared<EmbedRpc>(
      front_end_, OriginOf("Embed", *context, connections_), *context, *response, writers_);
  AdmitCall(call, *context, *request, /*needs_queue=*/true,
            std::bind_front(&InferenceService::HandleEmbed, this, call));
  return call.get();
}

absl::Status InferenceService::HandleEmbed(const std::shared_ptr<GenerateCall>& call,
                                           Admitted& admitted) {
  v1::EmbedRequest message;
  RETURN_IF_ERROR(ParseRequest(admitted.request, message));
  Engine& engine = *admitted.admission.engine;
  Request common = {.cache_salt = message.cache_salt(),
                    .embedding = EmbeddingFields{.prompt_name = message.prompt_name()}};
  if (message.has_dimensions()) common.embedding->dimensions = message.dimensions();
  ASSIGN_OR_RETURN(common.adapter, front_end_.model().AdapterFor(message.model()));
  ASSIGN_OR_RETURN(std::vector<Input> inputs, InputsOf(message, engine.info()));
  std::vector<TokenizedRequest> prompts;
  for (Input& input : inputs) {
    Request request = common;
    request.input = std::move(input);
    absl::StatusOr<TokenizedRequest> tokenized =
        admitted.admission.Prepare(*call, std::move(request));
    RETURN_IF_ERROR(AboutInput(
        tokenized.status(), message.inputs().empty() ? "token_inputs" : "inputs", prompts.size()));
    prompts.push_back(*std::move(tokenized));
  }
  return front_end_.Submit(call, engine, std::move(prompts), message.SpaceUsedLong());
}

template <typename Message, typename Answer>
grpc::ServerUnaryReactor* InferenceService::StartUnary(const char* method,
                                                       grpc::CallbackServerContext& context,
                                                       const grpc::ByteBuffer& request,
                                                       grpc::ByteBuffer& response, Answer answer) {
  const auto call = std::make_shared<UnaryRpc>(front_end_, OriginOf(method, context, connections_),
                                               context, response);
  AdmitCall(call, context, request, /*needs_queue=*/false, [call, answer](Admitted& admitted) {
    Message message;
    RETURN_IF_ERROR(ParseRequest(admitted.request, message));
    ASSIGN_OR_RETURN(const auto result, answer(message, *admitted.admission.engine));
    call->Answer(result.SerializeAsString());
    return absl::OkStatus();
  });
  return call.get();
}

grpc::ServerUnaryReactor* InferenceService::Tokenize(grpc::CallbackServerContext* context,
                                                     const grpc::ByteBuffer* request,
                                                     grpc::ByteBuffer* response) {
  const auto answer = [](const v1::TokenizeRequest& message,
                         const Engine& engine) -> absl::StatusOr<v1::TokenizeResponse> {
    ASSIGN_OR_RETURN(const auto tokens, engine.Tokenize(FromMessage(message)));
    v1::TokenizeResponse result;
    result.mutable_token_ids()->Add(tokens.begin(), tokens.end());
    return result;
  };
  return StartUnary<v1::TokenizeRequest>("Tokenize", *context, *request, *response, answer);
}

grpc::ServerUnaryReactor* InferenceService::Detokenize(grpc::CallbackServerContext* context,
                                                       const grpc::ByteBuffer* request,
                                                       grpc::ByteBuffer* response) {
  const auto answer = [](const v1::DetokenizeRequest& message,
                         const Engine& engine) -> absl::StatusOr<v1::DetokenizeResponse> {
    v1::DetokenizeResponse result;
    ASSIGN_OR_RETURN(
        *result.mutable_text(),
        engine.Detokenize(std::span(message.token_ids().data(), message.token_ids().size())));
    return result;
  };
  return StartUnary<v1::DetokenizeRequest>("Detokenize", *context, *request, *response, answer);
}

grpc::ServerUnaryReactor* InferenceService::GetModel(grpc::CallbackServerContext* context,
                                                     const grpc::ByteBuffer* request,
                                                     grpc::ByteBuffer* response) {
  const auto answer = [this](const v1::GetModelRequest& /*message*/, const Engine& engine) {
    return absl::StatusOr<v1::GetModelResponse>(
        ToMessage(front_end_.model().name(), engine.info()));
  };
  return StartUnary<v1::GetModelRequest>("GetModel", *context, *request, *response, answer);
}

}  // namespace reprise
