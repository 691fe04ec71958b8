#include "engine/constraint/schema/json_value.h"

#include <array>
#include <cstdlib>
#include <utility>

#include "absl/strings/str_replace.h"
#include "engine/base/status.h"
#include "engine/base/utf8.h"
#include "nlohmann/json.hpp"

namespace reprise::constraint {
namespace {

using Kind = JsonValue::Kind;

constexpr size_t kMaxBytes = 256 << 10;
constexpr size_t kMaxDepth = 128;

class TreeBuilder final : public nlohmann::json::json_sax_t {
 public:
  absl::StatusOr<JsonValue> Finish() && {
    RETURN_IF_ERROR(status_);
    return std::move(open_[0].children[0]);
  }

  bool null() override { return Add({}); }
  bool boolean(bool value) override { return Add({.kind = Kind::kBoolean, .boolean = value}); }
  bool number_integer(int64_t value) override { return AddNumber(value); }
  bool number_unsigned(uint64_t value) override { return AddNumber(value); }
  bool number_float(double value, const std::string& text) override {
    const bool is_long_integer = text.find_first_of(".eE") == std::string::npos;
    return AddNumber(is_long_integer ? std::strtold(text.c_str(), nullptr) : value);
  }
  bool string(std::string& value) override {
    return Add({.kind = Kind::kString, .string = std::move(value)});
  }
  bool binary(binary_t&) override { return false; }
  bool start_object(size_t) override { return Open(Kind::kObject); }
  bool start_array(size_t) override { return Open(Kind::kArray); }
  bool end_object() override { return Close(); }
  bool end_array() override { return Close(); }

  bool key(std::string& key) override {
    key_ = std::move(key);
    return true;
  }

  bool parse_error(size_t, const std::string&, const nlohmann::json::exception& error) override {
    const std::string_view message = error.what();  // After the exception's name in brackets.
    return Fail("not valid JSON: ", Excerpt(message.substr(message.find(' ') + 1), 200));
  }

 private:
  std::string NextKey() const {
    return open_.back().kind == Kind::kObject ? key_ : Cat(open_.back().children.size());
  }

  bool AddNumber(Number value) { return Add({.kind = Kind::kNumber, .number = value}); }

  bool Add(JsonValue value) {
    value.key = NextKey();
    return Adopt(std::move(value));
  }

  bool Adopt(JsonValue child) {
    JsonValue& parent = open_.back();
    const auto [entry, is_new] = parent.index.try_emplace(child.key, parent.children.size());
    if (is_new) parent.children.push_back(std::move(child));
    parent.children[entry->second].is_repeated = !is_new;
    return true;
  }

  bool Open(Kind kind) {
    if (open_.size() > kMaxDepth) return Fail("nested deeper than the limit of ", kMaxDepth);
    open_.push_back({.kind = kind, .key = NextKey()});
    return true;
  }

  bool Close() {
    JsonValue closed = std::move(open_.back());
    open_.pop_back();
    return Adopt(std::move(closed));
  }

  template <typename... Pieces>
  bool Fail(const Pieces&... pieces) {
    std::string path = "#";
    for (size_t i = 2; i < open_.size(); ++i) path += PathSegment(open_[i].key);
    status_ = InvalidArgument(Excerpt(path, 400), ": ", pieces...);
    return false;
  }

  std::vector<JsonValue> open_ = std::vector<JsonValue>(1);  // The first will hold the root.
  std::string key_;
  absl::Status status_;
};

}  // namespace

const JsonValue* JsonValue::Find(std::string_view child_key) const {
  const auto found = index.find(std::string(child_key));
  return found == index.end() ? nullptr : &children[found->second];
}

std::string_view NameOf(Kind kind) {
  constexpr std::array kNames = {"null",     "a boolean", "a number",
                                 "a string", "an array",  "an object"};
  return kNames[static_cast<int>(kind)];
}

std::string PathSegment(std::string_view key) {
  return "/" + absl::StrReplaceAll(Excerpt(key), {{"~", "~0"}, {"/", "~1"}});
}

absl::StatusOr<JsonValue> ParseSchemaText(std::string_view text) {
  if (text.size() > kMaxBytes) {
    return InvalidArgument("#: the schema has ", text.size(), " bytes, and the limit is ",
                           kMaxBytes);
  }
  // nlohmann's parser would take a zero byte for the end of the text.
  if (const size_t at = text.find('\0'); at != std::string_view::npos) {
    return InvalidArgument("#: not valid JSON: byte ", at, " is zero; save the schema as UTF-8");
  }
  TreeBuilder builder;
  nlohmann::json::sax_parse(text, &builder);
  return std::move(builder).Finish();
}

}  // namespace reprise::constraint
