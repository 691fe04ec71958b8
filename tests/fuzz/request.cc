// A GenerateRequest as it comes off the wire, put to an engine with a tiny model. A refusal has its
// reason, and what is accepted ends well, in an answer that can be sent.
#include "engine/base/check.h"
#include "google/protobuf/stubs/logging.h"
#include "google/protobuf/text_format.h"
#include "server/rpc/messages.h"
#include "server/rpc/wire.h"
#include "tests/engine/harness.h"
#include "tests/fuzz/target.h"

namespace reprise::fuzz {
namespace {

// Short, so that every request ends soon.
constexpr int kContext = 40;

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (const char* text : {
           R"(prompt: "Hé" max_tokens: 2 stop: "ab" stop_token_ids: 7 ignore_eos: true seed: 1)",
           R"(messages { role: "user" content: "Hi" reasoning: "r" } thinking: true max_tokens: 1)",
           R"(prompt_token_ids: [1, 300] max_tokens: 2 temperature: 0.7 top_k: 5 top_p: 0.9
              min_p: 0.1 repetition_penalty: 1.1 presence_penalty: 0.5 frequency_penalty: -0.5
              logprobs: 3 seed: 2 cache_salt: "s")",
       }) {
    v1::GenerateRequest message;
    REPRISE_CHECK(google::protobuf::TextFormat::ParseFromString(text, &message));
    seeds.push_back(message.SerializeAsString());
  }
  return seeds;
}

bool Run(std::string_view input) {
  static const std::unique_ptr<Engine> engine =
      *Engine::Create({.backend = "cpu", .max_context = kContext, .kv_cache_tokens = 4 * kContext},
                      TinyCheckpoint(), nullptr);
  const google::protobuf::LogSilencer silencer;
  const grpc::Slice slice(input.data(), input.size());
  grpc::ByteBuffer bytes(&slice, 1);
  v1::GenerateRequest message;
  if (!ParseRequest(bytes, message).ok()) return false;

  const Event answer = Ask(*engine, FromMessage(message));
  if (const absl::Status& status = answer.end->status(); !status.ok()) {
    REPRISE_CHECK(absl::IsInvalidArgument(status) && ReasonOf(status).has_value());
    return false;
  }
  const Finish& finish = **answer.end;
  REPRISE_CHECK(finish.output_tokens == std::ssize(answer.token_ids));
  REPRISE_CHECK(finish.prompt_tokens + finish.output_tokens <= kContext);
  for (const uint32_t token : answer.token_ids) REPRISE_CHECK(token < kTinyVocabulary);
  REPRISE_CHECK(v1::GenerateResponse().ParseFromString(ToMessage(answer).SerializeAsString()));
  return true;
}

}  // namespace

const Target kRequest = {"request", Seeds, Run};

}  // namespace reprise::fuzz
