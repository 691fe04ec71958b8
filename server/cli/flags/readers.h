// Functions that parse a flag's text into its value. They throw std::invalid_argument for bad text,
// because CLI11, which calls them, reports errors by exceptions.
#pragma once

#include <charconv>
#include <chrono>
#include <limits>
#include <string>
#include <vector>

#include "engine/base/status.h"
#include "server/base/address.h"

namespace reprise {

// Throws the error that `text` is not what was `expected`.
[[noreturn]] void Refuse(const std::string& expected, const std::string& text);

// Reads a decimal number. CLI11's own conversion would read 010 as octal, and -1 as 2^64 - 1.
template <typename T, T kMin = 0, T kMax = std::numeric_limits<T>::max()>
T ReadInteger(const std::string& text) {
  T value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc() && *end == 0 && value >= kMin && value <= kMax) return value;
  Refuse(Cat("a whole number from ", kMin, " to ", kMax), text);
}

inline constexpr auto ReadCount = ReadInteger<int, 1, 1 << 30>;
std::vector<int> ReadCounts(const std::string& text);  // Separated by commas.
float ReadFloat(const std::string& text);
std::chrono::nanoseconds ReadSeconds(const std::string& text);  // 0 or more, with any fraction.

std::string ReadText(const std::string& text);      // UTF-8, and not empty.
std::string ReadTextFile(const std::string& path);  // The contents, checked by ReadText.
std::string ReadStandardInput();                    // Like ReadTextFile.
std::string ReadPath(const std::string& text);
std::string ReadChoice(const std::vector<std::string>& choices, const std::string& text);
Address ReadAddress(const std::string& text);

}  // namespace reprise
