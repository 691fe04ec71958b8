// Connections that are idle, too many, or kept alive by pings, on both ports of a server.

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <list>
#include <thread>

#include "engine/base/status.h"
#include "server/base/process_setup.h"
#include "server/grpc/server.h"
#include "tests/server/client.h"

namespace reprise {
namespace {

// The start of an HTTP/2 connection, with its empty SETTINGS frame.
constexpr std::string_view kPreface("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0", 33);

// A plain TCP connection to a port of 127.0.0.1.
class RawConnection {
 public:
  explicit RawConnection(const std::string& address, std::string_view first_bytes = "")
      : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    const sockaddr_in server = {
        .sin_family = AF_INET,
        .sin_port = htons(std::stoi(address.substr(address.rfind(':') + 1))),
        .sin_addr = {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(connect(socket_, reinterpret_cast<const sockaddr*>(&server), sizeof(server)), 0);
    send(socket_, first_bytes.data(), first_bytes.size(), MSG_NOSIGNAL);
  }
  RawConnection(const RawConnection&) = delete;
  ~RawConnection() { close(socket_); }

  std::string ReadToEnd() const {
    std::string text;
    for (char byte = 0; read(socket_, &byte, 1) == 1;) text += byte;
    return text;
  }

 private:
  int socket_;
};

std::list<RawConnection> OpenConnections(int count, const std::string& address,
                                         std::string_view first_bytes) {
  RaiseDescriptorLimit();
  std::list<RawConnection> connections;
  for (int i = 0; i < count; ++i) connections.emplace_back(address, first_bytes);
  return connections;
}

bool HasIpv6() { return Has(Contents("/proc/net/if_inet6"), "00000000000000000000000000000001"); }

// A server that starts after the shell command `ulimit`.
class LimitedServer : public TinyServer {
 public:
  explicit LimitedServer(const std::string& ulimit, const Arguments& flags = {})
      : TinyServer(flags, {}, TinyModelFiles(), ServeFromShell(ulimit + R"(; exec "$@")")) {}

  bool AnswersANewClient() const {
    return Client(address()).Generate("prompt: 'Hi' max_tokens: 2").status.ok();
  }
};

// The answer is too long to be sent while unread, so the call stays open.
const std::string kHugeAnswer = Cat(kEndless, " logprobs: 20 max_tokens: 4000");

TEST(ConnectionTest, IdleConnectionsShutNobodyOutAndEndNoStream) {
  // On a wildcard address, an IPv4 client comes through an IPv6 socket.
  for (const char* host : {HasIpv6() ? "[::]" : "127.0.0.1", "0.0.0.0"}) {
    LimitedServer server("ulimit -n 1024", {"--listen", Cat(host, ":0")});
    auto stream = server.client().Start(Parse(kHugeAnswer));
    ASSERT_TRUE(server.AwaitMetric("generation_tokens_total", 1));
    for (const std::string_view first_bytes : {std::string_view(), kPreface}) {
      const auto idle = OpenConnections(1100, server.address(), first_bytes);
      EXPECT_TRUE(server.AnswersANewClient());
      EXPECT_EQ(server.Scrape().at("ready"), 1);
    }
    EXPECT_TRUE(server.AnswersANewClient());
    EXPECT_EQ(ReadToEnd(std::move(stream)).whole.token_ids_size(), 4000);
    EXPECT_TRUE(Has(server.process().err(), "the limit of 768 connections is reached, so idle"));
  }
}

TEST(ConnectionTest, TheSoftLimitOnDescriptorsIsRaised) {
  LimitedServer server("ulimit -Sn 128; ulimit -Hn 1024");
  const auto idle = OpenConnections(300, server.address(), "");
  EXPECT_TRUE(server.AnswersANewClient());
  EXPECT_FALSE(Has(server.process().err(), "connection"));
}

TEST(ConnectionTest, TheServerAcceptsAgainAfterRunningOutOfDescriptors) {
  if (IsSanitized()) GTEST_SKIP() << "UBSan needs a free descriptor to check a virtual call";
  // The server inherits 90 descriptors, so it runs out well before its limit of 96 connections.
  LimitedServer server(R"(ulimit -n 128; for i in {1..90}; do exec {fd}</dev/null; done)");
  const auto idle = OpenConnections(200, server.address(), "");
  EXPECT_TRUE(server.AnswersANewClient());
  EXPECT_TRUE(Has(server.process().err(), "Too many open files"));
}

TEST(ConnectionTest, ANewConnectionIsRefusedWhileAllOthersHaveCalls) {
  constexpr int kLimit = 72;
  LimitedServer server("ulimit -n 96", {"--max-sequences", "1", "--max-queue-time", "600"});
  std::list<ResponseStream<v1::GenerateResponse>> streams;
  for (int i = 0; i < kLimit; ++i) {
    streams.push_back(Client(server.address()).Start(Parse(kHugeAnswer)));
  }
  ASSERT_TRUE(Eventually([&] {
    const Samples now = server.Scrape();
    return now.at("num_requests_running") + now.at("num_requests_waiting") == kLimit;
  }));
  EXPECT_EQ(Client(server.address()).Generate(kEndless).status.error_code(), Code::UNAVAILABLE);
  for (auto& stream : streams) stream.context->TryCancel();
  server.ExpectIdleAfter("CANCELLED", kLimit);
  EXPECT_TRUE(server.AnswersANewClient());
}

// A server in this process, with no model, and two clients that send a keepalive ping every second,
// which is as often as gRPC's client will. One client is idle, and the other has an open call.
class PingedServer {
 public:
  explicit PingedServer(std::chrono::milliseconds min_ping_interval)
      : rpc_(RpcServer::Start({.listen = {"127.0.0.1", 0}, .min_ping_interval = min_ping_interval},
                              front_end_)
                 .value()) {
    EXPECT_EQ(idle_.Check("liveness"), Health::SERVING);
    EXPECT_TRUE(watch_.Next());
    reader_ = std::jthread([this] { watch_.Next(); });
  }
  ~PingedServer() { watch_.context->TryCancel(); }

