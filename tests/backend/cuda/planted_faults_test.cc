// Puts faulty kernels in the place of real ones, and expects `verify` to name the op. Each kernel
// also has a form without its fault, which must pass.
#include <any>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "engine/backend/cuda/cuda_backend.h"
#include "engine/verify/verify.h"
#include "kernels/cuda/epilogue.cuh"
#include "tests/backend/cuda/emulated_model.h"
#include "tests/backend/cuda/emulated_test.h"

namespace reprise::emulation {
namespace {

using LaunchHook = std::function<void(KernelLaunch&)>;

// A norm with a race. Each of a run's gridDim.y blocks sums one slice, and the first block adds up
// the partial sums without waiting for them. `all_partials` keeps its contents between launches, as
// scratch memory does.
void RacyNormKernel(const cuda::RmsNormArgs& args, float* all_partials) {
  cuda::WaitForPreviousKernel();
  const int width = args.norm.width;
  const int run = blockIdx.x;
  const int slices = gridDim.y;
  if (run >= *args.rows.live * (args.out.width / width)) return;
  const float* x = args.norm.x + run * width;
  float* partials = all_partials + run * slices;

  float squares = 0;
  for (int i = blockIdx.y * kLanes + threadIdx.x; i < width; i += slices * kLanes) {
    squares += x[i] * x[i];
  }
  partials[blockIdx.y] = cuda::WarpReduce(squares, cuda::Plus());
  if (blockIdx.y != 0) return;
  float total = 0;
  for (int i = 0; i < slices; ++i) total += partials[i];
  const float scale = 1.0F / sqrtf(total / width + args.norm.epsilon);
  for (int i = threadIdx.x; i < width; i += kLanes) {
    cuda::Store({args.out.data, width, args.out.type}, run, i, x[i] * scale * args.norm.weight[i]);
  }
}

LaunchHook PlantRacyNorm(int slices, float* partials) {
  return [=](KernelLaunch& launch) {
    const auto* args = std::any_cast<cuda::RmsNormArgs>(&launch.args);
    if (args == nullptr) return;
    launch.grid = dim3(args->rows.max_rows * (args->out.width / args->norm.width), slices);
    launch.threads = kLanes;
    launch.thread = [args = *args, partials] { RacyNormKernel(args, partials); };
  };
}

// A plain BF16 matmul that leaves out the last `dropped` terms of each sum.
void FewRowsKernel(const cuda::MatmulArgs& args, int threads, int dropped) {
  cuda::WaitForPreviousKernel();
  const auto dot = [&](const void* weight, int row, int column) {
    const uint16_t* x = static_cast<const uint16_t*>(args.x) + row * args.depth;
    const uint16_t* w = static_cast<const uint16_t*>(weight) + column * args.depth;
    float sum = 0;
    for (int k = 0; k < args.depth - dropped; ++k) sum += Bf16ToFloat(x[k]) * Bf16ToFloat(w[k]);
    return sum;
  };
  for (const auto& [weight, up_weight, epilogue, encoding] :
       std::span(args.parts, args.part_count)) {
    const int width = epilogue.out.width;
    for (int i = blockIdx.x * threads + threadIdx.x; i < *args.rows.live * width;
         i += gridDim.x * threads) {
      const int row = i / width;
      const int column = i % width;
      const float other = up_weight != nullptr ? dot(up_weight, row, column)
                                               : cuda::LoadOther(epilogue, row, column);
      cuda::Finish(epilogue, row, column, dot(weight, row, column), other);
    }
  }
}

// Makes the matmuls of this depth use FewRowsKernel when they have fewer than four rows.
LaunchHook PlantFewRowsMatmul(int depth, int dropped) {
  return [=](KernelLaunch& launch) {
    const auto* args = std::any_cast<cuda::MatmulArgs>(&launch.args);
    if (args == nullptr || args->depth != depth) return;
    launch.thread = [args = *args, real = launch.thread, threads = launch.threads, dropped] {
      *args.rows.live < 4 ? FewRowsKernel(args, threads, dropped) : real();
    };
  };
}

class PlantedKernelTest : public EmulatedTest {
 protected:
  static absl::Status VerifyWith(const Device& device, bool briefly = false) {
    InstallDevice(device);
    ASSIGN_OR_RETURN(const RecordedModel model, RecordRandom(OneLayerConfig()));
    ASSIGN_OR_RETURN(const auto fused, CreateCudaBackend({}));
    if (briefly) return VerifyBriefly(*fused, model);
    ASSIGN_OR_RETURN(const auto eager, CreateCudaBackend({.eager = true}));
    return Verify(*fused, *eager, model, [](const std::string&) {});
  }

  static testing::AssertionResult FailsNaming(const absl::Status& status, std::string_view part) {
    return FailsWith(status, absl::StatusCode::kInternal, part);
  }
};

TEST_F(PlantedKernelTest, TheRealKernelsPass) { EXPECT_OK(VerifyWith({})); }

TEST_F(PlantedKernelTest, ANormThatAddsUpOtherBlocksPartialSumsIsNamed) {
  std::vector<float> partials(1 << 16);
  EXPECT_OK(VerifyWith({.on_launch = PlantRacyNorm(1, partials.data())}, /*briefly=*/true));
  for (uint64_t seed = 0; seed < 8; ++seed) {
    const absl::Status status =
        VerifyWith({.seed = seed, .on_launch = PlantRacyNorm(2, partials.data())}, seed % 2 == 0);
    EXPECT_TRUE(FailsNaming(status, "layer 0"));
    EXPECT_TRUE(FailsNaming(status, ": rms_norm(input_layernorm.weight)"));
  }
}

TEST_F(PlantedKernelTest, AMatmulThatIsWrongBelowFourRowsIsNamed) {
  const int depth = OneLayerConfig().mlp_size;  // Only the down projection has it.
  EXPECT_OK(VerifyWith({.on_launch = PlantFewRowsMatmul(depth, 0)}, /*briefly=*/true));
  for (const bool briefly : {false, true}) {
    const absl::Status status = VerifyWith({.on_launch = PlantFewRowsMatmul(depth, 1)}, briefly);
    EXPECT_TRUE(FailsNaming(status, "layer 0"));
    EXPECT_TRUE(FailsNaming(status, "down_proj.weight) + add: 1 row: "));
  }
}

}  // namespace
}  // namespace reprise::emulation
