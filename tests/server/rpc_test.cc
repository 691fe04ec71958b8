// The gRPC API and the metrics of a real server.

#include <google/protobuf/text_format.h>
#include <google/protobuf/util/time_util.h>
#include <grpcpp/create_channel.h>

#include <csignal>
#include <future>
#include <optional>
#include <set>

#include "engine/backend/registry.h"
#include "engine/base/status.h"
#include "grpc/health/v1/health.grpc.pb.h"
#include "reprise/v1/inference.grpc.pb.h"
#include "server/rpc/server.h"
#include "tests/engine/harness.h"
#include "tests/server/mock_hub.h"
#include "tests/server/running_server.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

namespace health = grpc::health::v1;
using Health = health::HealthCheckResponse;
using Code = grpc::StatusCode;

template <typename Message = v1::GenerateRequest>
Message Parse(const std::string& text) {
  Message message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message)) << text;
  return message;
}

constexpr char kEndless[] = "prompt: 'Hi' ignore_eos: true";

// How a call ended.
struct Ending {
  grpc::Status status;
  std::string reason;

  testing::AssertionResult Is(Code code, const std::string& trailer,
                              const std::string& part) const {
    return testing::AssertionResult(status.error_code() == code && reason == trailer &&
                                    Has(status.error_message(), part))
           << "found " << status.error_code() << ", " << reason << ": " << status.error_message();
  }
};

Ending EndingOf(const grpc::Status& status, const grpc::ClientContext& context) {
  const auto& trailers = context.GetServerTrailingMetadata();
  const auto reason = trailers.find("reprise-reason");
  if (reason == trailers.end()) return {status};
  return {status, {reason->second.begin(), reason->second.end()}};
}

struct Reply : Ending {
  v1::GenerateResponse whole;  // All the messages, merged.
  std::vector<size_t> sizes;
};

template <typename Response>
struct Stream {
  std::unique_ptr<grpc::ClientContext> context = std::make_unique<grpc::ClientContext>();
  std::unique_ptr<grpc::ClientReader<Response>> reader;

  std::optional<Response> Next() {
    Response response;
    return reader->Read(&response) ? std::optional(response) : std::nullopt;
  }
};

Reply ReadToEnd(Stream<v1::GenerateResponse> stream) {
  Reply reply;
  while (const auto response = stream.Next()) {
    EXPECT_FALSE(reply.whole.has_finish());
    const std::string text = reply.whole.text() + response->text();
    reply.whole.MergeFrom(*response);
    reply.whole.set_text(text);
    reply.sizes.push_back(response->ByteSizeLong());
  }
  static_cast<Ending&>(reply) = EndingOf(stream.reader->Finish(), *stream.context);
  EXPECT_TRUE(reply.whole.has_finish() || !reply.status.ok());
  return reply;
}

class Client {
 public:
  explicit Client(const std::string& address) : channel_(Connect(address)) {}

  Stream<v1::GenerateResponse> Start(const v1::GenerateRequest& request,
                                     std::chrono::milliseconds limit = std::chrono::minutes(5)) {
    Stream<v1::GenerateResponse> stream;
    stream.context->set_deadline(std::chrono::system_clock::now() + limit);
    stream.reader = inference_.Generate(stream.context.get(), request);
    return stream;
  }
  Reply Generate(const v1::GenerateRequest& request) { return ReadToEnd(Start(request)); }
  Reply Generate(const std::string& request) { return Generate(Parse(request)); }

  Ending Tokenize(const v1::TokenizeRequest& request, v1::TokenizeResponse& response) {
    grpc::ClientContext context;
    return EndingOf(inference_.Tokenize(&context, request, &response), context);
  }
  Ending GetModel(const v1::GetModelRequest& request, v1::GetModelResponse& response) {
    grpc::ClientContext context;
    return EndingOf(inference_.GetModel(&context, request, &response), context);
  }

