#pragma once

#include "reprise/v1/inference.grpc.pb.h"
#include "server/metrics.h"
#include "server/rpc/worker_pool.h"
#include "server/served_model.h"

namespace reprise {

inline constexpr int kMaxRequestBytes = 8 << 20;

// The handlers take bytes and parse them on their own threads. Left to gRPC, a request that does
// not parse would be answered with UNIMPLEMENTED and no reason.
class InferenceService final : public v1::InferenceService::WithRawCallbackMethod_Generate<
                                   v1::InferenceService::WithRawCallbackMethod_Tokenize<
                                       v1::InferenceService::WithRawCallbackMethod_GetModel<
                                           v1::InferenceService::Service>>> {
 public:
  InferenceService(const ServedModel& model, Metrics& metrics) : model_(model), metrics_(metrics) {}

  grpc::ServerWriteReactor<grpc::ByteBuffer>* Generate(grpc::CallbackServerContext* context,
                                                       const grpc::ByteBuffer* request) override;
  grpc::ServerUnaryReactor* Tokenize(grpc::CallbackServerContext* context,
                                     const grpc::ByteBuffer* request,
                                     grpc::ByteBuffer* response) override;
  grpc::ServerUnaryReactor* GetModel(grpc::CallbackServerContext* context,
                                     const grpc::ByteBuffer* request,
                                     grpc::ByteBuffer* response) override;

 private:
  class Stream;

  // Runs `handler` on one of the readers.
  grpc::ServerUnaryReactor* Answer(grpc::CallbackServerContext* context,
                                   std::function<absl::Status()> handler);

  const ServedModel& model_;
  Metrics& metrics_;
  // Writers keep system calls off the engine's thread, and never queue behind a long prompt.
  WorkerPool writers_{2};
  // Readers parse and tokenise, which would stall gRPC's own threads.
  WorkerPool readers_{4};
};

}  // namespace reprise
