#include "engine/constraint/schema/references.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "engine/base/status.h"
#include "engine/base/utf8.h"

namespace reprise::constraint {
namespace {

using Kind = JsonValue::Kind;

constexpr std::array kDataKeywords = {"const", "default", "enum", "example", "examples"};
constexpr std::array kKeywordsOfNames = {
    "$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties"};

const std::string* StringAt(const JsonValue& json, const char* key) {
  const JsonValue* value = json.Find(key);
  return value != nullptr && value->kind == Kind::kString ? &value->string : nullptr;
}

std::string PercentDecoded(absl::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool is_escape = text[i] == '%' && i + 2 < text.size() &&
                           absl::ascii_isxdigit(text[i + 1]) && absl::ascii_isxdigit(text[i + 2]);
    decoded += is_escape ? absl::HexStringToBytes(text.substr(i + 1, 2))[0] : text[i];
    if (is_escape) i += 2;
  }
  return decoded;
}

// RFC 3986, for a base and a reference that have no fragment.
std::string Resolve(const std::string& base, const std::string& reference) {
  if (reference.empty()) return base;
  const size_t delimiter = reference.find_first_of(":/?");
  if (delimiter != std::string::npos && reference[delimiter] == ':') return reference;
  const size_t slashes = base.find("//");
  if (reference.starts_with("//")) return base.substr(0, slashes) + reference;
  const size_t path =
      slashes == std::string::npos ? 0 : std::min(base.find('/', slashes + 2), base.size());
  std::string merged = reference;
  if (!reference.starts_with('/')) {
    const std::string base_path = base.substr(path);
    const std::string folder = base_path.substr(0, base_path.rfind('/') + 1);
    merged = (folder.empty() && path > 0 ? "/" : folder) + reference;
  }
  std::vector<absl::string_view> segments;
  for (const absl::string_view segment : absl::StrSplit(merged, '/')) {
    if (segment == ".." && segments.size() > 1) segments.pop_back();
    if (segment != ".." && segment != ".") segments.push_back(segment);
  }
  return base.substr(0, path) + absl::StrJoin(segments, "/");
}

// Null if there is nothing at `pointer`, which is empty or starts with a slash.
const JsonValue* Follow(const JsonValue* json, const std::string& pointer) {
  const std::vector<absl::string_view> steps = absl::StrSplit(pointer, '/');
  for (size_t i = 1; i < steps.size() && json != nullptr; ++i) {
    json = json->Find(absl::StrReplaceAll(PercentDecoded(steps[i]), {{"~1", "/"}, {"~0", "~"}}));
  }
  return json;
}

}  // namespace

References::References(const JsonValue& root, Budget& budget) : root_(root), budget_(budget) {
  if (const std::string* draft = StringAt(root, "$schema")) {
    ref_hides_siblings_ = absl::StrContains(*draft, "/draft-0");
    if (absl::StrContains(*draft, "/draft-04")) id_keyword_ = "id";
  }
  named_[""] = &root;
  Index(root, {.base = &bases_[0]}, Role::kSchema);
}

void References::Index(const JsonValue& json, Place place, Role role) {
  const bool is_schema = role == Role::kSchema && json.kind == Kind::kObject;
  if (is_schema) place.base = AddNames(json, place.base);
  places_[&json] = place;
  for (const JsonValue& child : json.children) {
    Role child_role = role == Role::kData ? role : Role::kSchema;
    if (is_schema && std::ranges::count(kDataKeywords, child.key) > 0) child_role = Role::kData;
    if (is_schema && std::ranges::count(kKeywordsOfNames, child.key) > 0) {
      child_role = Role::kSchemasByName;
    }
    Index(child, {&json, place.base}, child_role);
  }
}

const std::string* References::AddNames(const JsonValue& schema, const std::string* base) {
  const auto add_anchor = [&](const std::string& name) {
    if (budget_.Spend(base->size())) named_.try_emplace(Cat(*base, "#", name), &schema);
  };
  const bool is_hidden = ref_hides_siblings_ && &schema != &root_ && schema.Find("$ref");
  const std::string* id = is_hidden ? nullptr : StringAt(schema, id_keyword_);
  if (id != nullptr && budget_.Spend(4 * base->size())) {
    const size_t hash = id->find('#');
    if (hash != 0) {
      base = &bases_.emplace_back(Resolve(*base, id->substr(0, hash)));
      named_.try_emplace(*base, &schema);
    }
    if (hash != std::string::npos) add_anchor(id->substr(hash + 1));
  }
  for (const char* keyword : {"$anchor", "$dynamicAnchor"}) {
    if (const std::string* anchor = StringAt(schema, keyword)) add_anchor(*anchor);
  }
  return base;
}

absl::StatusOr<const JsonValue*> References::Target(const JsonValue& ref) const {
  const std::string& base = *places_.at(&ref).base;
  budget_.Spend(50 + base.size());
  const size_t hash = ref.string.find('#');
  const std::string uri = Resolve(base, ref.string.substr(0, hash));
  const std::string fragment = hash == std::string::npos ? "" : ref.string.substr(hash + 1);
  const auto resource = named_.find(uri);
  if (resource == named_.end()) {
    return InvalidArgument("expected a pointer into this schema, such as \"#/$defs/Name\", ",
                           "found \"", Excerpt(ref.string), "\"; copy that document into $defs");
  }
  const JsonValue* target = nullptr;
  if (fragment.empty() || fragment.starts_with('/')) {
    target = Follow(resource->second, fragment);
    // Some generators give subschemas an $id, but still write pointers relative to the root.
    if (target == nullptr && hash == 0) target = Follow(&root_, fragment);
  } else if (const auto anchor = named_.find(Cat(uri, "#", fragment)); anchor != named_.end()) {
    target = anchor->second;
  }
  if (target == nullptr) {
    return InvalidArgument("there is nothing at \"", Excerpt(ref.string, 200), "\"");
  }
  for (const JsonValue* step = target; step != nullptr; step = places_.at(step).parent) {
    budget_.Spend(2);
    if (step->is_repeated)
      return InvalidArgument("the key \"", Excerpt(step->key), "\" comes twice");
  }
  return target;
}

std::string References::PathOf(const JsonValue& json) const {
  const JsonValue* parent = places_.at(&json).parent;
  if (parent == nullptr) return "#";
  std::string path = PathOf(*parent) + PathSegment(json.key);
  budget_.Spend(10 + path.size() / 8);
  return path;
}

}  // namespace reprise::constraint
