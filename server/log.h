// The log, on standard error. These functions keep spdlog's headers out of the other files.
#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>

namespace reprise {

enum class LogFormat { kText, kJson };

// Also decides where the engine's messages go. Each message becomes exactly one line.
void StartLogging(LogFormat format);

// From now on a full standard error holds nobody up: lines wait in a buffer, or are dropped and
// counted once that is full too.
void NeverWaitForLog();
// Writes those that wait. Gives up when standard error takes nothing for `patience`.
void FlushLog(std::chrono::milliseconds patience = std::chrono::milliseconds(500));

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