  // Nothing if the service is unknown.
  std::optional<Health::ServingStatus> Check(const std::string& service) {
    grpc::ClientContext context;
    Health response;
    const grpc::Status status = health_.Check(&context, About(service), &response);
    EXPECT_TRUE(status.ok() || status.error_code() == Code::NOT_FOUND);
    return status.ok() ? std::optional(response.status()) : std::nullopt;
  }
  Stream<Health> Watch(const std::string& service) {
    Stream<Health> stream;
    stream.reader = health_.Watch(stream.context.get(), About(service));
    return stream;
  }

 private:
  static health::HealthCheckRequest About(const std::string& service) {
    return Parse<health::HealthCheckRequest>(Cat("service: '", service, "'"));
  }

  static std::shared_ptr<grpc::Channel> Connect(const std::string& address) {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);  // So that not reading soon holds the server up.
    return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
  }

  std::shared_ptr<grpc::Channel> channel_;
  v1::InferenceService::Stub inference_{channel_};
  health::Health::Stub health_{channel_};
};

std::vector<uint32_t> Ids(const google::protobuf::RepeatedField<uint32_t>& ids) {
  return {ids.begin(), ids.end()};
}

std::string Requests(const std::string& code) { return "requests_total{code=\"" + code + "\"}"; }

class RpcTest : public testing::Test {
 protected:
  explicit RpcTest(const Files& files = TinyModelFiles())
      : server_({"--model", SaveFiles(folder_.path() / "tiny", files) + "/", "--threads", "1",
                 "--kv-cache-tokens", Cat(2 * kTinyModelContext)}) {
    server_.AwaitReady();
  }

  // Waits for `count` calls to end with `code`, after which nothing may be left of them.
  void ExpectIdleAfter(const std::string& code, int count) {
    EXPECT_TRUE(Eventually([&] { return server_.Scrape().at(Requests(code)) >= count; }));
    const Samples samples = server_.Scrape();
    EXPECT_EQ(samples.at(Requests(code)), count);
    EXPECT_EQ(samples.at("num_requests_running"), 0);
    EXPECT_EQ(samples.at("num_requests_waiting"), 0);
    EXPECT_EQ(samples.at("kv_cache_usage_ratio"), 0);
  }

  void ExpectItStillAnswers() {
    EXPECT_TRUE(client_.Generate("prompt: 'Hi' max_tokens: 2").status.ok());
  }

  TempFolder folder_;
  RunningServer server_;
  Client client_{server_.address()};
};

TEST_F(RpcTest, DescribesTheModel) {
  v1::GetModelResponse model;
  ASSERT_TRUE(client_.GetModel({}, model).status.ok());
  EXPECT_EQ(model.name(), "tiny");
  EXPECT_EQ(model.architecture(), "qwen3");
  EXPECT_EQ(model.context_length(), kTinyModelContext);
  EXPECT_EQ(model.vocab_size(), 257);
  EXPECT_EQ(Ids(model.eos_token_ids()), std::vector<uint32_t>{256});
  EXPECT_EQ(model.backend(), "cpu");
  EXPECT_EQ(model.defaults().temperature(), 0.5);
  EXPECT_EQ(model.defaults().top_k(), 40);
  ASSERT_NE(model.fingerprint(), "");
  EXPECT_EQ(
      client_.Generate("model: 'tiny' prompt: 'Hi' max_tokens: 1").whole.finish().fingerprint(),
      model.fingerprint());
  EXPECT_EQ(server_.Scrape().at(Cat(R"(model_info{name="tiny",backend="cpu",fingerprint=")",
                                    model.fingerprint(), "\"}")),
            1);
}

TEST_F(RpcTest, Tokenizes) {
  const auto tokenize = [&](const std::string& request) {
    v1::TokenizeResponse response;
    EXPECT_TRUE(client_.Tokenize(Parse<v1::TokenizeRequest>(request), response).status.ok());
    return Ids(response.token_ids());
  };
  EXPECT_EQ(tokenize("prompt: 'Hi<end>'"), (std::vector<uint32_t>{'H', 'i', 256}));
  EXPECT_EQ(tokenize("messages {role: 'user' content: '<end>'}"),
            (std::vector<uint32_t>{'<', 'e', 'n', 'd', '>', '>'}));
  EXPECT_EQ(tokenize("messages {role: 'user' content: 'a'} thinking: true").size(), 9);
}

