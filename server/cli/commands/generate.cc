// `reprise generate`: streams one answer, from an engine in this process or from a server.

#include <deque>
#include <functional>
#include <iostream>
#include <utility>

#include "engine/base/mutex.h"
#include "engine/base/status.h"
#include "server/cli/client/client.h"
#include "server/cli/commands/commands.h"

namespace reprise {
namespace {

// Prints an answer's text or its reasoning as it arrives, and ends an unfinished last line.
class LinePrinter {
 public:
  explicit LinePrinter(std::ostream& stream) : stream_(stream) {}
  ~LinePrinter() { EndLine(); }

  void Write(const std::string& text) {
    if (text.empty()) return;
    stream_ << text << std::flush;
    mid_line_ = text.back() != '\n';
  }
  void EndLine() {
    if (mid_line_) Write("\n");
  }

 private:
  std::ostream& stream_;
  bool mid_line_ = false;
};

class AnswerPrinter {
 public:
  void Print(const std::string& reasoning, const std::string& text) {
    reasoning_.Write(reasoning);
    if (!text.empty()) reasoning_.EndLine();
    text_.Write(text);
  }

 private:
  LinePrinter reasoning_{std::cerr};
  LinePrinter text_{std::cout};
};

// Carries events off the engine's thread, which must not wait for a terminal.
class EventQueue {
 public:
  void Push(Event event) {
    const MutexLock lock(mutex_);
    events_.push_back(std::move(event));
    pushed_.NotifyOne();
  }

  Event Pop() {
    const MutexLock lock(mutex_);
    while (events_.empty()) pushed_.Wait(mutex_);
    Event event = std::move(events_.front());
    events_.pop_front();
    return event;
  }

 private:
  Mutex mutex_;
  CondVar pushed_;
  std::deque<Event> events_ ABSL_GUARDED_BY(mutex_);
};

// Fails if an answer to --json-schema was cut short, so that a script never gets half a document
// with exit status 0.
absl::Status CheckJsonIsComplete(const Request& request, bool ended_with_eos) {
  if (ended_with_eos || request.json_schema.empty()) return absl::OkStatus();
  return absl::OutOfRangeError(
      "--max-tokens, --stop or the end of the context cut the answer short, so it may not satisfy "
      "--json-schema");
}

}  // namespace

absl::Status GenerateInProcess(ModelFlags model, Request request) {
  model.engine.max_sequences = model.engine.max_sequences.value_or(1);
  model.engine.prefix_cache = false;  // No request comes later, so snapshots would waste memory.
  if (request.adapter.empty() && model.engine.adapters.size() == 1)
    request.adapter = model.engine.adapters[0].name;
  EventQueue events;
  ASSIGN_OR_RETURN(const std::unique_ptr<Engine> engine, StartEngine(model));
  request.arrival = Clock::now();
  RETURN_IF_ERROR(
      engine->Generate(request, [&](Event event) { events.Push(std::move(event)); }).status());
  for (AnswerPrinter printer;;) {
    const Event event = events.Pop();
    printer.Print(event.reasoning, event.text);
    if (!event.end) continue;
    ASSIGN_OR_RETURN(const Finish finish, *event.end);
    return CheckJsonIsComplete(request, finish.reason == FinishReason::kEos);
  }
}

absl::Status GenerateAt(const Target& target, const Request& request) {
  AnswerPrinter printer;
  ASSIGN_OR_RETURN(const bool ended_with_eos,
                   CallGenerate(target, request, std::bind_front(&AnswerPrinter::Print, &printer)));
  return CheckJsonIsComplete(request, ended_with_eos);
}

}  // namespace reprise
