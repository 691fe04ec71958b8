// The front end's calls, carried by gRPC.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include <functional>
#include <string>

#include "engine/base/mutex.h"
#include "reprise/v1/inference.pb.h"
#include "server/core/front_end.h"
#include "server/core/generate_call.h"
#include "server/core/unary_call.h"
#include "server/core/worker_pool.h"

namespace reprise {

CallOrigin OriginOf(const char* method, const grpc::CallbackServerContext& context,
                    ConnectionTable& connections);

// A call's gRPC context, which gRPC destroys once the call is done.
class RpcContext {
 public:
  explicit RpcContext(grpc::CallbackServerContext& context) : context_(&context) {}

  // Sets the trailers for `status`, and returns the status to pass to gRPC's Finish.
  grpc::Status PrepareFinish(const absl::Status& status, const std::string& request_id);
  // Ends the call with ABORTED, unless it is done. The status has no trailers.
  void Abort(const absl::Status& why);
  // Call it from OnDone. Returns whether the client cancelled the call.
  bool Release();

 private:
  Mutex mutex_;
  grpc::CallbackServerContext* context_ ABSL_GUARDED_BY(mutex_);
};

class UnaryRpc final : public UnaryCall, public grpc::ServerUnaryReactor {
 public:
  UnaryRpc(FrontEnd& front_end, CallOrigin origin, grpc::CallbackServerContext& context,
           grpc::ByteBuffer& response);

 private:
  void Send(const absl::Status& status, std::string response) override;
  void Abort() override { context_.Abort(SlowReaderError()); }

  void OnCancel() override { Fail(absl::CancelledError()); }
  void OnDone() override { Close(context_.Release()); }

  RpcContext context_;
  grpc::ByteBuffer& response_;
};

class GenerateRpc final : public GenerateCall, public grpc::ServerWriteReactor<grpc::ByteBuffer> {
 public:
  GenerateRpc(FrontEnd& front_end, CallOrigin origin, grpc::CallbackServerContext& context,
              WorkerPool& writers);

 private:
  void Schedule(std::function<void()> job) override { writers_.Post(std::move(job)); }
  void Write(Event event) override;
  void SendStatus(const absl::Status& status) override;
  void Abort() override { context_.Abort(SlowReaderError()); }

  void OnWriteDone(bool ok) override;
  void OnCancel() override { OnClientGone(); }
  void OnDone() override { Close(context_.Release()); }

  RpcContext context_;
  WorkerPool& writers_;
  // The message that gRPC is writing. It needs no lock, because one write is under way at a time.
  grpc::ByteBuffer response_;
};

// Gathers the embeddings, and sends them as one message.
class EmbedRpc final : public GenerateCall, public grpc::ServerUnaryReactor {
 public:
  EmbedRpc(FrontEnd& front_end, CallOrigin origin, grpc::CallbackServerContext& context,
           grpc::ByteBuffer& response, WorkerPool& writers);

 private:
  void Schedule(std::function<void()> job) override { writers_.Post(std::move(job)); }
  void Write(Event event) override;
  void SendStatus(const absl::Status& status) override;
  void Abort() override { context_.Abort(SlowReaderError()); }

  void OnCancel() override { OnClientGone(); }
  void OnDone() override { Close(context_.Release()); }

  RpcContext context_;
  grpc::ByteBuffer& response_;
  WorkerPool& writers_;
  v1::EmbedResponse gathered_;  // It needs no lock, because one write is under way at a time.
};

}  // namespace reprise
