#include "engine/base/utf8.h"

#include <utf8proc.h>

#include <array>
#include <utility>

namespace reprise {
namespace {

constexpr std::string_view kReplacement = "\uFFFD";

// The length of the character that `lead` starts, or 0 if it can start none.
size_t CharacterSize(uint8_t lead) {
  if (lead < 0x80) return 1;
  if (lead < 0xC2) return 0;
  if (lead < 0xE0) return 2;
  if (lead < 0xF0) return 3;
  return lead < 0xF5 ? 4 : 0;
}

// Whether `byte` may follow the unfinished character `partial`. The limits on the second byte rule
// out overlong forms, surrogates, and code points past U+10FFFF.
bool Continues(std::string_view partial, uint8_t byte) {
  if (!IsContinuationByte(byte)) return false;
  if (partial == "\xE0") return byte >= 0xA0;
  if (partial == "\xED") return byte < 0xA0;
  if (partial == "\xF0") return byte >= 0x90;
  if (partial == "\xF4") return byte < 0x90;
  return true;
}

}  // namespace

bool IsUtf8(std::string_view bytes) {
  while (!bytes.empty()) {
    if (CodePoint(bytes) < 0) return false;
    bytes.remove_prefix(CharacterSize(bytes[0]));
  }
  return true;
}

std::string_view FirstCharacter(std::string_view text) {
  return text.substr(0, CharacterSize(text[0]));
}

std::string_view LastCharacter(std::string_view text) {
  size_t start = text.size() - 1;
  while (IsContinuationByte(text[start])) --start;
  return text.substr(start);
}

int32_t CodePoint(std::string_view character) {
  int32_t code_point = -1;
  utf8proc_iterate(reinterpret_cast<const uint8_t*>(character.data()), character.size(),
                   &code_point);
  return code_point;
}

std::string ToUtf8(int32_t code_point) {
  std::array<uint8_t, 4> bytes;
  return {bytes.data(), bytes.data() + utf8proc_encode_char(code_point, bytes.data())};
}

bool IsWhiteSpace(int32_t code_point) {
  if ((code_point >= '\t' && code_point <= '\r') || code_point == 0x85) return true;
  const utf8proc_category_t category = utf8proc_category(code_point);
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

bool IsBlank(std::string_view bytes) {
  return bytes.find_first_not_of(" \t\n\v\f\r") == std::string_view::npos;
}

std::string Excerpt(std::string_view text, size_t max_bytes) {
  return Utf8Stream().Add(text.substr(0, max_bytes)) + (text.size() > max_bytes ? "..." : "");
}

std::string Utf8Stream::Add(std::string_view bytes) {
  std::string characters;
  for (const char byte : bytes) {
    if (!partial_.empty() && !Continues(partial_, byte)) characters += Finish();
    partial_ += byte;
    const size_t size = CharacterSize(partial_[0]);
    if (size == 0) {
      characters += Finish();
    } else if (size == partial_.size()) {
      characters += std::exchange(partial_, {});
    }
  }
  return characters;
}

std::string Utf8Stream::Finish() {
  return std::string(std::exchange(partial_, {}).empty() ? "" : kReplacement);
}

}  // namespace reprise
