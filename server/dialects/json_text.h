// Builds JSON as text, with no tree in between. A stream writes an object for every token, and a
// whole answer may hold millions of scores, so a tree would cost several times the time and memory.
#pragma once

#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace reprise {

// One JSON value, as text.
class JsonText {
 public:
  // NOLINTBEGIN(google-explicit-constructor): plain values stand for JSON in Object and Array.
  JsonText(std::nullptr_t) : text_("null") {}
  JsonText(bool value) : text_(value ? "true" : "false") {}
  template <std::integral T>
  JsonText(T value) : text_(std::to_string(value)) {}
  // Reads back as the same double. It must be finite.
  JsonText(double value);
  // Bytes that are not UTF-8 become U+FFFD.
  JsonText(std::string_view value);
  JsonText(const std::string& value) : JsonText(std::string_view(value)) {}
  JsonText(const char* value) : JsonText(std::string_view(value)) {}
  template <typename T>
  JsonText(const std::optional<T>& value) : JsonText(value ? JsonText(*value) : nullptr) {}
  // NOLINTEND(google-explicit-constructor)

  // `json` must be one valid JSON value.
  static JsonText Verbatim(std::string json);
  // Stands for a member that Object leaves out.
  static JsonText Omitted() { return Verbatim(""); }

  const std::string& text() const& { return text_; }
  std::string text() && { return std::move(text_); }

 private:
  JsonText() = default;

  std::string text_;
};

struct JsonMember {
  std::string_view name;
  JsonText value;
};

// The items of an array, or the members of an object, added one by one.
class JsonList {
 public:
  void Add(const JsonText& item);
  void Add(const JsonMember& member);

  bool empty() const { return text_.empty(); }
  size_t bytes() const { return text_.size(); }
  JsonText AsArray() const { return Enclose('[', ']'); }
  JsonText AsObject() const { return Enclose('{', '}'); }

 private:
  JsonText Enclose(char open, char close) const;

  std::string text_;
};

JsonText Object(std::initializer_list<JsonMember> members);
JsonText Array(std::initializer_list<JsonText> items);

template <typename Range>
JsonText ArrayOf(const Range& items) {
  JsonList list;
  for (const auto& item : items) list.Add(JsonText(item));
  return list.AsArray();
}

// `value` if `wanted`, or else a member that is left out.
template <typename T>
JsonText OnlyIf(bool wanted, const T& value) {
  return wanted ? JsonText(value) : JsonText::Omitted();
}

}  // namespace reprise
