// Autotuning: the fastest kernel is chosen and cached, and no choice changes an answer.
#include <any>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "engine/backend/cuda/cuda_backend.h"
#include "engine/base/file.h"
#include "engine/loader/kernel_table.h"
#include "engine/verify/verify.h"
#include "gmock/gmock.h"
#include "spdlog/sinks/ostream_sink.h"
#include "spdlog/spdlog.h"
#include "tests/backend/cuda/emulated_model.h"
#include "tests/backend/cuda/emulated_test.h"

namespace reprise::emulation {
namespace {

using testing::HasSubstr;

constexpr int kRows = 8;
constexpr int kMatmuls = 5;  // The layer's four, and the head.

// A device whose L2 cache is too small for any model, so that kernels are timed. On it, a cuBLASLt
// matmul is slower than any of our kernels.
Device TimedDevice(Architecture architecture = kSm80) {
  return {.architecture = architecture, .l2_cache_bytes = 1024, .library_microseconds = 20};
}

bool IsMatmul(const KernelLaunch& launch) { return launch.args.type() == typeid(cuda::MatmulArgs); }

// Tests plant changes in one tiling of 16 rows, which no other in a step of 8 rows matches in
// shared memory.
bool IsThePlantedKernel(const KernelLaunch& launch) {
  return IsMatmul(launch) && launch.shared_bytes == 3 * (48 + 16) * 256 * 2;
}

EmulatedModel::Options SmallOptions(const BackendOptions& backend = {}) {
  EmulatedModel::Options options = {.backend = backend};
  options.limits.max_batch_tokens = options.limits.max_sequences = kRows;
  return options;
}

class KernelChoiceTest : public EmulatedTest {
 protected:
  struct Outcome {
    std::vector<uint32_t> bits;
    std::string numerics;
    int64_t timings = -1;  // During loading.
    // In one step.
    int64_t library_matmuls = -1;
    int planted_matmuls = 0;
  };

  KernelChoiceTest() {
    auto logger = std::make_shared<spdlog::logger>(
        "", std::make_shared<spdlog::sinks::ostream_sink_mt>(log_));
    logger->set_level(spdlog::level::debug);
    spdlog::set_default_logger(logger);
  }
  ~KernelChoiceTest() override {
    spdlog::set_default_logger(usual_logger_);
    std::filesystem::remove_all(folder_);
  }

  // `plant` changes each launch of the planted kernel.
  static Outcome Run(Device device, const EmulatedModel::Options& options = SmallOptions(),
                     const std::function<void(KernelLaunch&)>& plant = nullptr) {
    Outcome outcome;
    if (plant) {
      device.on_launch = [&](KernelLaunch& launch) {
        if (!IsThePlantedKernel(launch)) return;
        plant(launch);
        launch.thread = [real = launch.thread, &outcome] {
          if (blockIdx.x == 0 && threadIdx.x == 0) ++outcome.planted_matmuls;
          real();
        };
      };
    }
    InstallDevice(device);
    absl::StatusOr<EmulatedModel> model = EmulatedModel::Load(options);
    outcome.timings = TakeCounts().timings;
    outcome.planted_matmuls = 0;
    const auto bits = model.ok() ? model->Run(BatchOf({{0, 0, kRows}})) : model.status();
    EXPECT_OK(bits);
    if (!bits.ok()) return {};
    outcome.bits = *bits;
    outcome.numerics = model->backend().info().numerics;
    outcome.library_matmuls = TakeCounts().library_matmuls;
    return outcome;
  }

  static Device WithFastLibrary(std::vector<Algorithm> algorithms) {
    Device device = TimedDevice();
    device.algorithms = std::move(algorithms);
    device.library_microseconds = 1;
    device.on_launch = [](KernelLaunch& launch) {
      launch.microseconds = IsMatmul(launch) ? 100 : 1;
    };
    return device;
  }

  std::filesystem::path CacheFile() const { return *std::filesystem::directory_iterator(folder_); }

