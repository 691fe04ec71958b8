#include "server/grpc/messages.h"

#include <google/protobuf/util/time_util.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "engine/base/status.h"

namespace reprise {
namespace {

namespace pb = google::protobuf;

template <typename T>
std::optional<T> OptionalIf(bool is_set, T value) {
  return is_set ? std::optional(value) : std::nullopt;
}

// The engine's choices are numbered as the API's are.
static_assert(static_cast<int>(ToolChoice::kAuto) == v1::TOOL_CHOICE_UNSPECIFIED &&
              static_cast<int>(ToolChoice::kNone) == v1::TOOL_CHOICE_NONE &&
              static_cast<int>(ToolChoice::kRequired) == v1::TOOL_CHOICE_REQUIRED);

ChatMessage ReadChatMessage(const v1::Message& from) {
  ChatMessage turn{.role = from.role(),
                   .content = from.content(),
                   .reasoning = from.reasoning(),
                   .tool_call_id = from.tool_call_id(),
                   .name = from.name()};
  for (const v1::ToolCall& call : from.tool_calls()) {
    turn.tool_calls.push_back({call.id(), call.name(), call.arguments()});
  }
  return turn;
}

void WriteToolCalls(const std::vector<ToolCall>& calls, pb::RepeatedPtrField<v1::ToolCall>& list) {
  for (const ToolCall& from : calls) {
    v1::ToolCall& to = *list.Add();
    to.set_id(from.id);
    to.set_name(from.name);
    to.set_arguments(from.arguments);
    for (const std::string& path : from.unchecked) to.add_unchecked(path);
  }
}

// The fields that GenerateRequest and TokenizeRequest share.
template <typename Message>
Input ReadInput(const Message& message) {
  Input input{.prompt = message.prompt(),
              .thinking = OptionalIf(message.has_thinking(), message.thinking()),
              .chat = {.continue_final_message = message.continue_final_message(),
                       .reasoning_effort = message.reasoning_effort(),
                       .chat_template_kwargs = message.chat_template_kwargs()}};
  for (const v1::Message& turn : message.messages())
    input.messages.push_back(ReadChatMessage(turn));
  for (const v1::Tool& tool : message.tools()) {
    input.tools.push_back({tool.name(), tool.description(), tool.parameters(), tool.strict()});
  }
  return input;
}

void WriteInput(const Input& input, v1::GenerateRequest& message) {
  message.set_prompt(input.prompt);
  for (const ChatMessage& from : input.messages) {
    v1::Message& to = *message.add_messages();
    to.set_role(from.role);
    to.set_content(from.content);
    to.set_reasoning(from.reasoning);
    WriteToolCalls(from.tool_calls, *to.mutable_tool_calls());
    to.set_tool_call_id(from.tool_call_id);
    to.set_name(from.name);
  }
  for (const uint32_t token : input.prompt_token_ids) message.add_prompt_token_ids(token);
  if (input.thinking) message.set_thinking(*input.thinking);
  message.set_continue_final_message(input.chat.continue_final_message);
  message.set_reasoning_effort(input.chat.reasoning_effort);
  message.set_chat_template_kwargs(input.chat.chat_template_kwargs);
  for (const Tool& from : input.tools) {
    v1::Tool& to = *message.add_tools();
    to.set_name(from.name);
    to.set_description(from.description);
    to.set_parameters(from.parameters);
    to.set_strict(from.strict);
  }
}

SamplingFields ReadSampling(const v1::GenerateRequest& from) {
  return {
      .temperature = OptionalIf(from.has_temperature(), from.temperature()),
      .top_k = OptionalIf(from.has_top_k(), from.top_k()),
      .top_p = OptionalIf(from.has_top_p(), from.top_p()),
      .min_p = OptionalIf(from.has_min_p(), from.min_p()),
      .repetition_penalty = OptionalIf(from.has_repetition_penalty(), from.repetition_penalty()),
      .presence_penalty = OptionalIf(from.has_presence_penalty(), from.presence_penalty()),
      .frequency_penalty = OptionalIf(from.has_frequency_penalty(), from.frequency_penalty())};
}

void WriteSampling(const SamplingFields& from, v1::GenerateRequest& to) {
  if (from.temperature) to.set_temperature(*from.temperature);
  if (from.top_k) to.set_top_k(*from.top_k);
  if (from.top_p) to.set_top_p(*from.top_p);
  if (from.min_p) to.set_min_p(*from.min_p);
  if (from.repetition_penalty) to.set_repetition_penalty(*from.repetition_penalty);
  if (from.presence_penalty) to.set_presence_penalty(*from.presence_penalty);
  if (from.frequency_penalty) to.set_frequency_penalty(*from.frequency_penalty);
}

void WriteScore(const ScoredToken& from, v1::TokenLogprob& to) {
  to.set_token_id(from.token_id);
  to.set_logprob(from.logprob);
  to.set_token(from.bytes);
}

void WriteScores(const std::vector<TokenScores>& from, pb::RepeatedPtrField<v1::TokenLogprob>& to) {
  for (const TokenScores& scores : from) {
    v1::TokenLogprob& chosen = *to.Add();
    WriteScore(scores.chosen, chosen);
    for (const ScoredToken& likely : scores.top) WriteScore(likely, *chosen.add_top());
  }
}

pb::Duration ToMessage(std::chrono::nanoseconds duration) {
  return pb::util::TimeUtil::NanosecondsToDuration(duration.count());
}

v1::FinishReason ToMessage(FinishReason reason) {
  switch (reason) {
    case FinishReason::kEos:
      return v1::FINISH_REASON_EOS;
    case FinishReason::kStop:
      return v1::FINISH_REASON_STOP;
    case FinishReason::kMaxTokens:
      return v1::FINISH_REASON_MAX_TOKENS;
    case FinishReason::kContextFull:
      return v1::FINISH_REASON_CONTEXT_FULL;
    case FinishReason::kToolCalls:
      return v1::FINISH_REASON_TOOL_CALLS;
  }
  return v1::FINISH_REASON_UNSPECIFIED;
}

}  // namespace

Request FromMessage(const v1::GenerateRequest& message) {
  Request request{
      .input = ReadInput(message),
      .max_tokens = OptionalIf(message.has_max_tokens(), message.max_tokens()),
      .stop = {message.stop().begin(), message.stop().end()},
      .stop_token_ids = {message.stop_token_ids().begin(), message.stop_token_ids().end()},
      .ignore_eos = message.ignore_eos(),
      .sampling = ReadSampling(message),
      .seed = OptionalIf(message.has_seed(), message.seed()),
      .logprobs = OptionalIf(message.has_logprobs(), message.logprobs()),
      .cache_salt = message.cache_salt(),
      .logit_bias = {message.logit_bias().begin(), message.logit_bias().end()},
      .prompt_logprobs = OptionalIf(
          message.has_prompt_logprobs(),
          PromptLogprobs{message.prompt_logprobs().start(), message.prompt_logprobs().top()}),
      .json_schema = message.json_schema(),
      .tool_choice = static_cast<ToolChoice>(message.tool_choice()),
      .tool_name = message.tool_name(),
      .single_tool_call = message.single_tool_call(),
      .regex = message.regex(),
      .choices = {message.choices().begin(), message.choices().end()},
      .n = message.has_n() ? message.n() : 1};
  request.input.prompt_token_ids = {message.prompt_token_ids().begin(),
                                    message.prompt_token_ids().end()};
  return request;
}

Input FromMessage(const v1::TokenizeRequest& message) { return ReadInput(message); }

absl::StatusOr<std::vector<Input>> InputsOf(const v1::EmbedRequest& message,
                                            const EngineInfo& info) {
  constexpr int64_t kMaxValueBytes = (4 << 20) - 16 * kMaxEmbeddingInputs;  // The rest is for tags.
  if (message.inputs().empty() == message.token_inputs().empty()) {
    return Error(ErrorReason::kBadRequest, "exactly one of inputs and token_inputs must be set");
  }
  const char* list = message.inputs().empty() ? "token_inputs" : "inputs";
  const int count = message.inputs_size() + message.token_inputs_size();
  const int64_t dimensions =
      message.has_dimensions() ? message.dimensions() : info.embedding_dimensions;
  if (const int64_t most = kMaxValueBytes / std::max<int64_t>(4 * dimensions, 1);
      count > most && most > 0) {
    return FieldError(ErrorReason::kBadRequest, Cat(list, " has ", count, " entries; with ",
                                                    dimensions, " dimensions the limit is ", most,
                                                    ", so that the response fits in 4 MiB"));
  }
  std::vector<Input> inputs(count);
  for (int i = 0; i < count; ++i) {
    Input& input = inputs[i];
    if (message.inputs().empty()) {
      input.prompt_token_ids = {message.token_inputs(i).token_ids().begin(),
                                message.token_inputs(i).token_ids().end()};
    } else {
      input.prompt = message.inputs(i);
    }
    if (input.prompt.empty() && input.prompt_token_ids.empty()) {
      return FieldError(ErrorReason::kBadRequest, Cat(list, "[", i, "] must not be empty"));
    }
  }
  return inputs;
}

v1::GenerateRequest ToMessage(const Request& request) {
  v1::GenerateRequest message;
  WriteInput(request.input, message);
  message.set_model(request.adapter);
  if (request.max_tokens) message.set_max_tokens(*request.max_tokens);
  for (const std::string& stop : request.stop) message.add_stop(stop);
  for (const uint32_t token : request.stop_token_ids) message.add_stop_token_ids(token);
  message.set_ignore_eos(request.ignore_eos);
  WriteSampling(request.sampling, message);
  if (request.seed) message.set_seed(*request.seed);
  if (request.logprobs) message.set_logprobs(*request.logprobs);
  message.set_cache_salt(request.cache_salt);
  message.mutable_logit_bias()->insert(request.logit_bias.begin(), request.logit_bias.end());
  if (request.prompt_logprobs) {
    message.mutable_prompt_logprobs()->set_start(request.prompt_logprobs->start);
    message.mutable_prompt_logprobs()->set_top(request.prompt_logprobs->top);
  }
  message.set_json_schema(request.json_schema);
  message.set_tool_choice(static_cast<v1::ToolChoice>(request.tool_choice));
  message.set_tool_name(request.tool_name);
  message.set_single_tool_call(request.single_tool_call);
  message.set_regex(request.regex);
  for (const std::string& choice : request.choices) message.add_choices(choice);
  if (request.n != 1) message.set_n(request.n);
  return message;
}

v1::GetModelResponse ToMessage(const std::string& name, const EngineInfo& info) {
  v1::GetModelResponse message;
  message.set_name(name);
  message.set_architecture(info.architecture);
  message.set_context_length(info.context_length);
  message.set_vocab_size(info.vocab_size);
  for (const int32_t token : info.eos_token_ids) message.add_eos_token_ids(token);
  message.set_backend(info.backend);
  message.set_device(info.device);
  message.set_fingerprint(info.fingerprint);
  WriteSampling(info.defaults, *message.mutable_defaults());
  for (const AdapterInfo& from : info.adapters) {
    v1::Adapter& to = *message.add_adapters();
    to.set_name(from.name);
    to.set_fingerprint(from.fingerprint);
  }
  message.set_embedding_dimensions(info.embedding_dimensions);
  return message;
}

v1::Finish ToMessage(const Finish& finish) {
  v1::Finish message;
  message.set_reason(ToMessage(finish.reason));
  if (finish.stop) message.set_stop(*finish.stop);
  if (finish.stop_token_id) message.set_stop_token_id(*finish.stop_token_id);
  message.set_prompt_tokens(finish.prompt_tokens);
  message.set_cached_tokens(finish.cached_tokens);
  message.set_output_tokens(finish.output_tokens);
  message.set_reasoning_tokens(finish.reasoning_tokens);
  message.set_seed(finish.seed);
  *message.mutable_queue_time() = ToMessage(finish.queue_time);
  *message.mutable_time_to_first_token() = ToMessage(finish.time_to_first_token);
  *message.mutable_total_time() = ToMessage(finish.total_time);
  message.set_fingerprint(finish.fingerprint);
  return message;
}

v1::GenerateResponse ToMessage(const Event& event) {
  v1::GenerateResponse message;
  message.set_index(event.index);
  message.set_text(event.text);
  message.set_reasoning(event.reasoning);
  for (const uint32_t token : event.token_ids) message.add_token_ids(token);
  WriteScores(event.logprobs, *message.mutable_logprobs());
  WriteScores(event.prompt_logprobs, *message.mutable_prompt_logprobs());
  WriteToolCalls(event.tool_calls, *message.mutable_tool_calls());
  return message;
}

}  // namespace reprise