TEST_F(RpcTest, StreamsTokensScoresAndOneFinish) {
  const std::string greedy = " max_tokens: 12 ignore_eos: true temperature: 0 logprobs: 3 seed: 7";
  const v1::GenerateResponse whole = client_.Generate("prompt: 'Hi'" + greedy).whole;
  ASSERT_EQ(whole.token_ids_size(), 12);
  ASSERT_EQ(whole.logprobs_size(), 12);
  for (int i = 0; i < 12; ++i) {
    const v1::TokenLogprob& score = whole.logprobs(i);
    EXPECT_EQ(score.token_id(), whole.token_ids(i));
    EXPECT_EQ(score.token(), score.token_id() == 256 ? "<end>" : std::string(1, score.token_id()));
    ASSERT_EQ(score.top_size(), 3);
    EXPECT_EQ(score.top(0).logprob(), score.logprob());
    EXPECT_LT(score.logprob(), 0);
  }
  const v1::Finish& finish = whole.finish();
  EXPECT_EQ(finish.reason(), v1::FINISH_REASON_MAX_TOKENS);
  EXPECT_EQ(finish.prompt_tokens(), 2);
  EXPECT_EQ(finish.output_tokens(), 12);
  EXPECT_EQ(finish.seed(), 7);
  EXPECT_LE(finish.queue_time(), finish.time_to_first_token());
  EXPECT_LT(finish.time_to_first_token(), finish.total_time());

  const uint32_t first = whole.token_ids(0);
  const v1::Finish stopped =
      client_.Generate(Cat("prompt_token_ids: [72, 105] stop_token_ids: ", first, greedy))
          .whole.finish();
  EXPECT_EQ(stopped.reason(), v1::FINISH_REASON_STOP);
  EXPECT_EQ(stopped.stop_token_id(), first);
  EXPECT_EQ(stopped.output_tokens(), 1);
  EXPECT_EQ(
      client_.Generate(Cat(kEndless, " stop: 'e' temperature: 9 top_k: 0")).whole.finish().stop(),
      "e");
}

TEST_F(RpcTest, CountsWhatItServed) {
  const Samples before = server_.Scrape();
  for (int i = 0; i < 3; ++i) client_.Generate("prompt: 'Hello' max_tokens: 4 ignore_eos: true");
  ExpectIdleAfter("OK", 3);
  const Samples after = server_.Scrape();
  const Samples expected = {{"ready", 1},
                            {"requests_finished_total{reason=\"max_tokens\"}", 3},
                            {"prompt_tokens_total", 15},
                            {"generation_tokens_total", 12},
                            {"steps_total", 12},
                            {"step_seconds_count", 12},
                            {"step_tokens_sum", 24},
                            {"graph_recordings_total{graph=\"layer\"}", 1},
                            {"graph_replays_total{graph=\"layer\"}", 24},
                            {"weight_upload_bytes_total", before.at("weight_upload_bytes_total")},
                            {"kv_cache_capacity_tokens", 2 * kTinyModelContext},
                            {"time_to_first_token_seconds_count", 3},
                            {"request_queue_time_seconds_count", 3},
                            {"inter_token_latency_seconds_count", 9},
                            {"e2e_request_latency_seconds_count", 3}};
  for (const auto& [name, value] : expected) EXPECT_EQ(after.at(name), value) << name;
  for (const char* use : {"weights", "kv_cache", "hidden", "scratch"}) {
    EXPECT_GT(after.at(Cat("memory_bytes{use=\"", use, "\"}")), 0) << use;
  }
  EXPECT_GT(before.at("weight_upload_bytes_total"), 0);
  EXPECT_GT(after.at("last_step_timestamp_seconds"), 1e9);
}

