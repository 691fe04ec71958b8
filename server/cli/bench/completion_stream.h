// Reads the server-sent events of a streamed /v1/completions response, as any server writes them.
#pragma once

#include <string>
#include <string_view>

#include "server/cli/bench/load_client.h"

namespace reprise {

class CompletionStream {
 public:
  explicit CompletionStream(Clock::time_point due) : call_{.due = due} {}

  void Add(std::string_view bytes, Clock::time_point now);
  // The call, as far as the stream tells. Its end is not set.
  EndedCall Finish() &&;

 private:
  void ReadChunk(std::string_view data, Clock::time_point now);

  EndedCall call_;
  std::string line_;  // The unfinished last line.
  int tokens_ = 0;
};

}  // namespace reprise
