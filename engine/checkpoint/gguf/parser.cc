#include "engine/checkpoint/gguf/parser.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "engine/base/status.h"
#include "engine/checkpoint/json_fields.h"
#include "kernels/arithmetic.h"

namespace reprise::gguf {
namespace {

constexpr uint32_t kVersion = 3;
constexpr uint32_t kMaxDimensions = 4;
constexpr int64_t kDefaultAlignment = 32;

// Limits far beyond any model's needs, so that a corrupt count is refused quickly.
constexpr uint64_t kMaxHeaderMebibytes = 256;
constexpr uint64_t kMaxEntries = 1 << 16;  // Keys, or tensors.
constexpr int kMaxArrayDepth = 8;
constexpr uint64_t kMaxSize = uint64_t{1} << 50;  // A few such sizes add up without overflow.

enum ValueType : uint32_t {
  kUint8,
  kInt8,
  kUint16,
  kInt16,
  kUint32,
  kInt32,
  kFloat32,
  kBool,
  kString,
  kArray,
  kUint64,
  kInt64,
  kFloat64,
};

// The size of a value, indexed by ValueType. For strings and arrays, the size of an empty one.
constexpr std::array<uint64_t, 13> kValueBytes = {1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8};

// Indexed by the type's number in the file. Reprise reads the types that match an Encoding's name.
constexpr std::array kTensorTypes = {
    "F32",   "F16",        "Q4_0",       "Q4_1",       "Q4_2",     "Q4_3",     "Q5_0",
    "Q5_1",  "Q8_0",       "Q8_1",       "Q2_K",       "Q3_K",     "Q4_K",     "Q5_K",
    "Q6_K",  "Q8_K",       "IQ2_XXS",    "IQ2_XS",     "IQ3_XXS",  "IQ1_S",    "IQ4_NL",
    "IQ3_S", "IQ2_S",      "IQ4_XS",     "I8",         "I16",      "I32",      "I64",
    "F64",   "IQ1_M",      "BF16",       "Q4_0_4_4",   "Q4_0_4_8", "Q4_0_8_8", "TQ1_0",
    "TQ2_0", "IQ4_NL_4_4", "IQ4_NL_4_8", "IQ4_NL_8_8", "MXFP4",    "NVFP4"};

std::string TypeOf(Encoding encoding) { return absl::AsciiStrToUpper(Cat(EncodingName(encoding))); }

std::optional<Encoding> EncodingOf(const std::string& type) {
  const auto* found = std::ranges::find(kEncodings, type, TypeOf);
  return found == kEncodings.end() ? std::nullopt : std::optional(*found);
}

// Reads a header from front to back, and never past the end of its bytes.
class Cursor {
 public:
  explicit Cursor(std::string_view bytes) : bytes_(bytes) {}

  int64_t position() const { return position_; }
  std::string_view Since(int64_t start) const { return bytes_.substr(start, position_ - start); }

