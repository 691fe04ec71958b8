// A row's bits depend on nothing but its own sequence: not on the size of the step, the row's place
// in it, how the prompt was cut, or the number of threads.
#include <algorithm>

#include "engine/verify/sampler_cases.h"
#include "tests/backend/conformance/expert_cases.h"
#include "tests/backend/conformance/linear_cases.h"

namespace reprise::conformance {
namespace {

// One way to cut a sequence into steps.
struct Chunking {
  std::vector<int> sizes;
  bool with_neighbours;  // Whether rows of other sequences come before and after each chunk.
};

// A sequence's length, and ways to cut it. The sizes of each chunking add up to `rows`.
struct ChunkingPlan {
  int rows;
  std::vector<Chunking> chunkings;
};

const ChunkingPlan kFullPlan = {260,
                                {{{65, 64, 33, 32, 17, 16, 9, 8, 5, 4, 3, 2, 1, 1}, false},
                                 {{1, 128, 129, 2}, false},
                                 {{1, 7, 40, 211, 1}, true}}};

// Reaches each of Vulkan's matmul shaders: for one row, for up to 64, and for more.
const ChunkingPlan kShortPlan = {70, {{{64, 1, 3, 2}, false}}};

Rows Slice(const Rows& rows, int first, int count) {
  Rows slice(count, rows.width);
  std::copy_n(rows[first].begin(), slice.values.size(), slice.values.begin());
  return slice;
}

// A sequence with `history` cached positions and `rows` new ones. RunWhole runs the new rows in one
// step, and RunInChunks checks that smaller steps give the same bits.
class ChunkedSequence {
 public:
  ChunkedSequence(int history, int rows, verify::Random& random)
      : random_(random), whole_{0, history, rows}, sequences_({kBefore, whole_, kAfter}, random) {}

  StepLimits limits() const {
    return {whole_.rows, 3, whole_.rows,
            std::max(whole_.first_position + whole_.rows, kAfter.first_position + 1)};
  }
  int pages() const { return sequences_.pages(); }

  absl::Status RunWhole(CompiledCase& compiled) {
    RETURN_IF_ERROR(
        compiled.harness.FillCache(sequences_.History({kBefore, whole_, kAfter}), random_));
    inputs_ = verify::RandomInputs(random_, compiled.runner.graph(), Batch({whole_}));
    ASSIGN_OR_RETURN(result_, compiled.harness.Check(compiled.runner, Batch({whole_}), inputs_));
    return absl::OkStatus();
  }

  absl::Status RunInChunks(CompiledCase& compiled, const Chunking& chunking) {
    RETURN_IF_ERROR(compiled.harness.PoisonCache(Batch({whole_})));
    int first = 0;
    for (const int size : chunking.sizes) {
      RETURN_IF_ERROR(WithContext(RunChunk(compiled.runner, first, size, chunking.with_neighbours),
                                  Cat(size, " rows from row ", first)));
      first += size;
    }
    return absl::OkStatus();
  }

  const StepResult& result() const { return result_; }

 private:
  static constexpr Stretch kBefore = {1, 30, 3}, kAfter = {2, 300, 1};

  StepBatch Batch(const Step& step) const {
    StepBatch batch = sequences_.Batch(step);
    MakeEveryRowAnOutput(batch);
    return batch;
  }

  absl::Status RunChunk(verify::GraphRunner& runner, int first, int size, bool with_neighbours) {
    const Stretch chunk = {0, whole_.first_position + first, size};
    const StepBatch batch = Batch(with_neighbours ? Step{kBefore, chunk, kAfter} : Step{chunk});
    const int offset = with_neighbours ? kBefore.rows : 0;
    SlotRows inputs = verify::RandomInputs(random_, runner.graph(), batch);
    for (auto& [id, rows] : inputs) {
      std::ranges::copy(Slice(inputs_[id], first, size).values, rows[offset].begin());
    }
    ASSIGN_OR_RETURN(StepResult found, runner.Run(batch, inputs));
    StepResult expected;
    for (auto& [id, rows] : found.rows) {
      rows = Slice(rows, offset, size);
      expected.rows[id] = Slice(result_.rows[id], first, size);
    }
    return verify::CheckSameBits(runner.graph(), expected, found);
  }

