#include "server/grpc/calls.h"

#include <grpc/grpc.h>

#include <chrono>
#include <utility>

#include "engine/base/status.h"
#include "server/grpc/messages.h"
#include "server/grpc/status.h"
#include "server/grpc/wire.h"

namespace reprise {
namespace {

// Converts gRPC's name for a peer to ConnectionTable's. gRPC writes "ipv4:192.0.2.1:4000", or
// "ipv6:%5Bfe80::1%252%5D:4000" with the brackets and the zone escaped.
std::string PlainPeer(const std::string& uri) {
  const size_t escape = uri.find("%5B");
  if (escape == uri.npos) return uri.substr(uri.find(':') + 1);
  const size_t host = escape + 3;
  return Cat("[", uri.substr(host, uri.find('%', host) - host), "]", uri.substr(uri.rfind(':')));
}

Clock::time_point DeadlineOf(const grpc::CallbackServerContext& context) {
  const auto left = context.deadline() - std::chrono::system_clock::now();
  return left < std::chrono::years(1) ? Clock::now() + left : Clock::time_point::max();
}

}  // namespace

CallOrigin OriginOf(const char* method, const grpc::CallbackServerContext& context,
                    ConnectionTable& connections) {
  const std::string peer = context.peer();
  return {.method = method,
          .request_id = RequestIdFrom(HeaderOf(context, kRequestIdHeader)),
          .peer = peer,
          .connections = &connections,
          .address = PlainPeer(peer)};
}

grpc::Status RpcContext::PrepareFinish(const absl::Status& status, const std::string& request_id) {
  const MutexLock lock(mutex_);
  context_->AddTrailingMetadata(kRequestIdHeader, request_id);
  return ToGrpc(status, *context_);
}

void RpcContext::Abort(const absl::Status& why) {
  grpc_call* call = nullptr;
  {
    const MutexLock lock(mutex_);
    if (context_ == nullptr) return;
    call = context_->c_call();
    grpc_call_ref(call);
  }
  // gRPC may run the call's callbacks inside the cancel, so the lock must not be held. The
  // reference keeps the call alive meanwhile.
  grpc_call_cancel_with_status(call, GRPC_STATUS_ABORTED, Cat(why.message()).c_str(), nullptr);
  grpc_call_unref(call);
}

bool RpcContext::Release() {
  const MutexLock lock(mutex_);
  return std::exchange(context_, nullptr)->IsCancelled();
}

UnaryRpc::UnaryRpc(FrontEnd& front_end, CallOrigin origin, grpc::CallbackServerContext& context,
                   grpc::ByteBuffer& response)
    : UnaryCall(front_end.calls(), std::move(origin)), context_(context), response_(response) {}

void UnaryRpc::Send(const absl::Status& status, std::string response) {
  if (status.ok()) {
    const grpc::Slice slice(response);
    response_ = grpc::ByteBuffer(&slice, 1);
  }
  Finish(context_.PrepareFinish(status, origin().request_id));
}

GenerateRpc::GenerateRpc(FrontEnd& front_end, CallOrigin origin,
                         grpc::CallbackServerContext& context, WorkerPool& writers)
    : GenerateCall(front_end.calls(), std::move(origin), front_end.metrics(), DeadlineOf(context)),
      context_(context),
      writers_(writers) {}

void GenerateRpc::Write(Event event) {
  v1::GenerateResponse message = ToMessage(event);
  if (event.end) *message.mutable_finish() = ToMessage(**event.end);
  response_ = Serialize(message);
  NoteWrite(response_.Length());
  StartWrite(&response_);
}

void GenerateRpc::OnWriteDone(bool ok) {
  response_.Clear();
  OnWritten(ok);
}

void GenerateRpc::SendStatus(const absl::Status& status) {
  Finish(context_.PrepareFinish(status, origin().request_id));
}

EmbedRpc::EmbedRpc(FrontEnd& front_end, CallOrigin origin, grpc::CallbackServerContext& context,
                   grpc::ByteBuffer& response, WorkerPool& writers)
    : GenerateCall(front_end.calls(), std::move(origin), front_end.metrics(), DeadlineOf(context)),
      context_(context),
      response_(response),
      writers_(writers) {}

void EmbedRpc::Write(Event event) {
  const reprise::Finish& finish = event.end.value().value();
  while (gathered_.embeddings_size() <= event.index) gathered_.add_embeddings();
  gathered_.mutable_embeddings(event.index)
      ->mutable_values()
      ->Add(event.embedding.begin(), event.embedding.end());
  gathered_.set_prompt_tokens(gathered_.prompt_tokens() + finish.prompt_tokens);
  gathered_.set_fingerprint(finish.fingerprint);
  Schedule([this, self = shared_from_this()] { OnWritten(true); });
}

void EmbedRpc::SendStatus(const absl::Status& status) {
  const v1::EmbedResponse gathered = std::exchange(gathered_, {});
  if (status.ok()) {
    response_ = Serialize(gathered);
    NoteWrite(response_.Length());
  }
  Finish(context_.PrepareFinish(status, origin().request_id));
}

}  // namespace reprise
