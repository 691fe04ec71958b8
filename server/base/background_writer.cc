#include "server/base/background_writer.h"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <deque>
#include <thread>
#include <utility>

#include "engine/base/mutex.h"

namespace reprise {

void WriteAll(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(descriptor, text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(written);
    } else if (errno == EAGAIN) {  // Another user of the descriptor has made it non-blocking.
      pollfd output = {.fd = descriptor, .events = POLLOUT};
      poll(&output, 1, -1);
    } else if (errno != EINTR) {
      return;
    }
  }
}

struct BackgroundWriter::Backlog {
  static constexpr size_t kMaxBytes = 1 << 20;

  // One write for each text, so that a line stays whole in a pipe that others write to.
  [[noreturn]] void WriteForEver(int descriptor) {
    while (true) {
      const std::string text = TakeText();
      WriteAll(descriptor, text);
      const MutexLock lock(mutex);
      bytes -= text.size();
      changed.NotifyAll();
    }
  }

  std::string TakeText() {
    const MutexLock lock(mutex);
    while (texts.empty()) changed.Wait(mutex);
    std::string text = std::move(texts.front());
    texts.pop_front();
    return text;
  }

  Mutex mutex;
  CondVar changed;
  std::deque<std::string> texts ABSL_GUARDED_BY(mutex);
  size_t bytes ABSL_GUARDED_BY(mutex) = 0;  // Includes the text that is being written.
};

BackgroundWriter::BackgroundWriter(int descriptor) : descriptor_(descriptor) {
  struct stat status = {};
  if (fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode)) return;
  backlog_ = std::make_shared<Backlog>();
  // The thread inherits this mask, and so takes no signal that is meant for the process.
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread(&Backlog::WriteForEver, backlog_, descriptor).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

bool BackgroundWriter::Write(std::string text) {
  if (backlog_ == nullptr) {
    WriteAll(descriptor_, text);
    return true;
  }
  const MutexLock lock(backlog_->mutex);
  if (backlog_->bytes >= Backlog::kMaxBytes) return false;
  backlog_->bytes += text.size();
  backlog_->texts.push_back(std::move(text));
  backlog_->changed.NotifyAll();
  return true;
}

bool BackgroundWriter::Flush(std::chrono::milliseconds timeout) {
  if (backlog_ == nullptr) return true;
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  const MutexLock lock(backlog_->mutex);
  while (backlog_->bytes > 0 && backlog_->changed.WaitUntil(backlog_->mutex, deadline)) continue;
  return backlog_->bytes == 0;
}

}  // namespace reprise
