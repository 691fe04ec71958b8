#include "server/base/log.h"

#include <unistd.h>

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/time/time.h"
#include "engine/base/mutex.h"
#include "engine/base/status.h"
#include "nlohmann/json.hpp"
#include "server/base/background_writer.h"
#include "spdlog/sinks/sink.h"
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

using Json = nlohmann::ordered_json;

// The fields of the message that this thread is logging. spdlog cannot carry fields, but it formats
// on the caller's thread, so LineFormatter reads them from here.
thread_local std::span<const LogField> current_fields;

std::string Dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json ValueOf(const LogField& field) {
  return std::visit([](const auto& value) { return Json(value); }, field.value);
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
      Json line = {{"time", time}, {"level", level}, {"message", message}};
      for (const LogField& field : current_fields) line[field.name] = ValueOf(field);
      out.append(Dump(line));
    } else {
      out.append(Cat(time, " ", level, ": ", EscapeControls(message)));
      for (const LogField& field : current_fields) {
        out.append(Cat(" ", field.name, "=", Dump(ValueOf(field))));
      }
    }
    out.push_back('\n');
  }

  std::unique_ptr<formatter> clone() const override {
    return std::make_unique<LineFormatter>(format_);
  }

 private:
  LogFormat format_;
};

class StandardErrorSink final : public spdlog::sinks::sink {
 public:
  void MakeNonBlocking() {
    const MutexLock lock(mutex_);
    if (!writer_) writer_.emplace(STDERR_FILENO);
  }

  void Flush(std::chrono::milliseconds timeout) {
    const MutexLock lock(mutex_);
    if (!writer_ || !writer_->Flush(timeout) || dropped_ == 0) return;
    const std::string loss =
        Cat("standard error was not read; lines dropped: ", std::exchange(dropped_, 0));
    Write({"", spdlog::level::warn, loss});
    writer_->Flush(timeout);
  }

  void log(const spdlog::details::log_msg& entry) override {
    const MutexLock lock(mutex_);
    Write(entry);
  }
  void set_formatter(std::unique_ptr<spdlog::formatter> formatter) override {
    const MutexLock lock(mutex_);
    formatter_ = std::move(formatter);
  }
  void set_pattern(const std::string& /*pattern*/) override {}
  void flush() override {}

 private:
  void Write(const spdlog::details::log_msg& entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    spdlog::memory_buf_t line;
    formatter_->format(entry, line);
    if (!writer_) return WriteAll(STDERR_FILENO, {line.data(), line.size()});
    if (!writer_->Write({line.data(), line.size()})) ++dropped_;
  }

  Mutex mutex_;
  std::unique_ptr<spdlog::formatter> formatter_ ABSL_GUARDED_BY(mutex_) =
      std::make_unique<LineFormatter>(LogFormat::kText);
  std::optional<BackgroundWriter> writer_ ABSL_GUARDED_BY(mutex_);  // Set by MakeNonBlocking.
  int64_t dropped_ ABSL_GUARDED_BY(mutex_) = 0;  // Lines lost since the last report.
};

const std::shared_ptr<StandardErrorSink>& Sink() {
  static const auto sink = std::make_shared<StandardErrorSink>();
  return sink;
}

}  // namespace

void StartLogging(LogFormat format) {
  spdlog::set_default_logger(std::make_shared<spdlog::logger>("reprise", Sink()));
  spdlog::set_formatter(std::make_unique<LineFormatter>(format));
}

void SetLogLevel(LogLevel minimum) {
  constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                  spdlog::level::err};
  spdlog::set_level(kLevels.at(static_cast<size_t>(minimum)));
}

void MakeLogNonBlocking() { Sink()->MakeNonBlocking(); }
void FlushLog(std::chrono::milliseconds timeout) { Sink()->Flush(timeout); }

void LogDebug(std::string_view message) { spdlog::debug(message); }
void LogInfo(std::string_view message) { spdlog::info(message); }
void LogWarning(std::string_view message) { spdlog::warn(message); }
void LogError(std::string_view message) { spdlog::error(message); }

void LogRecord(std::string_view message, std::span<const LogField> fields) {
  current_fields = fields;
  spdlog::info(message);
  current_fields = {};
}

}  // namespace reprise
