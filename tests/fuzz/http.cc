// Input: the bytes of an HTTP request, which goes through the server's reader and dialects to an
// engine with a tiny model. A request without Content-Length has the rest of the input as its body.
//
// Properties: the reader finds the same request however the bytes are cut. A refusal has a status
// that no SDK retries. Every error, body and server-sent event is valid JSON.
#include <algorithm>
#include <future>

#include "absl/strings/str_split.h"
#include "engine/base/check.h"
#include "engine/base/status.h"
#include "nlohmann/json.hpp"
#include "server/dialects/endpoints.h"
#include "server/http/browser_policy.h"
#include "server/http/request_reader.h"
#include "tests/engine/harness.h"
#include "tests/fuzz/mutators.h"
#include "tests/fuzz/target.h"

namespace reprise::fuzz {
namespace {

// The context has room for a chat with a tool. Answers are cut short, so that every request ends
// soon.
constexpr int kContext = 512;
constexpr uint32_t kMaxOutputTokens = 40;

std::vector<std::string> Seeds() {
  const auto post = [](const char* path, const char* body) {
    return Cat("POST ", path, " HTTP/1.1\r\nHost: localhost\r\n\r\n", body);
  };
  return {
      post(
          "/v1/chat/completions",
          R"({"messages":[{"role":"user","content":[{"type":"text","text":"Hi"}]},)"
          R"({"role":"assistant","reasoning":"r","tool_calls":[{"id":"i","function":{"name":"f","arguments":"{}"}}]},)"
          R"({"role":"tool","tool_call_id":"i","content":"1"}],"tools":[{"type":"function","function":{"name":"f",)"
          R"("parameters":{"properties":{"a":{"const":1}}}}}],"tool_choice":"required","stream":true,"n":2,"seed":1,"logprobs":true,"top_logprobs":2})"),
      post(
          "/v1/completions",
          R"({"prompt":[[1,2],"é"],"echo":true,"logprobs":1,"max_tokens":2,"seed":1,"stop":["a"],)"
          R"("logit_bias":{"7":2},"temperature":0.5,"top_k":3,"stream":false,"guided_regex":"[ab]+","return_token_ids":true})"),
      post(
          "/v1/responses",
          R"({"instructions":"s","input":[{"role":"user","content":"Hi"}],"stream":true,"seed":1,"top_logprobs":1,)"
          R"("reasoning":{"effort":"none"},"text":{"format":{"type":"json_schema","schema":{"enum":[1,"é"]}}},"max_output_tokens":9})"),
      post(
          "/v1/messages",
          R"({"system":"s","messages":[{"role":"user","content":"Hi"}],"max_tokens":40,"seed":1,"stream":false,)"
          R"("tools":[{"name":"f","input_schema":{"type":"object"}}],"tool_choice":{"type":"any"},"stop_sequences":["zz"],"top_p":0.5})"),
      post("/v1/messages/count_tokens",
           R"({"messages":[{"role":"user","content":"Hi"},{"role":"assistant","content":"A"}]})"),
      "POST /detokenize HTTP/1.1\r\nContent-Length: 14\r\nOrigin: http://a\r\n\r\n{\"tokens\":[1]}",
      Cat("POST /tokenize?x HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n",
          "e\r\n{\"prompt\":\"a\"}\r\n0\r\n\r\n"),
  };
}

const ServedModel& Model() {
  static const std::unique_ptr<Engine> engine = [] {
    Checkpoint checkpoint = TinyCheckpoint();
    checkpoint.config.max_context = kContext;
    return *Engine::Create({.backend = "cpu", .kv_cache_tokens = 2 * kContext}, checkpoint,
                           nullptr);
  }();
  static ServedModel model("tiny");
  model.Open(*engine);
  return model;
}

struct Received {
  RequestHead head;
  std::string body;
};

// Gives the reader `piece_bytes` more at a time.
absl::StatusOr<Received> Receive(std::string_view input, size_t piece_bytes) {
  RequestReader reader;
  std::string pending;
  for (const auto read : {&RequestReader::ReadHead, &RequestReader::ReadBody}) {
    while (true) {
      ASSIGN_OR_RETURN(const bool is_complete, (reader.*read)(pending));
      if (is_complete) break;
      if (input.empty()) return HttpError(400, "the input ended");
      pending += input.substr(0, piece_bytes);
      input.remove_prefix(std::min(piece_bytes, input.size()));
    }
  }
  return Received{reader.head(), reader.body().empty() ? Cat(pending, input) : reader.body()};
}

// The events of all the request's answers, or its error.
absl::StatusOr<std::vector<Event>> Generate(Generation& generation) {
  Engine& engine = *Model().engine();
  Request& request = generation.request;
  request.max_tokens = std::min(request.max_tokens.value_or(kMaxOutputTokens), kMaxOutputTokens);
  ASSIGN_OR_RETURN(const auto prompts,
                   generation.PreparePrompts(std::bind_front(&Engine::Prepare, &engine)));
  std::vector<Event> events;
  const auto ended = std::make_shared<std::promise<void>>();
  const auto sink = [&events, ended](Event event) {
    if (events.emplace_back(std::move(event)).is_final()) ended->set_value();
  };
  RETURN_IF_ERROR(engine.Submit(prompts, CompileEffort::kFull, sink).status());
  ended->get_future().wait();
  RETURN_IF_ERROR(events.back().end->status());
  return events;
}

absl::Status Serve(std::string_view input) {
  const absl::StatusOr<Received> in_pieces = Receive(input, 7);
  ASSIGN_OR_RETURN(const Received request, Receive(input, input.size()));
  REPRISE_CHECK(in_pieces.ok() && in_pieces->body == request.body &&
                in_pieces->head.headers == request.head.headers);
  const BrowserPolicy policy = {.allowed_origins = {"http://a"}, .loopback_host = "127.0.0.1"};
  RETURN_IF_ERROR(policy.Check(request.head));
  const Endpoint* endpoint = FindEndpoint(request.head.path);
  if (endpoint == nullptr) return HttpError(404, "no such path");
  if (endpoint->answer != nullptr) {
    ASSIGN_OR_RETURN(const std::string answer, AnswerAtOnce(*endpoint, request.body, Model()));
    REPRISE_CHECK(nlohmann::json::accept(answer));
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(Generation generation, ReadGeneration(*endpoint, request.body, Model()));
  const absl::StatusOr<std::vector<Event>> events = Generate(generation);
  if (!events.ok()) return generation.names.Translate(events.status());
  std::string response;
  for (const Event& event : *events) response += generation.writer->Add(event);
  REPRISE_CHECK(generation.stream || nlohmann::json::accept(response));
  for (const absl::string_view line :
       absl::StrSplit(generation.stream ? response : "", '\n', absl::SkipEmpty())) {
    const std::string text(line);
    REPRISE_CHECK(text.starts_with("event: ") || text == "data: [DONE]" ||
                  nlohmann::json::accept(text.substr(6)));
  }
  return absl::OkStatus();
}

bool Run(std::string_view input) {
  const absl::Status status = Serve(input);
  if (status.ok()) return true;
  const int code = HttpStatusOf(status);
  REPRISE_CHECK(code / 100 == 4 && code != 408 && code != 409 && code != 429);
  for (const Dialect dialect : {Dialect::kOpenAi, Dialect::kAnthropic}) {
    REPRISE_CHECK(nlohmann::json::accept(ErrorBody(dialect, status).text()));
  }
  return false;
}

// Members come from the same request, because one of another dialect's is always refused.
void Edit(std::string& input, const std::string& /*donor*/, std::mt19937& random) {
  EditJson(input, std::string(input), random);
}

}  // namespace

const Target kHttp = {"http", Seeds, Run, Edit};

}  // namespace reprise::fuzz