TEST_F(RpcTest, RefusesWithAStatusAndAReason) {
  const std::vector<std::pair<std::string, std::string>> bad = {
      {"", "exactly one"},
      {"prompt: 'a' prompt_token_ids: 1", "exactly one"},
      {"prompt: 'a' max_tokens: 0", "max_tokens"},
      {"prompt: 'a' temperature: nan", "temperature"},
      {"prompt: 'a' logprobs: 1000000", "logprobs"},
      {"prompt: 'a' stop: ''", "stop[0]"},
      {"prompt_token_ids: 257", "prompt_token_ids[0]"},
      {"messages {role: 'robot' content: 'a'}", "role"},
      {"prompt: 'not \\377 UTF-8'", "UTF-8"}};
  for (const auto& [text, cause] : bad) {
    const Reply reply = client_.Generate(text);
    EXPECT_TRUE(reply.Is(Code::INVALID_ARGUMENT, "BAD_REQUEST", cause)) << text;
    EXPECT_TRUE(reply.sizes.empty());
  }
  v1::GenerateRequest request;
  request.set_prompt(std::string(kTinyModelContext + 1, 'a'));
  EXPECT_TRUE(client_.Generate(request).Is(Code::INVALID_ARGUMENT, "CONTEXT_LENGTH", "32769"));
  request.set_model(std::string(100000, '%'));
  EXPECT_TRUE(client_.Generate(request).Is(Code::NOT_FOUND, "UNKNOWN_MODEL", "tiny"));
  request.mutable_prompt()->resize(9 << 20);
  EXPECT_TRUE(client_.Generate(request).Is(Code::INVALID_ARGUMENT, "BAD_REQUEST", "8388608"));
  ExpectIdleAfter("INVALID_ARGUMENT", std::ssize(bad) + 2);
  ExpectIdleAfter("NOT_FOUND", 1);
  ExpectItStillAnswers();
}

TEST_F(RpcTest, RefusesUnknownFieldsAtAnyDepth) {
  const auto add_field = [](google::protobuf::Message& message, int number) {
    message.GetReflection()->MutableUnknownFields(&message)->AddLengthDelimited(number, "x");
  };
  const auto refused = [](const Ending& ending, const std::string& cause) {
    return ending.Is(Code::INVALID_ARGUMENT, "BAD_REQUEST", cause);
  };
  const std::string chat = "messages {role: 'system'} messages {role: 'user' content: 'a'}";
  v1::GenerateRequest top = Parse(chat);
  add_field(top, 22);
  EXPECT_TRUE(refused(client_.Generate(top), "GenerateRequest has field number 22"));
  v1::GenerateRequest nested = Parse(chat);
  add_field(*nested.mutable_messages(1), 4);
  EXPECT_TRUE(refused(client_.Generate(nested), "messages[1] has field number 4"));

  auto tokenize = Parse<v1::TokenizeRequest>(chat);
  add_field(*tokenize.mutable_messages(0), 3);
  v1::TokenizeResponse tokens;
  EXPECT_TRUE(refused(client_.Tokenize(tokenize, tokens), "messages[0] has field number 3"));
  v1::GetModelRequest get;
  add_field(get, 1);
  v1::GetModelResponse model;
  EXPECT_TRUE(refused(client_.GetModel(get, model), "field number 1"));
}

TEST_F(RpcTest, ACancelOrADeadlineFreesEverything) {
  auto stream = client_.Start(Parse(kEndless));
  ASSERT_TRUE(stream.Next());
  const Samples busy = server_.Scrape();
  EXPECT_EQ(busy.at("num_requests_running"), 1);
  EXPECT_GT(busy.at("kv_cache_usage_ratio"), 0);
  stream.context->TryCancel();
  ExpectIdleAfter("CANCELLED", 1);

  EXPECT_EQ(ReadToEnd(client_.Start(Parse(kEndless), std::chrono::seconds(1))).status.error_code(),
            Code::DEADLINE_EXCEEDED);
  ExpectIdleAfter("DEADLINE_EXCEEDED", 1);
  EXPECT_EQ(server_.Scrape().at("requests_finished_total{reason=\"context_full\"}"), 0);
  ExpectItStillAnswers();
}

