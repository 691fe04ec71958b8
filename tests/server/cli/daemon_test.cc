// The server as a process: signals, its standard descriptors, and exiting to be restarted.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "engine/base/status.h"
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

// For a server whose log cannot be read, and so cannot tell its port.
void ExpectItServesAndStops(const std::string& redirections) {
  SCOPED_TRACE(redirections);
  const TempFolder folder;
  const std::string address = Port().address();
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

TEST(StandardDescriptorTest, AFullPipeHoldsUpNeitherServingNorStopping) {
  const FullPipe pipe;
  ExpectItServesAndStops(Cat(">", pipe.path()));
  ExpectItServesAndStops(Cat(">", pipe.path(), " 2>&1"));
}

TEST(StandardDescriptorTest, AServerNeedsNone) { ExpectItServesAndStops("<&- >&- 2>&-"); }

TEST(StandardDescriptorTest, HealthGivesItsStatusWithoutThem) {
  const Port closed;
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
  // Its answer is too long to be sent unread, so it is open while the signals come.
  auto stream = server.client().Start(Parse(Cat(kEndless, " logprobs: 20 max_tokens: 4000")));
  ASSERT_TRUE(server.Reaches("generation_tokens_total", 1));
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
  for (int i = 0; i < 30; ++i) server.ExpectItStillAnswers();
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

}  // namespace
}  // namespace reprise
