#include "server/grpc/reflection_service.h"

#include <google/protobuf/descriptor.pb.h>

#include "server/grpc/status.h"
#include "server/grpc/wire.h"

namespace reprise {
namespace {

namespace pb = google::protobuf;
namespace reflection = grpc::reflection::v1alpha;

// Adds `file`, and then all that it imports.
void AddFile(const pb::FileDescriptor& file, reflection::FileDescriptorResponse& files) {
  pb::FileDescriptorProto description;
  file.CopyTo(&description);
  files.add_file_descriptor_proto(description.SerializeAsString());
  for (int i = 0; i < file.dependency_count(); ++i) AddFile(*file.dependency(i), files);
}

}  // namespace

// One reflection stream, which alternates between reading a request and writing its response.
class ReflectionService::Call final
    : public grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer> {
 public:
  Call(const ReflectionService& service, grpc::CallbackServerContext& context)
      : service_(service), context_(context) {
    const absl::Status key =
        service.authenticator_.Admit(HeaderOf(context, kKeyHeader), "").status();
    if (key.ok()) {
      StartRead(&request_);
    } else {
      Finish(ToGrpc(key, context));
    }
  }

 private:
  void OnReadDone(bool ok) override {
    if (!ok) return Finish(grpc::Status::OK);
    Request parsed;
    const absl::Status status = ParseSmallRequest(request_, parsed);
    if (!status.ok()) return Finish(ToGrpc(status, context_));
    response_ = Serialize(service_.Answer(parsed));
    StartWrite(&response_);
  }
  void OnWriteDone(bool ok) override {
    return ok ? StartRead(&request_) : Finish(grpc::Status::CANCELLED);
  }
  void OnDone() override { delete this; }

  const ReflectionService& service_;
  grpc::CallbackServerContext& context_;
  grpc::ByteBuffer request_;
  grpc::ByteBuffer response_;
};

ReflectionService::ReflectionService(const Authenticator& authenticator,
                                     std::vector<std::string> services)
    : authenticator_(authenticator), services_(std::move(services)) {
  services_.emplace_back(reflection::ServerReflection::service_full_name());
}

grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>*
ReflectionService::ServerReflectionInfo(grpc::CallbackServerContext* context) {
  return new Call(*this, *context);
}

// No message of these services has extensions.
ReflectionService::Response ReflectionService::Answer(const Request& request) const {
  const pb::DescriptorPool& pool = *pb::DescriptorPool::generated_pool();
  Response response;
  response.set_valid_host(request.host());
  *response.mutable_original_request() = request;
  const pb::FileDescriptor* file =
      request.has_file_by_filename()
          ? pool.FindFileByName(request.file_by_filename())
          : pool.FindFileContainingSymbol(request.file_containing_symbol());
  if (file != nullptr) {
    AddFile(*file, *response.mutable_file_descriptor_response());
  } else if (request.has_list_services()) {
    for (const std::string& name : services_) {
      response.mutable_list_services_response()->add_service()->set_name(name);
    }
  } else if (pool.FindMessageTypeByName(request.all_extension_numbers_of_type()) != nullptr) {
    response.mutable_all_extension_numbers_response()->set_base_type_name(
        request.all_extension_numbers_of_type());
  } else {
    response.mutable_error_response()->set_error_code(grpc::StatusCode::NOT_FOUND);
    response.mutable_error_response()->set_error_message("no such file, symbol or extension");
  }
  return response;
}

}  // namespace reprise
