#include "server/base/process_setup.h"

#include <fcntl.h>
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <initializer_list>

namespace reprise {
namespace {

rlimit DescriptorLimits() {
  rlimit limits = {};
  getrlimit(RLIMIT_NOFILE, &limits);
  return limits;
}

// Leaves alone a handler that a preloaded profiler has installed.
void IgnoreIfDefault(int signal) {
  struct sigaction action = {};
  if (sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_DFL) {
    std::signal(signal, SIG_IGN);
  }
}

}  // namespace

void OpenStandardDescriptors() {
  // In rising order, since open takes the lowest free number.
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(descriptor, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
}

void RaiseDescriptorLimit() {
  rlimit limits = DescriptorLimits();
  limits.rlim_cur = limits.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limits);
}

size_t DescriptorLimit() { return DescriptorLimits().rlim_cur; }

void FitMallocToAddressSpace() {
  constexpr rlim_t kSpacePerArena = rlim_t{1} << 30;
  rlimit limits = {};
  if (getrlimit(RLIMIT_AS, &limits) != 0 || limits.rlim_cur / kSpacePerArena > 1024) return;
  mallopt(M_ARENA_MAX, static_cast<int>(1 + limits.rlim_cur / kSpacePerArena));
}

void IgnoreStraySignals() {
  // SIGTTOU would suspend a server in the background that logs to its terminal.
  for (const int signal : {SIGPIPE, SIGUSR1, SIGUSR2, SIGXFSZ, SIGXCPU, SIGALRM, SIGVTALRM, SIGPROF,
                           SIGIO, SIGPWR, SIGSTKFLT, SIGTTOU}) {
    IgnoreIfDefault(signal);
  }
  for (int signal = SIGRTMIN; signal <= SIGRTMAX; ++signal) IgnoreIfDefault(signal);
}

}  // namespace reprise
