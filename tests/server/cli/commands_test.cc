// The commands and their flags, through the real binary, with grpcurl as an outside client.

#include <csignal>
#include <cstdlib>

#include "engine/base/status.h"
#include "nlohmann/json.hpp"
#include "tests/server/hub/mock_hub.h"
#include "tests/server/running_server.h"
#include "tests/server/tiny_model.h"
#include "tests/support/paths.h"

namespace reprise {
namespace {

using Json = nlohmann::json;

constexpr char kQuestion[] = "What is the capital of France?";

// Joins the text of the messages that grpcurl printed.
std::string TextOf(const Outcome& grpcurl) {
  EXPECT_EQ(grpcurl.status, 0) << grpcurl.err;
  std::string text;
  std::istringstream stream(grpcurl.out);
  for (Json message; (stream >> std::ws).good();) {
    stream >> message;
    text += message.value("text", "");
  }
  return text;
}

TEST(UsageTest, HelpAndVersionGoToStandardOutput) {
  const std::string help = RunReprise({"--help"}).out;
  for (const char* command :
       {"serve", "generate", "bench", "verify", "inspect", "pull", "health"}) {
    EXPECT_TRUE(Has(help, command));
    const Outcome outcome = RunReprise({command, "--help"});
    EXPECT_EQ(outcome.status, 0);
    EXPECT_TRUE(Has(outcome.out, Cat("Usage: reprise ", command)));
  }
  EXPECT_TRUE(RunReprise({"--version"}).out.starts_with("reprise 0."));
}

TEST(UsageTest, WrongUsageGetsOneLineAndStatus2) {
  const std::vector<std::pair<Arguments, std::string>> cases = {
      {{}, "command"},
      {{"sevre"}, "sevre"},
      {{"serve", "--quantise", "q8_0"}, "--quantise"},
      {{"serve", "--backend", "tpu"}, "one of auto, cuda, vulkan, cpu, reference"},
      {{"serve", "--threads", "0"}, "--threads: expected a whole number from 1"},
      {{"serve", "--threads", "two\nlines"}, "two\\nlines"},
      {{"serve", "--max-context", "99999999999999999999"}, "--max-context"},
      {{"serve", "--kv-cache-tokens", "4k"}, "--kv-cache-tokens"},
      {{"serve", "--listen", "50051"}, "HOST:PORT"},
      {{"serve", "--listen", "::1"}, "HOST:PORT"},
      {{"serve", "--metrics-listen", "127.0.0.1:70000"}, "65535"},
      {{"serve", "--served-model-name", "\xff"}, "UTF-8"},
      {{"serve", "--log-format", "xml"}, "one of text, json"},
      {{"serve", "--max-queue", "-1"}, "--max-queue: expected a whole number from 0"},
      {{"serve", "--max-queue-time", "1m"}, "--max-queue-time: expected a number of seconds"},
      {{"serve", "--drain-delay", "nan"}, "--drain-delay"},
      {{"serve", "--drain-timeout", "inf"}, "--drain-timeout"},
      {{"serve", "--slow-reader-timeout", "0"}, "1 second or more"},
      {{"serve", "--api-key-file", ""}, "--api-key-file"},
      {{"serve", "--tls-cert", "a.pem"}, "give both"},
      {{"serve", "--tls-key", "a.pem"}, "give both"},
      {{"serve", "--tls-client-ca", "a.pem"}, "needs --tls-cert"},
      {{"generate", "Hi", "--tls"}, "requires --target"},
      {{"generate"}, "PROMPT"},
      {{"generate", ""}, "PROMPT"},
      {{"generate", "Hi", "--seed", "-1"}, "--seed"},
      {{"generate", "Hi", "--max-tokens", "0"}, "--max-tokens"},
      {{"generate", "Hi", "--top-p", "0,9"}, "--top-p: expected a number"},
      {{"bench", "--concurrency", "1,,2"}, "--concurrency"},
      {{"bench", "--concurrency", "1,2", "--prompt-tokens", "1,2,3"}, "lengths 3, 1, 2"},
      {{"verify", "--eager"}, "--eager"},
      {{"pull"}, "MODEL"},
      {{"pull", "../up"}, "org/name"},
  };
  for (const auto& [arguments, cause] : cases) {
    const Outcome outcome = RunReprise(arguments);
    EXPECT_TRUE(Failed(outcome, 2, cause));
    EXPECT_EQ(Lines(outcome.err).size(), 1);
  }
}

TEST(UsageTest, AMistakeIsLoggedInTheFormatAskedFor) {
  for (const Outcome& outcome :
       {RunReprise({"serve", "--threads", "0", "--log-format", "json"}),
        RunReprise({"sevre", "--log-format=json"}),
        RunReprise({"serve", "--threads"}, {{"REPRISE_LOG_FORMAT", "json"}})}) {
    EXPECT_EQ(outcome.status, 2);
    EXPECT_EQ(Json::parse(outcome.err).at("level"), "error");
  }
}

TEST(UsageTest, AnErrorDoesNotQuoteAStrayArgument) {
  for (const Arguments& arguments : std::vector<Arguments>{{"serve", "--api-key", "secret"},
                                                           {"serve", "--api-key=secret"},
                                                           {"generate", "my", "secret"}}) {
    const Outcome outcome = RunReprise(arguments);
    EXPECT_TRUE(Failed(outcome, 2, arguments[0] == "serve" ? "--api-key" : "a word too many"));
    EXPECT_FALSE(Has(outcome.err, "secret"));
  }
}

TEST(UsageTest, AnEmptyVariableDoesNotOpenTheServer) {
  for (const char* name : {"REPRISE_API_KEY_FILE", "REPRISE_TLS_CERT", "REPRISE_TLS_CLIENT_CA"}) {
    EXPECT_TRUE(Failed(RunReprise({"serve"}, {{name, ""}}), 2, name));
  }
}

class CommandTest : public testing::Test {
 protected:
  Outcome Run(const Arguments& arguments, const Variables& variables = {}) const {
    return RunReprise(Join(arguments, {"--model", model_, "--backend", "cpu"}), variables);
  }

