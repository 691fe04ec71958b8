// Every matmul kernel that a card may choose gives the baseline's bits, with every epilogue. The
// conformance suite compares the baselines with `reference`.
#include <algorithm>
#include <cstring>
#include <set>
#include <string>
#include <vector>

#include "engine/backend/cuda/uploader.h"
#include "engine/backend/gpu/buckets.h"
#include "engine/checkpoint/random.h"
#include "kernels/arithmetic.h"
#include "tests/backend/cuda/emulated_test.h"
#include "tests/support/random_blocks.h"

namespace reprise::emulation {
namespace {

using cuda::Epilogue;
using cuda::MatmulArgs;
using cuda::MatmulKernel;

enum class Form { kThreeParts, kResidual, kGate };

struct Problem {
  Form form;
  Encoding encoding;
  int depth;
  int max_rows;
  int live_rows;
  Architecture architecture = kSm90;
  int chains = cuda::Chains::kMost;
};

class MatmulKernelsTest : public KernelTest {
 protected:
  // Compares every `stride`-th candidate with the baseline, and returns the names of those
  // compared.
  std::set<std::string> ExpectEqualBits(const Problem& problem, int stride = 1) {
    constexpr int kMultiprocessors = 4;  // So few that a block has several tiles.
    InstallDevice({.architecture = problem.architecture, .multiprocessors = kMultiprocessors});
    const cuda::Queue queue = {.stream = stream(),
                               .multiprocessors = kMultiprocessors,
                               .shared_bytes = problem.architecture.shared_bytes,
                               .is_hopper = problem.architecture.major == 9,
                               .overlap = problem.architecture.major == 9};
    const MatmulArgs args = MakeArgs(problem);
    const std::vector<MatmulKernel> kernels = cuda::MatmulKernels(queue, args);
    const std::vector<uint32_t> expected = Run(queue, kernels[0], args);
    std::set<std::string> names;
    for (size_t i = 1; i < kernels.size(); i += stride) {
      EXPECT_TRUE(Run(queue, kernels[i], args) == expected)
          << kernels[i].name << ", " << problem.live_rows << " of " << problem.max_rows << " rows";
      // A choice is remembered by its name.
      EXPECT_TRUE(kernels[i].name != kernels[0].name && names.insert(kernels[i].name).second);
    }
    return names;
  }

  // Multiplies the decoded weights by the reordered input, with a kernel for 16-bit weights.
  void ExpectDecodingKeepsBits(Encoding encoding, int depth) {
    const cuda::Queue queue = {
        .stream = stream(), .multiprocessors = 2, .shared_bytes = kSm80.shared_bytes};
    const MatmulArgs args = MakeArgs({Form::kResidual, encoding, depth, 8, 5, kSm80, /*chains=*/1});
    const std::vector<uint32_t> expected = Run(queue, cuda::MatmulKernels(queue, args)[0], args);

    MatmulArgs plain = args;
    plain.depth = args.chains.padded_depth();
    plain.x = args.spare_x;
    const int rows = args.parts[0].epilogue.out.width;
    auto* decoded = reinterpret_cast<uint16_t*>(Allocate(sizeof(uint16_t) * rows * plain.depth));
    plain.parts[0].weight = decoded;
    plain.parts[0].encoding = Encoding::kBf16;
    EXPECT_EQ(cuda::ReorderInput(queue, {args.rows, depth, args.chains, args.x, args.spare_x}),
              cudaSuccess);
    // In two bands, which meet inside a panel.
    for (const auto& [first, count] : {std::pair{0, 21}, {21, rows - 21}}) {
      const auto* panels = static_cast<const std::byte*>(args.parts[0].weight);
      EXPECT_EQ(cuda::DecodeWeights(queue, {encoding, panels, first, count, args.chains,
                                            decoded + first * plain.depth}),
                cudaSuccess);
    }
    EXPECT_TRUE(Run(queue, cuda::MatmulKernels(queue, plain)[0], plain) == expected)
        << EncodingName(encoding);
  }

 private:
  std::byte* Allocate(int64_t bytes) {
    return memory_.emplace_back(*cuda::AllocateDevice(bytes)).get();
  }

