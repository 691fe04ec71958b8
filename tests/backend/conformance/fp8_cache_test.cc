// The FP8 cache of kernels/encodings/kv_cache_type.h. invariance_test.cc has its invariance.
#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/backend/reference/fp8_cache.h"
#include "tests/backend/conformance/conformance.h"

namespace reprise::conformance {
namespace {

class Fp8Cache : public Conformance {
 protected:
  void SetUp() override { UseKvCache(KvCacheType::kFp8); }

  static Case Attention(Heads heads, bool rotates) {
    Case c;
    const SlotId query = c.NewInput(heads.query_width());
    const SlotId key = c.NewInput(heads.kv_width()), value = c.NewInput(heads.kv_width());
    c.Keep(rotates ? c.RotateAndAttend(query, key, value, heads, /*norms=*/true).second
                   : c.Attend(query, key, value, heads));
    return c;
  }

  // Attention's result for one prompt, whose inputs are its queries, keys and values.
  absl::StatusOr<Rows> Attend(Heads heads, const std::vector<Rows>& inputs) {
    const auto rows = static_cast<int>(inputs.front().count);
    const Step step = {{.rows = rows}};
    const verify::Sequences sequences(step, random_);
    ASSIGN_OR_RETURN(CompiledCase compiled, Compile(Attention(heads, /*rotates=*/false),
                                                    {rows, 1, 1, rows}, sequences.pages()));
    SlotRows slots;
    for (const SlotId id : verify::InputsOf(compiled.runner.graph()))
      slots.emplace(id, inputs[slots.size()]);
    ASSIGN_OR_RETURN(const StepResult result, compiled.runner.Run(sequences.Batch(step), slots));
    return result.rows.begin()->second;
  }
};

TEST_P(Fp8Cache, WithEveryKindOfHead) {
  const Step ragged = {{0, 70, 1}, {0, 0, 19}, {0, 120, 13}, {0, 255, 2}};
  for (const Heads heads :
       {Heads{3, 3, 64}, Heads{2, 5, 128, 21, true}, Heads{2, 2, 256}, Heads{1, 4, 512, 37}}) {
    for (const bool rotates : {false, true}) {
      EXPECT_OK(Check(Attention(heads, rotates), {{}, Decodes({600}), ragged}))
          << "heads of " << heads.size << (rotates ? ", rotated" : "");
    }
  }
}

// The only position of a sequence has all the weight, so attention returns its value.
TEST_P(Fp8Cache, ReturnsAValueWithFourSignificantBits) {
  const std::vector<std::vector<std::pair<float, float>>> stored_and_read = {
      {{448, 448}, {17, 16}, {19, 20}, {-17.01F, -18}, {0x1.8p-9F, 0x1p-8F}, {0x1p-10F, 0}},
      {{449, 448}, {0x1p-9F, 0}, {0x1p-8F, 0x1p-8F}},  // Just too large for a scale of 1.
      {{INFINITY, 57344}, {-1e6, -57344}, {1, 1}},
      {{0x1p-14F, 0x1p-14F}, {0x1.1p-15F, 0x1p-15F}},
      {}};
  const Heads heads = {static_cast<int>(stored_and_read.size()), 1, 64};
  Rows values(1, heads.kv_width()), expected = values;
  for (int head = 0; head < heads.kv; ++head) {
    int at = head * heads.size;
    for (const auto& [stored, read] : stored_and_read[head]) {
      values[0][at] = stored;
      expected[0][at] = read;
      at += 11;
    }
  }
  const Rows zeros(1, heads.kv_width());
  ASSERT_OK_AND_ASSIGN(const Rows found, Attend(heads, {zeros, zeros, values}));
  EXPECT_EQ(found.values, expected.values);
}

TEST_P(Fp8Cache, KeepsANanInItsOwnHead) {
  const Rows ones(1, 128, 1);
  Rows values = ones;
  values[0][70] = NAN;
  ASSERT_OK_AND_ASSIGN(const Rows found, Attend({2, 1, 64}, {ones, ones, values}));
  EXPECT_EQ(found[0][63], 1);
  EXPECT_TRUE(std::isnan(found[0][70]));
}

// Tokens differ in size by up to 2^20, so that a scale from the wrong token shows.
TEST_P(Fp8Cache, GivesTheBitsOfAnF16CacheOfTheRoundedNumbers) {
  constexpr Heads kHeads = {2, 2, 128};
  constexpr int kRows = 150;
  std::vector inputs = {verify::RandomRows(random_, kRows, kHeads.query_width()),
                        verify::RandomRows(random_, kRows, kHeads.kv_width()),
                        verify::RandomRows(random_, kRows, kHeads.kv_width())};
  for (Rows* rows : {&inputs[1], &inputs[2]}) {
    for (int r = 0; r < kRows; ++r) {
      const float size = std::ldexp(1.0F, -static_cast<int>(random_.Below(21)));
      for (float& number : (*rows)[r]) number *= size;
    }
  }
  ASSERT_OK_AND_ASSIGN(const Rows with_fp8, Attend(kHeads, inputs));

  ASSERT_NO_FATAL_FAILURE(UseKvCache(KvCacheType::kF16));
  for (Rows* rows : {&inputs[1], &inputs[2]}) reference::RoundHeadsToFp8(rows->values, kHeads.size);
  ASSERT_OK_AND_ASSIGN(const Rows with_f16, Attend(kHeads, inputs));
  EXPECT_TRUE(with_fp8.values == with_f16.values);
}

using Fp8CacheSize = Fp8Cache;

TEST_P(Fp8CacheSize, IsAByteForEachNumberAndTwoForEachScale) {
  ASSERT_OK_AND_ASSIGN(const auto pool, backend_->AllocateKvPool({8, 128}, 3));
  EXPECT_EQ(pool->description().bytes, 3 * 16 * 8 * 2 * 130);
  EXPECT_EQ(backend_->info().KvPageBytes({8, 128}), 16 * 8 * 2 * 130);
}

REPRISE_ON_EVERY_BACKEND(Fp8Cache, .reference = true, .eager = true);
REPRISE_ON_EVERY_BACKEND(Fp8CacheSize);

}  // namespace
}  // namespace reprise::conformance
