#include <condition_variable>
#include <deque>
#include <functional>
#include <iostream>
#include <mutex>
#include <utility>

#include "engine/base/status.h"
#include "server/cli/client/client.h"
#include "server/cli/commands/commands.h"

namespace reprise {
namespace {

// One of the two outputs of an answer. It leaves the terminal at the start of a line.
class Output {
 public:
  explicit Output(std::ostream& stream) : stream_(stream) {}
  ~Output() { EndLine(); }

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
  Output reasoning_{std::cerr};
  Output text_{std::cout};
};

// Carries events off the engine's thread, which must not wait for a terminal.
class EventQueue {
 public:
  void Push(Event event) {
    const std::lock_guard lock(mutex_);
    events_.push_back(std::move(event));
    pushed_.notify_one();
  }

  Event Pop() {
    std::unique_lock lock(mutex_);
    pushed_.wait(lock, [&] { return !events_.empty(); });
    Event event = std::move(events_.front());
    events_.pop_front();
    return event;
  }

 private:
  std::mutex mutex_;
  std::condition_variable pushed_;
  std::deque<Event> events_;
};

// A script that asked for JSON must not be handed half a document and a success.
absl::Status CheckDocument(const Request& request, bool whole) {
  if (whole || request.json_schema.empty()) return absl::OkStatus();
  return absl::OutOfRangeError(
      "--max-tokens, --stop or the end of the context cut the answer short, so it may not satisfy "
      "--json-schema");
}

}  // namespace

absl::Status GenerateInProcess(ModelFlags model, Request request) {
  model.engine.max_sequences = model.engine.max_sequences.value_or(1);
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
    return CheckDocument(request, finish.reason == FinishReason::kEos);
  }
}

absl::Status GenerateAt(const Target& target, const Request& request) {
  AnswerPrinter printer;
  ASSIGN_OR_RETURN(const bool whole,
                   CallGenerate(target, request, std::bind_front(&AnswerPrinter::Print, &printer)));
  return CheckDocument(request, whole);
}

}  // namespace reprise
