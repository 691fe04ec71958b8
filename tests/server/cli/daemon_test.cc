// The server as a process: signals, standard descriptors, CPU limits, and exiting to be restarted.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "engine/base/status.h"
#include "server/base/allowed_cpus.h"
#include "tests/server/client.h"
#include "tests/server/hub/mock_hub.h"
#include "tests/support/paths.h"

namespace reprise {
namespace {

// A named pipe that is full, and that nobody reads.
class FullPipe {
 public:
  FullPipe() {
    EXPECT_EQ(mkfifo(path().c_str(), 0600), 0);
    descriptor_ = open(path().c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC);
    while (write(descriptor_, "x", 1) == 1) continue;
    EXPECT_EQ(errno, EAGAIN);
  }
  ~FullPipe() { close(descriptor_); }

  std::string path() const { return folder_.path() / "pipe"; }

 private:
  TempFolder folder_;
  int descriptor_ = -1;
};

// Runs a server with these shell redirections. Its log cannot be read, so the test picks the port.
void ExpectServesAndStops(const std::string& redirections) {
  SCOPED_TRACE(redirections);
  const TempFolder folder;
  const std::string address = LoopbackPort().address();
  Process server(Join(ServeFromShell(R"(exec "$@" )" + redirections),
                      {SaveFiles(folder.path()), "--backend", "cpu", "--kv-cache-tokens", "256",
                       "--listen", address, "--metrics-listen", "127.0.0.1:0"}),
                 {{"REPRISE_CAUSES_A_WARNING", "1"}});
  ASSERT_TRUE(Eventually([&] {
    return server.HasExited() || RunReprise({"health", "--target", address}).status == 0;
  }));
  EXPECT_TRUE(Client(address).Generate("prompt: 'Hi' max_tokens: 2").status.ok());
  EXPECT_EQ(server.Stop(SIGTERM).status, 0);
}

TEST(StandardDescriptorTest, AFullPipeBlocksNeitherServingNorStopping) {
  const FullPipe pipe;
  ExpectServesAndStops(Cat(">", pipe.path()));
  ExpectServesAndStops(Cat(">", pipe.path(), " 2>&1"));
}

TEST(StandardDescriptorTest, AServerRunsWithAllThreeClosed) {
  ExpectServesAndStops("<&- >&- 2>&-");
}

TEST(StandardDescriptorTest, HealthGivesItsExitStatusWhenTheyAreClosed) {
  const LoopbackPort closed;
  const TinyServer server;
  for (const char* redirections : {"2>&-", ">&-", "<&- >&- 2>&-"}) {
    const auto status_of = [&](const std::string& address) {
      return Process({"sh", "-c", Cat(R"(exec "$@" )", redirections), "sh", ProgramPath("reprise"),
                      "health", "--target", address})
          .Wait()
          .status;
    };
    EXPECT_EQ(status_of(closed.address()), 1) << redirections;
    EXPECT_EQ(status_of(server.address()), 0) << redirections;
  }
}

TEST(SignalTest, StraySignalsEndNoStream) {
  TinyServer server;
  // The answer is too long to be sent while unread, so the call is still open when the signals
  // come.
  auto stream = server.client().Start(Parse(Cat(kEndless, " logprobs: 20 max_tokens: 4000")));
  ASSERT_TRUE(server.AwaitMetric("generation_tokens_total", 1));
  for (const int signal : {SIGUSR1, SIGUSR2, SIGXFSZ, SIGXCPU, SIGPIPE, SIGALRM, SIGVTALRM, SIGPROF,
                           SIGIO, SIGPWR, SIGRTMIN, SIGRTMAX, SIGHUP}) {
    server.process().Signal(signal);
  }
  ASSERT_TRUE(server.process().AwaitLog("SIGHUP"));
  EXPECT_EQ(ReadToEnd(std::move(stream)).whole.token_ids_size(), 4000);
  EXPECT_EQ(server.process().Stop(SIGTERM).status, 0);
}

TEST(SignalTest, ALogThatOutgrowsTheFileSizeLimitStopsNothing) {
  constexpr size_t kLimit = 2048;
  TinyServer server({}, {}, TinyModelFiles(), ServeFromShell(R"(ulimit -f 2; exec "$@")"));
  for (int i = 0; i < 30; ++i) server.ExpectStillAnswers();
  const Outcome outcome = server.process().Stop(SIGTERM);
  EXPECT_EQ(outcome.err.size(), kLimit);
  EXPECT_EQ(outcome.status, 0);
}

TEST(DeviceFaultTest, TheServerEndsItsRequestsAndExitsWith1) {
  for (const auto& [fault, cause] : {std::pair("fail", "card fell out"), {"hang", "hangs"}}) {
    RunningServer server({fault}, {}, {ProgramPath("faulty_server")});
    server.AwaitReady();
    const Reply reply = Client(server.address()).Generate(kEndless);
    EXPECT_TRUE(reply.Is(Code::INTERNAL, "ENGINE_FAULT", cause));
    EXPECT_EQ(reply.whole.token_ids_size(), 2);
    const Outcome outcome = server.process().Wait();
    EXPECT_EQ(outcome.status, 1);
    EXPECT_TRUE(Has(outcome.err, "error: exiting, because the "));
  }
}

// The CPU limit that a file system with these files gives.
std::optional<int> CpuLimitWith(const Files& files) {
  const TempFolder root;
  return CgroupCpuLimit(SaveFiles(root.path(), files));
}

TEST(CgroupTest, TakesTheSmallestQuotaOfTheProcessAndItsAncestorsRoundedUp) {
  EXPECT_EQ(CpuLimitWith({}), std::nullopt);
  EXPECT_EQ(
      CpuLimitWith({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", "max 100000\n"}}),
      std::nullopt);
  EXPECT_EQ(
      CpuLimitWith({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", "5000 100000\n"}}),
      1);
  EXPECT_EQ(CpuLimitWith({{"proc/self/cgroup", "0::/pod/box\n"},
                          {"sys/fs/cgroup/pod/cpu.max", "250000 100000\n"},
                          {"sys/fs/cgroup/pod/box/cpu.max", "800000 100000\n"}}),
            3);
  // Version 1, in a container that sees its own group at the mount.
  EXPECT_EQ(CpuLimitWith({{"proc/self/cgroup", "5:memory:/docker/1\n4:cpu,cpuacct:/docker/1\n"},
                          {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "400000\n"},
                          {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"}}),
            4);
}

}  // namespace
}  // namespace reprise