  const void* Upload(reprise::Shape shape, Encoding encoding) {
    const WeightSource source =
        IsQuantized(encoding) ? RandomBlocks(random_, shape, encoding, 1)
                              : RandomTensor(Cat(memory_.size()), shape, encoding, {.reach = 1});
    std::byte* to = Allocate(cuda::Uploader::DeviceBytes(source));
    EXPECT_OK(cuda::Uploader::Create(0, 1)->Upload(source, to));
    return to;
  }

  const float* Floats(reprise::Shape shape) {
    return static_cast<const float*>(Upload(shape, Encoding::kF32));
  }

  // No output width is a multiple of a tile's.
  MatmulArgs MakeArgs(const Problem& problem) {
    *words<int32_t>() = problem.live_rows;
    const Encoding type = cuda::InputTypeFor(problem.encoding);
    cuda::Chains chains = cuda::Chains::For(0, problem.depth);
    chains.count = problem.chains;
    MatmulArgs args = {
        .rows = {words<int32_t>(), problem.max_rows},
        .type = type,
        .depth = problem.depth,
        .chains = chains,
        .x = Upload({problem.max_rows, problem.depth}, type),
        .spare_x = Allocate(sizeof(uint16_t) * problem.max_rows * chains.padded_depth())};
    const bool has_three = problem.form == Form::kThreeParts;
    for (const int width : has_three ? std::vector{90, 26, 42} : std::vector{170}) {
      MatmulArgs::Part& part = args.parts[args.part_count++];
      part.encoding = problem.encoding;
      part.weight = Upload({width, problem.depth}, problem.encoding);
      part.epilogue = {.bias = Floats({1, width}),
                       .out = {Allocate(sizeof(float) * problem.max_rows * width), width}};
      if (problem.form == Form::kResidual) {
        part.epilogue.kind = Epilogue::Kind::kAdd;
        part.epilogue.other = Floats({problem.max_rows, width});
      } else if (problem.form == Form::kGate) {
        part.up_weight = Upload({width, problem.depth}, problem.encoding);
        part.epilogue.kind = Epilogue::Kind::kGate;
        part.epilogue.other_bias = Floats({1, width});
        part.epilogue.gating = {.slope = 1.5F, .cubic = 0.1F, .limit = 7, .up_offset = 1};
      }
    }
    return args;
  }

  // Every word of the results, padding rows included, which must stay as they were.
  std::vector<uint32_t> Run(const cuda::Queue& queue, const MatmulKernel& kernel,
                            const MatmulArgs& args) {
    std::vector<std::span<uint32_t>> results;
    for (const MatmulArgs::Part& part : std::span(args.parts, args.part_count)) {
      results.emplace_back(static_cast<uint32_t*>(part.epilogue.out.data),
                           args.rows.max_rows * part.epilogue.out.width);
      std::ranges::fill(results.back(), 7);
    }
    EXPECT_OK(cuda::Check(kernel.launch(queue, args), kernel.name));
    EXPECT_OK(Synchronize()) << kernel.name;
    std::vector<uint32_t> all;
    for (const auto result : results) all.insert(all.end(), result.begin(), result.end());
    return all;
  }

