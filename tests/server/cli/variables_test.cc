// How the real binary treats REPRISE_ variables that it does not know.

#include <csignal>

#include "engine/base/status.h"
#include "tests/server/running_server.h"
#include "tests/server/tiny_model.h"

namespace reprise {
namespace {

std::string LogOfServer(const Variables& variables) {
  const TempFolder folder;
  RunningServer server({SaveFiles(folder.path()), "--kv-cache-tokens", "256"}, variables);
  server.AwaitReady();
  return server.process().Stop(SIGTERM).err;
}

TEST(UnknownVariableTest, OneAboutKeysOrTlsStopsTheServer) {
  for (const char* name :
       {"REPRISE_API_KEY", "REPRISE_API_KEYS", "REPRISE_APIKEY", "REPRISE_API_KYE_FILE",
        "REPRISE_TOKEN", "REPRISE_AUTH", "REPRISE_PASSWORD", "REPRISE_TLS", "REPRISE_TLS_CA",
        "REPRISE_SSL_CERT", "REPRISE_TLS_CERT_FILE", "REPRISE_CLIENT_CA", "reprise_api_key_file"}) {
    const Outcome outcome = RunReprise({"serve"}, {{name, "hunter2"}});
    EXPECT_TRUE(Failed(outcome, 2, Cat(name, " is not a variable")));
    EXPECT_FALSE(Has(outcome.err, "hunter2"));
  }
  EXPECT_TRUE(Failed(RunReprise({"serve"}, {{"REPRISE_API_KEY", ""}}), 2,
                     "the nearest is REPRISE_API_KEY_FILE"));
  EXPECT_TRUE(
      Failed(RunReprise({"serve"}, {{"REPRISE_CA", "x"}}), 2, "the nearest is REPRISE_TLS_"));
}

TEST(UnknownVariableTest, OneAboutTlsStopsAClientButNotALocalCommand) {
  const Variables variables = {{"REPRISE_TLS_CA", "ca.pem"}};
  EXPECT_TRUE(Failed(RunReprise({"generate", "Hi", "--target", "127.0.0.1:0"}, variables), 2,
                     "REPRISE_TLS_CA"));
  const TempFolder folder;
  const Outcome outcome =
      RunReprise({"inspect", "--model", SaveFiles(folder.path()), "--backend", "cpu"}, variables);
  EXPECT_EQ(outcome.status, 0);
  EXPECT_TRUE(Has(outcome.err, "warning: REPRISE_TLS_CA"));
}

TEST(UnknownVariableTest, AnyOtherGetsAWarningWithTheNearestName) {
  const std::map<std::string, std::string> nearest = {
      {"REPRISE_MAX_CONTXT", "REPRISE_MAX_CONTEXT"},
      {"REPRISE_MAX_BATCH_TOKEN", "REPRISE_MAX_BATCH_TOKENS"},
      {"REPRISE_QUANTISE", "REPRISE_QUANTIZE"},
      {"REPRISE_KV_TOKENS", "REPRISE_KV_CACHE_TOKENS"},
      {"REPRISE_NUM_THREADS", "REPRISE_THREADS"}};
  Variables variables = {{"REPRISE_PORT", "8000"}, {"REPRISE_MAX_TOKEN", "3"}};
  for (const auto& [name, known] : nearest) variables[name] = "hunter2";
  const std::string log = LogOfServer(variables);
  for (const auto& [name, known] : nearest) {
    EXPECT_TRUE(Has(
        log, Cat("warning: ", name,
                 " is not a variable of reprise, and is ignored; the nearest is ", known, "\n")));
  }
  EXPECT_TRUE(Has(log, "warning: REPRISE_PORT "));
  EXPECT_FALSE(Has(log, "hunter2"));
}

TEST(UnknownVariableTest, KubernetesAndTestVariablesGetNoWarning) {
  Variables variables = {{"REPRISE_TEST_MODEL", "x"}};
  for (const char* service : {"REPRISE", "REPRISE_REPLICAS", "REPRISE_TLS", "REPRISE_AUTH_PROXY"}) {
    for (const auto& [suffix, value] : Variables{{"_SERVICE_HOST", "192.0.2.1"},
                                                 {"_SERVICE_PORT", "50051"},
                                                 {"_SERVICE_PORT_GRPC_TLS", "50051"},
                                                 {"_PORT", "tcp://192.0.2.1:50051"},
                                                 {"_PORT_50051_TCP", "tcp://192.0.2.1:50051"},
                                                 {"_PORT_50051_TCP_PROTO", "tcp"},
                                                 {"_PORT_50051_TCP_PORT", "50051"},
                                                 {"_PORT_50051_TCP_ADDR", "192.0.2.1"}}) {
      variables[service + suffix] = value;
    }
  }
  EXPECT_FALSE(Has(LogOfServer(variables), "REPRISE_"));
}

}  // namespace
}  // namespace reprise
