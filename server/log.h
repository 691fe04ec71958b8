// The log, on standard error. These functions keep spdlog's headers out of the other files.
#pragma once

#include <string_view>

namespace reprise {

enum class LogFormat { kText, kJson };

// Also decides where the engine's messages go. Each message becomes exactly one line.
void StartLogging(LogFormat format);

void LogInfo(std::string_view message);
void LogWarning(std::string_view message);
void LogError(std::string_view message);

}  // namespace reprise
