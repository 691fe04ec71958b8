// API keys and TLS on a real server, and what the request log records.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "absl/strings/str_replace.h"
#include "engine/base/status.h"
#include "server/access/api_keys.h"
#include "server/base/address.h"
#include "tests/server/client.h"
#include "tests/support/paths.h"

namespace reprise {
namespace {

constexpr char kNewKey[] = "openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes ";

class AccessTest : public testing::Test {
 protected:
  AccessTest() {
    Save(File("keys"), "\xEF\xBB\xBF# Ours\r\nfirst-secret \r\n\r\nsecond-secret\r\n");
  }

  std::string File(const std::string& name) const { return folder_.path() / "it's here" / name; }

  void Run(const std::string& line) const {
    const Outcome outcome = Shell(Cat("cd \"", File(""), "\" && ", line));
    ASSERT_EQ(outcome.status, 0) << outcome.err;
  }
  // MakeAuthority and Certify write NAME.pem and NAME.key.
  void MakeAuthority(const std::string& name) const {
    Run(Cat(kNewKey, "-x509 -subj /CN=", name, " -keyout ", name, ".key -out ", name, ".pem"));
  }
  void Certify(const std::string& name, const std::string& authority, const std::string& hosts,
               int days = 1) const {
    Run(Cat(kNewKey, "-subj /CN=", name, " -addext subjectAltName=", hosts, " -keyout ", name,
            ".key | openssl x509 -req -copy_extensions copy -days ", days, " -CA ", authority,
            ".pem -CAkey ", authority, ".key -out ", name, ".pem"));
  }
  Arguments IdentityFlags(const std::string& name) const {
    return {"--tls-cert", File(name + ".pem"), "--tls-key", File(name + ".key")};
  }

  static Outcome Generate(const RunningServer& server, const Arguments& flags) {
    return RunReprise(
        Join({"generate", "Hi", "--max-tokens", "2", "--target", server.address()}, flags));
  }
  static Outcome RunHealth(const RunningServer& server, const Arguments& flags) {
    return RunReprise(Join({"health", "--target", server.address()}, flags));
  }

  // Sends SIGHUP, and returns the line of the log that gives the result.
  static std::string Reload(RunningServer& server) {
    const size_t start = server.process().err().size();
    const auto line = [&] {
      const std::string log = server.process().err();
      return log.substr(std::min(log.find("SIGHUP: ", start), log.size()));
    };
    server.process().Signal(SIGHUP);
    EXPECT_TRUE(Eventually([&] { return server.process().HasExited() || !line().empty(); }));
    return line();
  }