TEST_F(RpcTest, CancelsAtEveryStageLeaveNothingBehind) {
  for (int round = 0; round < 20; ++round) {
    std::vector<Stream<v1::GenerateResponse>> streams(8);
    for (auto& stream : streams) stream = client_.Start(Parse(kEndless));
    for (int i = 0; i < round % 4; ++i) streams[i].Next();
    for (auto& stream : streams) stream.context->TryCancel();
  }
  ExpectItStillAnswers();
  EXPECT_TRUE(Eventually([&] {
    const Samples now = server_.Scrape();
    return now.at("num_requests_running") + now.at("num_requests_waiting") == 0;
  }));
  EXPECT_EQ(server_.process().Stop(SIGTERM).status, 0);
}

TEST_F(RpcTest, ASlowReaderGetsTheSameAnswerInFewerMessages) {
  constexpr int kTokens = 5000;
  const std::string request = Cat(kEndless, " seed: 1 logprobs: 20 max_tokens: ", kTokens);
  auto unread = client_.Start(Parse(request));
  const Reply fast = Client(server_.address()).Generate(request);
  ASSERT_TRUE(
      Eventually([&] { return server_.Scrape().at("generation_tokens_total") == 2 * kTokens; }));
  const Reply slow = ReadToEnd(std::move(unread));
  ASSERT_EQ(slow.whole.logprobs_size(), kTokens);
  ASSERT_GT(slow.whole.ByteSizeLong(), 1 << 20);
  EXPECT_EQ(Ids(slow.whole.token_ids()), Ids(fast.whole.token_ids()));
  EXPECT_EQ(slow.whole.text(), fast.whole.text());
  EXPECT_LT(slow.sizes.size(), kTokens / 2);
  EXPECT_LE(std::ranges::max(slow.sizes), 1 << 20);
}

TEST_F(RpcTest, ASignalEndsEveryStreamAndExitsWith0) {
  auto watch = client_.Watch("");
  EXPECT_EQ(watch.Next().value().status(), Health::SERVING);
  auto reading = client_.Start(Parse(kEndless));
  ASSERT_TRUE(reading.Next());
  const auto stuck = client_.Start(Parse(Cat(kEndless, " logprobs: 20")));
  ASSERT_TRUE(Eventually([&] { return server_.Scrape().at("generation_tokens_total") > 2000; }));

  auto stopping = std::async(std::launch::async, [&] { return server_.process().Stop(SIGTERM); });
  EXPECT_TRUE(ReadToEnd(std::move(reading)).Is(Code::UNAVAILABLE, "NOT_READY", ""));
  EXPECT_EQ(watch.Next().value().status(), Health::NOT_SERVING);
  EXPECT_FALSE(watch.Next());
  EXPECT_EQ(stopping.get().status, 0);
}

class FlawedModelTest : public RpcTest {
 protected:
  FlawedModelTest() : RpcTest(WithNoTemplateAndNanWeights()) {}

  static Files WithNoTemplateAndNanWeights() {
    Files files = TinyModelFiles();
    files.erase("chat_template.jinja");
    std::string& weights = files["model.safetensors"];
    std::fill(weights.end() - 16, weights.end(), '\xff');  // The end of the last norm.
    return files;
  }
};

TEST_F(FlawedModelTest, FailsTheRequestAndStaysUp) {
  EXPECT_TRUE(client_.Generate("messages {role: 'user' content: 'a'}")
                  .Is(Code::FAILED_PRECONDITION, "UNSUPPORTED", "template"));
  EXPECT_TRUE(client_.Generate("prompt: 'a'").Is(Code::INTERNAL, "ENGINE_FAULT", "finite"));
  ExpectIdleAfter("INTERNAL", 1);
  EXPECT_EQ(client_.Check(""), Health::SERVING);
}

