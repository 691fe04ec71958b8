// Connections that are idle, or too many, on both ports of a real server.

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <list>

#include "engine/base/status.h"
#include "server/base/process_setup.h"
#include "tests/server/client.h"

namespace reprise {
namespace {

// The start of an HTTP/2 connection, with its empty SETTINGS frame.
constexpr std::string_view kPreface("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0", 33);

// To a port of 127.0.0.1.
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

std::list<RawConnection> Open(int count, const std::string& address, std::string_view first_bytes) {
  RaiseDescriptorLimit();
  std::list<RawConnection> connections;
  for (int i = 0; i < count; ++i) connections.emplace_back(address, first_bytes);
  return connections;
}

bool HasIpv6() { return Has(Contents("/proc/net/if_inet6"), "00000000000000000000000000000001"); }

class LimitedServer : public TinyServer {
 public:
  explicit LimitedServer(const std::string& ulimit, const Arguments& flags = {})
      : TinyServer(flags, {}, TinyModelFiles(), ServeFromShell(ulimit + R"(; exec "$@")")) {}

  bool AnswersANewClient() const {
    return Client(address()).Generate("prompt: 'Hi' max_tokens: 2").status.ok();
  }
};

// Too long to be sent unread, so its call stays open.
const std::string kBulky = Cat(kEndless, " logprobs: 20 max_tokens: 4000");

TEST(ConnectionTest, IdleOnesShutNobodyOutAndEndNoStream) {
  // On a wildcard address, an IPv4 client comes through an IPv6 socket.
  for (const char* host : {HasIpv6() ? "[::]" : "127.0.0.1", "0.0.0.0"}) {
    LimitedServer server("ulimit -n 1024", {"--listen", Cat(host, ":0")});
    auto stream = server.client().Start(Parse(kBulky));
    ASSERT_TRUE(server.Reaches("generation_tokens_total", 1));
    for (const std::string_view first_bytes : {std::string_view(), kPreface}) {
      const auto idle = Open(1100, server.address(), first_bytes);
      EXPECT_TRUE(server.AnswersANewClient());
      EXPECT_EQ(server.Scrape().at("ready"), 1);
    }
    EXPECT_TRUE(server.AnswersANewClient());
    EXPECT_EQ(ReadToEnd(std::move(stream)).whole.token_ids_size(), 4000);
    EXPECT_TRUE(Has(server.process().err(), "the limit of 768 connections is reached, so idle"));
  }
}

TEST(ConnectionTest, TheSoftLimitIsRaised) {
  LimitedServer server("ulimit -Sn 128; ulimit -Hn 1024");
  const auto idle = Open(300, server.address(), "");
  EXPECT_TRUE(server.AnswersANewClient());
  EXPECT_FALSE(Has(server.process().err(), "connection"));
}

TEST(ConnectionTest, ItAcceptsAgainAfterSomethingElseTookTheDescriptors) {
#if defined(__has_feature)
#if __has_feature(address_sanitizer)
  GTEST_SKIP() << "UBSan needs a free descriptor to check a virtual call";
#endif
#endif
  // It inherits 90 descriptors, so it runs out well before its limit of 96 connections.
  LimitedServer server(R"(ulimit -n 128; for i in {1..90}; do exec {fd}</dev/null; done)");
  const auto idle = Open(200, server.address(), "");
  EXPECT_TRUE(server.AnswersANewClient());
  EXPECT_TRUE(Has(server.process().err(), "Too many open files"));
}

TEST(ConnectionTest, ANewOneIsRefusedWhileAllHaveCalls) {
  constexpr int kLimit = 72;
  LimitedServer server("ulimit -n 96", {"--max-sequences", "1", "--max-queue-time", "600"});
  std::list<Reader<v1::GenerateResponse>> streams;
  for (int i = 0; i < kLimit; ++i) {
    streams.push_back(Client(server.address()).Start(Parse(kBulky)));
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

// A connection that held a scrape up would do so for ever, since none of them times out.
TEST(MetricsPortTest, IdleAndSlowConnectionsDelayNoScrape) {
  LimitedServer server("ulimit -n 1024");
  for (const int count : {2, 1100}) {
    for (const char* first_bytes : {"", "GET /metr"}) {
      const auto idle = Open(count, server.metrics_address(), first_bytes);
      EXPECT_EQ(server.Scrape().at("ready"), 1);
      EXPECT_TRUE(server.AnswersANewClient());
    }
  }
  const auto idle = Open(2, server.metrics_address(), "");
  EXPECT_EQ(server.process().Stop(SIGTERM).status, 0);
}

TEST(MetricsPortTest, AnswersAsHttpAsks) {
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
