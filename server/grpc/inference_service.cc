#include "server/grpc/inference_service.h"

#include <atomic>
#include <memory>
#include <utility>

#include "engine/base/status.h"
#include "server/grpc/generate_call.h"
#include "server/grpc/messages.h"
#include "server/grpc/status.h"
#include "server/grpc/tls.h"
#include "server/grpc/wire.h"

namespace reprise {
namespace {

// A call with a single response. Whichever of Answer and Fail comes first ends it.
class UnaryCall final : public ServerCall, public grpc::ServerUnaryReactor {
 public:
  UnaryCall(OpenCalls& calls, grpc::CallbackServerContext& context, const char* method,
            grpc::ByteBuffer& response)
      : ServerCall(calls, context, method), response_(response) {}

  absl::Status CheckWanted() const override {
    return ended_ ? absl::CancelledError() : absl::OkStatus();
  }

  void Fail(const absl::Status& why) override {
    if (!ended_.exchange(true)) End(why);
  }

  void Answer(const google::protobuf::Message& message) {
    if (ended_.exchange(true)) return;
    response_ = Serialize(message);
    {
      const MutexLock lock(mutex_);
      writing_ = {Clock::now(), response_.Length()};
    }
    End(absl::OkStatus());
  }

 private:
  void End(const absl::Status& status) {
    RecordEnd(status);
    Finish(PrepareFinish(status));
  }

  void OnCancel() override { Fail(absl::CancelledError()); }
  void OnDone() override { Close(); }

  grpc::ByteBuffer& response_;
  std::atomic<bool> ended_ = false;
};

}  // namespace

void InferenceService::AdmitCall(const std::shared_ptr<ServerCall>& call,
                                 const grpc::CallbackServerContext& context,
                                 const grpc::ByteBuffer& request, bool needs_queue,
                                 const Handler& handler) {
  calls_.Add(call);  // Before admission, so that a drain cannot miss the call.
  const auto admitted = std::make_shared<Admitted>();
  // Take the bytes from gRPC, which would otherwise keep them until the call ends.
  admitted->request.Swap(const_cast<grpc::ByteBuffer*>(&request));
  // The request is missing if a cancel overtook it, but gRPC reports that cancel only later.
  if (!admitted->request.Valid()) call->DeferRecordingUntilClosed();
  const auto accept = [&] {
    ASSIGN_OR_RETURN(admitted->cache_scope, authenticator_.Admit(HeaderOf(context, kKeyHeader),
                                                                 ClientCertificateOf(context)));
    ASSIGN_OR_RETURN(admitted->engine, model_.Admit());
    RETURN_IF_ERROR(CheckRequestSize(admitted->request));
    if (needs_queue) RETURN_IF_ERROR(admitted->engine->CheckAdmission());
    return PostToLane(call, admitted, handler);
  };
  if (const absl::Status refusal = accept(); !refusal.ok()) call->Fail(refusal);
}

absl::Status InferenceService::PostToLane(const std::shared_ptr<ServerCall>& call,
                                          const std::shared_ptr<Admitted>& admitted,
                                          const Handler& handler) {
  const size_t bytes = admitted->request.Length();
  if (!IsCompressed(admitted->request)) {
    return intake_.Post(LaneForSize(bytes), call, bytes, [=] { return handler(*admitted); });
  }
  return intake_.Post(Lane::kCompressed, call, bytes, [=, this] {
    RETURN_IF_ERROR(Inflate(admitted->request, kMaxRequestBytes));
    return PostToLane(call, admitted, handler);
  });
}

grpc::ServerWriteReactor<grpc::ByteBuffer>* InferenceService::Generate(
    grpc::CallbackServerContext* context, const grpc::ByteBuffer* request) {
  const auto call = std::make_shared<GenerateCall>(calls_, *context, writers_, metrics_);
  AdmitCall(call, *context, *request, /*needs_queue=*/true,
            std::bind_front(&InferenceService::HandleGenerate, this, call));
  return call.get();
}

absl::Status InferenceService::HandleGenerate(const std::shared_ptr<GenerateCall>& call,
                                              Admitted& admitted) {
  v1::GenerateRequest message;
  RETURN_IF_ERROR(ParseRequest(admitted.request, message));
  if (!message.model().empty() && message.model() != model_.name()) {
    return Error(ErrorReason::kUnknownModel,
                 Cat("this server has the model ", model_.name(), ", not ", message.model()));
  }
  Request request = FromMessage(message);
  request.cache_scope = admitted.cache_scope;
  request.arrival = call->arrival();
  request.deadline = call->deadline();
  ASSIGN_OR_RETURN(TokenizedRequest tokenized, admitted.engine->Prepare(std::move(request)));
  // A Request takes about as much memory as the message that it was made from.
  const size_t bytes = message.SpaceUsedLong() + sizeof(int32_t) * tokenized.prompt.tokens.size();
  return Submit(call, *admitted.engine, std::make_shared<TokenizedRequest>(std::move(tokenized)),
                bytes, CompileEffort::kNone);
}

absl::Status InferenceService::Submit(const std::shared_ptr<GenerateCall>& call, Engine& engine,
                                      const std::shared_ptr<const TokenizedRequest>& request,
                                      size_t bytes, CompileEffort effort) {
  RETURN_IF_ERROR(
      engine.CheckAdmission());  // Do not compile for a queue that has filled meanwhile.
  ASSIGN_OR_RETURN(const bool submitted, call->Submit(engine, *request, effort));
  if (submitted) return absl::OkStatus();
  const bool is_first_try = effort == CompileEffort::kNone;
  const Lane lane = is_first_try ? Lane::kBriefCompile : Lane::kFullCompile;
  const CompileEffort more_effort = is_first_try ? CompileEffort::kBrief : CompileEffort::kFull;
  return intake_.Post(lane, call, bytes, [=, this, &engine] {
    return Submit(call, engine, request, bytes, more_effort);
  });
}

grpc::ServerUnaryReactor* InferenceService::Tokenize(grpc::CallbackServerContext* context,
                                                     const grpc::ByteBuffer* request,
                                                     grpc::ByteBuffer* response) {
  const auto call = std::make_shared<UnaryCall>(calls_, *context, "Tokenize", *response);
  AdmitCall(call, *context, *request, /*needs_queue=*/false, [call](Admitted& admitted) {
    v1::TokenizeRequest message;
    RETURN_IF_ERROR(ParseRequest(admitted.request, message));
    ASSIGN_OR_RETURN(const auto tokens, admitted.engine->Tokenize(FromMessage(message)));
    v1::TokenizeResponse answer;
    answer.mutable_token_ids()->Add(tokens.begin(), tokens.end());
    call->Answer(answer);
    return absl::OkStatus();
  });
  return call.get();
}

grpc::ServerUnaryReactor* InferenceService::GetModel(grpc::CallbackServerContext* context,
                                                     const grpc::ByteBuffer* request,
                                                     grpc::ByteBuffer* response) {
  const auto call = std::make_shared<UnaryCall>(calls_, *context, "GetModel", *response);
  AdmitCall(call, *context, *request, /*needs_queue=*/false, [this, call](Admitted& admitted) {
    v1::GetModelRequest message;
    RETURN_IF_ERROR(ParseRequest(admitted.request, message));
    call->Answer(ToMessage(model_.name(), admitted.engine->info()));
    return absl::OkStatus();
  });
  return call.get();
}

}  // namespace reprise
