#include "server/grpc/wire.h"

#define ZLIB_CONST
#include <zlib.h>

#include <array>
#include <type_traits>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "engine/base/status.h"
#include "engine/errors.h"
#include "server/grpc/wire_check.h"

namespace reprise {
namespace {

namespace pb = google::protobuf;

constexpr size_t kMaxSmallRequestBytes = 4096;

absl::Status CheckSize(const grpc::ByteBuffer& bytes, size_t limit) {
  if (!bytes.Valid()) return Error(ErrorReason::kBadRequest, "the call has no request");
  if (bytes.Length() <= limit) return absl::OkStatus();
  return Error(ErrorReason::kBadRequest,
               Cat("the request has ", bytes.Length(), " bytes; the limit is ", limit));
}

// Empty if `bytes` is not valid.
grpc::Slice Flatten(const grpc::ByteBuffer& bytes) {
  grpc::Slice whole;
  return bytes.DumpToSingleSlice(&whole).ok() ? whole : grpc::Slice();
}

}  // namespace

// Only the C API's buffer records the compression. A ByteBuffer is a pointer to such a buffer, as
// gRPC itself asserts.
bool IsCompressed(const grpc::ByteBuffer& bytes) {
  static_assert(std::is_standard_layout_v<grpc::ByteBuffer> && sizeof(bytes) == sizeof(void*));
  const grpc_byte_buffer* buffer = *reinterpret_cast<grpc_byte_buffer* const*>(&bytes);
  return bytes.Length() > 0 && buffer->data.raw.compression != GRPC_COMPRESS_NONE;
}

absl::Status CheckRequestSize(const grpc::ByteBuffer& bytes) {
  return CheckSize(bytes, kMaxRequestBytes);
}

absl::Status Inflate(grpc::ByteBuffer& bytes, size_t max_bytes) {
  constexpr int kEitherHeader = 32;  // Accepts gzip's header, or zlib's, which gRPC calls deflate.
  const grpc::Slice input = Flatten(bytes);
  z_stream stream = {.next_in = input.begin(), .avail_in = static_cast<uInt>(input.size())};
  int result = inflateInit2(&stream, MAX_WBITS + kEitherHeader);
  const absl::Cleanup end = [&stream] { inflateEnd(&stream); };
  std::vector<grpc::Slice> output;
  for (std::array<Bytef, 1 << 14> chunk{}; result == Z_OK;) {
    stream.next_out = chunk.data();
    stream.avail_out = chunk.size();
    result = inflate(&stream, Z_NO_FLUSH);
    if (stream.total_out > max_bytes) {
      return Error(ErrorReason::kBadRequest,
                   Cat("the request inflates to more than the limit of ", max_bytes, " bytes"));
    }
    output.emplace_back(chunk.data(), chunk.size() - stream.avail_out);
  }
  if (result != Z_STREAM_END || stream.avail_in > 0) {
    return Error(
        ErrorReason::kBadRequest,
        "the request is marked as compressed, but is not one whole gzip or deflate stream");
  }
  grpc::ByteBuffer(output.data(), output.size()).Swap(&bytes);
  return absl::OkStatus();
}

absl::Status ParseRequest(grpc::ByteBuffer& bytes, pb::Message& message) {
  grpc::Slice whole;
  const bool readable = bytes.DumpToSingleSlice(&whole).ok();
  bytes.Clear();
  const pb::Descriptor& type = *message.GetDescriptor();
  RETURN_IF_ERROR(CheckWire({whole.begin(), whole.size()}, type));
  if (!readable || !message.ParseFromArray(whole.begin(), static_cast<int>(whole.size()))) {
    return MalformedError(type);
  }
  return absl::OkStatus();
}

absl::Status ParseSmallRequest(const grpc::ByteBuffer& bytes, pb::Message& message) {
  RETURN_IF_ERROR(CheckSize(bytes, kMaxSmallRequestBytes));
  grpc::ByteBuffer plain = bytes;
  if (IsCompressed(bytes)) RETURN_IF_ERROR(Inflate(plain, kMaxSmallRequestBytes));
  const grpc::Slice whole = Flatten(plain);
  if (message.ParseFromArray(whole.begin(), static_cast<int>(whole.size())))
    return absl::OkStatus();
  return MalformedError(*message.GetDescriptor());
}

grpc::ByteBuffer Serialize(const pb::Message& message) {
  const grpc::Slice slice(message.SerializeAsString());
  return {&slice, 1};
}

}  // namespace reprise
