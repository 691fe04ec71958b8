// What speculation gains on quoting and editing, and costs on free writing: one stream's decoding
// speed with drafts and without, alternating on one engine. It needs a real chat model.
//
//   speculation_benchmark MODEL THREADS ROUNDS
#include <algorithm>
#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "benchmarks/engine_benchmark.h"
#include "engine/base/status.h"
#include "engine/engine.h"

namespace reprise {
namespace {

constexpr uint32_t kMaxTokens = 160;

constexpr char kPassage[] =
    "The ferry to Skarrow leaves the north pier at seven each morning, unless fog closes the "
    "channel. Martin has sold its tickets for nineteen years. He knows which passengers will run "
    "for it and which will wait for the noon boat, and he keeps a kettle behind the counter for "
    "those who miss both. In winter the crossing takes fifty minutes, and the cargo is mostly "
    "post, flour and engine parts. In summer it is bicycles. Last April the harbour board proposed "
    "a bridge, and Martin went to the meeting with a list of every islander who had been born on "
    "board. The board thanked him, ordered a survey of the sea bed, and has not met since.";

constexpr char kCode[] = R"(def summarise(orders):
    total = 0
    largest = None
    by_customer = {}
    for order in orders:
        if order.cancelled:
            continue
        amount = order.quantity * order.unit_price
        total += amount
        if largest is None or amount > largest:
            largest = amount
        by_customer[order.customer] = by_customer.get(order.customer, 0) + amount
    return {"sum": total, "largest": largest, "customers": by_customer}
)";

struct Task {
  const char* name;
  std::string message;
  float temperature = 0;
};

std::vector<Task> Tasks() {
  const std::string story = "Write a long story about a lighthouse keeper who finds a map.";
  return {
      {"quote a passage", Cat(kPassage, "\n\nRepeat the text above, word for word.")},
      {"edit a passage", Cat("Rewrite this text with the name Martin changed to Helen. Keep "
                             "everything else the same.\n\n",
                             kPassage)},
      {"edit a function", Cat("Rename the variable `total` to `revenue` in this code.\n\n"
                              "```python\n",
                              kCode, "```")},
      {"write, greedy", story},
      {"write, sampled", story, 0.8F},
  };
}

absl::Status Measure(Engine& engine, const Task& task, int rounds) {
  Request request = {.input = {.messages = {{"user", task.message}}},
                     .max_tokens = kMaxTokens,
                     .sampling = {.temperature = task.temperature}};
  const EngineStats before = engine.stats();
  std::vector<double> plain_rates, ratios;
  FinishedAnswer on, off;
  for (int round = 0; round < rounds; ++round) {
    request.seed = round;
    for (const bool speculation : {round % 2 == 0, round % 2 != 0}) {
      request.speculation = speculation;
      FinishedAnswer& answer = speculation ? on : off;
      ASSIGN_OR_RETURN(answer, Ask(engine, request));
    }
    if (on.text != off.text) return absl::InternalError(Cat(task.name, ": the answers differ"));
    plain_rates.push_back(off.decode_rate());
    ratios.push_back(on.decode_rate() / off.decode_rate());
  }
  const EngineStats after = engine.stats();
  std::printf(
      "%-16s  %6d  %9.1f  %5.2f  %4.2f to %4.2f  %7.1f  %8.1f\n", task.name,
      on.finish.output_tokens, Median(plain_rates), Median(ratios), std::ranges::min(ratios),
      std::ranges::max(ratios),
      static_cast<double>(after.draft_tokens - before.draft_tokens) / rounds,
      static_cast<double>(after.accepted_draft_tokens - before.accepted_draft_tokens) / rounds);
  // So that a reader can see whether the model did the task.
  std::fprintf(stderr, "[%s]\n%s\n", task.name, on.text.c_str());
  return absl::OkStatus();
}

absl::Status Run(const char* model, int threads, int rounds) {
  ASSIGN_OR_RETURN(
      const std::unique_ptr<Engine> engine,
      Engine::Create(
          {.model = model, .backend_options = {.threads = threads}, .kv_cache_tokens = 4096}));
  RETURN_IF_ERROR(Ask(*engine, {.input = {.prompt = "Warm up"}, .max_tokens = 4}).status());
  std::puts("task              tokens  off tok/s  ratio  range         drafted  accepted");
  for (const Task& task : Tasks()) RETURN_IF_ERROR(Measure(*engine, task, rounds));
  return absl::OkStatus();
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) { return reprise::BenchmarkMain(argc, argv, reprise::Run); }
