// The standard gRPC health service, grpc.health.v1.
#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "engine/base/mutex.h"
#include "grpc/health/v1/health.grpc.pb.h"
#include "server/core/served_model.h"

namespace reprise {

// Reports readiness under the empty name and the inference service's name, and the engine's health
// under "liveness". gRPC's own implementation is not used because it starts as SERVING, before
// anything can tell it that the model is still loading. The handlers take bytes, because a request
// may still be compressed.
class HealthService final : public grpc::health::v1::Health::WithRawCallbackMethod_Check<
                                grpc::health::v1::Health::WithRawCallbackMethod_Watch<
                                    grpc::health::v1::Health::Service>> {
 public:
  using Request = grpc::health::v1::HealthCheckRequest;
  using Response = grpc::health::v1::HealthCheckResponse;

  explicit HealthService(const ServedModel& model) : model_(model) {}

  grpc::ServerUnaryReactor* Check(grpc::CallbackServerContext* context,
                                  const grpc::ByteBuffer* request,
                                  grpc::ByteBuffer* response) override;
  grpc::ServerWriteReactor<grpc::ByteBuffer>* Watch(grpc::CallbackServerContext* context,
                                                    const grpc::ByteBuffer* request) override;

  // Sends each watcher its status, if that has changed.
  void Publish();
  // Ends each watch, after its last status.
  void EndWatches();

 private:
  class Watcher;

  Response::ServingStatus StatusOf(const std::string& service) const;
  std::vector<std::shared_ptr<Watcher>> Watchers();

  const ServedModel& model_;
  Mutex mutex_;
  std::set<std::shared_ptr<Watcher>> watchers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace reprise
