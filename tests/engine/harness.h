// What the engine's tests share: a small model, a back end that can be watched and overruled, and
// a client that gathers events.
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

// With the built-in tokenizer, in which each id below 256 is that byte.
inline constexpr int kTinyVocabulary = 320;
inline constexpr int kTinyContext = 256;
inline constexpr uint32_t kTinyEos = 257;
Checkpoint TinyCheckpoint();

// A temporary folder with a tokenizer of the bytes and then an EOS token, and no chat template.
class ByteTokenizerFolder {
 public:
  static constexpr int kVocabulary = 257;

  // With `eos_takes_space`, white space before the EOS token's name is part of it.
  explicit ByteTokenizerFolder(bool eos_takes_space = false);
  ~ByteTokenizerFolder() { std::filesystem::remove_all(path_); }

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

struct Spy {
  // May change a step's samples, or fail it. It is set while the engine is idle.
  std::function<absl::Status(const StepBatch&, std::vector<SampledToken>&)> after_step;
  bool corrupt_reads = false;
  std::optional<int64_t> free_bytes;
  std::atomic<int> loading_calls = 0;  // All that allocate, upload or compile.
  std::atomic<int> rows_on_unseen_samples = 0;
};

// Passes everything on to `inner`, but says for itself whether it is an accelerator.
std::unique_ptr<Backend> SpyOn(std::unique_ptr<Backend> inner, bool is_accelerator, Spy& spy);

// Gathers a request's events into one. A refusal is its end.
class Call {
 public:
  Call(Engine& engine, const Request& request);

  RequestId id() const { return id_; }
  const Event& Wait() const { return whole_.get(); }

 private:
  RequestId id_ = 0;
  std::shared_future<Event> whole_;
};

inline Event Ask(Engine& engine, const Request& request) { return Call(engine, request).Wait(); }

// Holds the engine's thread until all the requests are in, so that they surely run together.
std::vector<Event> AskTogether(Engine& engine, std::span<const Request> requests);

void ExpectIdle(const Engine& engine);

}  // namespace reprise
