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
enum class LogLevel { kDebug, kInfo, kWarning, kError };

// Also decides where the engine's messages go. Each message becomes exactly one line.
void StartLogging(LogFormat format);
// Leaves out the messages below `least`. It is kInfo at first.
void SetLogLevel(LogLevel least);

// From now on a full standard error holds nobody up: lines wait in a buffer, or are dropped and
// counted once that is full too.
void NeverWaitForLog();
// Waits for up to `patience` until the buffer is empty, and then logs how many lines were dropped.
void FlushLog(std::chrono::milliseconds patience = std::chrono::milliseconds(500));

void LogDebug(std::string_view message);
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
