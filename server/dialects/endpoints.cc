#include "server/dialects/endpoints.h"

#include <array>
#include <ctime>

#include "absl/time/time.h"
#include "engine/base/status.h"
#include "server/dialects/openai_fields.h"

namespace reprise {
namespace {

// Has the fields of both dialects, and vLLM's max_model_len and parent.
JsonText Description(const std::string& name, const ServedModel& model) {
  static const std::time_t created = std::time(nullptr);
  const EngineInfo& info = model.engine()->info();
  return Object(
      {{"id", name},
       {"object", "model"},
       {"created", created},
       {"owned_by", "reprise"},
       {"type", "model"},
       {"display_name", name},
       {"created_at", absl::FormatTime(absl::FromTimeT(created), absl::UTCTimeZone())},
       {"parent", OnlyIf(name != model.name(), model.name())},
       {"max_model_len", info.context_length},
       {"vocab_size", info.vocab_size},
       {"embedding_dimensions", OnlyIf(info.embedding_dimensions > 0, info.embedding_dimensions)},
       {"backend", info.backend},
       {"device", info.device},
       {"fingerprint", model.FingerprintFor(name)}});
}

absl::StatusOr<JsonText> DescribeModel(const Field& body, const ServedModel& model) {
  return Description(model.NameFor(body["model"].String()), model);
}

absl::StatusOr<JsonText> ListModels(const Field& /*body*/, const ServedModel& model) {
  const std::vector<AdapterInfo>& adapters = model.engine()->info().adapters;
  JsonList models;
  models.Add(Description(model.name(), model));
  for (const AdapterInfo& adapter : adapters) models.Add(Description(adapter.name, model));
  return Object({{"object", "list"},
                 {"data", models.AsArray()},
                 {"has_more", false},
                 {"first_id", model.name()},
                 {"last_id", adapters.empty() ? model.name() : adapters.back().name}});
}

absl::StatusOr<JsonText> Tokenize(const Field& body, const ServedModel& model) {
  Input input = {.prompt = body["prompt"].String()};
  if (body["messages"]) ReadChatInput(body, input);
  body["add_special_tokens"].RequireDefault(input.messages.empty() ? "true" : "false");
  const bool with_strings = body["return_token_strs"].Bool().value_or(false);
  RETURN_IF_ERROR(body.CheckAllRead());
  const Engine& engine = *model.engine();
  ASSIGN_OR_RETURN(const std::vector<int32_t> tokens, engine.Tokenize(input));
  JsonList strings;
  for (size_t i = 0; with_strings && i < tokens.size(); ++i)
    strings.Add(engine.TokenBytes(tokens[i]));
  return Object({{"count", tokens.size()},
                 {"max_model_len", engine.info().context_length},
                 {"tokens", ArrayOf(tokens)},
                 {"token_strs", with_strings ? strings.AsArray() : nullptr}});
}

absl::StatusOr<JsonText> Detokenize(const Field& body, const ServedModel& model) {
  const std::vector<uint32_t> tokens = body["tokens"].Required().TokenIds();
  RETURN_IF_ERROR(body.CheckAllRead());
  const absl::StatusOr<std::string> text = model.engine()->Detokenize(tokens);
  if (text.ok()) return Object({{"prompt", *text}});
  FieldNames names;
  names.Add("token_ids", "tokens");
  return names.Translate(text.status());
}

constexpr std::array<Endpoint, 10> kEndpoints = {{
    {"POST", "/v1/chat/completions", Dialect::kOpenAi, ReadChatCompletion},
    {"POST", "/v1/completions", Dialect::kOpenAi, ReadCompletion},
    {"POST", "/v1/responses", Dialect::kOpenAi, ReadResponses},
    {"POST", "/v1/embeddings", Dialect::kOpenAi, ReadEmbeddings},
    {"POST", "/v1/messages", Dialect::kAnthropic, ReadMessages},
    {"POST", "/v1/messages/count_tokens", Dialect::kAnthropic, nullptr, CountMessageTokens},
    {"POST", "/tokenize", Dialect::kOpenAi, nullptr, Tokenize},
    {"POST", "/detokenize", Dialect::kOpenAi, nullptr, Detokenize},
    {"GET", "/v1/models", Dialect::kOpenAi, nullptr, ListModels},
    {"GET", kModelPath, Dialect::kOpenAi, nullptr, DescribeModel},
}};

absl::StatusOr<std::unique_ptr<RequestJson>> ParseFor(const ServedModel& model,
                                                      std::string_view body) {
  ASSIGN_OR_RETURN(std::unique_ptr<RequestJson> json, RequestJson::Parse(body));
  RETURN_IF_ERROR(model.AdapterFor(json->root()["model"].String()).status());
  return json;
}

}  // namespace

std::span<const Endpoint> Endpoints() { return kEndpoints; }

const Endpoint* FindEndpoint(std::string_view path) {
  if (path.ends_with('/')) path.remove_suffix(1);
  if (path.starts_with(kModelPath)) path = kModelPath;
  for (const Endpoint& endpoint : kEndpoints) {
    if (path == endpoint.path) return &endpoint;
  }
  return nullptr;
}

absl::StatusOr<Generation> ReadGeneration(const Endpoint& endpoint, std::string_view body,
                                          const ServedModel& model) {
  ASSIGN_OR_RETURN(const std::unique_ptr<RequestJson> json, ParseFor(model, body));
  Generation generation = endpoint.read(json->root(), model);
  RETURN_IF_ERROR(json->root().CheckAllRead());
  ASSIGN_OR_RETURN(generation.request.adapter, model.AdapterFor(json->root()["model"].String()));
  generation.request.reports_progress = true;
  return generation;
}

absl::StatusOr<std::string> AnswerAtOnce(const Endpoint& endpoint, std::string_view body,
                                         const ServedModel& model) {
  ASSIGN_OR_RETURN(const std::unique_ptr<RequestJson> json, ParseFor(model, body));
  ASSIGN_OR_RETURN(JsonText answer, endpoint.answer(json->root(), model));
  return std::move(answer).text();
}

}  // namespace reprise
