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

// Sets up spdlog's default logger, which the engine uses too. Each message becomes exactly one
// line.
void StartLogging(LogFormat format);
// Discards messages below `minimum`. The initial level is kInfo.
void SetLogLevel(LogLevel minimum);

// After this call, logging never blocks on a full standard error. Lines wait in a buffer, and are
// dropped and counted once the buffer is full too.
void MakeLogNonBlocking();
// Waits up to `timeout` for the buffer to empty, and then logs how many lines were dropped, if any.
void FlushLog(std::chrono::milliseconds timeout = std::chrono::milliseconds(500));

void LogDebug(std::string_view message);
void LogInfo(std::string_view message);
void LogWarning(std::string_view message);
void LogError(std::string_view message);

struct LogField {
  const char* name;
  std::variant<int64_t, std::string> value;
};

// Like LogInfo, with structured fields: name=value in text, and members of the object in JSON.
void LogRecord(std::string_view message, std::span<const LogField> fields);

}  // namespace reprise
