// HTTP itself: framing, limits, keys, browsers, and the promises that a call has over any
// transport.

#include <thread>

#include "engine/base/status.h"
#include "server/http/browser_policy.h"
#include "tests/server/stepped_http_server.h"
#include "tests/support/process.h"

namespace reprise {
namespace {

using std::chrono::milliseconds;

constexpr char kPath[] = "/v1/completions";

Json Completion(int tokens, bool stream = false) {
  return {{"prompt", "Hi"},
          {"max_tokens", tokens},
          {"ignore_eos", true},
          {"seed", 1},
          {"stream", stream}};
}

std::string StreamText(int tokens) { return PostText(kPath, Completion(tokens, true).dump()); }

std::string TextOf(const HttpReply& reply) {
  if (!reply.body.starts_with("data")) return reply.json()["choices"][0]["text"];
  std::string text;
  for (const Json& event : reply.Events()) text += event["choices"][0]["text"];
  return text;
}

testing::AssertionResult Refused(const HttpReply& reply, int status, const std::string& part) {
  if (reply.status != status)
    return testing::AssertionFailure() << reply.status << " " << reply.body;
  return Has(reply.json()["error"]["message"].get<std::string>(), part);
}

TEST(HttpFraming, OneConnectionServesPipelinedRequestsInOrder) {
  const SteppedHttpServer server;
  HttpClient client(server.address);
  client.Send(StreamText(9) + GetText("/health") + PostText(kPath, "{") +
              PostText(kPath, Completion(9).dump()));
  const HttpReply streamed = client.Exchange("");
  EXPECT_TRUE(streamed.is_complete && streamed.body.ends_with("data: [DONE]\n\n"));
  EXPECT_EQ(client.Exchange("").json()["status"], "ok");
  EXPECT_TRUE(Refused(client.Exchange(""), 400, "not valid JSON"));
  EXPECT_EQ(TextOf(client.Exchange("")), TextOf(streamed));
}

TEST(HttpFraming, ARequestMayComeInAnyPieces) {
  const SteppedHttpServer server;
  const std::string body = Completion(5).dump();
  const std::string expected = TextOf(server.Exchange(PostText(kPath, body)));
  const std::string head = Cat(
      "POST ", kPath, "?beta=true HTTP/1.1\r\nCONTENT-TYPE: Application/JSON; charset=utf-8\r\n");
  HttpClient client(server.address);
  for (const char byte :
       Cat(head, "Transfer-Encoding: chunked\r\n\r\n3\r\n", body.substr(0, 3), "\r\n",
           absl::Hex(body.size() - 3), "\r\n", body.substr(3), "\r\n0\r\n\r\n")) {
    client.Send({byte});
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  EXPECT_EQ(TextOf(client.Exchange("")), expected);
  EXPECT_EQ(
      client
          .Exchange(Cat(head, "Expect: 100-continue\r\nContent-Length: ", body.size(), "\r\n\r\n"))
          .status,
      100);
  EXPECT_EQ(TextOf(client.Exchange(body)), expected);
  EXPECT_EQ(TextOf(client.Exchange(PostText(kPath, "\xEF\xBB\xBF" + body + "\r\n"))), expected);
}

TEST(HttpFraming, AStreamForHttp10EndsWithItsConnection) {
  const SteppedHttpServer server;
  std::string request = StreamText(5);
  const HttpReply reply = server.Exchange(request.replace(request.find("1.1"), 3, "1.0"));
  EXPECT_FALSE(reply.headers.contains("transfer-encoding"));
  EXPECT_EQ(TextOf(reply), TextOf(server.Post(kPath, Completion(5))));
}

TEST(HttpFraming, MalformedAndOversizedRequestsGetTheirCauseAndEndTheConnection) {
  const SteppedHttpServer server;
  const std::string head = Cat("POST ", kPath, " HTTP/1.1\r\nContent-Type: application/json\r\n");
  const std::string chunked = head + "Transfer-Encoding: chunked\r\n\r\n";
  const std::string huge((8 << 20) + 1, ' ');
  std::string many_headers;
  for (int i = 0; i < 5000; ++i) many_headers += Cat("x-", i, ": 1\r\n");
  const std::vector<std::tuple<std::string, int, std::string>> cases = {
      {"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400, "gRPC has a port of its own"},
      {head + "Content-Length: 1\r\nContent-Length: 2\r\n\r\n{}", 400, "not valid HTTP"},
      {head + "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400,
       "not valid HTTP"},
      {head + "Transfer-Encoding: gzip\r\n\r\n", 400, "Transfer-Encoding"},
      {chunked + "zz\r\n", 400, "not valid HTTP"},
      {chunked + "1;" + std::string(100'000, 'x'), 431, "32768"},
      {GetText("/", "x: " + std::string(100'000, 'x') + "\r\n"), 431, "32768"},
      {GetText("/", many_headers), 431, "32768"},
      {head + "Content-Length: 99999999999\r\n\r\n", 413, "8388608"},
      {PostText(kPath, huge), 413, "8388608"},
      {Cat(chunked, absl::Hex(huge.size()), "\r\n", huge, "\r\n0\r\n\r\n"), 413, "8388608"},
  };
  for (const auto& [request, status, cause] : cases) {
    HttpClient client(server.address);
    EXPECT_TRUE(client.Send(request));
    EXPECT_TRUE(Refused(client.Exchange(""), status, cause)) << request.substr(0, 200);
    EXPECT_TRUE(client.AwaitClose());
  }
  std::string largest = Completion(1).dump();
  largest.resize(8 << 20, ' ');
  EXPECT_EQ(server.Exchange(PostText(kPath, largest)).status, 200);
}

TEST(HttpFraming, WrongPathsAndMethodsSayWhatIsRight) {
  const SteppedHttpServer server;
  EXPECT_TRUE(Refused(server.Post("/chat/completions", {}), 404, "/v1/chat/completions"));
  const HttpReply get = server.Exchange(GetText(kPath));
  EXPECT_TRUE(Refused(get, 405, "POST"));
  EXPECT_EQ(get.headers.at("allow"), "POST");
  EXPECT_TRUE(Refused(server.Post(kPath, {}, "Content-Encoding: gzip\r\n"), 415, "compressed"));
  HttpClient client(server.address);
  client.Send("HEAD / HTTP/1.1\r\n\r\n" + GetText("/v1/models/%74iny"));
  EXPECT_NE(client.ReadHead().headers.at("content-length"), "0");
  EXPECT_EQ(client.Exchange("").json()["id"], "tiny");
  EXPECT_TRUE(Refused(client.Exchange(GetText("/v1/models/other")), 404, "not other"));
}

TEST(HttpLimits, SilentClientsLoseTheirConnections) {
  const SteppedHttpServer server(
      {.limits = {.idle_time = milliseconds(1500), .body_time = milliseconds(100)}});
  HttpClient silent(server.address), in_head(server.address), in_body(server.address),
      after_one(server.address);
  in_head.Send("GET / HT");
  in_body.Send(StreamText(1).substr(0, StreamText(1).size() - 1));
  after_one.Exchange(GetText("/health"));
  EXPECT_TRUE(Refused(in_body.Exchange(""), 408, "0.1 s"));
  EXPECT_TRUE(silent.AwaitClose() && in_head.AwaitClose() && after_one.AwaitClose());
}

TEST(HttpLimits, ARequestThatWaitsForTheEngineOutlastsTheIdleTime) {
  SteppedHttpServer server(
      {.limits = {.idle_time = milliseconds(1500), .body_time = milliseconds(1500)},
       .holds_steps = true});
  HttpClient client(server.address);
  client.Send(PostText(kPath, Completion(3).dump()));
  server.gate.AwaitStep();
  EXPECT_TRUE(HttpClient(server.address).AwaitClose());
  server.gate.Open();
  EXPECT_EQ(client.Exchange("").status, 200);
}

TEST(HttpLimits, WhatCallsGatherIsBounded) {
  Json scored = Completion(200);
  scored["logprobs"] = 20;
  const SteppedHttpServer small({.limits = {.response_bytes = 10'000}});
  EXPECT_TRUE(Refused(small.Post(kPath, scored), 400, "limit of 10000 bytes"));
  const SteppedHttpServer crowded(
      {.limits = {.all_request_bytes = 10'000, .all_output_bytes = 10'000}});
  EXPECT_TRUE(Refused(crowded.Post(kPath, scored), 429, "memory"));
  EXPECT_TRUE(Refused(crowded.Exchange(PostText(kPath, std::string(20'000, ' '))), 429, "memory"));
  // Here the limit is passed only with the final event.
  const Json echoed = {{"prompt", std::string(200, 'q')}, {"echo", true}, {"max_tokens", 1}};
  const SteppedHttpServer tiny({.limits = {.response_bytes = 300}});
  EXPECT_TRUE(Refused(tiny.Post(kPath, echoed), 400, "limit of 300 bytes"));
  EXPECT_EQ(tiny.Ended("INVALID_ARGUMENT"), 1);
  scored["stream"] = true;
  for (const SteppedHttpServer* server : {&small, &crowded}) {
    EXPECT_TRUE(server->Post(kPath, scored).body.ends_with("[DONE]\n\n"));
    for (int i = 0; i < 20; ++i) EXPECT_EQ(server->Post(kPath, Completion(200)).status, 200);
  }
}

TEST(HttpLimits, WhatAQueuedCallKeepsOfItsRequestIsBounded) {
  SteppedHttpServer server({.limits = {.all_request_bytes = 10'000}, .holds_steps = true});
  const Json body = {
      {"input", "Hi"}, {"max_output_tokens", 1}, {"metadata", {{"a", std::string(6000, 'x')}}}};
  HttpClient first(server.address);
  first.Send(PostText("/v1/responses", body.dump()));
  server.gate.AwaitStep();
  first.Send(GetText("/health"));
  // Both of the server's threads have had their turn once these two are answered.
  for (int i = 0; i < 2; ++i) server.Exchange(GetText("/health"));
  EXPECT_TRUE(Refused(server.Post("/v1/responses", body), 429, "memory"));
  server.gate.Open();
  EXPECT_EQ(first.Exchange("").status, 200);
  EXPECT_EQ(first.Exchange("").status, 200);
  EXPECT_EQ(server.Post("/v1/responses", body).status, 200);
}

TEST(HttpKeys, EitherHeaderCarriesTheKeyAndOnlyThePageAndHealthNeedNone) {
  const TempFolder folder;
  Save(folder.path() / "keys", "one\ntwo\n");
  const SteppedHttpServer server({.credentials = {.api_key_file = folder.path() / "keys"}});
  const Json request = {{"prompt", std::string(100, 'q')}, {"max_tokens", 1}};
  const auto cached = [&](const std::string& headers) {
    return server.Post(kPath, request, headers)
        .json()["usage"]["prompt_tokens_details"]["cached_tokens"];
  };
  EXPECT_EQ(cached("Authorization: Bearer one\r\n"), 0);
  EXPECT_EQ(cached("X-Api-Key: one\r\nAuthorization: Bearer placeholder\r\n"), 96);
  EXPECT_EQ(cached("X-Api-Key: placeholder\r\nAuthorization: Bearer two\r\n"), 0);
  for (const char* headers : {"", "Authorization: Bearer three\r\n", "x-api-key: on\r\n"}) {
    const HttpReply reply = server.Post(kPath, request, headers);
    EXPECT_TRUE(Refused(reply, 401, "key"));
    EXPECT_EQ(reply.json()["error"]["code"], "invalid_api_key");
    EXPECT_EQ(server.Exchange(GetText("/v1/models", headers)).status, 401);
  }
  // The refusal does not wait for the body.
  EXPECT_EQ(server.Exchange(StreamText(1).substr(0, StreamText(1).size() - 1)).status, 401);
  EXPECT_EQ(server.Exchange(GetText("/")).status, 200);
  EXPECT_EQ(server.Exchange(GetText("/health")).status, 200);
}

TEST(HttpBrowsers, OnlyTheOwnPageAndAllowedOriginsAreServed) {
  const SteppedHttpServer server({.allowed_origins = {"https://app.example"}});
  EXPECT_TRUE(Refused(server.Post(kPath, Completion(1), "Origin: https://evil.example\r\n"), 403,
                      "--allow-origin"));
  std::string form = StreamText(1);
  form.replace(form.find("application/json"), 16, "text/plain");
  EXPECT_TRUE(Refused(server.Exchange(form), 415, "Content-Type"));
  EXPECT_EQ(server.Exchange("GET /v1/models HTTP/1.1\r\nHost: evil.example:8000\r\n\r\n").status,
            403);
  EXPECT_EQ(server.engine->stats().steps, 0);

  const auto preflight = [&](const char* origin) {
    return server.Exchange(Cat("OPTIONS ", kPath, " HTTP/1.1\r\nOrigin: ", origin,
                               "\r\nAccess-Control-Request-Headers: authorization\r\n\r\n"));
  };
  EXPECT_FALSE(preflight("https://evil.example").headers.contains("access-control-allow-origin"));
  EXPECT_EQ(preflight("https://app.example").headers.at("access-control-allow-headers"),
            "authorization");
  const HttpReply allowed =
      server.Post(kPath, Completion(1, true), "Origin: https://app.example\r\n");
  EXPECT_EQ(allowed.status, 200);
  EXPECT_EQ(allowed.headers.at("access-control-allow-origin"), "https://app.example");
}

TEST(HttpBrowsers, ARebindableNameCountsOnlyWithCredentials) {
  const BrowserPolicy loopback = {.loopback_host = "127.0.0.1"};
  const BrowserPolicy container = {};
  const BrowserPolicy with_keys = {.has_credentials = true, .loopback_host = "127.0.0.1"};
  struct Case {
    std::string host, origin;
    std::array<bool, 3> allowed;  // By the three policies above.
  };
  for (const Case& test : std::vector<Case>{
           {"localhost:8000", "http://localhost:8000", {true, true, true}},
           {"[::1]:8000", "http://[::1]:8000", {true, true, true}},
           {"host.docker.internal:8000", "", {true, true, true}},
           {"192.0.2.1:8000", "http://192.0.2.1:8000", {true, true, true}},
           {"llm.example", "", {false, true, true}},
           {"evil.example:8000", "http://evil.example:8000", {false, false, true}},
           {"localhost.evil.example", "http://localhost.evil.example", {false, false, true}},
           {"127.0.0.1.evil.example", "http://127.0.0.1.evil.example", {false, false, true}},
           {"localhost:8000", "http://localhost:3000", {false, false, false}},
           {"localhost:8000", "null", {false, false, false}}}) {
    RequestHead request = {.headers = {{"host", test.host}}};
    if (!test.origin.empty()) request.headers["origin"] = test.origin;
    const std::array found = {loopback.Check(request).ok(), container.Check(request).ok(),
                              with_keys.Check(request).ok()};
    EXPECT_EQ(found, test.allowed) << test.host << " from " << test.origin;
  }
}

TEST(HttpCalls, AStreamThatWaitsTooLongInTheQueueStillGets429) {
  SteppedHttpServer server({.engine = {.max_sequences = 1, .max_queue_time = milliseconds(100)},
                            .limits = {.keep_alive_interval = milliseconds(5)},
                            .holds_steps = true});
  HttpClient first(server.address), second(server.address);
  first.Send(StreamText(200));
  server.gate.AwaitStep();
  second.Send(StreamText(1));
  while (server.Ended("RESOURCE_EXHAUSTED") == 0 && server.engine->stats().steps < 150) {
    std::this_thread::sleep_for(milliseconds(50));
    server.gate.Allow(1);
  }
  const HttpReply reply = second.Exchange("");
  EXPECT_TRUE(Refused(reply, 429, "--max-queue-time"));
  EXPECT_EQ(reply.headers.at("retry-after"), "1");
  EXPECT_EQ(reply.headers.at("reprise-reason"), "QUEUE_FULL");
}

TEST(HttpCalls, CommentsKeepALongPromptsStreamAlive) {
  SteppedHttpServer server(
      {.limits = {.keep_alive_interval = milliseconds(5)}, .holds_steps = true});
  HttpClient client(server.address);
  client.Send(StreamText(3));
  EXPECT_EQ(client.ReadHead().status, 200);
  ASSERT_TRUE(client.ReadMore() && client.ReadMore());
  EXPECT_EQ(client.reply().body, ": keep-alive\n\n: keep-alive\n\n");
  server.gate.Open();
  EXPECT_EQ(client.ReadRest().Events().back()["choices"][0]["finish_reason"], "length");
}

TEST(HttpCalls, ADisconnectCancelsARequestThatHasSentNothing) {
  for (const bool stream : {false, true}) {
    SteppedHttpServer server({.holds_steps = true});
    std::optional<HttpClient> client(server.address);
    client->Send(PostText(kPath, Completion(200, stream).dump()));
    server.gate.AwaitStep();
    client.reset();
    while (server.Ended("CANCELLED") == 0 && server.engine->stats().steps < 150) {
      std::this_thread::sleep_for(milliseconds(20));
      server.gate.Allow(1);
    }
    EXPECT_EQ(server.Ended("CANCELLED"), 1);
    EXPECT_EQ(server.OpenRequests(), 0);
  }
}

TEST(HttpCalls, AClientThatDoesNotReadIsDroppedAndDelaysNobody) {
  SteppedHttpServer server({.engine = {.max_sequences = 1, .kv_cache_tokens = 8192},
                            .readers = {.timeout = milliseconds(400)},
                            .context = 8192});
  Json huge = Completion(8000, true);
  huge["logprobs"] = 20;
  HttpClient stuck(server.address);
  stuck.Send(PostText(kPath, huge.dump()));
  stuck.ReadHead();
  EXPECT_EQ(server.Post(kPath, Completion(3)).status, 200);
  ASSERT_TRUE(Eventually([&] { return server.Ended("ABORTED") == 1; }));
  EXPECT_TRUE(Eventually([&] { return server.front_end->calls().All().empty(); }));
  EXPECT_FALSE(stuck.ReadRest().is_complete);
  EXPECT_LT(server.engine->stats().generation_tokens, 8000);
}

TEST(HttpCalls, AFaultInMidStreamIsAnErrorEventInEachDialect) {
  const Json messages = {{{"role", "user"}, {"content", "Hi"}}};
  const std::vector<std::tuple<std::string, Json, std::string>> cases = {
      {kPath, {{"prompt", "Hi"}}, "/error/message"},
      {"/v1/chat/completions", {{"messages", messages}}, "/error/message"},
      {"/v1/responses", {{"input", "Hi"}}, "/response/error/message"},
      {"/v1/messages", {{"messages", messages}, {"max_tokens", 99}}, "/error/message"}};
  for (auto [path, body, where] : cases) {
    SteppedHttpServer server({.holds_steps = true});
    body.update({{"stream", true}, {"ignore_eos", true}});
    HttpClient client(server.address);
    client.Send(PostText(path, body.dump()));
    server.gate.AwaitStep();
    server.gate.Allow(1);
    EXPECT_EQ(client.ReadHead().status, 200);
    server.gate.AwaitStep();
    server.fault = absl::InternalError("the card fell out");
    server.gate.Open();
    const HttpReply reply = client.ReadRest();
    EXPECT_TRUE(Has(reply.Events().back().at(Json::json_pointer(where)).get<std::string>(),
                    "the card fell out"));
    EXPECT_FALSE(Has(reply.body, "[DONE]") || Has(reply.body, "message_stop"));
    EXPECT_TRUE(Refused(server.Post(path, body), 500, "the card fell out"));
    EXPECT_EQ(server.Exchange(GetText("/health")).status, 503);
  }
}

TEST(HttpCalls, ACallThatEndsDuringADrainEndsItsConnection) {
  SteppedHttpServer server({.holds_steps = true});
  HttpClient client(server.address);
  client.Send(PostText(kPath, Completion(3).dump()));
  server.gate.AwaitStep();
  server.model.StopReportingReady();
  server.gate.Open();
  const HttpReply reply = client.Exchange("");
  EXPECT_EQ(reply.status, 200);
  EXPECT_EQ(reply.headers.at("connection"), "close");
  EXPECT_TRUE(client.AwaitClose());
}

TEST(HttpCalls, StoppingEndsEveryKindOfConnectionAlthoughTheEngineHangs) {
  SteppedHttpServer server({.holds_steps = true});
  HttpClient idle(server.address), waiting(server.address), uploading(server.address);
  EXPECT_EQ(idle.Exchange(GetText("/health")).status, 200);
  waiting.Send(StreamText(5));
  uploading.Send(StreamText(5).substr(0, StreamText(5).size() - 1));
  ASSERT_TRUE(Eventually([&] { return server.front_end->calls().All().size() == 2; }));
  server.model.StopReportingReady();
  EXPECT_EQ(server.Exchange(GetText("/health")).status, 503);
  EXPECT_EQ(server.Exchange(GetText("/v1/models")).headers.at("connection"), "close");
  server.http.reset();
  EXPECT_TRUE(idle.AwaitClose());
  EXPECT_TRUE(Refused(waiting.Exchange(""), 503, "stopping"));
  EXPECT_TRUE(Refused(uploading.Exchange(""), 503, "stopping"));
  EXPECT_TRUE(server.front_end->calls().All().empty());
}

}  // namespace
}  // namespace reprise