TEST(LoadingTest, ListensWithEveryMetricAtZeroUntilASignal) {
  MockHub mock;
  mock.Meddle([](auto&, MockResponse& response) { response.stall = true; });
  RunningServer server({"--model", MockHub::kRepo}, {{"HF_ENDPOINT", mock.hub().url()}});
  std::set<std::string> names;
  for (const auto& [sample, value] : server.Scrape()) {
    names.insert(sample.substr(0, sample.find('{')));
    EXPECT_EQ(value, sample.starts_with("build_info") ? 1 : 0) << sample;
  }
  std::set<std::string> expected = {"num_requests_running",
                                    "num_requests_waiting",
                                    "kv_cache_usage_ratio",
                                    "memory_bytes",
                                    "kv_cache_capacity_tokens",
                                    "ready",
                                    "last_step_timestamp_seconds",
                                    "build_info",
                                    "model_info",
                                    "requests_total",
                                    "requests_finished_total",
                                    "prompt_tokens_total",
                                    "generation_tokens_total",
                                    "num_preemptions_total",
                                    "steps_total",
                                    "graph_recordings_total",
                                    "graph_replays_total",
                                    "weight_upload_bytes_total"};
  for (const std::string histogram :
       {"time_to_first_token_seconds", "inter_token_latency_seconds", "e2e_request_latency_seconds",
        "request_queue_time_seconds", "step_seconds", "step_tokens"}) {
    expected.insert({histogram + "_bucket", histogram + "_count", histogram + "_sum"});
  }
  EXPECT_EQ(names, expected);

  Client client(server.address());
  EXPECT_EQ(client.Check(""), Health::NOT_SERVING);
  EXPECT_EQ(client.Check("liveness"), Health::SERVING);
  EXPECT_EQ(client.Check("other"), std::nullopt);
  EXPECT_TRUE(client.Generate("prompt: 'a'").Is(Code::UNAVAILABLE, "NOT_READY", "loading"));
  v1::GetModelResponse model;
  EXPECT_TRUE(client.GetModel({}, model).Is(Code::UNAVAILABLE, "NOT_READY", "loading"));
  EXPECT_TRUE(Failed(RunReprise({"health", "--target", server.address()}), 1, "NOT_SERVING"));
  EXPECT_EQ(server.Scrape().at(Requests("UNAVAILABLE")), 1);
  EXPECT_EQ(server.process().Stop(SIGINT).status, 0);
}

// In process, because no flag can make a device fail.
TEST(FailedDeviceTest, FailsLiveness) {
  Spy spy;
  spy.after_step = [](auto&, auto&) { return absl::InternalError("the card fell out"); };
  ASSERT_OK_AND_ASSIGN(auto backend, CreateBackend("reference", {}));
  ASSERT_OK_AND_ASSIGN(const auto engine, Engine::Create({.kv_cache_tokens = 256}, TinyCheckpoint(),
                                                         SpyOn(std::move(backend), false, spy)));
  ServedModel model("tiny");
  model.Open(*engine);
  Metrics metrics(model);
  ASSERT_OK_AND_ASSIGN(const auto server, RpcServer::Start({"127.0.0.1", 0}, model, metrics));
  Client client(server->address().ToString());
  auto watch = client.Watch("liveness");
  EXPECT_EQ(watch.Next().value().status(), Health::SERVING);

  for (int i = 0; i < 2; ++i) {
    EXPECT_TRUE(client.Generate("prompt: 'a'").Is(Code::INTERNAL, "ENGINE_FAULT", "card fell out"));
  }
  EXPECT_EQ(client.Check(""), Health::NOT_SERVING);
  EXPECT_EQ(client.Check("liveness"), Health::NOT_SERVING);
  server->PublishHealth();
  EXPECT_EQ(watch.Next().value().status(), Health::NOT_SERVING);
}

}  // namespace
}  // namespace reprise