  int ConnectedClients() const { return idle_.IsConnected() + watching_.IsConnected(); }

 private:
  const ClientOptions pinging_ = {.ping_interval = std::chrono::seconds(1)};
  ServedModel model_{"none"};
  Authenticator authenticator_;
  Metrics metrics_{model_, authenticator_};
  FrontEnd front_end_{{}, model_, authenticator_, metrics_};
  std::unique_ptr<RpcServer> rpc_;
  Client idle_{rpc_->address().ToString(), pinging_};
  Client watching_{rpc_->address().ToString(), pinging_};
  ResponseStream<Health> watch_ = watching_.Watch("liveness");
  std::jthread reader_;
};

// gRPC closes a connection at about the fourth ping that comes too early.
TEST(ConnectionTest, PingsCloseAConnectionOnlyIfTheyAreTooFrequent) {
  EXPECT_EQ(RpcOptions().min_ping_interval, std::chrono::seconds(5));  // As documented.
  const PingedServer lenient(std::chrono::milliseconds(100));
  const PingedServer strict(std::chrono::minutes(1));
  EXPECT_TRUE(Eventually([&] { return strict.ConnectedClients() == 0; }));
  std::this_thread::sleep_for(std::chrono::seconds(1));  // One more ping.
  EXPECT_EQ(lenient.ConnectedClients(), 2);
}

// These connections never time out, so one that blocked a scrape would block it for ever.
TEST(MetricsPortTest, IdleAndSlowConnectionsDelayNoScrape) {
  LimitedServer server("ulimit -n 1024");
  for (const int count : {2, 1100}) {
    for (const char* first_bytes : {"", "GET /metr"}) {
      const auto idle = OpenConnections(count, server.metrics_address(), first_bytes);
      EXPECT_EQ(server.Scrape().at("ready"), 1);
      EXPECT_TRUE(server.AnswersANewClient());
    }
  }
  const auto idle = OpenConnections(2, server.metrics_address(), "");
  EXPECT_EQ(server.process().Stop(SIGTERM).status, 0);
}

TEST(MetricsPortTest, HandlesGetHeadAndBadRequests) {
  const TinyServer server;
  const auto ask = [&](const std::string& line) {
    return RawConnection(server.metrics_address(), line + "\r\n\r\n").ReadToEnd();
  };
  EXPECT_TRUE(Has(ask("GET /metrics?x=1 HTTP/1.0"), "\nreprise_ready 1\n"));
  const std::string head = ask("HEAD /metrics HTTP/1.1");
  EXPECT_TRUE(head.starts_with("HTTP/1.1 200") && head.ends_with("\r\n\r\n")) << head;
  EXPECT_TRUE(ask("GET / HTTP/1.1").starts_with("HTTP/1.1 404"));
  EXPECT_TRUE(ask("DELETE /metrics HTTP/1.1").starts_with("HTTP/1.1 405"));
  EXPECT_EQ(ask("not HTTP"), "");
}

TEST(ConnectionTest, BothPortsTakeIpv6) {
  if (!HasIpv6()) GTEST_SKIP() << "this machine has no IPv6 loopback";
  const TinyServer server({"--listen", "[::1]:0", "--metrics-listen", "[::1]:0"});
  EXPECT_EQ(Client(server.address()).Check(""), Health::SERVING);
  EXPECT_EQ(server.Scrape().at("ready"), 1);
}

}  // namespace
}  // namespace reprise