  verify::Random random_{1};
  std::vector<cuda::DeviceMemory> memory_;
};

TEST_F(MatmulKernelsTest, FewRowsOfFloats) {
  for (const Form form : {Form::kThreeParts, Form::kResidual, Form::kGate}) {
    for (const auto& [max_rows, live_rows] : {std::pair{1, 1}, {16, 9}, {32, 32}, {64, 41}}) {
      EXPECT_GT(ExpectEqualBits({form, Encoding::kBf16, 72, max_rows, live_rows}).size(), 8);
    }
  }
}

// Each bucket offers its own tilings. Its fullest step, and its emptiest, have the edges.
TEST_F(MatmulKernelsTest, EveryBucketOffersSeveralTilingsOnAnyCard) {
  int previous = 0;
  for (const int max_rows : PaddedSizes(384)) {
    for (const int live_rows : std::set{previous + 1, max_rows}) {
      const Form form = live_rows == max_rows ? Form::kGate : Form::kThreeParts;
      const Architecture card = live_rows == max_rows ? kSm80 : kSm86;
      const size_t least = max_rows >= 16 && max_rows <= 128 ? 4 : 2;
      EXPECT_GE(ExpectEqualBits({form, Encoding::kBf16, 72, max_rows, live_rows, card}).size(),
                least);
      for (const int chains : {1, 4}) {
        EXPECT_FALSE(
            ExpectEqualBits({form, Encoding::kQ5_0, 288, max_rows, live_rows, card, chains})
                .empty());
      }
    }
    previous = max_rows;
  }
}

// The depth exceeds the deepest pipeline, 5 stages of 256 terms.
TEST_F(MatmulKernelsTest, EveryTilingsPipelineWrapsAround) {
  for (const int rows : {16, 64, 256}) {
    ExpectEqualBits({Form::kResidual, Encoding::kF16, 1544, rows, rows / 2 + 1, kSm80});
  }
}

TEST_F(MatmulKernelsTest, ManyRowsOfFloats) {
  EXPECT_GT(ExpectEqualBits({Form::kThreeParts, Encoding::kBf16, 72, 100, 100}).size(), 30);
  EXPECT_GT(ExpectEqualBits({Form::kResidual, Encoding::kF16, 72, 384, 131}).size(), 30);
  EXPECT_GT(ExpectEqualBits({Form::kGate, Encoding::kBf16, 72, 256, 129}).size(), 30);
}

// The depth exceeds the deepest pipeline, 16 stages of 64 terms, so every stage is reused.
TEST_F(MatmulKernelsTest, PipelinesThatWrapAround) {
  EXPECT_GT(ExpectEqualBits({Form::kResidual, Encoding::kF16, 1160, 16, 16}, 3).size(), 3);
  EXPECT_GT(ExpectEqualBits({Form::kGate, Encoding::kBf16, 1160, 256, 130}, 13).size(), 2);
}

// Runs on the architecture with the least shared memory, and includes Q8_0, which needs the most.
TEST_F(MatmulKernelsTest, QuantizedWeights) {
  for (const auto& [max_rows, live_rows] : {std::pair{1, 1}, {8, 5}, {32, 17}, {128, 65}}) {
    for (const auto& [form, encoding, depth] :
         {std::tuple{Form::kThreeParts, Encoding::kQ8_0, 1184},
          {Form::kResidual, Encoding::kQ6_K, 768},
          {Form::kGate, Encoding::kQ4_K, 1280}}) {
      EXPECT_FALSE(ExpectEqualBits({form, encoding, depth, max_rows, live_rows, kSm86}).empty());
    }
  }
}

TEST_F(MatmulKernelsTest, QuantizedWeightsInOneChain) {
  for (const auto& [max_rows, live_rows] : {std::pair{1, 1}, {16, 9}, {64, 33}}) {
    EXPECT_FALSE(
        ExpectEqualBits({Form::kGate, Encoding::kQ4_K, 1280, max_rows, live_rows, kSm90, 1})
            .empty());
  }
}

TEST_F(MatmulKernelsTest, DecodedWeightsGiveTheQuantizedKernelsBits) {
  for (const Encoding encoding : kEncodings) {
    if (!IsQuantized(encoding)) continue;
    // Where the blocks allow it, the last slab is partial, or else has no partner.
    ExpectDecodingKeepsBits(
        encoding, RoundUp(BlockValues(encoding) == 32 ? 416 : 320, BlockValues(encoding)));
  }
}

TEST_F(MatmulKernelsTest, QuantizedWeightsOnHopper) {
  EXPECT_GT(ExpectEqualBits({Form::kResidual, Encoding::kQ8_0, 576, 16, 11}).size(), 3);
  for (const Encoding encoding : kEncodings) {
    if (!IsQuantized(encoding)) continue;
    EXPECT_GT(ExpectEqualBits({Form::kResidual, encoding, 256, 16, 11}).size(), 3);
  }
  EXPECT_GT(ExpectEqualBits({Form::kThreeParts, Encoding::kQ8_0, 1152, 128, 65}).size(), 9);
  EXPECT_GT(ExpectEqualBits({Form::kGate, Encoding::kQ4_K, 1280, 256, 129}).size(), 7);
}

}  // namespace
}  // namespace reprise::emulation
