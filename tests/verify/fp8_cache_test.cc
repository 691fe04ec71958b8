// The tolerances for an FP8 cache are tight enough to catch a cache that rounds otherwise.
#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "engine/backend/reference/reference_backend.h"
#include "engine/graph/recorder.h"
#include "engine/verify/oracle.h"
#include "kernels/encodings/float16.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

constexpr int kHeadSize = 64, kRows = 40, kPages = 3;
constexpr float kFactor = 0.3F;

// Rounds one head's key or value, as a cache under test would.
using Cache = void (*)(std::span<float> head);

// E4M3 by its definition: 4 significant bits, in steps of at least 2^-9, up to 448.
void ToFp8(std::span<float> head, float (*to_whole)(float)) {
  float largest = 0;
  for (const float x : head) largest = std::max(largest, std::abs(x));
  const float scale = std::exp2(std::ceil(std::log2(largest / 448)));
  for (float& x : head) {
    const float step = std::ldexp(scale, std::max(std::ilogb(x / scale), -6) - 3);
    x = to_whole(x / step) * step;
  }
}

void Rounds(std::span<float> head) {
  ToFp8(head, [](float x) { return std::rint(x); });
}
void Truncates(std::span<float> head) {
  ToFp8(head, [](float x) { return std::trunc(x); });
}
void KeepsF16(std::span<float> head) {
  for (float& x : head) x = F16ToFloat(FloatToF16(x));
}

// Attention for one prompt. Keys and values are first multiplied by `factor`, so that the error
// model does not take them for exact.
verify::Problem Attention(float factor) {
  Recorder recorder("attention");
  const SlotId query = recorder.Input("query", kHeadSize);
  const SlotId key = recorder.Input("key", kHeadSize), value = recorder.Input("value", kHeadSize);
  const SlotId pool = recorder.KvPool(1, kHeadSize), scaled_key = recorder.Scale(key, factor);
  recorder.KvWrite(scaled_key, recorder.Scale(value, factor), pool);
  recorder.Output("out", recorder.Attention(query, pool, 0.125F));
  verify::Problem problem = {
      .graph = *std::move(recorder).Finish(),
      .batch = {
          .tokens = std::vector<int32_t>(kRows), .spans = {{.rows = kRows}}, .pages = {0, 1, 2}}};
  verify::Random random(7);
  problem.inputs = verify::RandomInputs(random, problem.graph, problem.batch);
  return problem;
}

// Judges a back end that claims an FP8 cache. It is played by one that does not round, and whose
// inputs are rounded beforehand.
absl::Status Judge(Cache keys, Cache values) {
  verify::Problem played = Attention(1);
  const std::vector<SlotId> inputs = verify::InputsOf(played.graph);
  for (const auto& [id, cache] : {std::pair(inputs[1], keys), {inputs[2], values}}) {
    for (float& x : played.inputs[id].values) x *= kFactor;
    for (int r = 0; r < kRows; ++r) cache(played.inputs[id][r]);
  }
  const std::unique_ptr<Backend> backend = CreateReferenceLike({});
  ASSIGN_OR_RETURN(const auto pool, backend->AllocateKvPool({1, kHeadSize}, kPages));
  ASSIGN_OR_RETURN(auto runner, verify::GraphRunner::Create(*backend, played.graph, {}, pool.get(),
                                                            {.rows = kRows}));
  ASSIGN_OR_RETURN(const auto found, runner.Run(played.batch, played.inputs));
  constexpr Rounding kClaimed = {.attention = 11, .kv_cache_type = KvCacheType::kFp8};
  ASSIGN_OR_RETURN(auto oracle, verify::Oracle::Create(kClaimed, {1, kHeadSize}, kPages));
  return oracle.Judge(Attention(kFactor), found);
}

TEST(Fp8CacheTolerance, PassesACacheThatRoundsToNearest) { EXPECT_OK(Judge(Rounds, Rounds)); }

TEST(Fp8CacheTolerance, CatchesKeysOrValuesThatStayF16OrAreTruncated) {
  for (const Cache wrong : {KeepsF16, Truncates}) {
    EXPECT_TRUE(FailsWith(Judge(wrong, Rounds), absl::StatusCode::kInternal, "the reference has"));
    EXPECT_TRUE(FailsWith(Judge(Rounds, wrong), absl::StatusCode::kInternal, "the reference has"));
  }
}

}  // namespace
}  // namespace reprise
