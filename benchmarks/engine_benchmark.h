// What the benchmarks that time whole answers share.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <future>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "engine/base/status.h"
#include "engine/engine.h"

namespace reprise {

struct Answered {
  std::string text;
  Finish finish;

  // Tokens a second, from the first to the last.
  double decode_rate() const {
    const std::chrono::duration<double> time = finish.total_time - finish.time_to_first_token;
    return (finish.output_tokens - 1) / time.count();
  }
};

inline absl::StatusOr<Answered> Ask(Engine& engine, const Request& request) {
  const auto end = std::make_shared<std::promise<absl::StatusOr<Finish>>>();
  Answered answer;
  const auto sink = [end, &answer](const Event& event) {
    answer.text += event.text;
    if (event.end) end->set_value(*event.end);
  };
  RETURN_IF_ERROR(engine.Generate(request, sink).status());
  ASSIGN_OR_RETURN(answer.finish, end->get_future().get());
  return answer;
}

inline double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

// The whole of a `main` that takes MODEL THREADS ROUNDS.
inline int RunRounds(int argc, char** argv, absl::Status (*run)(const char*, int, int)) {
  int threads = 0, rounds = 0;
  if (argc != 4 || !absl::SimpleAtoi(argv[2], &threads) || !absl::SimpleAtoi(argv[3], &rounds) ||
      std::min(threads, rounds) < 1) {
    std::fprintf(stderr, "usage: %s MODEL THREADS ROUNDS\n", argv[0]);
    return 2;
  }
  const absl::Status status = run(argv[1], threads, rounds);
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}

}  // namespace reprise
