#pragma once

#include "reprise/v1/inference.grpc.pb.h"
#include "server/access/api_keys.h"
#include "server/metrics.h"
#include "server/rpc/call.h"
#include "server/rpc/intake.h"
#include "server/rpc/worker_pool.h"
#include "server/served_model.h"

namespace reprise {

// The handlers take bytes and parse them on their own threads. Left to gRPC, a request that does
// not parse would be answered with UNIMPLEMENTED and no reason.
class InferenceService final : public v1::InferenceService::WithRawCallbackMethod_Generate<
                                   v1::InferenceService::WithRawCallbackMethod_Tokenize<
                                       v1::InferenceService::WithRawCallbackMethod_GetModel<
                                           v1::InferenceService::Service>>> {
 public:
  InferenceService(const ServedModel& model, const ApiKeys& keys, OpenCalls& calls,
                   Metrics& metrics)
      : model_(model), keys_(keys), calls_(calls), metrics_(metrics) {}

  grpc::ServerWriteReactor<grpc::ByteBuffer>* Generate(grpc::CallbackServerContext* context,
                                                       const grpc::ByteBuffer* request) override;
  grpc::ServerUnaryReactor* Tokenize(grpc::CallbackServerContext* context,
                                     const grpc::ByteBuffer* request,
                                     grpc::ByteBuffer* response) override;
  grpc::ServerUnaryReactor* GetModel(grpc::CallbackServerContext* context,
                                     const grpc::ByteBuffer* request,
                                     grpc::ByteBuffer* response) override;

 private:
  // Runs on the intake's threads. An error ends the call.
  using Handler = std::function<absl::Status(Engine& engine, grpc::ByteBuffer& request)>;

  // Refuses the call at once, or accepts it and passes it to `handler`.
  void Open(const std::shared_ptr<ServerCall>& call, const grpc::CallbackServerContext& context,
            const grpc::ByteBuffer& request, bool needs_queue, Handler handler);

  const ServedModel& model_;
  const ApiKeys& keys_;
  OpenCalls& calls_;
  Metrics& metrics_;
  // Writers keep system calls off the engine's thread, and never queue behind a long prompt.
  WorkerPool writers_{2};
  Intake intake_;
};

}  // namespace reprise
