#include "server/cli/bench/completion_stream.h"

#include <algorithm>
#include <utility>

#include "server/dialects/request_json.h"

namespace reprise {

void CompletionStream::Add(std::string_view bytes, Clock::time_point now) {
  constexpr std::string_view kData = "data:";
  for (size_t end = 0; (end = bytes.find('\n')) != bytes.npos; bytes.remove_prefix(end + 1)) {
    const std::string line = std::exchange(line_, {}).append(bytes.substr(0, end));
    if (line.starts_with(kData)) ReadChunk(std::string_view(line).substr(kData.size()), now);
  }
  line_ += bytes;
}

// Reprise and vLLM count the tokens so far in every chunk. With other servers a chunk that has text
// counts as one token, and the usage at the end gives the last such chunk those that were missed.
void CompletionStream::ReadChunk(std::string_view data, Clock::time_point now) {
  const auto json = RequestJson::Parse(data);
  if (!json.ok()) return;  // The closing [DONE].
  const Field chunk = (*json)->root();
  if (chunk["error"]) {
    call_.error = "STREAM_ERROR";
    call_.error_message = chunk["error"].AsJson().text();
    return;
  }
  const Field choice = chunk["choices"].First();
  const bool has_text = !choice["text"].String().empty();
  const bool finishes = static_cast<bool>(choice["finish_reason"]);
  call_.has_finish |= finishes;
  constexpr uint32_t kMaxTokens = 1 << 30;
  const int total = static_cast<int>(std::min(
      chunk["usage"]["completion_tokens"].Count().value_or(tokens_ + has_text), kMaxTokens));
  if (total <= tokens_) return;
  const int tokens = total - std::exchange(tokens_, total);
  if (choice || call_.deliveries.empty()) {
    call_.deliveries.push_back({now, tokens});
  } else {
    call_.deliveries.back().tokens += tokens;
  }
}

EndedCall CompletionStream::Finish() && { return std::move(call_); }

}  // namespace reprise
