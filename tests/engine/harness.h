// What tests of the engine share: a tiny model, a wrapper that lets a test watch a back end and
// change its results, and a client that gathers a request's events.
#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/checkpoint/checkpoint.h"
#include "engine/engine.h"

namespace reprise {

// A random Qwen3 with the built-in tokenizer, in which each id below 256 is that byte.
inline constexpr int kTinyVocabulary = 320;
inline constexpr int kTinyContext = 256;
inline constexpr uint32_t kTinyEos = 257;
Checkpoint TinyCheckpoint();

// A temporary folder with a tokenizer that has the 256 bytes and an EOS token, and no chat
// template.
class ByteTokenizerFolder {
 public:
  static constexpr int kVocabulary = 257;

  // With `eos_takes_space`, the EOS token absorbs the white space before it (`lstrip`).
  explicit ByteTokenizerFolder(bool eos_takes_space = false);
  ~ByteTokenizerFolder() { std::filesystem::remove_all(path_); }

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

// What a test controls and observes in a back end from SpyOn.
struct Spy {
  // May change a step's samples, or fail the step. Set it only while the engine is idle.
  std::function<absl::Status(const StepBatch&, std::vector<SampledToken>&)> after_step;
  bool corrupt_reads = false;          // Backend::Read gives wrong bytes.
  std::optional<int64_t> free_bytes;   // Overrides Backend::FreeBytes.
  std::atomic<int> loading_calls = 0;  // Calls that allocate, upload or compile.
  // Rows whose token was SampleOfPreviousStep, which shows that steps overlapped.
  std::atomic<int> rows_on_unseen_samples = 0;
  std::atomic<int> steps_in_flight = 0;
};

// Forwards every call to `inner`, but reports `is_accelerator`, which makes the engine overlap
// steps and verify the back end at start-up.
std::unique_ptr<Backend> SpyOn(std::unique_ptr<Backend> inner, bool is_accelerator, Spy& spy);

// Sends a request, and merges its events into one. A refusal becomes that event's `end`. Fails the
// test unless there is exactly one final event.
class Call {
 public:
  Call(Engine& engine, const Request& request);

  RequestId id() const { return id_; }
  Event Wait() const;

 private:
  RequestId id_ = 0;
  std::shared_future<Event> whole_;
};

inline Event Ask(Engine& engine, const Request& request) { return Call(engine, request).Wait(); }

// Blocks the engine's thread until all the requests have arrived, so that they run together.
std::vector<Event> AskTogether(Engine& engine, std::span<const Request> requests);

// Expects no running or waiting request, and no held page or state.
void ExpectIdle(const Engine& engine);

}  // namespace reprise
