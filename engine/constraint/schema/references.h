// Resolves $ref within one schema's text. Nothing is ever fetched.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "engine/constraint/budget.h"
#include "engine/constraint/schema/json_value.h"

namespace reprise::constraint {

class References {
 public:
  References(const JsonValue& root, Budget& budget);

  // Up to draft 7, a validator ignores the keywords beside a $ref.
  bool ref_hides_siblings() const { return ref_hides_siblings_; }

  // The value that `ref` names by a JSON pointer, an anchor or an $id. `ref` is a string in the
  // root's tree.
  absl::StatusOr<const JsonValue*> Target(const JsonValue& ref) const;
  // The JSON pointer of a value in the root.
  std::string PathOf(const JsonValue& json) const;

 private:
  struct Place {
    const JsonValue* parent = nullptr;
    const std::string* base = nullptr;  // The URI to which a reference here is relative.
  };

  // What a value is to the schema around it.
  enum class Role { kSchema, kSchemasByName, kData };

  void Index(const JsonValue& json, Place place, Role role);
  // Registers the schema's $id and anchors. Returns the base URI for the values inside `schema`.
  const std::string* AddNames(const JsonValue& schema, const std::string* base);

  const JsonValue& root_;
  Budget& budget_;
  bool ref_hides_siblings_ = false;
  const char* id_keyword_ = "$id";
  std::deque<std::string> bases_ = {""};
  absl::flat_hash_map<const JsonValue*, Place> places_;
  std::map<std::string, const JsonValue*> named_;  // By URI, with "#" and a name for an anchor.
};

}  // namespace reprise::constraint
