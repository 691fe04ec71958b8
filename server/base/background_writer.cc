#include "server/base/background_writer.h"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <condition_variable>
#include <csignal>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

namespace reprise {

void WriteAll(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(descriptor, text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(written);
    } else if (errno == EAGAIN) {  // Whoever shares the descriptor has made it non-blocking.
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
    for (std::unique_lock lock(mutex);;) {
      changed.wait(lock, [this] { return !texts.empty(); });
      const std::string text = std::move(texts.front());
      texts.pop_front();
      lock.unlock();
      WriteAll(descriptor, text);
      lock.lock();
      bytes -= text.size();
      changed.notify_all();
    }
  }

  std::mutex mutex;  // Guards the rest.
  std::condition_variable changed;
  std::deque<std::string> texts;
  size_t bytes = 0;  // The text that is being written counts too.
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
  const std::lock_guard lock(backlog_->mutex);
  if (backlog_->bytes >= Backlog::kMaxBytes) return false;
  backlog_->bytes += text.size();
  backlog_->texts.push_back(std::move(text));
  backlog_->changed.notify_all();
  return true;
}

bool BackgroundWriter::Flush(std::chrono::milliseconds patience) {
  if (backlog_ == nullptr) return true;
  std::unique_lock lock(backlog_->mutex);
  return backlog_->changed.wait_for(lock, patience, [this] { return backlog_->bytes == 0; });
}

}  // namespace reprise
