#include "server/dialects/request_json.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>

#include "engine/base/status.h"
#include "engine/base/utf8.h"
#include "engine/errors.h"
#include "nlohmann/json.hpp"

namespace reprise {
namespace {

// In the order of RequestJson::Type.
constexpr std::array kTypeNames = {"null",     "a boolean", "a number",
                                   "a string", "a list",    "an object"};

template <typename T>
std::optional<T> ParseNumber(std::string_view text) {
  T value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

}  // namespace

class RequestJson::Builder final : public nlohmann::json::json_sax_t {
 public:
  explicit Builder(RequestJson& json) : json_(json) {}

  const std::string& problem() const { return problem_; }

  bool null() override { return Add(Type::kNull, "null"); }
  bool boolean(bool value) override { return Add(Type::kBool, value ? "true" : "false"); }
  bool number_integer(int64_t value) override { return Add(Type::kNumber, Cat(value)); }
  bool number_unsigned(uint64_t value) override { return Add(Type::kNumber, Cat(value)); }
  bool number_float(double /*value*/, const std::string& text) override {
    return Add(Type::kNumber, text);
  }
  bool string(std::string& value) override { return Add(Type::kString, value); }
  bool key(std::string& value) override { return Add(Type::kString, value); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*size*/) override { return Open(Type::kObject); }
  bool start_array(size_t /*size*/) override { return Open(Type::kArray); }
  bool end_object() override { return Close(); }
  bool end_array() override { return Close(); }

  // Keeps the library's place and cause, without its code and its quotation of the input.
  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find("] ") + 2);
    problem_ = "is not valid JSON: " + Excerpt(cause.substr(0, cause.find("; last read")), 300);
    return false;
  }

 private:
  bool Add(Type type, std::string_view text) {
    if (json_.nodes_.size() == kMaxJsonValues) {
      problem_ = Cat("has more than the limit of ", kMaxJsonValues, " keys and values");
      return false;
    }
    json_.nodes_.push_back({.type = type,
                            .end = static_cast<uint32_t>(json_.nodes_.size() + 1),
                            .offset = static_cast<uint32_t>(json_.scalars_.size()),
                            .size = static_cast<uint32_t>(text.size())});
    json_.scalars_ += text;
    return true;
  }

  bool Open(Type type) {
    if (open_.size() == kMaxJsonDepth) {
      problem_ = Cat("is nested more deeply than the limit of ", kMaxJsonDepth, " levels");
      return false;
    }
    open_.push_back(json_.nodes_.size());
    return Add(type, "");
  }

  bool Close() {
    json_.nodes_[open_.back()].end = json_.nodes_.size();
    open_.pop_back();
    return true;
  }

  RequestJson& json_;
  std::vector<uint32_t> open_;  // The arrays and objects that have not ended yet.
  std::string problem_;
};

absl::StatusOr<std::unique_ptr<RequestJson>> RequestJson::Parse(std::string_view text) {
  auto json = std::make_unique<RequestJson>();
  if (Builder builder(*json); !nlohmann::json::sax_parse(text, &builder)) {
    return Error(ErrorReason::kBadRequest, "the body " + builder.problem());
  }
  if (!json->root().is_object()) {
    return Error(ErrorReason::kBadRequest, "the body must be a JSON object");
  }
  return json;
}

Field RequestJson::root() { return {*this, 0}; }

std::string_view RequestJson::TextOf(uint32_t node) const {
  return std::string_view(scalars_).substr(nodes_[node].offset, nodes_[node].size);
}

void RequestJson::Dump(uint32_t node, std::string& out) const {
  const Type type = nodes_[node].type;
  if (type != Type::kArray && type != Type::kObject) {
    out += type == Type::kString ? JsonText(TextOf(node)).text() : Cat(TextOf(node));
    return;
  }
  const bool is_object = type == Type::kObject;
  out += is_object ? '{' : '[';
  for (uint32_t child = node + 1, i = 0; child < nodes_[node].end; child = nodes_[child].end, ++i) {
    if (i > 0) out += is_object && i % 2 == 1 ? ':' : ',';
    Dump(child, out);
  }
  out += is_object ? '}' : ']';
}

bool Field::Is(Type wanted) const {
  if (*this && type() != wanted) {
    Refuse(Cat("must be ", kTypeNames.at(static_cast<size_t>(wanted)), ", and is ",
               kTypeNames.at(static_cast<size_t>(type()))));
  }
  return type() == wanted;
}

// Of repeated keys the last one counts, as in Python and JavaScript.
Field Field::operator[](std::string_view key) const {
  if (!missing_key_.empty()) return *this;
  Field found(*json_, node_, key);
  if (!Is(Type::kObject)) return found;
  for (uint32_t name = node_ + 1; name < node().end; name = json_->nodes_[name + 1].end) {
    if (json_->TextOf(name) != key) continue;
    json_->nodes_[name].was_read = true;
    found = {*json_, name + 1};
  }
  return found;
}

Field Field::Required() const {
  if (!*this) Refuse("is required");
  return *this;
}

std::optional<bool> Field::Bool() const {
  return Is(Type::kBool) ? std::optional(json_->TextOf(node_) == "true") : std::nullopt;
}

std::optional<float> Field::Float() const {
  if (!Is(Type::kNumber)) return std::nullopt;
  // Through a double, so that the result is what a gRPC client makes of the same number. The parser
  // has refused numbers that are too large for a double, so only tiny ones can fail here.
  const double value = ParseNumber<double>(json_->TextOf(node_)).value_or(0);
  if (std::abs(value) <= std::numeric_limits<float>::max()) return static_cast<float>(value);
  Refuse("is too large");
  return std::nullopt;
}

