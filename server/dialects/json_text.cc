#include "server/dialects/json_text.h"

#include <array>
#include <charconv>

#include "absl/strings/str_format.h"
#include "engine/base/utf8.h"

namespace reprise {
namespace {

void AppendQuoted(std::string_view bytes, std::string& out) {
  if (!IsUtf8(bytes)) {
    Utf8Stream repair;
    const std::string characters = repair.Add(bytes);
    return AppendQuoted(characters + repair.Finish(), out);
  }
  out += '"';
  for (const char byte : bytes) {
    if (byte == '"' || byte == '\\') {
      (out += '\\') += byte;
    } else if (byte == '\n') {
      out += "\\n";
    } else if (static_cast<unsigned char>(byte) < 0x20) {
      absl::StrAppendFormat(&out, "\\u%04x", byte);
    } else {
      out += byte;
    }
  }
  out += '"';
}

}  // namespace

JsonText::JsonText(double value) {
  std::array<char, 32> digits{};
  text_.assign(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
}

JsonText::JsonText(std::string_view value) { AppendQuoted(value, text_); }

JsonText JsonText::Verbatim(std::string json) {
  JsonText value;
  value.text_ = std::move(json);
  return value;
}

void JsonList::Add(const JsonText& item) {
  if (!text_.empty()) text_ += ',';
  text_ += item.text();
}

void JsonList::Add(const JsonMember& member) {
  if (member.value.text().empty()) return;
  if (!text_.empty()) text_ += ',';
  AppendQuoted(member.name, text_);
  (text_ += ':') += member.value.text();
}

JsonText JsonList::Enclose(char open, char close) const {
  std::string json;
  json.reserve(text_.size() + 2);
  ((json += open) += text_) += close;
  return JsonText::Verbatim(std::move(json));
}

JsonText Object(std::initializer_list<JsonMember> members) {
  JsonList list;
  for (const JsonMember& member : members) list.Add(member);
  return list.AsObject();
}

JsonText Array(std::initializer_list<JsonText> items) { return ArrayOf(items); }

}  // namespace reprise
