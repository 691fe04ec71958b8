#include "server/log.h"

#include <memory>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/time/time.h"
#include "engine/base/status.h"
#include "nlohmann/json.hpp"
#include "spdlog/sinks/stdout_sinks.h"
#include "spdlog/spdlog.h"

namespace reprise {
namespace {

// Messages quote files and flags, whose text must not be able to start a line of its own.
std::string EscapeControls(const std::string& text) {
  std::string escaped;
  for (const char c : text)
    escaped += absl::ascii_iscntrl(c) ? absl::CEscape({&c, 1}) : std::string(1, c);
  return escaped;
}

class LineFormatter : public spdlog::formatter {
 public:
  explicit LineFormatter(LogFormat format) : format_(format) {}

  void format(const spdlog::details::log_msg& entry, spdlog::memory_buf_t& out) override {
    const std::string time =
        absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::FromChrono(entry.time), absl::UTCTimeZone());
    const std::string level = spdlog::level::to_string_view(entry.level).data();
    const std::string message(entry.payload.begin(), entry.payload.end());
    if (format_ == LogFormat::kJson) {
      const nlohmann::json line = {{"time", time}, {"level", level}, {"message", message}};
      out.append(line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
    } else {
      out.append(Cat(time, " ", level, ": ", EscapeControls(message)));
    }
    out.push_back('\n');
  }

  std::unique_ptr<formatter> clone() const override {
    return std::make_unique<LineFormatter>(format_);
  }

 private:
  LogFormat format_;
};

}  // namespace

void StartLogging(LogFormat format) {
  spdlog::set_default_logger(spdlog::stderr_logger_mt("reprise"));
  spdlog::set_formatter(std::make_unique<LineFormatter>(format));
}

void LogInfo(std::string_view message) { spdlog::info(message); }
void LogWarning(std::string_view message) { spdlog::warn(message); }
void LogError(std::string_view message) { spdlog::error(message); }

}  // namespace reprise
