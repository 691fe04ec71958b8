#include "server/grpc/wire_check.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format.h>

#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "engine/base/status.h"
#include "engine/chat/tool_calls/tool_checks.h"
#include "engine/errors.h"
#include "engine/request.h"
#include "kernels/sampling.h"

namespace reprise {
namespace {

namespace pb = google::protobuf;
using Wire = pb::internal::WireFormatLite;

// By field name, the most entries in one request, summed over every list with that name.
constexpr std::pair<std::string_view, int> kListLimits[] = {{"messages", kMaxMessages},
                                                            {"stop", kMaxStops},
                                                            {"logit_bias", kMaxLogitBiases},
                                                            {"tools", kMaxTools},
                                                            {"tool_calls", 4 * kMaxMessages},
                                                            {"unchecked", 4 * kMaxMessages},
                                                            {"choices", kMaxChoices},
                                                            {"inputs", kMaxEmbeddingInputs},
                                                            {"token_inputs", kMaxEmbeddingInputs}};

bool HasExpectedWireType(const pb::FieldDescriptor& field, Wire::WireType found) {
  return found == pb::internal::WireFormat::WireTypeForFieldType(field.type()) ||
         (field.is_packable() && found == Wire::WIRETYPE_LENGTH_DELIMITED);
}

// The path from the request to one of its fields, such as GenerateRequest.messages[1].role.
struct FieldPath {
  const FieldPath* parent = nullptr;
  std::string_view name;
  int index = -1;  // -1 unless the field is repeated.

  std::string ToString() const {
    return Cat(parent != nullptr ? parent->ToString() + "." : "", name,
               index >= 0 ? Cat("[", index, "]") : "");
  }
};

// Walks a request's wire format recursively. No request type contains itself, so the API bounds the
// depth.
class WireChecker {
 public:
  WireChecker(std::span<const uint8_t> bytes, const pb::Descriptor& type)
      : input_(bytes.data(), static_cast<int>(bytes.size())), type_(type) {}

  absl::Status Run() {
    RETURN_IF_ERROR(CheckMessage(type_, {.name = type_.name()}));
    for (const auto& [field, count] : counts_) {
      for (const auto& [name, limit] : kListLimits) {
        if (field->name() != name || count <= limit) continue;
        return FieldError(ErrorReason::kBadRequest,
                          Cat(name, " has ", count, " entries; the limit is ", limit));
      }
    }
    return absl::OkStatus();
  }

 private:
  absl::Status CheckMessage(const pb::Descriptor& type, const FieldPath& path) {
    std::map<const pb::FieldDescriptor*, int> indices;
    while (input_.BytesUntilLimit() > 0) {
      const uint32_t tag = input_.ReadTag();
      const int number = Wire::GetTagFieldNumber(tag);
      if (number == 0) return MalformedError(type_);
      const pb::FieldDescriptor* field = type.FindFieldByNumber(number);
      if (field == nullptr || !HasExpectedWireType(*field, Wire::GetTagWireType(tag))) {
        return Error(ErrorReason::kBadRequest,
                     Cat(path.ToString(), " has field number ", number,
                         ", which this server does not support, or not with that type"));
      }
      if (field->is_repeated()) ++counts_[field];
      const int index = field->is_repeated() ? indices[field]++ : -1;
      RETURN_IF_ERROR(CheckField(*field, tag, {&path, field->name(), index}));
    }
    return absl::OkStatus();
  }

  absl::Status CheckField(const pb::FieldDescriptor& field, uint32_t tag, const FieldPath& path) {
    if (field.enum_type() != nullptr) return CheckEnum(*field.enum_type(), path);
    if (field.message_type() == nullptr) {
      return Wire::SkipField(&input_, tag) ? absl::OkStatus() : MalformedError(type_);
    }
    int length = 0;
    if (!input_.ReadVarintSizeAsInt(&length) || length > input_.BytesUntilLimit()) {
      return MalformedError(type_);
    }
    const pb::io::CodedInputStream::Limit outer = input_.PushLimit(length);
    RETURN_IF_ERROR(CheckMessage(*field.message_type(), path));
    input_.PopLimit(outer);
    return absl::OkStatus();
  }

  absl::Status CheckEnum(const pb::EnumDescriptor& type, const FieldPath& path) {
    uint64_t value = 0;
    if (!input_.ReadVarint64(&value)) return MalformedError(type_);
    std::string known;
    for (int i = 0; i < type.value_count(); ++i) {
      if (std::cmp_equal(value, type.value(i)->number())) return absl::OkStatus();
      known += Cat(i > 0 ? ", " : "", type.value(i)->name());
    }
    return Error(ErrorReason::kBadRequest, Cat(path.ToString(), ": expected one of ", known,
                                               ", found ", static_cast<int64_t>(value)));
  }

  pb::io::CodedInputStream input_;
  const pb::Descriptor& type_;
  std::map<const pb::FieldDescriptor*, int> counts_;
};

}  // namespace

absl::Status CheckWire(std::span<const uint8_t> bytes, const pb::Descriptor& type) {
  return WireChecker(bytes, type).Run();
}

absl::Status MalformedError(const pb::Descriptor& type) {
  return Error(ErrorReason::kBadRequest, Cat("the request is not a valid ", type.full_name(),
                                             "; check that every string is UTF-8"));
}

}  // namespace reprise
