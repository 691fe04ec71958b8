#include "tests/engine/harness.h"

#include <unistd.h>

#include <algorithm>
#include <deque>
#include <fstream>
#include <iterator>
#include <string>
#include <utility>

#include "absl/strings/cord.h"
#include "absl/strings/str_format.h"
#include "engine/base/status.h"
#include "engine/checkpoint/random.h"
#include "tests/support/small_config.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

class SpiedExecutable final : public Executable {
 public:
  SpiedExecutable(std::unique_ptr<Executable> inner, Spy& spy)
      : inner_(std::move(inner)), spy_(spy) {}
  ~SpiedExecutable() override { EXPECT_TRUE(in_flight_.empty()); }

  absl::Status Submit(const StepBatch& batch) override {
    NoteStart(batch);
    in_flight_.push_back(batch);
    return inner_->Submit(batch);
  }

  absl::Status SubmitBody(const StepBatch& batch) override {
    NoteStart(batch);
    lacks_tail_ = true;
    return inner_->SubmitBody(batch);
  }

  absl::Status SubmitTail(const StepBatch& batch) override {
    EXPECT_TRUE(std::exchange(lacks_tail_, false));
    in_flight_.push_back(batch);
    return inner_->SubmitTail(batch);
  }

  absl::StatusOr<std::vector<SampledToken>> Wait() override {
    const StepBatch batch = std::move(in_flight_.front());
    in_flight_.pop_front();
    --spy_.steps_in_flight;
    ASSIGN_OR_RETURN(std::vector<SampledToken> samples, inner_->Wait());
    if (spy_.after_step) RETURN_IF_ERROR(spy_.after_step(batch, samples));
    return samples;
  }

 private:
  void NoteStart(const StepBatch& batch) {
    EXPECT_FALSE(lacks_tail_);
    EXPECT_LT(in_flight_.size(), kMaxStepsInFlight);
    ++spy_.steps_in_flight;
    spy_.rows_on_unseen_samples += std::ranges::count_if(batch.tokens, IsPreviousSample);
  }

  std::unique_ptr<Executable> inner_;
  Spy& spy_;
  std::deque<StepBatch> in_flight_;
  bool lacks_tail_ = false;
};

class SpiedBackend final : public Backend {
 public:
  SpiedBackend(std::unique_ptr<Backend> inner, bool is_accelerator, Spy& spy)
      : inner_(std::move(inner)), info_(inner_->info()), spy_(spy) {
    info_.is_accelerator = is_accelerator;
    spy_.steps_in_flight = 0;
  }

  const BackendInfo& info() const override { return info_; }
  absl::StatusOr<int64_t> FreeBytes() const override {
    return spy_.free_bytes ? *spy_.free_bytes : inner_->FreeBytes();
  }
  int64_t WorkspaceBytes(const Graph& graph, const StepLimits& limits) const override {
    return inner_->WorkspaceBytes(graph, limits);
  }
  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(int64_t bytes) override {
    return CountLoadingCall().Allocate(bytes);
  }
  absl::StatusOr<std::unique_ptr<Buffer>> AllocateKvPool(Shape heads, int pages) override {
    return CountLoadingCall().AllocateKvPool(heads, pages);
  }
  absl::StatusOr<std::unique_ptr<Buffer>> UploadMatrix(const WeightSource& source) override {
    return CountLoadingCall().UploadMatrix(source);
  }
  absl::Status Write(const Binding& to, std::span<const std::byte> bytes) override {
    return CountLoadingCall().Write(to, bytes);
  }
  absl::Status Read(const Binding& from, std::span<std::byte> bytes) override {
    EXPECT_EQ(spy_.steps_in_flight, 0) << "a step may be overwriting what is read";
    RETURN_IF_ERROR(inner_->Read(from, bytes));
    if (spy_.corrupt_reads) std::ranges::fill(bytes, std::byte{0x41});
    return absl::OkStatus();
  }
  absl::StatusOr<std::unique_ptr<Executable>> Compile(const Program& program) override {
    ASSIGN_OR_RETURN(std::unique_ptr<Executable> executable, CountLoadingCall().Compile(program));
    return std::make_unique<SpiedExecutable>(std::move(executable), spy_);
  }

 private:
  Backend& CountLoadingCall() {
    ++spy_.loading_calls;
    return *inner_;
  }

  std::unique_ptr<Backend> inner_;
  BackendInfo info_;
  Spy& spy_;
};

// Gives the error of `event`, if it has one, memory of its own.
//
// Copies of an absl::Status share a reference-counted block. The count is decremented inside
// Debian's build of Abseil, which ThreadSanitizer cannot see into. So if two threads hold copies,
// it reports a race between one thread's reads and the other's final delete.
void UnshareError(Event& event) {
  if (!event.end || event.end->ok()) return;
  const absl::Status& shared = event.end->status();
  absl::Status copy(shared.code(), shared.message());
  shared.ForEachPayload([&copy](absl::string_view key, const absl::Cord& payload) {
    copy.SetPayload(key, absl::Cord(std::string(payload)));
  });
  *event.end = std::move(copy);
}

