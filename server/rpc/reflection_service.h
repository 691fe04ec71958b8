#pragma once

#include <string>
#include <utility>
#include <vector>

#include "grpc/reflection/v1alpha/reflection.grpc.pb.h"
#include "server/access/api_keys.h"

namespace reprise {

// What grpcurl learns the API from. gRPC's own implementation cannot ask for a key, and gives each
// client a thread.
class ReflectionService final
    : public grpc::reflection::v1alpha::ServerReflection::CallbackService {
 public:
  using Request = grpc::reflection::v1alpha::ServerReflectionRequest;
  using Response = grpc::reflection::v1alpha::ServerReflectionResponse;

  // It lists itself after `services`.
  ReflectionService(const ApiKeys& keys, std::vector<std::string> services);

  grpc::ServerBidiReactor<Request, Response>* ServerReflectionInfo(
      grpc::CallbackServerContext* context) override;

 private:
  class Dialogue;

  Response Answer(const Request& request) const;

  const ApiKeys& keys_;
  std::vector<std::string> services_;
};

}  // namespace reprise
