#include "server/rpc/inference_service.h"

#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "engine/base/status.h"
#include "server/rpc/messages.h"
#include "server/rpc/outbox.h"
#include "server/rpc/status.h"

namespace reprise {
namespace {

// A client gives up at its own deadline, a little before the server's copy of it.
constexpr std::chrono::milliseconds kDeadlineSlack{50};

template <typename Message>
absl::StatusOr<Message> Parse(grpc::ByteBuffer bytes) {
  if (!bytes.Valid()) return Error(ErrorReason::kBadRequest, "the call has no request");
  if (bytes.Length() > kMaxRequestBytes) {
    return Error(ErrorReason::kBadRequest, Cat("the request has ", bytes.Length(),
                                               " bytes; the limit is ", kMaxRequestBytes));
  }
  Message message;
  if (!grpc::SerializationTraits<Message>::Deserialize(&bytes, &message).ok()) {
    return Error(ErrorReason::kBadRequest, Cat("the request is not a valid ", message.GetTypeName(),
                                               "; check that every string is UTF-8"));
  }
  RETURN_IF_ERROR(RefuseUnknownFields(message));
  return message;
}

grpc::ByteBuffer Serialize(const google::protobuf::Message& message) {
  const grpc::Slice slice(message.SerializeAsString());
  return {&slice, 1};
}

Clock::time_point DeadlineOf(const grpc::CallbackServerContext& context) {
  const auto left = context.deadline() - std::chrono::system_clock::now();
  return left < std::chrono::years(1) ? Clock::now() + left : Clock::time_point::max();
}

}  // namespace

// One Generate call. Whatever happens to it, a final event reaches the outbox, from the engine or
// from a refusal, and the call is finished when that event comes out.
class InferenceService::Stream final : public grpc::ServerWriteReactor<grpc::ByteBuffer> {
 public:
  static Stream* Start(InferenceService& service, grpc::CallbackServerContext& context,
                       const grpc::ByteBuffer& request) {
    const auto stream = std::make_shared<Stream>(service, context);
    stream->self_ = stream;
    service.readers_.Post([stream, request] {
      if (absl::Status refusal = stream->Submit(request); !refusal.ok()) {
        stream->Receive({.end = std::move(refusal)});
      }
    });
    return stream.get();
  }

  Stream(InferenceService& service, grpc::CallbackServerContext& context)
      : service_(service), context_(context), deadline_(DeadlineOf(context)) {}

 private:
  absl::Status Submit(const grpc::ByteBuffer& bytes) {
    const ServedModel& model = service_.model_;
    if (context_.IsCancelled()) return Abandonment();
    ASSIGN_OR_RETURN(Engine* const engine, model.Admit());
    ASSIGN_OR_RETURN(const auto message, Parse<v1::GenerateRequest>(bytes));
    if (!message.model().empty() && message.model() != model.name()) {
      return Error(ErrorReason::kUnknownModel,
                   Cat("this server has the model ", model.name(), ", not ", message.model()));
    }
    Request request = FromMessage(message);
    request.arrival = arrival_;
    request.deadline = deadline_;
    const auto sink = [self = self_](Event event) { self->Receive(std::move(event)); };
    ASSIGN_OR_RETURN(const RequestId id, engine->Generate(request, sink));
    std::unique_lock lock(mutex_);
    id_ = id;
    if (abandoned_) {
      lock.unlock();
      engine->Cancel(id);
    }
    return absl::OkStatus();
  }

  void Receive(Event event) {
    const std::lock_guard lock(mutex_);
    outbox_.Push(std::move(event));
    if (!std::exchange(sending_, true)) service_.writers_.Post([self = self_] { self->Send(); });
  }

  // Starts the next write, or finishes the call, or stops sending until there is more.
  void Send() {
    if (written_finish_) return End(absl::OkStatus());
    std::unique_lock lock(mutex_);
    std::optional<Event> event = outbox_.Pop();
    while (abandoned_ && event && !event->end) event = outbox_.Pop();
    sending_ = event.has_value();
    const bool abandoned = abandoned_;
    lock.unlock();
    if (!event) return;
    if (abandoned) return End(Abandonment());
    if (event->end && !event->end->ok()) return End(event->end->status());
    Write(*event);
  }