  verify::Random& random_;
  Stretch whole_;
  verify::Sequences sequences_;
  SlotRows inputs_;
  StepResult result_;
};

constexpr int kLogits = 35;

// A decoder layer and a head: every op but Embed, including the scratch between fused ops.
Case Layer(Encoding encoding, bool samples = false) {
  constexpr Heads kHeads = {1, 2, 64};
  constexpr int kWidth = 72, kInner = 88;
  Case c;
  const auto project = [&](SlotId x, int rows, int width) {
    return c.Linear(x, c.NewMatrix(rows, width, encoding));
  };
  const SlotId x = c.NewInput(kWidth);
  const SlotId normed = c.Norm(x, kWidth);
  const SlotId query = project(normed, kHeads.query_width(), kWidth);
  const SlotId key = project(normed, kHeads.kv_width(), kWidth);
  const SlotId value = project(normed, kHeads.kv_width(), kWidth);
  const SlotId attended = c.RotateAndAttend(query, key, value, kHeads, true).second;
  const SlotId middle = c.Add(x, project(attended, kWidth, kHeads.query_width()));
  const SlotId mlp_input = c.Norm(middle, kWidth);
  const SlotId gate = project(mlp_input, kInner, kWidth);
  const SlotId inner = c.Gate(gate, project(mlp_input, kInner, kWidth));
  const SlotId out = c.Add(middle, project(inner, kWidth, kInner));
  c.Keep(out);
  const SlotId logits = project(c.Norm(c.GatherOutputs(out), kWidth), kLogits, kWidth);
  if (samples) {
    c.Sample(logits, kLogits);
  } else {
    c.Keep(logits);
  }
  return c;
}

// Nine consecutive rows of a sequence that are all sampled, as in a speculative draft. Each has
// different sampler settings.
class Draft {
 public:
  static constexpr int kLength = 9;

  Draft(int history, verify::Random& random)
      : random_(random), rejected_{0, history, 2 * kLength}, sequences_({rejected_}, random) {
    for (const verify::SamplerCase& sampler_case : verify::SteeredSamplerCases(kLogits, random))
      sampler_cases_.push_back(sampler_case);
    for (verify::SamplerCase& sampler_case : sampler_cases_) sampler_case.settings.top_logprobs = 3;
  }

  StepLimits limits() const {
    return {2 * kLength, 1, 2 * kLength, rejected_.first_position + 2 * kLength};
  }
  int pages() const { return sequences_.pages(); }

  absl::Status Prepare(CompiledCase& compiled) {
    inputs_ = verify::RandomInputs(random_, compiled.runner.graph(), Batch(0, kLength));
    return compiled.harness.FillCache(sequences_.History({rejected_}), random_);
  }

  enum class Stale { kNothing, kOtherKeys, kNan };

  // Runs the rows in spans of `sizes`. Before each span, `stale` data is written to the cache at
  // its positions and beyond, as a rejected draft would leave it.
  absl::StatusOr<StepResult> Run(CompiledCase& compiled, const std::vector<int>& sizes,
                                 Stale stale) {
    StepResult all;
    for (const int size : sizes) {
      const auto first = static_cast<int>(all.samples.size());
      RETURN_IF_ERROR(LeaveInCache(compiled, stale, Batch(first, rejected_.rows - first)));
      SlotRows inputs;
      for (const auto& [id, rows] : inputs_) inputs[id] = Slice(rows, first, size);
      ASSIGN_OR_RETURN(const StepResult result, compiled.runner.Run(Batch(first, size), inputs));
      all.samples.insert(all.samples.end(), result.samples.begin(), result.samples.end());
    }
    return all;
  }

 private:
  StepBatch Batch(int first, int size) const {
    StepBatch batch = sequences_.Batch({{0, rejected_.first_position + first, size}});
    MakeEveryRowAnOutput(batch);
    for (int i = 0; i < size && first + i < kLength; ++i)
      verify::SetSamplerCase(batch, i, sampler_cases_[first + i]);
    return batch;
  }

