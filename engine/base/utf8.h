// Reading UTF-8, whole or as it arrives.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace reprise {

bool IsUtf8(std::string_view bytes);

constexpr bool IsContinuationByte(char byte) { return (byte & 0xC0) == 0x80; }

// The argument of each of the next three functions must be valid UTF-8, and not empty.
std::string_view FirstCharacter(std::string_view text);
std::string_view LastCharacter(std::string_view text);
int32_t CodePoint(std::string_view character);

std::string ToUtf8(int32_t code_point);

// Unicode's White_Space property.
bool IsWhiteSpace(int32_t code_point);

// Whether `bytes` holds nothing but ASCII white space.
bool IsBlank(std::string_view bytes);

// How many bytes at one end of `text` are characters whose code points pass `test`.
template <typename Test>
size_t LeadingBytes(std::string_view text, const Test& test) {
  std::string_view rest = text;
  while (!rest.empty() && test(CodePoint(FirstCharacter(rest)))) {
    rest.remove_prefix(FirstCharacter(rest).size());
  }
  return text.size() - rest.size();
}
template <typename Test>
size_t TrailingBytes(std::string_view text, const Test& test) {
  std::string_view rest = text;
  while (!rest.empty() && test(CodePoint(LastCharacter(rest)))) {
    rest.remove_suffix(LastCharacter(rest).size());
  }
  return text.size() - rest.size();
}

// The start of `text`, short enough to quote in an error.
std::string Excerpt(std::string_view text, size_t max_bytes = 60);

// Turns bytes that come in arbitrary pieces into valid UTF-8. Each maximal run of bytes that starts
// a character without finishing it becomes one U+FFFD, as Unicode recommends.
class Utf8Stream {
 public:
  // Returns the characters that `bytes` completes.
  std::string Add(std::string_view bytes);
  // Returns U+FFFD if the last character is unfinished.
  std::string Finish();

 private:
  std::string partial_;
};

}  // namespace reprise
