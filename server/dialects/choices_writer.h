// The envelope of OpenAI's chat completions and completions: a list of choices, and the usage.
#pragma once

#include <cstdint>
#include <ctime>
#include <map>
#include <string>
#include <vector>

#include "server/core/served_model.h"
#include "server/dialects/generation.h"
#include "server/dialects/request_json.h"

namespace reprise {

// By default a stream has no chunk without a token before the last, because benchmarks count each
// chunk that has choices as a token.
class ChoicesWriter : public ResponseWriter {
 public:
  absl::Status Begin(std::span<const TokenizedRequest> prompts) override;
  std::string Add(const Event& event) final;
  std::string Fail(const absl::Status& status) final;

 protected:
  // `object` is the response's type, or that of each chunk if it is streamed.
  ChoicesWriter(const Field& body, const Generation& generation, const ServedModel& model,
                const char* id_prefix, const char* object);

  // Keeps what is new in one answer for TakeChoice, and returns about how many bytes that takes.
  virtual size_t Keep(const Event& event, bool is_first) = 0;
  // Adds to `choice` all that Keep has kept of an answer, and forgets it.
  virtual void TakeChoice(int index, JsonList& choice) = 0;

  int PromptOf(int index) const { return index / answers_per_prompt_; }

  const bool stream_;
  bool opens_with_empty_chunk_ = false;  // For each answer.

 private:
  struct Answer {
    bool has_begun = false;
    JsonList token_ids;
    std::optional<Finish> finish;
  };

  JsonText Choice(int index, bool with_prompt);
  JsonText Usage() const;
  std::string Envelope(const JsonText& choices, bool with_usage) const;

  const int answers_per_prompt_;
  const bool ends_with_usage_;
  const bool usage_in_every_chunk_;
  const bool returns_token_ids_;
  JsonList head_;  // The members that every chunk begins with.

  std::vector<JsonText> prompt_token_ids_;  // By prompt, if they are returned.
  std::map<int, Answer> answers_;
  int64_t prompt_tokens_ = 0;
  int64_t cached_tokens_ = 0;
  int64_t output_tokens_ = 0;
  int64_t reasoning_tokens_ = 0;
};

}  // namespace reprise
