// Readers turn a flag's text into its value. Like CLI11, which calls them, they throw.
#pragma once

#include <charconv>
#include <chrono>
#include <limits>
#include <string>
#include <vector>

#include "engine/base/status.h"
#include "server/base/address.h"

namespace reprise {

// Throws std::invalid_argument.
[[noreturn]] void Refuse(const std::string& expected, const std::string& text);

// CLI11's own would read 010 as octal, and -1 as 2^64 - 1.
template <typename T, T kLeast = 0, T kMost = std::numeric_limits<T>::max()>
T ReadInteger(const std::string& text) {
  T value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc() && *end == 0 && value >= kLeast && value <= kMost) return value;
  Refuse(Cat("a whole number from ", kLeast, " to ", kMost), text);
}

inline constexpr auto ReadCount = ReadInteger<int, 1, 1 << 30>;
std::vector<int> ReadCounts(const std::string& text);  // Between commas.
float ReadFloat(const std::string& text);
std::chrono::nanoseconds ReadSeconds(const std::string& text);  // 0 or more, with any fraction.

std::string ReadText(const std::string& text);
std::string ReadTextFile(const std::string& path);  // Its contents, which ReadText must pass.
std::string ReadPath(const std::string& text);
std::string ReadChoice(const std::vector<std::string>& choices, const std::string& text);
Address ReadAddress(const std::string& text);

}  // namespace reprise
