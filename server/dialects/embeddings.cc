// OpenAI's /v1/embeddings.

#include <array>
#include <bit>
#include <charconv>
#include <utility>

#include "absl/strings/escaping.h"
#include "server/dialects/common_fields.h"
#include "server/dialects/endpoints.h"

namespace reprise {
namespace {

// The shortest digits that read back as the same float.
JsonText FloatsJson(std::span<const float> values) {
  JsonList list;
  for (const float value : values) {
    std::array<char, 32> digits;
    list.Add(JsonText::Verbatim(
        {digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr}));
  }
  return list.AsArray();
}

JsonText Base64Json(std::span<const float> values) {
  static_assert(std::endian::native == std::endian::little);
  return absl::Base64Escape({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
}

class EmbeddingsWriter final : public ResponseWriter {
 public:
  EmbeddingsWriter(std::string model, bool as_base64)
      : model_(std::move(model)), as_base64_(as_base64) {}

  absl::Status Begin(std::span<const TokenizedRequest> prompts) override {
    items_.resize(prompts.size(), nullptr);
    return absl::OkStatus();
  }

  std::string Add(const Event& event) override {
    const Finish& finish = event.end.value().value();
    tokens_ += finish.prompt_tokens;
    items_[event.index] =
        Object({{"object", "embedding"},
                {"index", event.index},
                {"embedding", (as_base64_ ? Base64Json : FloatsJson)(event.embedding)}});
    CountAsKept(items_[event.index].text().size());
    if (!event.is_final()) return "";
    return Object({{"object", "list"},
                   {"data", ArrayOf(std::exchange(items_, {}))},
                   {"model", model_},
                   {"system_fingerprint", OnlyIf(!finish.fingerprint.empty(), finish.fingerprint)},
                   {"usage", Object({{"prompt_tokens", tokens_}, {"total_tokens", tokens_}})}})
        .text();
  }

  std::string Fail(const absl::Status& /*status*/) override { return ""; }  // It never streams.

 private:
  const std::string model_;
  const bool as_base64_;
  std::vector<JsonText> items_;  // By input.
  int64_t tokens_ = 0;
};

}  // namespace

Generation ReadEmbeddings(const Field& body, const ServedModel& model) {
  Generation generation;
  const Field input = body["input"].Required();
  ReadPrompts(input, kMaxEmbeddingInputs, generation);
  if (!generation.more_prompts.empty()) generation.batch_field = "input";
  generation.names.Add("prompt", "input");
  generation.names.Add("prompt_token_ids", "input");
  generation.request.embedding = {body["dimensions"].Count(), body["prompt_name"].String()};
  generation.request.cache_salt = body["cache_salt"].String();
  const Field format = body["encoding_format"];
  const bool as_base64 = format && format.OneOf({"float", "base64"}) == "base64";
  body["add_special_tokens"].RequireDefault("true");
  body.Ignore({"user"});
  generation.writer =
      std::make_unique<EmbeddingsWriter>(model.NameFor(body["model"].String()), as_base64);
  return generation;
}

}  // namespace reprise