  absl::Status CheckRoom(uint64_t count, uint64_t size) const {
    if (count > (bytes_.size() - position_) / size) {
      return absl::DataLossError(Cat("truncated: expected ", count, size > 1 ? " values" : " bytes",
                                     " from byte ", position_, ", and the file has ", bytes_.size(),
                                     " bytes; download it again"));
    }
    if (position_ + count * size > kMaxHeaderMebibytes << 20) {
      return InvalidArgument("the header is larger than the limit of ", kMaxHeaderMebibytes,
                             " MiB");
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::string_view> Take(uint64_t count) {
    RETURN_IF_ERROR(CheckRoom(count, 1));
    position_ += count;
    return Since(position_ - count);
  }

  template <typename T>
  absl::StatusOr<T> Number() {
    ASSIGN_OR_RETURN(const std::string_view bytes, Take(sizeof(T)));
    T number;
    std::memcpy(&number, bytes.data(), bytes.size());
    return number;
  }

  absl::StatusOr<std::string_view> String() {
    ASSIGN_OR_RETURN(const uint64_t length, Number<uint64_t>());
    return Take(length);
  }

 private:
  std::string_view bytes_;
  uint64_t position_ = 0;
};

template <typename T>
absl::StatusOr<Value> ReadNumber(Cursor& cursor) {
  ASSIGN_OR_RETURN(const T number, cursor.Number<T>());
  if constexpr (std::is_integral_v<T>) {
    if (std::in_range<int64_t>(number)) return Value(static_cast<int64_t>(number));
  }
  return Value(static_cast<double>(number));
}

absl::StatusOr<Value> ReadBool(Cursor& cursor) {
  ASSIGN_OR_RETURN(const uint8_t byte, cursor.Number<uint8_t>());
  if (byte > 1) return InvalidArgument("expected a boolean of 0 or 1, found ", int{byte});
  return Value(byte == 1);
}

absl::StatusOr<ValueType> ReadValueType(Cursor& cursor) {
  ASSIGN_OR_RETURN(const uint32_t type, cursor.Number<uint32_t>());
  if (type < kValueBytes.size()) return static_cast<ValueType>(type);
  return InvalidArgument("expected a value type below ", kValueBytes.size(), ", found ", type);
}

// NOLINTNEXTLINE(misc-no-recursion): arrays nest, up to kMaxArrayDepth.
absl::StatusOr<Array> ReadArray(Cursor& cursor, int depth) {
  if (depth > kMaxArrayDepth) return InvalidArgument("arrays nest deeper than ", kMaxArrayDepth);
  ASSIGN_OR_RETURN(const ValueType type, ReadValueType(cursor));
  ASSIGN_OR_RETURN(const uint64_t count, cursor.Number<uint64_t>());
  RETURN_IF_ERROR(cursor.CheckRoom(count, kValueBytes[type]));
  const int64_t start = cursor.position();
  if (type == kString || type == kArray) {
    for (uint64_t i = 0; i < count; ++i) {
      RETURN_IF_ERROR(type == kString ? cursor.String().status()
                                      : ReadArray(cursor, depth + 1).status());
    }
  } else {
    RETURN_IF_ERROR(cursor.Take(count * kValueBytes[type]).status());
  }
  return Array{type, static_cast<int64_t>(count), cursor.Since(start)};
}

absl::StatusOr<Value> ReadValue(Cursor& cursor) {
  ASSIGN_OR_RETURN(const ValueType type, ReadValueType(cursor));
  switch (type) {
    case kUint8:
      return ReadNumber<uint8_t>(cursor);
    case kInt8:
      return ReadNumber<int8_t>(cursor);
    case kUint16:
      return ReadNumber<uint16_t>(cursor);
    case kInt16:
      return ReadNumber<int16_t>(cursor);
    case kUint32:
      return ReadNumber<uint32_t>(cursor);
    case kInt32:
      return ReadNumber<int32_t>(cursor);
    case kUint64:
      return ReadNumber<uint64_t>(cursor);
    case kInt64:
      return ReadNumber<int64_t>(cursor);
    case kFloat32:
      return ReadNumber<float>(cursor);
    case kFloat64:
      return ReadNumber<double>(cursor);
    case kBool:
      return ReadBool(cursor);
    case kString:
      return cursor.String();
    default:
      return ReadArray(cursor, 1);
  }
}

// The result's offset is relative to the data section. Parse makes it relative to the file.
absl::StatusOr<StoredTensor> ReadTensor(Cursor& cursor, int64_t alignment) {
  ASSIGN_OR_RETURN(const uint32_t rank, cursor.Number<uint32_t>());
  if (rank < 1 || rank > kMaxDimensions) {
    return InvalidArgument("expected 1 to ", kMaxDimensions, " dimensions, found ", rank);
  }
  StoredTensor tensor;
  uint64_t values = 1;
  for (uint32_t i = 0; i < rank; ++i) {
    ASSIGN_OR_RETURN(const uint64_t dimension, cursor.Number<uint64_t>());
    if (dimension == 0 || dimension > kMaxSize / values) {
      return InvalidArgument("expected 1 to 2^50 values, found a dimension of ", dimension);
    }
    values *= dimension;
    tensor.dimensions.insert(tensor.dimensions.begin(), dimension);  // GGUF gives the width first.
  }
  ASSIGN_OR_RETURN(const uint32_t type, cursor.Number<uint32_t>());
  ASSIGN_OR_RETURN(const uint64_t offset, cursor.Number<uint64_t>());
  if (offset > kMaxSize || offset % alignment != 0) {
    return InvalidArgument("expected an offset inside the file that is a multiple of ", alignment,
                           ", found ", offset);
  }
  tensor.offset = offset;
  tensor.type = type < kTensorTypes.size() ? kTensorTypes[type] : Cat("type ", type);
  tensor.encoding = EncodingOf(tensor.type);
  if (!tensor.encoding) return tensor;
  if (const int block = BlockValues(*tensor.encoding); tensor.dimensions.back() % block != 0) {
    return InvalidArgument("expected a width that is a multiple of ", block, " for ", tensor.type,
                           ", found ", tensor.dimensions.back());
  }
  // A file's rows have no row scale.
  tensor.bytes = values / BlockValues(*tensor.encoding) * BlockBytes(*tensor.encoding);
  return tensor;
}

// Reads `count` named entries. An error names its entry or, if the name itself is unreadable,
// the previous entry.
template <typename Table, typename Read>
absl::Status ReadTable(Cursor& cursor, std::string_view kind, uint64_t count, Read read,
                       Table& table) {
  if (count > kMaxEntries) {
    return InvalidArgument("expected at most ", kMaxEntries, " ", kind, "s, found ", count);
  }
  std::string_view last;
  for (uint64_t i = 0; i < count; ++i) {
    const auto place = [&] { return Cat(kind, " ", Quoted(std::string(last))); };
    const absl::StatusOr<std::string_view> name = cursor.String();
    if (!name.ok()) {
      return WithContext(name.status(), i == 0 ? Cat("the first ", kind) : "after " + place());
    }
    last = *name;
    auto entry = read();
    if (!entry.ok()) return WithContext(entry.status(), place());
    if (!table.emplace(*name, *std::move(entry)).second) {
      return InvalidArgument(place(), " is listed twice");
    }
  }
  return absl::OkStatus();
}

absl::Status ReadVersion(Cursor& cursor) {
  ASSIGN_OR_RETURN(const std::string_view magic, cursor.Take(4));
  if (!LooksLikeGguf(magic)) {
    return InvalidArgument("not a GGUF file: expected it to start with \"GGUF\", found ",
                           Quoted(std::string(magic)));
  }
  ASSIGN_OR_RETURN(const uint32_t version, cursor.Number<uint32_t>());
  if (version == kVersion) return absl::OkStatus();
  const bool is_swapped = version == __builtin_bswap32(kVersion);
  return InvalidArgument("expected little-endian GGUF version ", kVersion, ", found ",
                         is_swapped ? "a big-endian file" : Cat("version ", version),
                         "; convert the model again");
}

absl::StatusOr<int64_t> AlignmentOf(const Metadata& metadata) {
  const auto found = metadata.find("general.alignment");
  if (found == metadata.end()) return kDefaultAlignment;
  const auto* value = std::get_if<int64_t>(&found->second);
  if (value != nullptr && *value > 0 && std::in_range<uint32_t>(*value) && *value % 8 == 0) {
    return *value;
  }
  return InvalidArgument("general.alignment: expected a positive multiple of 8 below 2^32, found ",
                         value != nullptr ? Cat(*value) : "no integer");
}

template <typename T>
std::vector<T> NumbersOf(const Array& array) {
  std::vector<T> numbers(array.count);
  std::ranges::copy(array.bytes, reinterpret_cast<char*>(numbers.data()));
  return numbers;
}

}  // namespace

std::optional<std::vector<std::string>> Array::Strings() const {
  if (type != kString) return std::nullopt;
  Cursor cursor(bytes);
  std::vector<std::string> strings(count);
  for (std::string& string : strings) string = cursor.String().value_or("");
  return strings;
}

std::optional<std::vector<int32_t>> Array::Integers() const {
  if (type == kBool) return std::vector<int32_t>(bytes.begin(), bytes.end());
  if (type != kInt32 && type != kUint32) return std::nullopt;
  return NumbersOf<int32_t>(*this);
}

std::optional<std::vector<float>> Array::Floats() const {
  if (type != kFloat32) return std::nullopt;
  return NumbersOf<float>(*this);
}

absl::StatusOr<Contents> Parse(std::string_view start, int64_t size) {
  Cursor cursor(start);
  RETURN_IF_ERROR(ReadVersion(cursor));
  ASSIGN_OR_RETURN(const uint64_t tensors, cursor.Number<uint64_t>());
  ASSIGN_OR_RETURN(const uint64_t keys, cursor.Number<uint64_t>());

  Contents contents;
  const auto read_value = [&] { return ReadValue(cursor); };
  RETURN_IF_ERROR(ReadTable(cursor, "key", keys, read_value, contents.metadata));
  ASSIGN_OR_RETURN(const int64_t alignment, AlignmentOf(contents.metadata));
  const auto read_tensor = [&] { return ReadTensor(cursor, alignment); };
  RETURN_IF_ERROR(ReadTable(cursor, "tensor", tensors, read_tensor, contents.tensors));

  bool has_all_sizes = true;
  for (auto& [name, tensor] : contents.tensors) {
    tensor.offset += RoundUp(cursor.position(), alignment);
    has_all_sizes &= tensor.encoding.has_value();
  }
  RETURN_IF_ERROR(CheckExtents(contents.tensors, size, has_all_sizes ? alignment : 0));
  return contents;
}

bool LooksLikeGguf(std::string_view start) { return start.starts_with("GGUF"); }

bool EndsInHeader(std::string_view start) {
  // With an unlimited file size no tensor is truncated, so DATA_LOSS can only mean the header.
  return start.size() < kMaxHeaderMebibytes << 20 &&
         absl::IsDataLoss(Parse(start, std::numeric_limits<int64_t>::max()).status());
}

std::string SupportedTypes() {
  std::vector<std::string> types;
  for (const Encoding encoding : kEncodings) {
    std::string type = TypeOf(encoding);
    if (std::ranges::count(kTensorTypes, type) > 0) types.push_back(std::move(type));
  }
  return absl::StrJoin(types, ", ");
}

}  // namespace reprise::gguf
