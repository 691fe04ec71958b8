// The handlers of reprise.v1.InferenceService. Each admits its call on gRPC's thread, and leaves
// all slow work to the Intake.
#pragma once

#include "reprise/v1/inference.grpc.pb.h"
#include "server/access/authenticator.h"
#include "server/core/intake.h"
#include "server/core/metrics.h"
#include "server/core/served_model.h"
#include "server/core/worker_pool.h"
#include "server/grpc/call.h"

namespace reprise {

class GenerateCall;

// The handlers take bytes, and parse them on the intake's threads. If gRPC parsed them, it would
// answer a malformed request with UNIMPLEMENTED and no reason.
class InferenceService final : public v1::InferenceService::WithRawCallbackMethod_Generate<
                                   v1::InferenceService::WithRawCallbackMethod_Tokenize<
                                       v1::InferenceService::WithRawCallbackMethod_GetModel<
                                           v1::InferenceService::Service>>> {
 public:
  InferenceService(const ServedModel& model, const Authenticator& authenticator, OpenCalls& calls,
                   Metrics& metrics, Clock::duration max_queue_time)
      : model_(model),
        authenticator_(authenticator),
        calls_(calls),
        metrics_(metrics),
        intake_(max_queue_time, metrics.lane_loads()) {}

  Intake& intake() { return intake_; }

  grpc::ServerWriteReactor<grpc::ByteBuffer>* Generate(grpc::CallbackServerContext* context,
                                                       const grpc::ByteBuffer* request) override;
  grpc::ServerUnaryReactor* Tokenize(grpc::CallbackServerContext* context,
                                     const grpc::ByteBuffer* request,
                                     grpc::ByteBuffer* response) override;
  grpc::ServerUnaryReactor* GetModel(grpc::CallbackServerContext* context,
                                     const grpc::ByteBuffer* request,
                                     grpc::ByteBuffer* response) override;

 private:
  // What a handler gets for a call that has been admitted.
  struct Admitted {
    Engine* engine = nullptr;
    std::string cache_scope;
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
  // Submits the request to the engine. If its grammar needs more than `effort`, the request moves
  // on to the next compile lane instead. `bytes` is the memory that it holds while it waits there.
  absl::Status Submit(const std::shared_ptr<GenerateCall>& call, Engine& engine,
                      const std::shared_ptr<const TokenizedRequest>& request, size_t bytes,
                      CompileEffort effort);

  const ServedModel& model_;
  const Authenticator& authenticator_;
  OpenCalls& calls_;
  Metrics& metrics_;
  // These threads start gRPC's writes. They keep system calls off the engine's thread, and unlike
  // the intake's threads they are never busy with a long prompt.
  WorkerPool writers_{2};
  Intake intake_;
};

}  // namespace reprise
