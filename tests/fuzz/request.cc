// Input: a serialized GenerateRequest, which is submitted to an engine with a tiny model.
//
// Properties: a refusal carries an error reason. An accepted request finishes without an error,
// with consistent counts and a response that can be serialized.
#include <algorithm>

#include "engine/base/check.h"
#include "google/protobuf/stubs/logging.h"
#include "google/protobuf/text_format.h"
#include "server/grpc/messages.h"
#include "server/grpc/wire.h"
#include "tests/engine/harness.h"
#include "tests/fuzz/target.h"

namespace reprise::fuzz {
namespace {

// The context has room for a chat with a tool. Answers are cut short, so that every request ends
// soon.
constexpr int kContext = 384;
constexpr uint32_t kMaxOutputTokens = 40;

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (const char* text : {
           R"(prompt: "Hé" max_tokens: 2 stop: "ab" stop_token_ids: 7 ignore_eos: true seed: 1)",
           R"(messages { role: "user" content: "Hi" reasoning: "r" } thinking: true max_tokens: 1)",
           R"(prompt_token_ids: [1, 300] max_tokens: 2 temperature: 0.7 top_k: 5 top_p: 0.9
              min_p: 0.1 repetition_penalty: 1.1 presence_penalty: 0.5 frequency_penalty: -0.5
              logprobs: 3 seed: 2 cache_salt: "s")",
           R"(prompt: "abc" max_tokens: 0 prompt_logprobs { start: 1 top: 2 })",
           R"(prompt: "a" max_tokens: 3 seed: 3 logit_bias { key: 49 value: 5 }
              json_schema: '{"type": "array", "items": {"enum": [1, "é"]}}')",
           R"(messages { role: "user" content: "Hi" }
              messages { role: "assistant" tool_calls { id: "i" name: "f" arguments: "{}" } }
              messages { role: "tool" content: "1" tool_call_id: "i" }
              tools { name: "f" description: "d" parameters: '{"properties": {"a": {"const": 1}}}' }
              tool_choice: TOOL_CHOICE_REQUIRED tool_name: "f" max_tokens: 4 seed: 4)",
       }) {
    v1::GenerateRequest message;
    REPRISE_CHECK(google::protobuf::TextFormat::ParseFromString(text, &message));
    seeds.push_back(message.SerializeAsString());
  }
  return seeds;
}

std::unique_ptr<Engine> StartEngine() {
  Checkpoint checkpoint = TinyCheckpoint();
  checkpoint.config.max_context = kContext;
  return *Engine::Create({.backend = "cpu", .kv_cache_tokens = 2 * kContext}, checkpoint, nullptr);
}

bool Run(std::string_view input) {
  static const std::unique_ptr<Engine> engine = StartEngine();
  const google::protobuf::LogSilencer silencer;
  const grpc::Slice slice(input.data(), input.size());
  grpc::ByteBuffer bytes(&slice, 1);
  v1::GenerateRequest message;
  if (!ParseRequest(bytes, message).ok()) return false;

  Request request = FromMessage(message);
  request.max_tokens = std::min(request.max_tokens.value_or(kMaxOutputTokens), kMaxOutputTokens);
  request.n = std::min(request.n, 1U);  // Ask gathers one answer. The http target has several.
  const Event answer = Ask(*engine, request);
  if (const absl::Status& status = answer.end->status(); !status.ok()) {
    REPRISE_CHECK((absl::IsInvalidArgument(status) || absl::IsFailedPrecondition(status)) &&
                  ReasonOf(status).has_value());
    return false;
  }
  const Finish& finish = **answer.end;
  REPRISE_CHECK(finish.output_tokens == std::ssize(answer.token_ids));
  REPRISE_CHECK(finish.prompt_tokens + finish.output_tokens <= kContext);
  const int64_t first_scored =
      request.prompt_logprobs ? std::max(request.prompt_logprobs->start, 1U) : finish.prompt_tokens;
  REPRISE_CHECK(std::ssize(answer.prompt_logprobs) ==
                std::max<int64_t>(finish.prompt_tokens - first_scored, 0));
  REPRISE_CHECK(answer.tool_calls.empty() || !request.input.tools.empty());
  for (const uint32_t token : answer.token_ids) REPRISE_CHECK(token < kTinyVocabulary);
  REPRISE_CHECK(v1::GenerateResponse().ParseFromString(ToMessage(answer).SerializeAsString()));
  return true;
}

// Clears one field, or takes it from `donor`, or merges all of `donor` into the request.
void Edit(std::string& input, const std::string& donor, std::mt19937& random) {
  v1::GenerateRequest message, other;
  REPRISE_CHECK(message.ParseFromString(input) && other.ParseFromString(donor));
  const google::protobuf::Reflection& reflection = *v1::GenerateRequest::GetReflection();
  const int kind = random() % 4;
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  reflection.ListFields(kind == 0 ? message : other, &fields);
  if (fields.empty()) return;
  const google::protobuf::FieldDescriptor* field = fields[random() % fields.size()];
  if (kind == 0) {
    reflection.ClearField(&message, field);
  } else if (kind == 1) {
    message.MergeFrom(other);
  } else {
    reflection.SwapFields(&message, &other, {field});
  }
  input = message.SerializeAsString();
}

}  // namespace

const Target kRequest = {"request", Seeds, Run, Edit};

}  // namespace reprise::fuzz
