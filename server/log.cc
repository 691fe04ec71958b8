#include "server/log.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/time/time.h"
#include "engine/base/status.h"
#include "nlohmann/json.hpp"
#include "spdlog/sinks/base_sink.h"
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

// spdlog has no place for fields. It formats on the caller's thread, so they wait here.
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

class StandardError final : public spdlog::sinks::base_sink<std::mutex> {
 public:
  void NeverWait() {
    const std::lock_guard lock(mutex_);
    patience_ms_ = 0;
  }
  void Flush(int patience_ms) {
    const std::lock_guard lock(mutex_);
    Write(patience_ms);
  }

 private:
  static constexpr size_t kMaxPendingBytes = 1 << 20;

  void sink_it_(const spdlog::details::log_msg& entry) override {
    if (pending_.size() < kMaxPendingBytes) {
      Append(entry);
    } else {
      ++dropped_;
    }
    flush_();
  }
  void flush_() override { Write(patience_ms_); }

  void Append(const spdlog::details::log_msg& entry) {
    spdlog::memory_buf_t line;
    formatter_->format(entry, line);
    pending_.append(line.data(), line.size());
  }

  // A pipe that has room takes PIPE_BUF bytes without blocking.
  void Write(int patience_ms) {
    pollfd output = {.fd = STDERR_FILENO, .events = POLLOUT};
    while (!pending_.empty() && poll(&output, 1, patience_ms) > 0) {
      const ssize_t written =
          write(output.fd, pending_.data(), std::min<size_t>(pending_.size(), PIPE_BUF));
      if (written < 0 && (errno == EAGAIN || errno == EINTR)) return;
      pending_.erase(0, written < 0 ? pending_.size() : written);
      if (!pending_.empty() || dropped_ == 0) continue;
      current_fields = {};
      const std::string loss =
          Cat("standard error was not read; lines dropped: ", std::exchange(dropped_, 0));
      Append({"", spdlog::level::warn, loss});
    }
  }

  // Guarded by mutex_.
  int patience_ms_ = -1;  // For ever.
  std::string pending_;
  int64_t dropped_ = 0;
};

const std::shared_ptr<StandardError>& Sink() {
  static const auto sink = std::make_shared<StandardError>();
  return sink;
}

}  // namespace

void StartLogging(LogFormat format) {
  spdlog::set_default_logger(std::make_shared<spdlog::logger>("reprise", Sink()));
  spdlog::set_formatter(std::make_unique<LineFormatter>(format));
}

void NeverWaitForLog() { Sink()->NeverWait(); }
void FlushLog(std::chrono::milliseconds patience) { Sink()->Flush(patience.count()); }

void LogInfo(std::string_view message) { spdlog::info(message); }
void LogWarning(std::string_view message) { spdlog::warn(message); }
void LogError(std::string_view message) { spdlog::error(message); }

void LogRecord(std::string_view message, std::span<const LogField> fields) {
  current_fields = fields;
  spdlog::info(message);
  current_fields = {};
}

}  // namespace reprise