  TempFolder folder_;
};

Client WithKey(const RunningServer& server, const std::string& key) {
  return Client(server.address(), {{{"authorization", "Bearer " + key}}});
}

bool Accepts(const RunningServer& server, const std::string& key) {
  return WithKey(server, key).Generate("prompt: 'Hi' max_tokens: 1").status.ok();
}

TEST_F(AccessTest, EveryCallButHealthNeedsAKey) {
  TinyServer server({}, {{"REPRISE_API_KEY_FILE", File("keys")}});
  const std::vector<std::string> wrong = {"",
                                          "Bearer",
                                          "Bearer first-secre",
                                          "Bearer first-secrets",
                                          "Bearer FIRST-SECRET",
                                          "Bearer # Ours",
                                          "Basic first-secret",
                                          "first-secret"};
  for (const std::string& header : wrong) {
    Client client(server.address());
    if (!header.empty()) client.headers()["authorization"] = header;
    v1::TokenizeResponse tokens;
    v1::GetModelResponse model;
    for (const CallEnd& ending : {CallEnd(client.Generate(kEndless)), client.Tokenize({}, tokens),
                                  client.GetModel({}, model)}) {
      EXPECT_TRUE(ending.Is(Code::UNAUTHENTICATED, "BAD_KEY", "key")) << header;
    }
    EXPECT_EQ(client.Check(""), Health::SERVING);
  }
  server.ExpectIdleAfter("UNAUTHENTICATED", std::ssize(wrong));
  for (const char* header : {"Bearer first-secret", "bearer  second-secret"}) {
    server.client().headers()["authorization"] = header;
    server.ExpectStillAnswers();
  }
  EXPECT_TRUE(Failed(Generate(server, {}), 1, "--api-key-file"));
  EXPECT_EQ(Generate(server, {"--api-key-file", File("keys")}).status, 0);
  EXPECT_EQ(RunHealth(server, {}).status, 0);
  const Outcome outcome = server.process().Stop(SIGTERM);
  EXPECT_FALSE(Has(outcome.out + outcome.err, "secre"));
}

TEST_F(AccessTest, TlsRefusesPlainTextAndIsCheckedByTheClient) {
  MakeAuthority("ca");
  MakeAuthority("stranger");
  Certify("server", "ca", "IP:127.0.0.1");
  // Add a byte order mark and CRLF line ends, as Notepad does.
  for (const char* name : {"server.pem", "server.key", "ca.pem"}) {
    Save(File(name), "\xEF\xBB\xBF" + absl::StrReplaceAll(Contents(File(name)), {{"\n", "\r\n"}}));
  }
  TinyServer server(IdentityFlags("server"));
  const Arguments trusting = {"--tls-ca", File("ca.pem")};
  EXPECT_EQ(Generate(server, trusting).status, 0);
  EXPECT_EQ(RunHealth(server, trusting).out, "SERVING\n");
  EXPECT_TRUE(Failed(RunHealth(server, {}), 1, "--tls"));
  EXPECT_TRUE(Failed(RunHealth(server, {"--tls"}), 1, "--tls-ca"));
  EXPECT_TRUE(Failed(RunHealth(server, {"--tls-ca", File("stranger.pem")}), 1, "--tls-ca"));
  EXPECT_TRUE(Failed(RunHealth(server, Join(trusting, {"--tls-server-name", "other.test"})), 1,
                     "--tls-server-name"));
}

TEST_F(AccessTest, MutualTlsNeedsACertificateFromTheAuthority) {
  for (const char* name : {"ca", "clients"}) MakeAuthority(name);
  Certify("server", "ca", "DNS:llm.test");
  Certify("friend", "clients", "DNS:friend.test");
  TinyServer server(Join(IdentityFlags("server"), {"--tls-client-ca", File("clients.pem")}));
  const Arguments trusting = {"--tls-ca", File("ca.pem"), "--tls-server-name", "llm.test"};
  EXPECT_EQ(Generate(server, Join(trusting, IdentityFlags("friend"))).status, 0);
  EXPECT_EQ(RunHealth(server, Join(trusting, IdentityFlags("friend"))).status, 0);
  EXPECT_TRUE(Failed(Generate(server, trusting), 1, "--tls-cert"));
  EXPECT_TRUE(Failed(Generate(server, Join(trusting, IdentityFlags("server"))), 1, "--tls-cert"));
  server.ExpectIdleAfter("OK", 1);
}

TEST_F(AccessTest, ThePrintedGrpcurlLineWorksOrSaysWhatToSet) {
  if (!HasGrpcurl()) GTEST_SKIP() << kNoGrpcurl;
  MakeAuthority("ca");
  Certify("local", "ca", "DNS:llm.test,IP:127.0.0.1");
  Certify("wild", "ca", "DNS:*.llm.test");
  for (const char* name : {"local", "wild", "ca"}) {
    EXPECT_TRUE(Has(Shell(TinyServer(IdentityFlags(name)).AwaitReady()).out, "FINISH_REASON_"))
        << name;
  }

  TinyServer server(Join(IdentityFlags("local"),
                         {"--tls-client-ca", File("ca.pem"), "--api-key-file", File("keys")}));
  const std::string line = server.AwaitReady();
  EXPECT_TRUE(Has(Shell(line).err, "CLIENT_CERT: set it to"));
  Variables variables = {{"CLIENT_CERT", File("wild.pem")}, {"CLIENT_KEY", File("wild.key")}};
  EXPECT_TRUE(Has(Shell(line, variables).err, "API_KEY: set it to"));
  variables["API_KEY"] = "wrong";
  EXPECT_TRUE(Has(Shell(line, variables).err, "failed to query for service descriptor"))
      << "reflection needs a key";
  variables["API_KEY"] = "second-secret";
  EXPECT_TRUE(Has(Shell(line, variables).out, "FINISH_REASON_"));
}

TEST_F(AccessTest, ABadFileStopsTheServerAndIsNamed) {
  MakeAuthority("ca");
  Certify("good", "ca", "DNS:llm.test");
  Certify("old", "ca", "DNS:llm.test", 0);
  Run("openssl pkey -in good.key -aes256 -passout pass:secret -out locked.key && "
      "openssl x509 -in good.pem -outform der -out good.der && "
      "(cat good.pem; head -c 200 ca.pem) >cut.pem && : >empty");
  Save(File("wide"), std::string("\xFF\xFEk\0e\0y\0", 8));
  const auto tls = [&](const char* chain, const char* key) {
    return Arguments{"--tls-cert", File(chain), "--tls-key", File(key)};
  };
  const std::vector<std::pair<Arguments, std::string>> cases = {
      {{"--api-key-file", File("empty")}, "empty: it has no key"},
      {{"--api-key-file", File("wide")}, "UTF-16"},
      {{"--api-key-file", File("missing")}, "missing: No such file"},
      {{"--api-key-file", File("")}, "directory"},
      {{"--api-key-file", "sk-secret"}, "not the contents"},
      {{"--api-key-file", "a.secret/in+base64="}, "not the contents"},
      {{"--tls-cert", File("good.pem"), "--tls-key=" + Contents(File("good.key"))},
       "not the contents"},
      {tls("good.pem", "ca.key"), "not the key of the first certificate"},
      {tls("good.key", "good.pem"), "good.key: expected PEM text with -----BEGIN CERTIFICATE"},
      {tls("good.der", "good.key"), "good.der: expected PEM"},
      {tls("good.pem", "good.pem"), "private key"},
      {tls("good.pem", "locked.key"), "passphrase"},
      {tls("cut.pem", "good.key"), "certificate 2 is damaged"},
      {tls("old.pem", "old.key"), "expired"},
      {Join(IdentityFlags("good"), {"--tls-client-ca", File("empty")}), "--tls-client-ca"}};
  for (const auto& [flags, cause] : cases) {
    const Outcome outcome = RunReprise(
        Join({"serve", "--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0"}, flags));
    EXPECT_TRUE(Failed(outcome, 1, cause));
    for (const char* part : {"listening", "secret", "PRIVATE"})
      EXPECT_FALSE(Has(outcome.err, part));
  }
}

TEST_F(AccessTest, KeysShareNoPrefixUnlessTheyAreAllowedTo) {
  for (const bool shared : {false, true}) {
    TinyServer server({"--api-key-file", File("keys")},
                      {{"REPRISE_SHARE_PREFIX_CACHE", shared ? "1" : ""}});
    const auto cached = [&](const std::string& key) {
      const std::string request = Cat("max_tokens: 1 prompt: '", std::string(40, 'a'), "'");
      return WithKey(server, key).Generate(request).whole.finish().cached_tokens();
    };
    EXPECT_EQ(cached("first-secret"), 0);
    EXPECT_EQ(cached("second-secret"), shared ? 32 : 0);
    Reload(server);
    EXPECT_EQ(cached(" first-secret"), 32);
  }
}

TEST_F(AccessTest, CertificatesShareNoPrefixUnlessTheyAreAllowedTo) {
  MakeAuthority("ca");
  for (const char* name : {"server", "ann", "bob"}) Certify(name, "ca", "IP:127.0.0.1");
  for (const bool shared : {false, true}) {
    // Both clients send the same key.
    TinyServer server(Join(IdentityFlags("server"),
                           {"--tls-client-ca", File("ca.pem"), "--api-key-file", File("keys")}),
                      {{"REPRISE_SHARE_PREFIX_CACHE", shared ? "1" : ""}});
    const auto hits_after = [&](const std::string& name) {
      const Arguments command = {"generate",  std::string(40, 'a'), "--max-tokens",
                                 "1",         "--target",           server.address(),
                                 "--tls-ca",  File("ca.pem"),       "--api-key-file",
                                 File("keys")};
      EXPECT_EQ(RunReprise(Join(command, IdentityFlags(name))).status, 0);
      return server.Scrape().at("prefix_cache_hit_tokens_total");
    };
    EXPECT_EQ(hits_after("ann"), 0);
    EXPECT_EQ(hits_after("ann"), 32);
    EXPECT_EQ(hits_after("bob"), shared ? 64 : 32);
  }
}

TEST_F(AccessTest, SighupReloadsKeysAndKeepsTheOldIfTheNewAreBad) {
  TinyServer server({"--api-key-file", File("keys")});
  Save(File("keys"), "second-secret\nthird-secret\n");
  EXPECT_FALSE(Accepts(server, "third-secret"));
  EXPECT_TRUE(Has(Reload(server), "reloaded"));
  for (const char* change :
       {"true", ": >keys", "echo 'bad secret' >keys", "rm keys", "mkfifo keys"}) {
    Run(change);
    EXPECT_TRUE(Has(Reload(server), change == std::string("true") ? "reloaded" : "stay")) << change;
    EXPECT_TRUE(Accepts(server, "third-secret"));
    EXPECT_FALSE(Accepts(server, "first-secret"));
  }
  EXPECT_FALSE(Has(server.process().err(), "secret"));
}

TEST_F(AccessTest, SighupReloadsCertificatesAndTheGaugeFollows) {
  constexpr char kGauge[] = "tls_certificate_expiry_timestamp_seconds";
  const auto expiry_of = [&](const std::string& name) {
    Run(Cat("date +%s -d \"$(openssl x509 -noout -enddate -in ", name,
            ".pem | cut -d= -f2)\" >end"));
    return std::stod(Contents(File("end")));
  };
  for (const char* name : {"old", "new"}) {
    MakeAuthority(name);  // For 30 days.
    Certify(Cat(name, "-client"), name, "DNS:client.test");
  }
  Certify("server", "old", "IP:127.0.0.1", 2);
  Run("cp old.pem clients.pem");
  TinyServer server(Join(IdentityFlags("server"), {"--tls-client-ca", File("clients.pem")}));
  const auto connects = [&](const std::string& trusted, const std::string& client) {
    return RunHealth(server, Join({"--tls-ca", File(trusted + ".pem")}, IdentityFlags(client)))
               .status == 0;
  };
  EXPECT_EQ(server.Scrape().at(kGauge), expiry_of("server"));
  EXPECT_TRUE(server.process().AwaitLog("a certificate expires in 4"));

  // Half of a renewal: a new certificate beside the old key.
  Certify("renewed", "new", "IP:127.0.0.1", 20);
  Run("cp renewed.pem server.pem && cp new.pem clients.pem");
  EXPECT_TRUE(Has(Reload(server), "stay: --tls-key"));
  EXPECT_TRUE(connects("old", "old-client"));

  Run("cp renewed.key server.key");
  EXPECT_TRUE(Has(Reload(server), "reloaded"));
  EXPECT_TRUE(connects("new", "new-client"));
  EXPECT_FALSE(connects("old", "new-client"));
  EXPECT_FALSE(connects("new", "old-client"));
  EXPECT_EQ(server.Scrape().at(kGauge), expiry_of("renewed"));

  Certify("server", "new", "IP:127.0.0.1", 90);
  Reload(server);
  EXPECT_EQ(server.Scrape().at(kGauge), expiry_of("new")) << "the clients' authority ends first";
  EXPECT_EQ(TinyServer().Scrape().at(kGauge), 0);
}

TEST_F(AccessTest, KeysAndCertificatesMayComeFromPipesAndOutlastASighup) {
  MakeAuthority("ca");
  Certify("server", "ca", "IP:127.0.0.1");
  const Variables variables = {{"D", File("")}};
  TinyServer server(
      {}, variables, TinyModelFiles(),
      ServeFromShell(R"(exec "$@" --api-key-file <(echo piped) --tls-cert /dev/stdin )"
                     R"(--tls-key /dev/stdin < <(cat "$D"/server.{pem,key}))"));
  EXPECT_TRUE(Has(server.AwaitReady(), "SERVER_CERT"));
  EXPECT_TRUE(Has(Reload(server), "reloaded"));
  // bench opens several connections, and each needs the contents of the pipes.
  const Outcome bench =
      Process({"bash", "-c",
               R"(echo piped | "$@" --api-key-file /dev/stdin --tls-ca <(cat "$D"/ca.pem))", "bash",
               ProgramPath("reprise"), "bench", "--target", server.address(), "--requests", "4"},
              variables)
          .Wait();
  EXPECT_EQ(bench.status, 0) << bench.err;
  EXPECT_TRUE(Failed(Generate(server, {"--tls-ca", File("ca.pem")}), 1, "--api-key-file"));
}

TEST_F(AccessTest, WarnsOfAnUnprotectedAddressThatIsNotLoopback) {
  const auto log = [](const Arguments& flags) { return TinyServer(flags).process().err(); };
  const Arguments wide = {"--listen", "0.0.0.0:0"};
  EXPECT_FALSE(Has(log({}), "not loopback"));
  EXPECT_TRUE(Has(log(wide), "not loopback and needs no key"));
  const Arguments keyed = Join(wide, {"--api-key-file", File("keys")});
  EXPECT_TRUE(Has(log(keyed), "not loopback and has no TLS"));
  MakeAuthority("self");
  EXPECT_FALSE(Has(log(Join(keyed, IdentityFlags("self"))), "not loopback"));
}

TEST(RequestLogTest, HasOneLineForEachCallAndNoneOfItsText) {
  TinyServer server({}, {{"GRPC_VERBOSITY", "debug"}, {"GRPC_TRACE", "http"}});
  const Samples before = server.Scrape();
  const size_t start = server.process().err().size();
  Client& client = server.client();
  client.headers() = {{"authorization", "Bearer private"}, {"x-request-id", "a\" code=\"OK {} %n"}};
  const Reply good = client.Generate(
      "prompt: 'private' stop: 'private' cache_salt: 'private' max_tokens: 3 ignore_eos: true");
  EXPECT_EQ(good.trailers.at("x-request-id"), client.headers().at("x-request-id"));
  client.headers()["x-request-id"] = std::string(5000, 'x');
  EXPECT_TRUE(client.Generate("prompt: 'private' model: 'private'")
                  .Is(Code::NOT_FOUND, "UNKNOWN_MODEL", "private"));
  client.headers().erase("x-request-id");
  EXPECT_FALSE(client.SendBytes("Generate", "\x0a\x08private\xff").status.ok());
  v1::TokenizeResponse tokens;
  const CallEnd unnamed = client.Tokenize(Parse<v1::TokenizeRequest>("prompt: 'private'"), tokens);
  client.Check("private");

  const std::string log = server.process().err().substr(start);
  EXPECT_FALSE(Has(log, "private"));
  const std::vector<std::string> lines = Lines(log);
  ASSERT_EQ(lines.size(), 4) << log;
  EXPECT_TRUE(Has(lines[0], R"(Generate request_id="a\" code=\"OK {} %n" peer=)"));
  EXPECT_TRUE(Has(lines[0], R"(code="OK" output_tokens=3 prompt_tokens=7 cached_tokens=0)"));
  EXPECT_TRUE(Has(lines[1], Cat("request_id=\"", std::string(128, 'x'), "\" ")));
  EXPECT_TRUE(Has(lines[1], R"(code="NOT_FOUND" reason="UNKNOWN_MODEL")"));
  EXPECT_TRUE(
      Has(lines[3], Cat("Tokenize request_id=\"", unnamed.trailers.at("x-request-id"), "\"")));
  EXPECT_EQ(server.Scrape().size(), before.size()) << "a client made a label";
}

TEST(RequestLogTest, ALogThatNobodyReadsBlocksNoCall) {
  constexpr int kCalls = 6000;  // Enough lines to overflow both the pipe and the server's buffer.
  const TempFolder folder;
  const std::string pipe = folder.path() / "log";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  const int reader = open(pipe.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  Process server({"sh", "-c", R"(exec "$@" 2>"$0")", pipe, ProgramPath("reprise"), "serve",
                  "--model", SaveFiles(folder.path() / "tiny"), "--backend", "cpu",
                  "--kv-cache-tokens", "256", "--listen", "127.0.0.1:0", "--metrics-listen",
                  "127.0.0.1:0"});
  ASSERT_TRUE(Eventually([&] { return server.out().ends_with('\n'); }));
  const std::string address = server.out().substr(server.out().find("127.0.0.1:"));
  Client client(address.substr(0, address.find(' ')), {{{"x-request-id", std::string(128, 'x')}}});
  v1::GetModelResponse model;
  for (int i = 0; i < kCalls; ++i) ASSERT_TRUE(client.GetModel({}, model).status.ok());

  std::string log;
  ASSERT_TRUE(Eventually([&] {
    std::string bytes(1 << 16, 0);
    log.append(bytes, 0, std::max<ssize_t>(read(reader, bytes.data(), bytes.size()), 0));
    return log.find("dropped: ") != log.npos && log.ends_with('\n');
  }));
  const auto is_call = [](const std::string& line) { return line.find("GetModel") != line.npos; };
  EXPECT_EQ(std::ranges::count_if(Lines(log), is_call) + std::stoi(log.substr(log.rfind(' '))),
            kCalls);
  EXPECT_EQ(server.Stop(SIGTERM).status, 0);
  close(reader);
}

TEST(KeyFileTest, IgnoresLineEndsByteOrderMarksBlanksAndComments) {
  for (const char* text : {"one\ntwo=\n", "one\ntwo=", "\xEF\xBB\xBFone\r\ntwo=\r\n", "one\rtwo=\r",
                           "\n  one \t\n\n# Ann's\ntwo=\n\n"}) {
    EXPECT_EQ(ParseKeys(text).value_or(Arguments()), (Arguments{"one", "two="})) << text;
  }
}

TEST(KeyFileTest, NamesTheLineAndNeverQuotesIt) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "no key"},
      {"\xEF\xBB\xBF \r\n# secret\n", "no key"},
      {"one\nsecret # Ann's\n", "line 2"},
      {"secret\xC2\xA0\n", "line 1"},
      {"\r\n\r\n\"secret\"\r\n", "line 3: the key is in quotes"},
      {"secret" + std::string(5000, 'x'), "4096"}};
  for (const auto& [text, cause] : cases) {
    const std::string message(ParseKeys(text).status().message());
    EXPECT_TRUE(Has(message, cause));
    EXPECT_FALSE(Has(message, "secret"));
  }
}

TEST(AddressTest, KnowsLoopbackByAnyName) {
  for (const char* host : {"127.0.0.1", "127.8.9.1", "[::1]", "localhost"}) {
    EXPECT_TRUE(Address{host}.IsLoopbackOnly()) << host;
  }
  for (const char* host : {"0.0.0.0", "[::]", "192.0.2.1"}) {
    EXPECT_FALSE(Address{host}.IsLoopbackOnly()) << host;
  }
}

}  // namespace
}  // namespace reprise
