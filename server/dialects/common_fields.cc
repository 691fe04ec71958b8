#include "server/dialects/common_fields.h"

#include <charconv>
#include <utility>

#include "engine/base/status.h"
#include "engine/base/utf8.h"

namespace reprise {
namespace {

// vLLM and llama-server take -1 for "no limit" or "choose one".
bool IsMinusOne(const Field& field) { return field.is_number() && field.AsJson().text() == "-1"; }

void ReadSampling(const Field& body, Request& request) {
  request.sampling = {
      .temperature = body["temperature"].Float(),
      .top_k = IsMinusOne(body["top_k"]) ? 0 : body["top_k"].Count(),
      .top_p = body["top_p"].Float(),
      .min_p = body["min_p"].Float(),
      .repetition_penalty = body["repetition_penalty"].Or(body["repeat_penalty"]).Float(),
      .presence_penalty = body["presence_penalty"].Float(),
      .frequency_penalty = body["frequency_penalty"].Float()};
  if (!IsMinusOne(body["seed"])) request.seed = body["seed"].Integer();
  const Field biases = body["logit_bias"];
  for (const auto& [key, bias] : biases.Members(kMaxLogitBiases)) {
    uint32_t token = 0;
    const auto [end, error] = std::from_chars(key.begin(), key.end(), token);
    if (error != std::errc() || end != key.end() || !bias.is_number()) {
      return biases.Refuse("must map token ids to numbers, as in {\"42\": -100}");
    }
    request.logit_bias[token] = bias.Float().value_or(0);
  }
}

void ReadStructuredOutput(const Field& body, Generation& generation) {
  const Field wanted = body["structured_outputs"];
  for (const Field& schema : {wanted["json"], body["guided_json"], body["json_schema"]})
    ReadSchema(schema, generation);
  if (wanted["json_object"].Bool() == true) RequireJsonObject(generation.request);
  const Field regex = wanted["regex"].Or(body["guided_regex"]);
  generation.request.regex = regex.String();
  if (regex && generation.request.regex.empty()) regex.Refuse("must not be empty");
  generation.names.Add("regex", regex.Path());
  const Field choices = wanted["choice"].Or(body["guided_choice"]);
  generation.request.choices = choices.Strings(kMaxChoices);
  if (choices && generation.request.choices.empty()) choices.Refuse("must not be empty");
  generation.names.Add("choices", choices.Path());
  wanted.RefuseUnread();
}

// Features of vLLM and llama-server that this server lacks. Clients often send their defaults.
void RequireDefaults(const Field& body) {
  constexpr std::pair<std::string_view, std::string_view> kDefaults[] = {
      {"bad_words", "[]"},
      {"best_of", "1"},
      {"grammar", "\"\""},
      {"include_stop_str_in_output", "false"},
      {"length_penalty", "1"},
      {"min_tokens", "0"},
      {"mirostat", "0"},
      {"n_probs", "0"},
      {"skip_special_tokens", "true"},
      {"typical_p", "1"},
      {"use_beam_search", "false"}};
  for (const auto& [name, value] : kDefaults) body[name].RequireDefault(value);
}

}  // namespace

Generation ReadCommonFields(const Field& body) {
  Generation generation = {.stream = body["stream"].Bool().value_or(false)};
  Request& request = generation.request;
  ReadSampling(body, request);
  request.ignore_eos = body["ignore_eos"].Bool().value_or(false);
  request.stop_token_ids = body["stop_token_ids"].TokenIds();
  request.cache_salt = body["cache_salt"].String();
  ReadStructuredOutput(body, generation);
  RequireDefaults(body);
  // These label, route, store or speed up a request, and never change its answer.
  body.Ignore({"cache_control",
               "cache_prompt",
               "client_metadata",
               "diagnostics",
               "guided_decoding_backend",
               "id_slot",
               "inference_geo",
               "metadata",
               "prediction",
               "priority",
               "prompt_cache_key",
               "prompt_cache_options",
               "prompt_cache_retention",
               "request_id",
               "return_progress",
               "safety_identifier",
               "service_tier",
               "spaces_between_special_tokens",
               "speed",
               "storage_routing",
               "store",
               "stream_options",
               "timings_per_token",
               "user"});
  return generation;
}

void ReadMaxTokens(const Field& field, Generation& generation) {
  if (!field) return;
  generation.request.max_tokens = IsMinusOne(field) ? std::nullopt : field.Count();
  generation.names.Add("max_tokens", field.Path());
}

void ReadStop(const Field& field, Generation& generation) {
  if (!field) return;
  generation.request.stop = field.Strings(kMaxStops);
  if (field.is_string()) std::erase(generation.request.stop, "");  // Some clients' "no stop".
  generation.names.Add("stop", field.Path());
}

void ReadSchema(const Field& field, Generation& generation) {
  if (!field) return;
  const std::string schema = field.is_string() ? field.String() : field.ObjectText();
  std::string& kept = generation.request.json_schema;
  if (schema.empty()) field.Refuse("must not be empty");
  if (!kept.empty() && kept != schema)
    field.Refuse("differs from the schema in another field; send only one");
  kept = schema;
  generation.names.Add("json_schema", field.Path());
}

void ReadPrompts(const Field& field, size_t limit, Generation& generation) {
  const bool is_batch = field.First() && !field.First().is_number();
  for (bool is_first = true;
       const Field& prompt : is_batch ? field.Items(limit) : std::vector{field}) {
    Input& input = std::exchange(is_first, false) ? generation.request.input
                                                  : generation.more_prompts.emplace_back();
    if (prompt.is_array()) {
      input.prompt_token_ids = prompt.TokenIds();
    } else {
      input.prompt = prompt.String();
    }
    if (input.prompt.empty() && input.prompt_token_ids.empty()) prompt.Refuse("must not be empty");
  }
}

void RequireJsonObject(Request& request) {
  if (request.json_schema.empty()) request.json_schema = R"({"type":"object"})";
}

void ReadTemplateOptions(const Field& body, const Field& effort, Input& input) {
  const Field variables = body["chat_template_kwargs"];
  input.chat.chat_template_kwargs = variables.ObjectText();
  const std::string level =
      effort.OneOf({"none", "minimal", "low", "medium", "high", "xhigh", "max"});
  if (effort && !input.thinking) input.thinking = level != "none";
  if (level != "none") input.chat.reasoning_effort = level;
  if (variables["enable_thinking"]) input.thinking = variables["enable_thinking"].Bool();
}

std::string ReadContent(const Field& content) {
  if (!content.is_array()) return content.String();
  std::string text;
  for (const Field& part : content.Items()) AppendLine(text, ReadTextPart(part));
  return text;
}

std::string ReadTextPart(const Field& part) {
  if (part.is_string()) return part.String();
  const std::string type = part["type"].Required().String();
  if (type == "refusal") return part["refusal"].String();
  if (type != "text" && type != "input_text" && type != "output_text" && type != "reasoning_text" &&
      type != "summary_text") {
    part.Refuse(Cat("has the type \"", Excerpt(type),
                    "\", but this server reads only text: no images, audio or files"));
  }
  return part["text"].Required().String();
}

void AppendLine(std::string& text, const std::string& more) {
  if (!text.empty() && !more.empty()) text += '\n';
  text += more;
}

Tool ReadFunction(const Field& function, const Field& parameters) {
  return {.name = function["name"].Required().String(),
          .description = function["description"].String(),
          .parameters = parameters.ObjectText(),
          .strict = function["strict"].Bool().value_or(false)};
}

}  // namespace reprise
