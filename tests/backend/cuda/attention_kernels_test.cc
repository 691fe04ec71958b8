// Every attention kernel that a card may choose gives the baseline's bits. The conformance suite
// compares the baseline with `reference`.
#include <algorithm>
#include <cstring>
#include <vector>

#include "engine/backend/cuda/attention_trial.h"
#include "engine/backend/gpu/step_packer.h"
#include "engine/verify/sequences.h"
#include "kernels/arithmetic.h"
#include "tests/backend/cuda/emulated_test.h"

namespace reprise::emulation {
namespace {

using verify::Stretch;

struct Heads {
  int size;
  int group;
  int kv_heads = 2;
  int window = 0;
  bool has_sinks = false;
  KvCacheType cache = KvCacheType::kF16;
};

class AttentionKernelsTest : public KernelTest {
 protected:
  static constexpr int kMultiprocessors = 3;

  // Returns how many candidates were compared. The baseline is also compared with itself, with
  // tasks planned for each of `other_blocks_`.
  int ExpectEqualBits(const Heads& heads, const std::vector<Stretch>& stretches,
                      Architecture architecture = kSm90) {
    InstallDevice({.architecture = architecture, .seed = seed_++});
    const cuda::Queue queue = {.stream = stream(),
                               .multiprocessors = kMultiprocessors,
                               .shared_bytes = architecture.shared_bytes,
                               .is_hopper = architecture.major == 9,
                               .overlap = architecture.major == 9};
    const verify::Sequences sequences(stretches, random_);
    const StepBatch batch = sequences.Batch(stretches);
    const StepLimits limits = {batch.rows() + 1, 16, 16, 4096};
    const int width = heads.kv_heads * heads.group * heads.size;
    auto* queries = Allocate<float>(limits.rows * width);
    std::generate_n(queries, batch.rows() * width, [&] { return Uniform(); });
    const AttentionGeometry geometry = {
        .kv_heads = heads.kv_heads, .group = heads.group, .window = heads.window};
    std::vector<cuda::AttentionKernel> kernels =
        cuda::AttentionKernels(queue, heads.size, heads.cache);
    const AttentionGeometry finest = cuda::GeometryOfKernel(geometry, kernels[0]);
    StepPacker packer({}, limits, {&finest, 1});
    auto* sinks = Allocate<float>(width / heads.size);
    std::generate_n(sinks, width / heads.size, [&] { return 8 * Uniform(); });
    auto* step = Allocate<std::byte>(packer.MaxBytes());
    const cuda::AttentionArgs args = {
        .step = reinterpret_cast<const DeviceStep*>(step),
        .max_folds = MaxFolds(limits.rows),
        .query = queries,
        .heads = width / heads.size,
        .scale = 0.3F,
        .window = heads.window,
        .pool = PoolFor(heads, batch, sequences.pages()),
        .partials = Allocate<float>(MaxPartials(limits) * width / heads.size *
                                    cuda::PartialFloats(heads.size)),
        .out = {Allocate<float>(limits.rows * width), width},
        .sinks = heads.has_sinks ? sinks : nullptr};

    // Every word of the result, with one padding row, which must stay as it was.
    const std::span out(static_cast<uint32_t*>(args.out.data), limits.rows * width);
    const auto run = [&](const cuda::AttentionKernel& kernel) {
      std::ranges::fill(out, 7);
      const AttentionGeometry planned = cuda::GeometryOfKernel(geometry, kernel);
      packer.Pack(batch, {&planned, 1}, {}, step);
      folds_.push_back(args.step->attention[0].folds.count);
      EXPECT_OK(cuda::LaunchAttention(queue, kernel, args)) << kernel.name;
      EXPECT_OK(Synchronize()) << kernel.name;
      return std::vector(out.begin(), out.end());
    };
    const std::vector<uint32_t> expected = run(kernels[0]);
    EXPECT_EQ(std::ranges::count(expected, 7), width);
    EXPECT_EQ(std::ranges::count(std::span(expected).last(width), 7), width);
    EXPECT_TRUE(std::ranges::all_of(
        expected, [](uint32_t bits) { return std::isfinite(std::bit_cast<float>(bits)); }));
    for (const cuda::AttentionKernel& kernel : std::span(kernels).subspan(1)) {
      EXPECT_TRUE(run(kernel) == expected) << kernel.name << ", " << batch.rows() << " rows";
    }
    for (const int blocks : other_blocks_) {
      kernels[0].blocks = blocks;
      EXPECT_TRUE(run(kernels[0]) == expected) << "planned for " << blocks << " blocks";
    }
    return std::ssize(kernels) - 1;
  }

  std::vector<int> other_blocks_;
  std::vector<int> folds_;  // For each run, the rows whose attention was split among tasks.

 private:
  template <typename T>
  T* Allocate(int64_t count) {
    return reinterpret_cast<T*>(
        memory_.emplace_back(*cuda::AllocateDevice(count * sizeof(T))).get());
  }

  float Uniform() { return static_cast<float>(MixBits(++draws_) % 2001) / 1000 - 1; }

