// The handlers of reprise.v1.InferenceService. Each admits its call on gRPC's thread, and leaves
// all slow work to the Intake.
#pragma once

#include "reprise/v1/inference.grpc.pb.h"
#include "server/core/front_end.h"
#include "server/core/worker_pool.h"

namespace reprise {

// The handlers take bytes, and parse them on the intake's threads. If gRPC parsed them, it would
// answer a malformed request with UNIMPLEMENTED and no reason.
using RawInferenceService = v1::InferenceService::WithRawCallbackMethod_Generate<
    v1::InferenceService::WithRawCallbackMethod_Embed<
        v1::InferenceService::WithRawCallbackMethod_Tokenize<
            v1::InferenceService::WithRawCallbackMethod_Detokenize<
                v1::InferenceService::WithRawCallbackMethod_GetModel<
                    v1::InferenceService::Service>>>>>;

class InferenceService final : public RawInferenceService {
 public:
  // `connections` is the table of the port that the calls come to.
  InferenceService(FrontEnd& front_end, ConnectionTable& connections)
      : front_end_(front_end), connections_(connections) {}

  grpc::ServerWriteReactor<grpc::ByteBuffer>* Generate(grpc::CallbackServerContext* context,
                                                       const grpc::ByteBuffer* request) override;
  grpc::ServerUnaryReactor* Embed(grpc::CallbackServerContext* context,
                                  const grpc::ByteBuffer* request,
                                  grpc::ByteBuffer* response) override;
  grpc::ServerUnaryReactor* Tokenize(grpc::CallbackServerContext* context,
                                     const grpc::ByteBuffer* request,
                                     grpc::ByteBuffer* response) override;
  grpc::ServerUnaryReactor* Detokenize(grpc::CallbackServerContext* context,
                                       const grpc::ByteBuffer* request,
                                       grpc::ByteBuffer* response) override;
  grpc::ServerUnaryReactor* GetModel(grpc::CallbackServerContext* context,
                                     const grpc::ByteBuffer* request,
                                     grpc::ByteBuffer* response) override;

 private:
  // What a handler gets for a call that has been admitted.
  struct Admitted {
    Admission admission;
    grpc::ByteBuffer request;
  };
  // Runs on the intake's threads. An error ends the call.
  using Handler = std::function<absl::Status(Admitted& admitted)>;

  // Refuses the call at once, or admits it and queues `handler`. With `needs_queue`, a full
  // admission queue in the engine is also a reason to refuse.
  void AdmitCall(const std::shared_ptr<ServerCall>& call,
                 const grpc::CallbackServerContext& context, const grpc::ByteBuffer& request,
                 bool needs_queue, const Handler& handler);
  // Posts `handler` to the lane for the request's size. A compressed request is inflated first.
  absl::Status PostToLane(const std::shared_ptr<ServerCall>& call,
                          const std::shared_ptr<Admitted>& admitted, const Handler& handler);
  absl::Status HandleGenerate(const std::shared_ptr<GenerateCall>& call, Admitted& admitted);
  absl::Status HandleEmbed(const std::shared_ptr<GenerateCall>& call, Admitted& admitted);
  // Starts a call whose response is `answer(message, engine)`, a StatusOr of a protobuf message.
  template <typename Message, typename Answer>
  grpc::ServerUnaryReactor* StartUnary(const char* method, grpc::CallbackServerContext& context,
                                       const grpc::ByteBuffer& request, grpc::ByteBuffer& response,
                                       Answer answer);

  FrontEnd& front_end_;
  ConnectionTable& connections_;
  // These threads start gRPC's writes. They keep system calls off the engine's thread, and unlike
  // the intake's threads they are never busy with a long prompt.
  WorkerPool writers_{2};
};

}  // namespace reprise
