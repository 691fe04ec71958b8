#include "server/rpc/wire.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <cstdint>
#include <string>

#include "engine/base/status.h"
#include "server/rpc/messages.h"

namespace reprise {
namespace {

namespace pb = google::protobuf;

// Two bytes on the wire can make an empty entry that takes a hundred in memory, so these lists are
// counted before they are parsed.
absl::Status CheckEntries(const grpc::Slice& bytes, const pb::FieldDescriptor* field, int limit) {
  using Wire = pb::internal::WireFormatLite;
  if (field == nullptr) return absl::OkStatus();
  pb::io::CodedInputStream input(bytes.begin(), static_cast<int>(bytes.size()));
  int count = 0;
  for (uint32_t tag = input.ReadTag(); Wire::SkipField(&input, tag); tag = input.ReadTag()) {
    count += Wire::GetTagFieldNumber(tag) == field->number();
  }
  if (count <= limit) return absl::OkStatus();
  return Error(ErrorReason::kBadRequest,
               Cat(field->name(), " has ", count, " entries; the limit is ", limit));
}

}  // namespace

absl::Status CheckRequestSize(const grpc::ByteBuffer& bytes) {
  if (!bytes.Valid()) return Error(ErrorReason::kBadRequest, "the call has no request");
  if (bytes.Length() <= kMaxRequestBytes) return absl::OkStatus();
  return Error(ErrorReason::kBadRequest,
               Cat("the request has ", bytes.Length(), " bytes; the limit is ", kMaxRequestBytes));
}

absl::Status ParseRequest(grpc::ByteBuffer& bytes, pb::Message& message) {
  grpc::Slice whole;
  const bool readable = bytes.DumpToSingleSlice(&whole).ok();
  bytes.Clear();
  const pb::Descriptor& type = *message.GetDescriptor();
  RETURN_IF_ERROR(CheckEntries(whole, type.FindFieldByName("messages"), kMaxMessages));
  RETURN_IF_ERROR(CheckEntries(whole, type.FindFieldByName("stop"), kMaxStops));
  if (!readable || !message.ParseFromArray(whole.begin(), static_cast<int>(whole.size()))) {
    return Error(ErrorReason::kBadRequest, Cat("the request is not a valid ", type.full_name(),
                                               "; check that every string is UTF-8"));
  }
  return RefuseUnknownFields(message);
}

grpc::ByteBuffer Serialize(const pb::Message& message) {
  const grpc::Slice slice(message.SerializeAsString());
  return {&slice, 1};
}

}  // namespace reprise