  // Positions that no row sees keep the NaN of fresh memory.
  cuda::KvPool PoolFor(const Heads& heads, const StepBatch& batch, int pages) {
    cuda::KvPool pool = {nullptr, heads.kv_heads, heads.size, pages, heads.cache};
    pool.data = Allocate<uint16_t>(pages * pool.page_bytes() / 2);
    for (const StepBatch::Span& span : batch.spans) {
      const int first = heads.window > 0 ? std::max(span.first_position + 1 - heads.window, 0) : 0;
      for (int position = first; position < span.first_position + span.rows; ++position) {
        const int page = batch.pages[span.first_page + position / kPagePositions];
        for (int i = 0; i < 2 * heads.kv_heads; ++i) {
          const auto half = i % 2 == 0 ? cuda::KvPool::kKeys : cuda::KvPool::kValues;
          const int place = position % kPagePositions;
          if (heads.cache == KvCacheType::kFp8) {
            const auto [codes, scales] = pool.PageOfFp8(page, i / 2, half);
            std::generate_n(static_cast<uint8_t*>(codes) + place * heads.size, heads.size,
                            [&] { return FloatToE4m3(kLargestE4m3 * Uniform()); });
            scales[place] = FloatToF16(Uniform() < 0 ? 0.25F : 0.5F);
          } else {
            std::generate_n(pool.Page(page, i / 2, half) + place * heads.size, heads.size,
                            [&] { return FloatToF16(Uniform()); });
          }
        }
      }
    }
    return pool;
  }

  verify::Random random_{1};
  uint64_t seed_ = 0;
  uint64_t draws_ = 0;
  std::vector<cuda::DeviceMemory> memory_;
};

// With one query to a row, these are both sides of a warp's, a warpgroup's and a block's queries.
TEST_F(AttentionKernelsTest, PromptsOfEveryLength) {
  for (const int rows : {1, 15, 16, 17, 63, 64, 65, 127, 128, 129, 257}) {
    EXPECT_EQ(ExpectEqualBits({.size = 64, .group = 1, .kv_heads = 1}, {{0, 0, rows}}), 3);
  }
}

TEST_F(AttentionKernelsTest, PromptsBesideStreams) {
  const std::vector<Stretch> step = {
      {0, 250, 60}, {1, 127, 1}, {2, 128, 1}, {3, 15, 2}, {4, 0, 27}};
  EXPECT_EQ(ExpectEqualBits({.size = 128, .group = 5}, step), 3);
  EXPECT_EQ(ExpectEqualBits({.size = 64, .group = 8}, step), 3);
}

// The prompt has more chunks than any pipeline has stages.
TEST_F(AttentionKernelsTest, LongContextsWholeAndSplit) {
  ExpectEqualBits({.size = 64, .group = 4, .kv_heads = 1}, {{0, 1200, 40}});
  folds_.clear();
  ExpectEqualBits({.size = 128, .group = 5, .kv_heads = 1}, {{0, 2100, 1}, {1, 900, 3}});
  EXPECT_EQ(folds_, std::vector(4, 4));
}

// A window may start and end within one page.
TEST_F(AttentionKernelsTest, Windows) {
  for (const int window : {1, 5, 128, 300}) {
    ExpectEqualBits({.size = window == 5 ? 128 : 64, .group = 3, .window = window},
                    {{0, 700, 50}, {1, 1000, 1}, {2, 3, 4}});
  }
}

// Planned for one block, four KV heads keep a task whole. Planned for many, every chunk is a task.
TEST_F(AttentionKernelsTest, SinksJoinWholeAndSplitTasksAlike) {
  other_blocks_ = {1, 100};
  for (const int size : {64, 256, 512}) {
    ExpectEqualBits({.size = size, .group = 6, .kv_heads = 4, .window = 200, .has_sinks = true},
                    {{0, 300, 3}});
    EXPECT_EQ(std::vector(folds_.end() - 2, folds_.end()), (std::vector{0, 3}));
  }
}

// The rows are on both sides of a warp's and a block's queries.
TEST_F(AttentionKernelsTest, WideHeadsFitTheSmallestSharedMemory) {
  other_blocks_ = {100};
  for (const int size : {256, 512}) {
    ExpectEqualBits({.size = size, .group = 1, .kv_heads = 1},
                    {{0, 120, 16}, {1, 0, 17}, {2, 250, 32}, {3, 100, 33}}, kSm86);
  }
}

// Windows begin and end within pages, whose other positions have NaN for a scale.
TEST_F(AttentionKernelsTest, AnFp8CacheHasTwoKernelsOnEveryCard) {
  other_blocks_ = {100};
  Heads heads = {.size = 128, .group = 5, .kv_heads = 1, .window = 300, .cache = KvCacheType::kFp8};
  const std::vector<Stretch> step = {{0, 400, 27}, {1, 127, 1}, {2, 3, 2}};
  EXPECT_EQ(ExpectEqualBits(heads, step, kSm86), 1);
  heads.size = 64;
  EXPECT_EQ(ExpectEqualBits(heads, step), 1);
  heads.size = 512;
  ExpectEqualBits(heads, {{0, 400, 1}}, kSm86);
}

TEST_F(AttentionKernelsTest, OnlyKernelsThatFitTheCardAreOffered) {
  EXPECT_EQ(ExpectEqualBits({.size = 128, .group = 4}, {{0, 100, 40}}, kSm80), 2);
  EXPECT_EQ(ExpectEqualBits({.size = 128, .group = 4}, {{0, 100, 40}}, kSm86), 1);
}

}  // namespace
}  // namespace reprise::emulation