  void Write(const Event& event) {
    v1::GenerateResponse message = ToMessage(event);
    if (event.end) {
      const std::string& fingerprint = service_.model_.engine()->info().fingerprint;
      *message.mutable_finish() = ToMessage(**event.end, fingerprint);
      written_finish_ = true;
    }
    response_ = Serialize(message);
    StartWrite(&response_);
  }

  void End(const absl::Status& status) {
    service_.metrics_.CountRequest(status.code());
    Finish(ToGrpc(status, context_));
  }

  absl::Status Abandonment() const {
    return Clock::now() + kDeadlineSlack >= deadline_
               ? absl::DeadlineExceededError("the deadline has passed")
               : absl::CancelledError("the client has gone");
  }

  void OnWriteDone(bool ok) override {
    if (!ok && written_finish_) return End(Abandonment());
    if (!ok) OnCancel();
    Send();
  }

  void OnCancel() override {
    std::unique_lock lock(mutex_);
    abandoned_ = true;
    const std::optional<RequestId> id = id_;
    lock.unlock();
    if (id) service_.model_.engine()->Cancel(*id);
  }

  void OnDone() override {
    std::shared_ptr<Stream> last;
    const std::lock_guard lock(mutex_);
    last.swap(self_);
  }

  InferenceService& service_;
  grpc::CallbackServerContext& context_;  // Valid until the call is finished.
  const Clock::time_point arrival_ = Clock::now();
  const Clock::time_point deadline_;
  std::shared_ptr<Stream> self_;  // gRPC's share, until OnDone.

  std::mutex mutex_;  // Guards the next four.
  Outbox outbox_;
  std::optional<RequestId> id_;
  bool abandoned_ = false;
  bool sending_ = false;  // Whether a Send or a write is under way.

  // These belong to whoever is sending.
  grpc::ByteBuffer response_;
  bool written_finish_ = false;
};

grpc::ServerWriteReactor<grpc::ByteBuffer>* InferenceService::Generate(
    grpc::CallbackServerContext* context, const grpc::ByteBuffer* request) {
  return Stream::Start(*this, *context, *request);
}

grpc::ServerUnaryReactor* InferenceService::Tokenize(grpc::CallbackServerContext* context,
                                                     const grpc::ByteBuffer* request,
                                                     grpc::ByteBuffer* response) {
  return Answer(context, [this, request, response] {
    ASSIGN_OR_RETURN(const Engine* engine, model_.Admit());
    ASSIGN_OR_RETURN(const auto message, Parse<v1::TokenizeRequest>(*request));
    ASSIGN_OR_RETURN(const auto tokens, engine->Tokenize(FromMessage(message)));
    v1::TokenizeResponse answer;
    answer.mutable_token_ids()->Add(tokens.begin(), tokens.end());
    *response = Serialize(answer);
    return absl::OkStatus();
  });
}

grpc::ServerUnaryReactor* InferenceService::GetModel(grpc::CallbackServerContext* context,
                                                     const grpc::ByteBuffer* request,
                                                     grpc::ByteBuffer* response) {
  return Answer(context, [this, request, response] {
    ASSIGN_OR_RETURN(const Engine* engine, model_.Admit());
    RETURN_IF_ERROR(Parse<v1::GetModelRequest>(*request).status());
    *response = Serialize(ToMessage(model_.name(), engine->info()));
    return absl::OkStatus();
  });
}

grpc::ServerUnaryReactor* InferenceService::Answer(grpc::CallbackServerContext* context,
                                                   std::function<absl::Status()> handler) {
  grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
  readers_.Post([context, reactor, handler = std::move(handler)] {
    reactor->Finish(ToGrpc(context->IsCancelled() ? absl::CancelledError() : handler(), *context));
  });
  return reactor;
}

}  // namespace reprise
