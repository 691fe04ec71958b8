// The log, on standard error. These functions keep spdlog's headers out of the other files.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>

namespace reprise {

enum class LogFormat { kText, kJson };

// Also decides where the engine's messages go. Each message becomes exactly one line.
void StartLogging(LogFormat format);

void LogInfo(std::string_view message);
void LogWarning(std::string_view message);
void LogError(std::string_view message);

struct LogField {
  const char* name;
  std::variant<int64_t, std::string> value;
};

// Like LogInfo. The fields follow as name=value, or are members of the JSON object.
void LogRecord(std::string_view message, std::span<const LogField> fields);

}  // namespace reprise