std::optional<int64_t> Field::Integer() const {
  if (!Is(Type::kNumber)) return std::nullopt;
  std::string_view text = json_->TextOf(node_);
  if (text.ends_with(".0")) text.remove_suffix(2);
  if (const auto value = ParseNumber<int64_t>(text)) return value;
  if (const auto value = ParseNumber<uint64_t>(text)) return static_cast<int64_t>(*value);
  Refuse("must be a whole number of at most 64 bits");
  return std::nullopt;
}

std::optional<uint32_t> Field::Count() const {
  const std::optional<int64_t> value = Integer();
  if (!value) return std::nullopt;
  if (std::in_range<uint32_t>(*value)) return static_cast<uint32_t>(*value);
  Refuse(Cat("must be from 0 to ", std::numeric_limits<uint32_t>::max()));
  return std::nullopt;
}

std::string Field::String() const { return Is(Type::kString) ? Cat(json_->TextOf(node_)) : ""; }

std::string Field::OneOf(std::initializer_list<std::string_view> choices) const {
  std::string value = String();
  if (!is_string() || std::ranges::count(choices, value) > 0) return value;
  std::string list;
  for (const std::string_view choice : choices) list += Cat(list.empty() ? "" : ", ", choice);
  Refuse(Cat("is \"", Excerpt(value), "\", and this server takes only ", list));
  return "";
}

std::vector<std::string> Field::Strings(size_t limit) const {
  if (is_string()) return {String()};
  std::vector<std::string> strings;
  for (const Field& item : Items(limit)) strings.push_back(item.Required().String());
  return strings;
}

std::vector<uint32_t> Field::TokenIds() const {
  std::vector<uint32_t> ids;
  if (!Is(Type::kArray)) return ids;
  for (uint32_t item = node_ + 1; item < node().end; item = json_->nodes_[item].end) {
    const std::optional<uint32_t> id = Field(*json_, item).Required().Count();
    if (!id) break;
    ids.push_back(*id);
  }
  return ids;
}

std::vector<Field> Field::Items(size_t limit) const {
  std::vector<Field> items;
  // After a mistake, lists are empty, so that a long one costs no more work.
  if (!Is(Type::kArray) || !json_->first_mistake_.ok()) return items;
  for (uint32_t item = node_ + 1; item < node().end; item = json_->nodes_[item].end) {
    if (items.size() == limit) {
      Refuse(Cat("has more than the limit of ", limit, " entries"));
      return {};
    }
    items.push_back({*json_, item});
  }
  return items;
}

Field Field::First() const {
  return is_array() && node().end > node_ + 1 ? Field(*json_, node_ + 1)
                                              : Field(*json_, node_, "0");
}

std::vector<std::pair<std::string_view, Field>> Field::Members(size_t limit) const {
  std::vector<std::pair<std::string_view, Field>> members;
  if (!Is(Type::kObject)) return members;
  for (uint32_t name = node_ + 1; name < node().end; name = json_->nodes_[name + 1].end) {
    if (members.size() == limit) {
      Refuse(Cat("has more than the limit of ", limit, " entries"));
      return {};
    }
    members.emplace_back(json_->TextOf(name), Field(*json_, name + 1));
  }
  return members;
}

std::string Field::ObjectText() const { return Is(Type::kObject) ? AsJson().text() : ""; }

JsonText Field::AsJson() const {
  if (!*this) return nullptr;
  std::string text;
  json_->Dump(node_, text);
  return JsonText::Verbatim(std::move(text));
}

// Walks down from the root, so that no field has to carry its path.
std::string Field::Path() const {
  const std::vector<RequestJson::Node>& nodes = json_->nodes_;
  std::string path;
  const auto add_key = [&](std::string_view key) {
    path += Cat(path.empty() ? "" : ".", Excerpt(key));
  };
  for (uint32_t parent = 0; parent != node_;) {
    uint32_t child = parent + 1;
    int index = 0;
    for (; nodes[child].end <= node_; ++index) child = nodes[child].end;
    if (nodes[parent].type == Type::kObject) {
      add_key(json_->TextOf(child - 1));
    } else {
      path += Cat("[", index, "]");
    }
    parent = child;
  }
  if (!missing_key_.empty()) add_key(missing_key_);
  return path;
}

void Field::Refuse(std::string_view problem) const {
  if (!json_->first_mistake_.ok()) return;
  const std::string path = Path();
  json_->first_mistake_ = WithField(Error(ErrorReason::kBadRequest, Cat(path, " ", problem)), path);
}

void Field::Ignore(std::initializer_list<std::string_view> keys) const {
  for (const std::string_view key : keys) (*this)[key];
}

void Field::RequireDefault(std::string_view json) const {
  if (!*this) return;
  const std::string found = AsJson().text();
  if (found == json || found == Cat(json, ".0")) return;
  Refuse(Cat("is not supported by this server; leave it out, or set it to ", json));
}

void Field::RefuseUnread() const {
  if (!Is(Type::kObject)) return;
  for (uint32_t name = node_ + 1; name < node().end; name = json_->nodes_[name + 1].end) {
    const Field value(*json_, name + 1);
    if (value && !json_->nodes_[name].was_read) {
      return value.Refuse("is not supported by this server; leave it out");
    }
  }
}

absl::Status Field::CheckAllRead() const {
  RefuseUnread();
  return json_->first_mistake_;
}

}  // namespace reprise
