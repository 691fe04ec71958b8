// Reads the JSON body of a request, field by field. It keeps the order of an object's keys and the
// digits of a number, both of which matter in a schema.
//
// A reader goes on after a mistake, and gets empty values. The body remembers the first mistake,
// with the field's path:
//
//   const Field body = json.root();
//   request.max_tokens = body["max_tokens"].Count();
//   RETURN_IF_ERROR(body.CheckAllRead());
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "server/dialects/json_text.h"

namespace reprise {

inline constexpr int kMaxJsonDepth = 160;  // Leaves a schema of 128 levels room for its wrapping.
inline constexpr size_t kMaxJsonValues = 4 << 20;  // Keys count too.
inline constexpr size_t kMaxListItems = 65536;     // Of any list but one of token ids.

class Field;

class RequestJson {
 public:
  // BAD_REQUEST unless `text` is a JSON object within the limits.
  static absl::StatusOr<std::unique_ptr<RequestJson>> Parse(std::string_view text);

  // It is valid as long as this object is.
  Field root();

 private:
  friend class Field;
  class Builder;

  enum class Type : uint8_t { kNull, kBool, kNumber, kString, kArray, kObject };

  // Values lie in the order of the text. An object's children alternate between keys and values.
  struct Node {
    Type type = Type::kNull;
    bool was_read = false;  // Of a key.
    uint32_t end = 0;       // The index after the last of this node's descendants.
    // A string's bytes, or another scalar as written, within scalars_.
    uint32_t offset = 0;
    uint32_t size = 0;
  };

  std::string_view TextOf(uint32_t node) const;
  void Dump(uint32_t node, std::string& out) const;

  std::vector<Node> nodes_;
  std::string scalars_;
  absl::Status first_mistake_;
};

// A place in a request. A field that is missing and one that is null are both unset, and read as
// nullopt or as empty. A value of the wrong type is a mistake.
class Field {
 public:
  explicit operator bool() const { return type() != Type::kNull; }
  bool is_string() const { return type() == Type::kString; }
  bool is_number() const { return type() == Type::kNumber; }
  bool is_array() const { return type() == Type::kArray; }
  bool is_object() const { return type() == Type::kObject; }

  // An object's member, which now counts as read. `key` must outlive the result.
  Field operator[](std::string_view key) const;
  // This field if it is set, or else `other`.
  Field Or(const Field& other) const { return *this ? *this : other; }
  // This field. It is a mistake if it is unset.
  Field Required() const;

  std::optional<bool> Bool() const;
  std::optional<float> Float() const;
  std::optional<int64_t> Integer() const;  // Numbers from 2^63 to 2^64 - 1 wrap around.
  std::optional<uint32_t> Count() const;
  std::string String() const;
  // A string that must be one of `choices`.
  std::string OneOf(std::initializer_list<std::string_view> choices) const;
  // One string, or a list of them.
  std::vector<std::string> Strings(size_t limit) const;
  std::vector<uint32_t> TokenIds() const;
  std::vector<Field> Items(size_t limit = kMaxListItems) const;
  // An array's first item, which is unset if there is none.
  Field First() const;
  std::vector<std::pair<std::string_view, Field>> Members(size_t limit) const;
  // An object as JSON text, or "" if the field is unset.
  std::string ObjectText() const;
  JsonText AsJson() const;

  // Such as "messages[2].content".
  std::string Path() const;
  // Records a mistake. `problem` follows the field's path in the message.
  void Refuse(std::string_view problem) const;

  // Accepts those of an object's members that cannot change the answer.
  void Ignore(std::initializer_list<std::string_view> keys) const;
  // For a feature that this server lacks: accepts only the value, in JSON, that turns it off.
  void RequireDefault(std::string_view json) const;
  // Records a mistake if the object has a member that is set and was not read.
  void RefuseUnread() const;
  // Calls RefuseUnread, and returns the request's first mistake.
  absl::Status CheckAllRead() const;

 private:
  friend class RequestJson;
  using Type = RequestJson::Type;

  Field(RequestJson& json, uint32_t node, std::string_view missing_key = {})
      : json_(&json), node_(node), missing_key_(missing_key) {}

  const RequestJson::Node& node() const { return json_->nodes_[node_]; }
  Type type() const { return missing_key_.empty() ? node().type : Type::kNull; }
  // Whether the field has this type. Any other but null is a mistake.
  bool Is(Type wanted) const;

  RequestJson* json_;
  uint32_t node_;  // For a missing member, the object that lacks it.
  std::string_view missing_key_;
};

}  // namespace reprise