  const std::vector<uint32_t> baseline_bits_ = Run({}).bits;
  const std::string folder_ = Cat(testing::TempDir(), "kernel-choices-", getpid());
  const std::shared_ptr<spdlog::logger> usual_logger_ = spdlog::default_logger();
  std::ostringstream log_;
};

TEST_F(KernelChoiceTest, AFasterKernelIsChosenAndASlowerIsNot) {
  const auto taking = [](double microseconds) {
    return Run(TimedDevice(), SmallOptions(),
               [=](KernelLaunch& launch) { launch.microseconds = microseconds; });
  };
  const Outcome faster = taking(5);
  // Not the head, whose single row takes the normalising kernel to save a launch.
  EXPECT_EQ(faster.planted_matmuls, 4);
  EXPECT_EQ(faster.bits, baseline_bits_);
  EXPECT_EQ(taking(15).planted_matmuls, 0);
}

TEST_F(KernelChoiceTest, AKernelThatIsWrongInOneBitIsRejectedAndLogged) {
  const Outcome outcome = Run(TimedDevice(), SmallOptions(), [](KernelLaunch& launch) {
    launch.microseconds = 1;
    launch.grid = dim3(1);
    launch.thread = [real = launch.thread, args = std::any_cast<cuda::MatmulArgs>(launch.args)] {
      real();
      __syncthreads();
      if (threadIdx.x == 0) *static_cast<uint32_t*>(args.parts[0].epilogue.out.data) ^= 1;
    };
  });
  EXPECT_EQ(outcome.planted_matmuls, 0);
  EXPECT_EQ(outcome.bits, baseline_bits_);
  EXPECT_THAT(log_.str(), HasSubstr("mma 16x48, 3 stages is rejected"));
}

// The planted kernel is the attention kernel with 8 warps and the most shared memory.
TEST_F(KernelChoiceTest, AttentionIsChosenLikeAMatmul) {
  for (const auto& [microseconds, is_wrong] : {std::pair{5, false}, {15, false}, {5, true}}) {
    int runs = 0;
    Device device = TimedDevice();
    device.on_launch = [&, microseconds = microseconds, is_wrong = is_wrong](KernelLaunch& launch) {
      const auto* args = std::any_cast<cuda::AttentionArgs>(&launch.args);
      if (args == nullptr || launch.shared_bytes != 4 * 128 * 64 * 2) return;
      launch.microseconds = microseconds;
      launch.grid = dim3(1);
      launch.thread = [&runs, is_wrong, real = launch.thread, out = args->out.data] {
        real();
        __syncthreads();
        if (threadIdx.x != 0) return;
        ++runs;
        if (is_wrong) *static_cast<uint32_t*>(out) ^= 1;
      };
    };
    InstallDevice(device);
    EmulatedModel::Options options = SmallOptions();
    options.limits.max_context = 100;  // One chunk, so no partial hides the wrong bit.
    ASSERT_OK_AND_ASSIGN(EmulatedModel model, EmulatedModel::Load(options));
    runs = 0;
    ASSERT_OK_AND_ASSIGN(const auto bits, model.Run(BatchOf({{0, 0, kRows}})));
    EXPECT_EQ(bits, baseline_bits_);
    EXPECT_EQ(runs, microseconds < 10 && !is_wrong ? 1 : 0);
    EXPECT_EQ(log_.str().find("mma 128x128, 4 stages is rejected") != std::string::npos, is_wrong);
  }
}

TEST_F(KernelChoiceTest, AnFp8CacheHasTrialsOfItsOwn) {
  EmulatedModel::Options options = SmallOptions({.cache_folder = folder_});
  options.limits.max_context = 100;
  Run(TimedDevice(), options);
  options.backend.kv_cache_type = KvCacheType::kFp8;
  const Outcome first = Run(TimedDevice(), options);
  EXPECT_GT(first.timings, 0);
  EXPECT_NE(first.bits, baseline_bits_);
  EXPECT_THAT(log_.str(), HasSubstr("fp8 cache"));
  EXPECT_THAT(log_.str(), testing::Not(HasSubstr("is rejected")));
  const Outcome later = Run(TimedDevice(), options);
  EXPECT_EQ(later.timings, 0);
  EXPECT_EQ(later.bits, first.bits);
}

// Every matmul takes 0.2 s, at which rate trying every candidate would take over 30 s.
TEST_F(KernelChoiceTest, ASlowCardStopsTimingWithinItsBudget) {
  double microseconds = 0;
  Device device = TimedDevice();
  device.algorithms.clear();
  device.on_launch = [&](KernelLaunch& launch) {
    if (!IsMatmul(launch)) return;
    launch.microseconds = 0.2e6;
    launch.thread = [&microseconds, real = launch.thread] {
      if (blockIdx.x + threadIdx.x == 0) microseconds += 0.2e6;
      real();
    };
  };
  EXPECT_EQ(Run(device).bits, baseline_bits_);
  EXPECT_GT(microseconds, 10e6);
  EXPECT_LT(microseconds, 30e6);
}

TEST_F(KernelChoiceTest, InspectPrintsTheChoicesOfAnEarlierStart) {
  const EmulatedModel::Options options = SmallOptions({.cache_folder = folder_});
  const auto table = [&](const BackendOptions& backend_options) -> absl::StatusOr<std::string> {
    ASSIGN_OR_RETURN(const auto backend, CreateCudaBackend(backend_options));
    ASSIGN_OR_RETURN(const RecordedModel model, RecordRandom(options.config));
    ASSIGN_OR_RETURN(const MemoryPlan plan, PlanMemory(*backend, model, options.limits));
    return KernelTable(*backend, model, plan);
  };
  EXPECT_THAT(*table(options.backend), HasSubstr("none has been timed"));

  Device device = TimedDevice();
  device.bytes_per_microsecond = 10000;
  Run(device, options, [](KernelLaunch& launch) { launch.microseconds = 5; });
  const std::string text = *table(options.backend);
  EXPECT_THAT(text, HasSubstr("copies 10 GB/s"));
  // The output projection's 72 x 128 weights take 1.84 us to read, which is 37% of 5 us.
  EXPECT_THAT(text, HasSubstr("  128 to 72 bf16, residual\n"
                              "       1        5.0       10.0       37%  mma 16x48, 3 stages\n"
                              "       8        5.0       10.0       37%  mma 16x48, 3 stages\n"));
  EXPECT_THAT(text, HasSubstr("  attention, 2 heads of 64 on 1, streams at 319\n"));
  EXPECT_THAT(text, testing::Not(HasSubstr("not timed")));
  EXPECT_THAT(*table({.fast_matmul = true, .cache_folder = folder_}),
              HasSubstr("none has been timed"));
}

// The fault is in the norm's reading of the library's sums, which no trial runs.
TEST_F(KernelChoiceTest, TheCheckAtStartRunsTheSavedChoicesForAPrompt) {
  EmulatedModel::Options options = SmallOptions({.cache_folder = folder_});
  options.limits.max_batch_tokens = 128;
  Device device = WithFastLibrary({Algorithm::kTensorCoreOrder});
  Run(device, options);
  for (const bool is_faulty : {false, true}) {
    device.on_launch = [&](KernelLaunch& launch) {
      const auto* args = std::any_cast<cuda::RmsNormArgs>(&launch.args);
      if (!is_faulty || args == nullptr || args->products.values == nullptr) return;
      launch.thread = [real = launch.thread, args = *args] {
        real();
        if (*args.rows.live > kRows) *static_cast<float*>(args.products.epilogue.out.data) = 1;
      };
    };
    InstallDevice(device);
    ASSERT_OK_AND_ASSIGN(const auto backend, CreateCudaBackend(options.backend));
    EXPECT_EQ(VerifyBriefly(*backend, *RecordRandom(options.config)).ok(), !is_faulty);
  }
}

TEST_F(KernelChoiceTest, TheFirstRivalIsTriedHoweverSlowTheBaselineIs) {
  Device device = TimedDevice();
  device.on_launch = [](KernelLaunch& launch) {
    launch.microseconds = IsMatmul(launch) ? 60e6 : 1;
  };
  EXPECT_EQ(Run(device).library_matmuls, kMatmuls);
}

// The planted kernel has the tallest tiles, and is no baseline for so few rows.
TEST_F(KernelChoiceTest, TheExpertsKernelsAreChosenToo) {
  EmulatedModel::Options options = SmallOptions();
  options.config.architecture = "qwen3_moe";
  options.config.experts = {.count = 4, .chosen = 2, .mlp_size = 40};
  int runs = 0;
  Device device = TimedDevice();
  device.on_launch = [&](KernelLaunch& launch) {
    const auto* args = std::any_cast<cuda::MatmulArgs>(&launch.args);
    if (args == nullptr || args->sorted.experts == 0 || launch.threads != 256) return;
    launch.microseconds = 5;
    launch.thread = [&runs, real = launch.thread] {
      if (blockIdx.x + threadIdx.x == 0) ++runs;
      real();
    };
  };
  const std::vector<uint32_t> expected = Run({}, options).bits;
  InstallDevice(device);
  ASSERT_OK_AND_ASSIGN(EmulatedModel model, EmulatedModel::Load(options));
  runs = 0;
  TakeCounts();
  ASSERT_OK_AND_ASSIGN(const auto bits, model.Run(BatchOf({{0, 0, kRows}})));
  EXPECT_EQ(bits, expected);
  EXPECT_EQ(runs, 2);
  EXPECT_EQ(TakeCounts().graph_launches, 1);
  EXPECT_THAT(log_.str(), testing::Not(HasSubstr("is rejected")));
}

TEST_F(KernelChoiceTest, HopperKernelsAreOfferedOnlyOnRequest) {
  Run(TimedDevice(kSm90));
  EXPECT_THAT(log_.str(), HasSubstr("mma 16x48"));
  EXPECT_THAT(log_.str(), testing::Not(HasSubstr("hopper")));
}

TEST_F(KernelChoiceTest, HopperKernelsAreChosenAndClustersThatCannotRunAreSkipped) {
  for (const int max_cluster_blocks : {8, 1}) {
    int clustered = 0;
    Device device = TimedDevice(kSm90);
    device.max_cluster_blocks = max_cluster_blocks;
    device.on_launch = [&](KernelLaunch& launch) {
      launch.microseconds = IsMatmul(launch) ? 100 : 10.0 / launch.cluster_blocks;
      clustered += launch.cluster_blocks > 1 ? 1 : 0;
    };
    device.algorithms.clear();
    EmulatedModel::Options options =
        SmallOptions({.experimental_kernels = true, .cache_folder = folder_});
    options.limits.max_batch_tokens = 16;
    EXPECT_EQ(Run(device, options).bits, baseline_bits_);
    EXPECT_THAT(*ReadFile(CacheFile()), HasSubstr(R"("kernel": "hopper 8x)"));
    EXPECT_EQ(clustered > 0, max_cluster_blocks > 1);
    options.backend.experimental_kernels = false;
    EXPECT_GT(Run(device, options).timings, 0) << "the experimental choices were reused";
    std::filesystem::remove_all(folder_);
  }
}

TEST_F(KernelChoiceTest, TheLibraryIsUsedWhereItMatchesAndIsFaster) {
  const Outcome outcome = Run(WithFastLibrary({Algorithm::kTensorCoreOrder}));
  EXPECT_EQ(outcome.library_matmuls, kMatmuls);
  EXPECT_EQ(outcome.bits, baseline_bits_);
  EXPECT_NE(outcome.numerics, "");
  EXPECT_EQ(Run(TimedDevice()).library_matmuls, 0);
}

TEST_F(KernelChoiceTest, AnAlgorithmThatDiffersOrCannotRunIsSkipped) {
  for (const Algorithm bad : {Algorithm::kSplitDepth, Algorithm::kUnsupported}) {
    SCOPED_TRACE(static_cast<int>(bad));
    const Outcome alone = Run(WithFastLibrary({bad}));
    EXPECT_EQ(alone.library_matmuls, 0);
    EXPECT_EQ(alone.bits, baseline_bits_);
    const Outcome first_of_two = Run(WithFastLibrary({bad, Algorithm::kTensorCoreOrder}));
    EXPECT_EQ(first_of_two.library_matmuls, kMatmuls);
    EXPECT_EQ(first_of_two.bits, baseline_bits_);
  }
}

// The step's head has one row, and its layer eight.
TEST_F(KernelChoiceTest, AnAlgorithmServesOnlyTheBucketsInWhichItMatches) {
  const Outcome outcome = Run(WithFastLibrary({Algorithm::kSplitDepthBelow8Rows}));
  EXPECT_EQ(outcome.library_matmuls, kMatmuls - 1);
  EXPECT_EQ(outcome.bits, baseline_bits_);
}

// Probe inputs cancel only with the weight that they were made for, and all layers share the
// input's memory.
TEST_F(KernelChoiceTest, ProbeInputsAreMadeForTheWeightThatIsCompared) {
  const void* input_made_for = nullptr;
  const void* multiplied = nullptr;
  int comparisons = 0;
  Device device = TimedDevice();
  device.algorithms.clear();
  device.on_launch = [&](KernelLaunch& launch) {
    if (const auto* probe = std::any_cast<cuda::ProbeRowsArgs>(&launch.args)) {
      input_made_for = probe->weight;
    } else if (const auto* matmul = std::any_cast<cuda::MatmulArgs>(&launch.args)) {
      multiplied = matmul->parts[0].weight;
    } else if (launch.args.type() == typeid(cuda::DigestArgs)) {
      if (input_made_for == nullptr) return;  // A trial of attention.
      ++comparisons;
      EXPECT_EQ(multiplied, input_made_for);
    }
  };
  EmulatedModel::Options options = SmallOptions();
  options.config.layers = 2;
  Run(device, options);
  EXPECT_GT(comparisons, 0);
}

TEST_F(KernelChoiceTest, FastMatmulAllowsOtherBitsAndItsChoicesAreNotReusedWithoutIt) {
  const Device device = WithFastLibrary({Algorithm::kSplitDepth});
  const Outcome fast = Run(device, SmallOptions({.fast_matmul = true, .cache_folder = folder_}));
  EXPECT_EQ(fast.library_matmuls, kMatmuls);
  EXPECT_NE(fast.bits, baseline_bits_);
  EXPECT_EQ(fast.numerics, "");
  EXPECT_EQ(Run(device, SmallOptions({.cache_folder = folder_})).bits, baseline_bits_);
}

// With Q4_K, only the down projection, whose depth is no multiple of a block, stays BF16.
TEST_F(KernelChoiceTest, WithFewRowsTheLibraryGetsNoQuantizedWeight) {
  for (const bool fast_matmul : {false, true}) {
    EmulatedModel::Options options = SmallOptions({.fast_matmul = fast_matmul});
    options.quantize = Encoding::kQ4_K;
    options.config.hidden_size = 160;
    EXPECT_EQ(Run(WithFastLibrary({Algorithm::kTensorCoreOrder}), options).library_matmuls, 1);
  }
}

TEST_F(KernelChoiceTest, ALaterStartTimesNothingAndStillComparesBits) {
  const EmulatedModel::Options options = SmallOptions({.cache_folder = folder_});
  EXPECT_GT(Run(WithFastLibrary({Algorithm::kTensorCoreOrder}), options).timings, 0);
  const Outcome later = Run(TimedDevice(), options);
  EXPECT_EQ(later.timings, 0);
  EXPECT_EQ(later.library_matmuls, kMatmuls);

  const Outcome changed = Run(WithFastLibrary({Algorithm::kSplitDepth}), options);
  EXPECT_EQ(changed.library_matmuls, 0);
  EXPECT_EQ(changed.bits, baseline_bits_);
}

TEST_F(KernelChoiceTest, ADamagedOrForeignCacheIsReplaced) {
  const EmulatedModel::Options options = SmallOptions({.cache_folder = folder_});
  Run(TimedDevice(), options);
  const std::string whole = *ReadFile(CacheFile());
  std::string mistyped = whole;
  mistyped.replace(whole.find(R"("kernel": )"), 10, R"("kernel": 1, "x": )");
  for (const std::string& damaged : {whole.substr(0, whole.size() / 2), mistyped, Cat("[]")}) {
    std::ofstream(CacheFile()) << damaged;
    EXPECT_GT(Run(TimedDevice(), options).timings, 0);
    EXPECT_EQ(*ReadFile(CacheFile()), whole);
  }
  Device updated = TimedDevice();
  ++updated.driver_version;
  EXPECT_GT(Run(updated, options).timings, 0);
  EXPECT_EQ(Run(updated, options).timings, 0);
}

TEST_F(KernelChoiceTest, AnUnwritableCacheOnlyLogsAWarning) {
  EXPECT_EQ(Run(TimedDevice(), SmallOptions({.cache_folder = "/dev/null/cache"})).bits,
            baseline_bits_);
  EXPECT_THAT(log_.str(), HasSubstr("cannot write /dev/null/cache/"));
}

// Fails every 7th call of a load in turn. The fixture then looks for leaks.
TEST_F(KernelChoiceTest, AFailureWhileTimingBecomesAStatusOrRulesOutOneCandidate) {
  EmulatedModel::Options options = SmallOptions();
  options.limits.max_batch_tokens = options.limits.max_sequences = 1;
  int refused = 0;
  for (int calls = 0; calls < 500; calls += 7) {
    InstallDevice(TimedDevice());
    FailAfterCalls(calls);
    const absl::Status status = EmulatedModel::Load(options).status();
    ASSERT_FALSE(FailureIsPending());
    if (status.ok()) continue;
    ++refused;
    ASSERT_TRUE(FailsWith(status, status.code(), "injected failure")) << "call " << calls;
  }
  EXPECT_GT(refused, 50);  // Only a candidate's first launch may fail without failing the load.
}

}  // namespace
}  // namespace reprise::emulation
