#include "server/cli/flags/readers.h"

#include <algorithm>
#include <iostream>
#include <stdexcept>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "engine/base/utf8.h"
#include "server/base/flag_file.h"

namespace reprise {
namespace {

std::string TextOf(absl::StatusOr<std::string> bytes) {
  if (!bytes.ok()) throw std::invalid_argument(std::string(bytes.status().message()));
  if (bytes->starts_with("\xEF\xBB\xBF")) bytes->erase(0, 3);  // A byte order mark is not text.
  return ReadText(*bytes);
}

}  // namespace

void Refuse(const std::string& expected, const std::string& text) {
  throw std::invalid_argument(Cat("expected ", expected, ", found \"", text, "\""));
}

float ReadFloat(const std::string& text) {
  float value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc() && *end == 0) return value;
  Refuse("a number", text);
}

std::chrono::nanoseconds ReadSeconds(const std::string& text) {
  constexpr int kMax = 10'000'000;
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc() && *end == 0 && value >= 0 && value <= kMax) {
    return std::chrono::round<std::chrono::nanoseconds>(std::chrono::duration<double>(value));
  }
  Refuse(Cat("a number of seconds from 0 to ", kMax), text);
}

std::vector<int> ReadCounts(const std::string& text) {
  std::vector<int> counts;
  for (const auto piece : absl::StrSplit(text, ',')) counts.push_back(ReadCount(Cat(piece)));
  return counts;
}

std::string ReadText(const std::string& text) {
  // It may be a prompt, so it is not quoted.
  if (text.empty() || !IsUtf8(text)) throw std::invalid_argument("expected UTF-8 text, not empty");
  return text;
}

std::string ReadTextFile(const std::string& path) { return TextOf(ReadFlagFile(ReadPath(path))); }

std::string ReadStandardInput() { return TextOf(ReadToEnd(std::cin, "standard input")); }

std::string ReadPath(const std::string& text) {
  if (text.empty()) Refuse("a name or a path", text);
  return text;
}

std::string ReadChoice(const std::vector<std::string>& choices, const std::string& text) {
  if (std::ranges::count(choices, text) == 0)
    Refuse("one of " + absl::StrJoin(choices, ", "), text);
  return text;
}

Address ReadAddress(const std::string& text) {
  const size_t colon = text.rfind(':');
  const std::string host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (colon == text.npos || host.empty() ||
      host.find_first_of(bracketed ? ", /" : ", /:") != host.npos) {
    Refuse("HOST:PORT, such as 127.0.0.1:50051 or [::1]:50051", text);
  }
  return {host, ReadInteger<int, 0, 65535>(text.substr(colon + 1))};
}

}  // namespace reprise
