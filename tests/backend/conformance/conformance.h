// The fixture of the suite that every back end must pass. A Case is a small graph, which runs on
// the back end and on `reference`; engine/verify/error_model.h says how close the results must be.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/graph/recorder.h"
#include "engine/verify/harness.h"
#include "engine/verify/sequences.h"
#include "tests/support/backends.h"
#include "tests/support/status_matchers.h"

namespace reprise::conformance {

using verify::Rows;
using verify::SlotRows;
using verify::StepResult;
using verify::Stretch;

inline constexpr Encoding kFloatEncodings[] = {Encoding::kBf16, Encoding::kF16, Encoding::kF32};
std::vector<Encoding> QuantizedEncodings();

// gpt-oss's gating, with a limit that random inputs often pass.
inline constexpr Gating kClampedGating = {.slope = 1.702F, .limit = 0.7F, .up_offset = 1};

// The shape of an attention op.
struct Heads {
  int kv;     // KV heads.
  int group;  // Query heads for each KV head.
  int size;
  int window = 0;
  bool has_sinks = false;

  int kv_width() const { return kv * size; }
  int query_width() const { return kv * group * size; }
};

// A Recorder that generates random weights for the slots that it declares.
class Case : public Recorder {
 public:
  Case() : Recorder("case") {}

  SlotId NewInput(int width);
  SlotId NewMatrix(const WeightSource& source);
  SlotId NewMatrix(const Rows& values, Encoding encoding);
  // A random matrix whose products are about as large as its inputs, times `gain`. Quantised blocks
  // are random bits.
  SlotId NewMatrix(int rows, int width, Encoding encoding, float gain = 1);
  SlotId NewVector(const Rows& values);
  // Values within `spread` of 1.
  SlotId NewVector(int width, float spread = 0.5F);
  SlotId NewFrequencies(int head_size);
  // RmsNorm with random weights, and an epsilon large enough to affect the result.
  SlotId Norm(SlotId x, int width) { return RmsNorm(x, NewVector(width), 0.01F); }
  // Writes the keys and values, then attends.
  SlotId Attend(SlotId query, SlotId key, SlotId value, Heads heads, float sharpness = 4);
  // Applies head norms if `norms`, then RoPE, then Attend. Returns the rotated query and the result
  // of attention.
  std::pair<SlotId, SlotId> RotateAndAttend(SlotId query, SlotId key, SlotId value, Heads heads,
                                            bool norms);
  // Makes `result` one of the case's outputs.
  void Keep(SlotId result) { Output(NewName("out"), result); }

  const verify::SlotWeights& weights() const { return weights_; }

 private:
  std::string NewName(const char* kind) { return Cat(kind, names_++); }

  verify::Random random_{1};
  verify::SlotWeights weights_;
  int names_ = 0;
};

// A Case on the back end under test.
struct CompiledCase {
  verify::Harness harness;
  verify::GraphRunner runner;
};

// The rows of one step, sequence by sequence.
using Step = std::vector<Stretch>;

// For each of `counts`, a step of one prompt with that many rows.
std::vector<Step> Prompts(const std::vector<int>& counts);

// 0, 1, 2, 3, 4, 8 and 17 rows.
std::vector<Step> FewRows();
// FewRows, and both sides of each row count at which a back end may change its kernel or its tile.
std::vector<Step> EveryRowCount();

// A step with one new row for each sequence. `lengths` count that row.
Step Decodes(const std::vector<int>& lengths);

void MakeEveryRowAnOutput(StepBatch& batch);

// A test's parameter: a back end, fused or eager.
struct Variant {
  BackendUnderTest backend;
  bool eager;

  friend void PrintTo(const Variant& variant, std::ostream* out) {
    *out << variant.backend.name << (variant.eager ? "_eager" : "_fused");
  }
};

// Every suite runs on the fused form of each back end but `reference`. A suite may ask for more.
struct ExtraVariants {
  // For tests that do more than compare with `reference`: known values, equal bits, or padding.
  bool reference = false;
  // For tests of what BackendOptions::eager changes: ops pass results through scratch instead of
  // fusing, and launches have a step's exact size instead of its bucket's. `reference` has no
  // separate eager form.
  bool eager = false;
};

// The variants of BackendsUnderTest() that a suite runs on.
std::vector<Variant> Variants(ExtraVariants extra = {});

// Instantiates `suite`. The other arguments are fields of ExtraVariants, such as `.eager = true`.
#define REPRISE_ON_EVERY_BACKEND(suite, ...)                                    \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(Variants({__VA_ARGS__})), \
                           testing::PrintToStringParamName())

class Conformance : public testing::TestWithParam<Variant> {
 protected:
  void SetUp() override { UseThreads(2); }
  // Replaces backend_ with one that has this many threads.
  void UseThreads(int threads);
  // Replaces backend_ with one that has this type of KV cache.
  void UseKvCache(KvCacheType type);

  absl::StatusOr<CompiledCase> Compile(Case c, const StepLimits& limits, int pages = 0);

  // Compiles the case once, and compares each step with `reference`, using random inputs and cache
  // contents. Every Stretch gets a sequence of its own, whatever its `sequence` field says. `edit`
  // may change each step before it runs.
  using Edit = std::function<void(StepBatch&, SlotRows& inputs)>;
  absl::Status Check(Case c, std::vector<Step> steps, const Edit& edit = nullptr);

  // Whether the back end is Mesa's software Vulkan driver, which takes up to a second to compile
  // each shader variant and runs matmuls very slowly. There, tests skip some combinations of
  // encoding and row count, but still run every encoding through every shader.
  bool OnLavapipe() const;

  std::unique_ptr<Backend> backend_;
  verify::Random random_{2};
};

using ConformanceAlsoEager = Conformance;

}  // namespace reprise::conformance