  TempFolder folder_;
  std::string model_ = SaveFiles(folder_.path() / "tiny model");
};

TEST_F(CommandTest, NamesAModelThatIsNotThere) {
  const std::string missing = folder_.path() / "missing";
  for (const Arguments& command : std::vector<Arguments>{
           {"serve", "--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0"},
           {"generate", "Hi"},
           {"bench"},
           {"verify"},
           {"inspect"}}) {
    EXPECT_TRUE(
        Failed(RunReprise(Join(command, {"--backend", "cpu", "--model", missing})), 1, missing));
  }
  EXPECT_TRUE(
      Failed(RunReprise({"generate", "Hi"}), 1, "Qwen/Qwen3-0.6B is not a file or folder here"));
}

TEST_F(CommandTest, VariablesSetFlagsAndTheCommandLineWins) {
  const Arguments bench = {"bench", "--json", "--prompt-tokens", "4", "--output-tokens", "2"};
  const Variables variables = {{"REPRISE_THREADS", "3"},
                               {"REPRISE_EAGER", "true"},
                               {"REPRISE_FAST_MATMUL", "0"},
                               {"REPRISE_BACKEND", "reference"},
                               {"REPRISE_MAX_CONTEXT", ""}};
  const Json result = Json::parse(Run(bench, variables).out);
  EXPECT_EQ(result["threads"], 3);
  EXPECT_EQ(result["eager"], true);
  EXPECT_EQ(result["fast_matmul"], false);
  EXPECT_EQ(result["backend"], "cpu");
  EXPECT_TRUE(Failed(Run(bench, {{"REPRISE_MAX_CONTEXT", "lots"}}), 2, "REPRISE_MAX_CONTEXT"));
  EXPECT_TRUE(Failed(Run(bench, {{"REPRISE_EAGER", "perhaps"}}), 2, "REPRISE_EAGER"));
}

TEST_F(CommandTest, BenchLoadsTheModelOnceForAllCases) {
  const Arguments bench = {"bench", "--prompt-tokens", "8,20", "--concurrency",
                           "1,3",   "--output-tokens", "4"};
  const Outcome outcome = Run(Join(bench, {"--json"}));
  const std::vector<std::string> lines = Lines(outcome.out);
  ASSERT_EQ(lines.size(), 2) << outcome.err;
  const Json second = Json::parse(lines[1]);
  EXPECT_EQ(second["prompt_tokens"], 20);
  EXPECT_EQ(second["output_tokens"], 4);
  EXPECT_EQ(second["concurrency"], 3);
  EXPECT_GT(second.at("prefill_tokens_per_second").get<double>(), 0);
  EXPECT_GT(second.at("decode_tokens_per_second").get<double>(), 0);
  EXPECT_EQ(outcome.err.find("loaded"), outcome.err.rfind("loaded"));
  EXPECT_EQ(Lines(Run(bench).out).size(), 3);
}

TEST_F(CommandTest, InspectPrintsTextOrDot) {
  EXPECT_TRUE(Has(Run({"inspect"}).out, "q_proj"));
  EXPECT_TRUE(Run({"inspect", "--dot"}).out.starts_with("digraph"));
}

TEST_F(CommandTest, Fp8WeightsAndCacheAreOffUnlessAskedFor) {
  const Arguments bench = {"bench", "--json", "--prompt-tokens", "4", "--output-tokens", "2"};
  const Arguments fp8 = {"--quantize", "fp8", "--kv-cache-type", "fp8"};
  const Json plain = Json::parse(Run(bench).out), small = Json::parse(Run(Join(bench, fp8)).out);
  EXPECT_EQ(plain["kv_cache_type"], "f16");
  EXPECT_EQ(small["kv_cache_type"], "fp8");
  EXPECT_LT(small["weight_bytes"], plain["weight_bytes"]);
  EXPECT_TRUE(Has(Run(Join({"verify"}, fp8)).out, "agrees with reference"));
  EXPECT_TRUE(Failed(Run(bench, {{"REPRISE_KV_CACHE_TYPE", "fp8_e5m2"}}), 2, "f16, fp8"));
}

TEST_F(CommandTest, VerifyPassesTheCpuBackend) {
  const Outcome outcome = Run({"verify"});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_TRUE(Has(outcome.out, "agrees with reference"));
  EXPECT_TRUE(Has(outcome.err, "layer 1"));
}

TEST_F(CommandTest, GenerateGivesTheSameAnswerInProcessAndFromAServer) {
  RunningServer server({"--model", model_});
  server.AwaitReady();
  const auto run_both = [&](const Arguments& flags) {
    const Arguments command = Join({"generate", "Hi", "--max-tokens", "24"}, flags);
    const Outcome local = Run(command);
    const Outcome remote = RunReprise(Join(command, {"--target", server.address()}));
    EXPECT_EQ(local.status, remote.status);
    EXPECT_EQ(local.out, remote.out);
    EXPECT_TRUE(local.status != 0 || local.err.ends_with(remote.err));
    return remote;
  };
  const Arguments sampled = {"--seed", "18446744073709551615", "--temperature", "2"};
  const std::string answer = run_both(sampled).out;
  EXPECT_TRUE(answer.ends_with('\n'));
  for (const Arguments& flag : std::vector<Arguments>{{"--top-k", "2"},
                                                      {"--top-p", "0.01"},
                                                      {"--min-p", "1"},
                                                      {"--logit-bias", "65=100"},
                                                      {"--presence-penalty", "-2"},
                                                      {"--frequency-penalty", "-2"},
                                                      {"--repetition-penalty", "0.01"}}) {
    EXPECT_NE(run_both(Join(sampled, flag)).out, answer) << flag[0];
  }
  const size_t letter = answer.find_first_of("abcdefghijklmnopqrstuvwxyz0123456789", 1);
  ASSERT_NE(letter, answer.npos);
  EXPECT_EQ(run_both(Join(sampled, {"--stop", answer.substr(letter, 1), "--stop", "never"})).out,
            answer.substr(0, letter) + "\n");
  EXPECT_TRUE(Failed(run_both({"--temperature", "nan"}), 2, "temperature"));
  EXPECT_TRUE(
      Failed(run_both({"--logit-bias", "1=2", "--logit-bias", "1=3"}), 2, "each token once"));

  const TempFolder folder;
  const auto with_schema = [&](const std::string& contents) {
    Save(folder.path() / "a schema.json", contents);
    // With these biases, a quote and the EOS token come as soon as they may.
    return run_both({"--json-schema", folder.path() / "a schema.json", "--seed", "1",
                     "--logit-bias", "34=100", "--logit-bias", "256=100"});
  };
  for (const char* schema :
       {"{\"const\": \"yes\"}", "\xEF\xBB\xBF{\r\n\"const\": \"yes\" \r\n}\r\n\r\n"}) {
    const Outcome outcome = with_schema(schema);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_EQ(outcome.out, "\"yes\"\n");
  }
  const Outcome cut = with_schema(R"({"type": "string", "minLength": 30})");
  EXPECT_EQ(cut.status, 1);
  EXPECT_TRUE(Has(cut.err, "cut the answer short"));
  EXPECT_TRUE(Failed(with_schema(""), 2, "not empty"));
  EXPECT_TRUE(Failed(with_schema("\xFF\xFE{"), 2, "UTF-8"));
  EXPECT_TRUE(Failed(with_schema("{\"type\": 1}"), 2, "#/type"));
  EXPECT_TRUE(Failed(run_both({"--json-schema", folder.path() / "absent"}), 2, "absent"));
  EXPECT_TRUE(Failed(Run({"generate", "Hi", "--target", server.address()}), 2, "excludes"));

  const Outcome thought = run_both(Join(sampled, {"--thinking"}));
  EXPECT_EQ(thought.out, "");
  EXPECT_NE(thought.err, "");
}

TEST(GenerateTest, HoldsOneStateOfAHybridModel) {
  const TempFolder folder;
  const Outcome outcome =
      RunReprise({"generate", "Hi", "--max-tokens", "1", "--backend", "cpu", "--model",
                  SaveFiles(folder.path() / "hybrid", TinyHybridFiles())});
  EXPECT_TRUE(Has(outcome.err, ", 1 recurrent states")) << outcome.err;
}

TEST(ClientTest, NamesAServerThatIsNotThere) {
  const LoopbackPort closed;
  EXPECT_TRUE(Failed(RunReprise({"health", "--target", closed.address()}), 1, closed.address()));
  EXPECT_TRUE(
      Failed(RunReprise({"generate", "Hi", "--target", closed.address()}), 1, closed.address()));
}

TEST_F(CommandTest, ASecondServerIsRefusedATakenPort) {
  RunningServer first({"--model", model_});
  first.AwaitReady();
  EXPECT_TRUE(Failed(Run({"serve", "--listen", first.address(), "--metrics-listen", "127.0.0.1:0"}),
                     1, "with --listen"));
  EXPECT_TRUE(
      Failed(Run({"serve", "--listen", "127.0.0.1:0", "--metrics-listen", first.metrics_address()}),
             1, "with --metrics-listen"));
  EXPECT_EQ(RunReprise({"health", "--target", first.address()}).out, "SERVING\n");
}

TEST_F(CommandTest, ServeTakesTheModelAsAnArgumentToo) {
  RunningServer server({model_}, {{"REPRISE_MODEL", "another/model"}});
  server.AwaitReady();
  EXPECT_TRUE(Has(server.process().err(), "serving tiny model"));
  EXPECT_TRUE(Failed(RunReprise({"serve", model_, "--model", model_}), 2, ""));
}

TEST_F(CommandTest, TheLogLevelLeavesOutWhatIsBelowIt) {
  const auto log = [&](const char* level) {
    return Run({"generate", "Hi", "--max-tokens", "1"},
               {{"REPRISE_LOG_LEVEL", level}, {"REPRISE_ODD", "1"}})
        .err;
  };
  EXPECT_TRUE(Has(log("info"), " info: "));
  EXPECT_FALSE(Has(log("warning"), " info: "));
  EXPECT_TRUE(Has(log("WARN"), " warning: "));
  EXPECT_EQ(log("error"), "");
  EXPECT_TRUE(Has(log("loud"), "one of debug, info, warning, error"));

  RunningServer server({model_, "--log-level", "debug"});
  server.Scrape();
  EXPECT_TRUE(Has(server.process().err(), " debug: "));
}

TEST_F(CommandTest, AFlagReadsAPipeLikeAFile) {
  const auto generate = [&](const std::string& line) {
    return Process({"bash", "-c", line, "bash", ProgramPath("reprise"), "generate", "Hi", "--model",
                    model_, "--backend", "cpu", "--logit-bias", "34=100", "--logit-bias",
                    "256=100"})
        .Wait();
  };
  EXPECT_EQ(generate(R"("$@" --json-schema <(echo '{"const": "yes"}'))").out, "\"yes\"\n");
  EXPECT_EQ(generate(R"(echo '{"const": "yes"}' | "$@" --json-schema /dev/stdin)").out,
            "\"yes\"\n");
  EXPECT_TRUE(Failed(generate(R"("$@" --json-schema <(true))"), 2, "not empty"));
  EXPECT_TRUE(Failed(generate(R"("$@" --json-schema /dev/zero)"), 2, "larger than the limit"));
}

TEST_F(CommandTest, JsonLogsAreOneObjectALine) {
  const std::string name = "a \"name\"\nof two lines";
  RunningServer server({"--model", model_, "--served-model-name", name},
                       {{"REPRISE_LOG_FORMAT", "json"}});
  server.AwaitReady();
  EXPECT_EQ(server.Scrape().at("ready"), 1);
  RunReprise({"generate", "Hi", "--max-tokens", "1", "--target", server.address()});
  const Outcome outcome = server.process().Stop(SIGINT);
  EXPECT_EQ(outcome.status, 0);
  std::string messages;
  for (const std::string& line : Lines(outcome.err)) {
    const Json entry = Json::parse(line);
    EXPECT_TRUE(entry.contains("time") && entry.contains("level"));
    messages += entry.at("message").get<std::string>();
    if (entry.at("message") != "Generate") continue;
    EXPECT_EQ(entry.at("code"), "OK");
    EXPECT_EQ(entry.at("prompt_tokens"), 3);
  }
  EXPECT_TRUE(Has(messages, "Generate"));
  EXPECT_TRUE(Has(messages, "serving " + name));
}

TEST_F(CommandTest, GrpcurlNeedsOnlyReflection) {
  if (!HasGrpcurl()) GTEST_SKIP() << kNoGrpcurl;
  std::filesystem::remove(model_ + "/chat_template.jinja");
  RunningServer server({"--model", model_});
  EXPECT_TRUE(Has(Shell(server.AwaitReady()).out, "FINISH_REASON_"));

  const auto grpcurl = [&](const std::string& data, const std::string& method) {
    return Process({"grpcurl", "-plaintext", "-d", data, server.address(), method}).Wait().out;
  };
  EXPECT_TRUE(Has(grpcurl("", "list"), "reprise.v1.InferenceService"));
  EXPECT_TRUE(Has(grpcurl("{}", "reprise.v1.InferenceService/GetModel"), "\"tiny model\""));
  EXPECT_TRUE(Has(grpcurl("{}", "grpc.health.v1.Health/Check"), "\"SERVING\""));
  EXPECT_TRUE(
      Has(grpcurl(R"({"service": "liveness"})", "grpc.health.v1.Health/Check"), "\"SERVING\""));
}

class RealModelTest : public testing::Test {
 protected:
  void SetUp() override {
    const char* folder = std::getenv("REPRISE_TEST_MODEL");
    if (folder == nullptr) GTEST_SKIP() << "set REPRISE_TEST_MODEL, as scripts/test does";
    model_ = folder;
  }

  std::string model_;
};

TEST_F(RealModelTest, GenerateSaysParis) {
  const Outcome outcome = RunReprise({"generate", kQuestion, "--model", model_, "--backend", "cpu",
                                      "--temperature", "0", "--max-tokens", "16"});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_TRUE(Has(outcome.out, "Paris"));
}

TEST_F(RealModelTest, ThePrintedGrpcurlLineSaysParis) {
  if (!HasGrpcurl()) GTEST_SKIP() << kNoGrpcurl;
  RunningServer server({"--model", model_});
  const std::string line = server.AwaitReady();
  EXPECT_TRUE(Has(line, kQuestion));
  EXPECT_TRUE(Has(TextOf(Shell(line)), "Paris"));
}

}  // namespace
}  // namespace reprise