  absl::Status LeaveInCache(CompiledCase& compiled, Stale stale, const StepBatch& batch) {
    if (stale == Stale::kNothing) return absl::OkStatus();
    if (stale == Stale::kNan) return compiled.harness.PoisonCache(batch);
    return compiled.runner.Run(batch, verify::RandomInputs(random_, compiled.runner.graph(), batch))
        .status();
  }

  verify::Random& random_;
  Stretch rejected_;
  verify::Sequences sequences_;
  std::vector<verify::SamplerCase> sampler_cases_ = verify::PlainSamplerCases();
  SlotRows inputs_;
};

class Invariance : public Conformance {
 protected:
  absl::Status CheckChunkings(Case c, int history = 0, const ChunkingPlan& plan = kFullPlan) {
    ChunkedSequence sequence(history, plan.rows, random_);
    ASSIGN_OR_RETURN(CompiledCase compiled,
                     Compile(std::move(c), sequence.limits(), sequence.pages()));
    RETURN_IF_ERROR(sequence.RunWhole(compiled));
    for (const Chunking& chunking : plan.chunkings) {
      RETURN_IF_ERROR(sequence.RunInChunks(compiled, chunking));
    }
    return absl::OkStatus();
  }

  // For a case that repeats InvarianceAlsoEager.OfALayer's ops with other encodings or widths.
  // Vulkan places rows in tiles the same way for all of those, so lavapipe gets the short plan.
  absl::Status CheckOtherWeights(Case c) {
    return CheckChunkings(std::move(c), /*history=*/0, OnLavapipe() ? kShortPlan : kFullPlan);
  }
};

using InvarianceAlsoEager = Invariance;

TEST_P(Invariance, OfLinear) {
  for (const Encoding encoding : kFloatEncodings) {
    // A back end may split a long sum between its workers.
    for (const Shape shape : {Shape{37, 136}, Shape{16, 2056}}) {
      EXPECT_OK(CheckOtherWeights(OneLinear(shape, encoding, true)))
          << EncodingName(encoding) << " " << shape.width;
    }
  }
}

TEST_P(Invariance, OfQuantizedLinears) {
  for (const Encoding e : QuantizedEncodings()) {
    EXPECT_OK(CheckOtherWeights(OneLinear({9, 2304}, e, true))) << EncodingName(e);
    EXPECT_OK(CheckOtherWeights(Gated({19, 256}, {e, e}, false, true)))
        << EncodingName(e) << ", gated";
  }
}

// Cutting the rows otherwise changes which rows share an expert's tile, and which tiling runs.
TEST_P(Invariance, OfExperts) {
  using enum Encoding;
  for (const Mix& mix : {Mix{kBf16, kBf16, kBf16}, Mix{kQ8_0, kQ8_0, kQ4_0}}) {
    EXPECT_OK(CheckOtherWeights(ExpertMlp({.experts = 4, .width = 544}, mix))) << NameOf(mix);
  }
}

TEST_P(Invariance, OfRowwiseOps) {
  Case c;
  const SlotId x = c.NewInput(1152), y = c.NewInput(77);
  c.Keep(c.Norm(x, 1152));
  const SlotId heads = c.NewInput(128);
  c.Keep(c.Rope(c.Norm(heads, 64), c.NewFrequencies(64)));
  c.Keep(c.Add(y, c.Gate(y, c.NewInput(77))));
  EXPECT_OK(CheckChunkings(std::move(c)));
}

Case AttentionOf(Heads heads) {
  Case c;
  const SlotId query = c.NewInput(heads.query_width()), key = c.NewInput(heads.kv_width());
  c.Keep(c.Attend(query, key, c.NewInput(heads.kv_width()), heads));
  return c;
}

TEST_P(Invariance, OfAttention) {
  EXPECT_OK(CheckChunkings(AttentionOf({1, 3, 64})));
  EXPECT_OK(CheckChunkings(AttentionOf({1, 2, 128}), /*history=*/270));
}

TEST_P(Invariance, OfAttentionInAWindow) {
  EXPECT_OK(CheckChunkings(AttentionOf({.kv = 1, .group = 1, .size = 64, .window = 3})));
  EXPECT_OK(CheckChunkings(AttentionOf({.kv = 1, .group = 3, .size = 64, .window = 50})));
  EXPECT_OK(CheckChunkings(AttentionOf({.kv = 1, .group = 2, .size = 128, .window = 200}),
                           /*history=*/150));
}

TEST_P(Invariance, OfAttentionWithSinksOrWideHeads) {
  EXPECT_OK(CheckChunkings(AttentionOf({1, 2, 64, 0, true}), /*history=*/270, kShortPlan));
  EXPECT_OK(CheckChunkings(AttentionOf({1, 2, 512}), /*history=*/230, kShortPlan));
}

TEST_P(Invariance, OfAttentionToAnFp8Cache) {
  ASSERT_NO_FATAL_FAILURE(UseKvCache(KvCacheType::kFp8));
  EXPECT_OK(CheckChunkings(AttentionOf({1, 2, 128}), /*history=*/270));
  EXPECT_OK(CheckChunkings(AttentionOf({1, 2, 256, 50}), /*history=*/100, kShortPlan));
  EXPECT_OK(CheckOtherWeights(Layer(Encoding::kBf16)));
}

TEST_P(InvarianceAlsoEager, OfALayer) { EXPECT_OK(CheckChunkings(Layer(Encoding::kBf16))); }

TEST_P(Invariance, OfLayersInF16AndF32) {
  EXPECT_OK(CheckOtherWeights(Layer(Encoding::kF16)));
  EXPECT_OK(CheckOtherWeights(Layer(Encoding::kF32)));
}

// The longer histories put a page boundary, and a chunk boundary, inside the draft.
TEST_P(Invariance, OfDraftSamplesAfterARejectedDraft) {
  using enum Draft::Stale;
  for (const int history : {0, 13, 123}) {
    Draft draft(history, random_);
    ASSERT_OK_AND_ASSIGN(CompiledCase compiled, Compile(Layer(Encoding::kBf16, /*samples=*/true),
                                                        draft.limits(), draft.pages()));
    ASSERT_OK(draft.Prepare(compiled));
    ASSERT_OK_AND_ASSIGN(const StepResult singly,
                         draft.Run(compiled, std::vector(Draft::kLength, 1), kNothing));
    for (const SampledToken& sample : singly.samples) ASSERT_LT(sample.logprob, 0);
    for (const auto& [sizes, stale] : {std::pair{std::vector{Draft::kLength}, kNan},
                                       {{3, 1, 5}, kOtherKeys},
                                       {{1, 4, 2, 2}, kNan}}) {
      ASSERT_OK_AND_ASSIGN(const StepResult found, draft.Run(compiled, sizes, stale));
      EXPECT_OK(verify::CheckSameBits({}, singly, found))
          << history << " earlier rows, " << sizes.size() << " spans";
    }
  }
}

TEST_P(Invariance, AcrossThreadCounts) {
  std::optional<StepResult> first;
  for (const int threads : {1, 3}) {
    ASSERT_NO_FATAL_FAILURE(UseThreads(threads));
    EXPECT_NE(backend_->info().numerics, "") << "by default, bits do not depend on the batch";
    verify::Random random(3);
    ChunkedSequence sequence(0, kFullPlan.rows, random);
    ASSERT_OK_AND_ASSIGN(CompiledCase compiled,
                         Compile(Layer(Encoding::kBf16), sequence.limits(), sequence.pages()));
    ASSERT_OK(sequence.RunWhole(compiled));
    if (first) {
      EXPECT_OK(verify::CheckSameBits(compiled.runner.graph(), *first, sequence.result()));
    }
    first = sequence.result();
  }
}

REPRISE_ON_EVERY_BACKEND(Invariance, .reference = true);
REPRISE_ON_EVERY_BACKEND(InvarianceAlsoEager, .reference = true, .eager = true);

}  // namespace
}  // namespace reprise::conformance
