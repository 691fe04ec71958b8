#include "server/cli/commands/signals.h"

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <initializer_list>
#include <utility>

namespace reprise {
namespace {

// One request to stop may be delivered twice: to the process, and to its group. A signal that comes
// this soon after the first is taken for such a duplicate.
constexpr std::chrono::milliseconds kDuplicateSignalTime{50};

// Blocks the signals in this thread, and returns them as a set.
sigset_t Block(std::initializer_list<int> signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  pthread_sigmask(SIG_BLOCK, &set, nullptr);
  return set;
}

}  // namespace

std::future<void> AwaitStopSignals() {
  std::promise<void> first;
  std::future<void> stop = first.get_future();
  std::thread([signals = Block({SIGINT, SIGTERM}), first = std::move(first)]() mutable {
    int signal = 0;
    sigwait(&signals, &signal);
    const auto earliest = std::chrono::steady_clock::now() + kDuplicateSignalTime;
    first.set_value();
    do {
      sigwait(&signals, &signal);
    } while (std::chrono::steady_clock::now() < earliest);
    std::_Exit(EXIT_FAILURE);
  }).detach();
  return stop;
}

void BlockHangUps() { Block({SIGHUP}); }

HangUpHandler::HangUpHandler(std::function<void()> handle)
    : thread_([signals = Block({SIGHUP}), handle = std::move(handle)](const std::stop_token& stop) {
        for (int signal = 0; sigwait(&signals, &signal) == 0 && !stop.stop_requested();) handle();
      }) {}

HangUpHandler::~HangUpHandler() {
  thread_.request_stop();
  pthread_kill(thread_.native_handle(), SIGHUP);
}

}  // namespace reprise