// Fulfils its promise when the sink is destroyed, because only then can no more events come.
struct Gatherer {
  std::promise<Event> promise;
  Event whole;

  ~Gatherer() {
    EXPECT_TRUE(whole.end) << "no final event";
    UnshareError(whole);  // The engine may keep a copy of the error.
    promise.set_value(std::move(whole));
  }

  void Add(const Event& event) {
    EXPECT_FALSE(whole.end) << "an event after the final one";
    whole.text += event.text;
    whole.reasoning += event.reasoning;
    whole.token_ids.insert(whole.token_ids.end(), event.token_ids.begin(), event.token_ids.end());
    whole.logprobs.insert(whole.logprobs.end(), event.logprobs.begin(), event.logprobs.end());
    EXPECT_TRUE(event.prompt_logprobs.empty() || whole.token_ids.empty()) << "a late score";
    std::ranges::copy(event.prompt_logprobs, std::back_inserter(whole.prompt_logprobs));
    std::ranges::copy(event.tool_calls, std::back_inserter(whole.tool_calls));
    whole.end = event.end;
    whole.embedding = event.embedding;
  }
};

}  // namespace

Checkpoint TinyCheckpoint() {
  return RandomCheckpoint(
      SmallConfig(
          {.hidden_size = 128, .embedding_rows = kTinyVocabulary, .max_context = kTinyContext}),
      Encoding::kBf16);
}

ByteTokenizerFolder::ByteTokenizerFolder(bool eos_takes_space)
    : path_(Cat(testing::TempDir(), "bytes-", getpid())) {
  // Byte-level BPE spells each byte that does not print as a code point from 256 up.
  std::string vocabulary;
  for (int byte = 0, stand_in = 256; byte < 256; ++byte) {
    const bool prints = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    vocabulary += absl::StrFormat(R"("\u%04x": %d, )", prints ? byte : stand_in++, byte);
  }
  std::filesystem::create_directories(path_);
  std::ofstream(path_ / "tokenizer_config.json") << R"({"eos_token": "<end>"})";
  std::ofstream(path_ / "tokenizer.json") << R"({
    "added_tokens": [{"id": 256, "content": "<end>", "special": true, "lstrip": )"
                                          << std::boolalpha << eos_takes_space << R"(}],
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "use_regex": true},
    "decoder": {"type": "ByteLevel"},
    "model": {"type": "BPE", "merges": [], "vocab": {)"
                                          << vocabulary << R"("<end>": 256}}})";
}

std::unique_ptr<Backend> SpyOn(std::unique_ptr<Backend> inner, bool is_accelerator, Spy& spy) {
  return std::make_unique<SpiedBackend>(std::move(inner), is_accelerator, spy);
}

Call::Call(Engine& engine, const Request& request) {
  const auto gatherer = std::make_shared<Gatherer>();
  whole_ = gatherer->promise.get_future();
  const absl::StatusOr<RequestId> id =
      engine.Generate(request, [gatherer](const Event& event) { gatherer->Add(event); });
  if (!id.ok()) gatherer->Add({.end = id.status()});
  id_ = id.value_or(0);
}

Event Call::Wait() const {
  Event whole = whole_.get();
  UnshareError(whole);  // The engine's thread may be the one that destroys the original.
  return whole;
}

std::vector<Event> AskTogether(Engine& engine, std::span<const Request> requests) {
  // A request whose deadline has passed gets its final event without a step. Its sink is the gate.
  std::promise<void> all_in;
  const auto is_blocked = std::make_shared<std::promise<void>>();
  EXPECT_OK(engine.Generate({.input = {.prompt = "gate"}, .deadline = Clock::now()},
                            [is_blocked, gate = all_in.get_future().share()](const Event&) {
                              is_blocked->set_value();
                              gate.wait();
                            }));
  is_blocked->get_future().wait();  // Or else the engine could plan a step with only some of them.
  std::vector<Call> calls;
  for (const Request& request : requests) calls.emplace_back(engine, request);
  all_in.set_value();

  std::vector<Event> answers(calls.size());
  std::ranges::transform(calls, answers.begin(), &Call::Wait);
  return answers;
}

void ExpectIdle(const Engine& engine) {
  const EngineStats stats = engine.stats();
  EXPECT_EQ(stats.running, 0);
  EXPECT_EQ(stats.waiting, 0);
  EXPECT_EQ(stats.kv_cache_usage, 0);
  EXPECT_EQ(stats.state_usage, 0);
}

}  // namespace reprise
