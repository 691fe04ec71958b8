// gRPC server reflection, from which clients such as grpcurl learn the API.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "grpc/reflection/v1alpha/reflection.grpc.pb.h"
#include "server/access/authenticator.h"

namespace reprise {

// gRPC's own implementation is not used because it cannot require a key, and gives each client a
// thread. The handler takes bytes, because a request may still be compressed.
class ReflectionService final : public grpc::reflection::v1alpha::ServerReflection::
                                    WithRawCallbackMethod_ServerReflectionInfo<
                                        grpc::reflection::v1alpha::ServerReflection::Service> {
 public:
  using Request = grpc::reflection::v1alpha::ServerReflectionRequest;
  using Response = grpc::reflection::v1alpha::ServerReflectionResponse;

  // Lists `services`, which are full names, and then the reflection service itself.
  ReflectionService(const Authenticator& authenticator, std::vector<std::string> services);

  grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>* ServerReflectionInfo(
      grpc::CallbackServerContext* context) override;

 private:
  class Call;

  Response Answer(const Request& request) const;

  const Authenticator& authenticator_;
  std::vector<std::string> services_;
};

}  // namespace reprise
