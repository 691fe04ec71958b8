// Tests of the CPU back end beyond the conformance suite: odd shapes, memory use and errors.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <string>
#include <vector>

#include "engine/backend/cpu/cpu_backend.h"
#include "engine/backend/reference/reference_backend.h"
#include "engine/checkpoint/random.h"
#include "engine/graph/recorder.h"
#include "engine/loader/model.h"
#include "engine/verify/graph_runner.h"
#include "tests/support/random_blocks.h"
#include "tests/support/small_config.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

constexpr int kVocabulary = 203;
constexpr int kPrompt = 270;  // Reaches a third chunk of attention.

// No size is a multiple of a SIMD vector, and the linears of one fused op differ in their
// encodings.
Checkpoint AwkwardCheckpoint() {
  ModelConfig config = SmallConfig({.layers = 2,
                                    .hidden_size = 75,
                                    .mlp_size = 133,
                                    .query_heads = 10,
                                    .kv_heads = 2,
                                    .head_size = 22,
                                    .embedding_rows = kVocabulary,
                                    .max_context = kPrompt,
                                    .tied_embeddings = true});
  config.family_settings = {{"attention_bias", 1}};
  Checkpoint checkpoint = RandomCheckpoint(config, Encoding::kBf16);
  checkpoint.find_tensor = [config](const std::string& name, Shape shape) {
    const auto has = [&](const char* part) { return name.find(part) != std::string::npos; };
    const Encoding encoding = has("k_proj") || has("up_proj") ? Encoding::kF16
                              : has("o_proj")                 ? Encoding::kF32
                                                              : Encoding::kBf16;
    return RandomCheckpoint(config, encoding).find_tensor(name, shape);
  };
  return checkpoint;
}

// The logits after a prompt that is fed `step_rows` rows at a time.
absl::StatusOr<std::vector<float>> LogitsOf(absl::StatusOr<std::unique_ptr<Backend>> backend,
                                            int step_rows) {
  RETURN_IF_ERROR(backend.status());
  ASSIGN_OR_RETURN(const RecordedModel recorded, RecordModel(AwkwardCheckpoint(), kVocabulary));
  const ModelOptions options{.max_batch_tokens = kPrompt, .kv_cache_tokens = kPrompt};
  ASSIGN_OR_RETURN(const auto model, Model::Load(**backend, recorded, options));
  for (int first = 0; first < kPrompt; first += step_rows) {
    const int rows = std::min(step_rows, kPrompt - first);
    StepBatch batch{.spans = {{.rows = rows, .first_position = first}},
                    .pages = std::vector<int32_t>((first + rows - 1) / kPageTokens + 1),
                    .outputs = {{.row = rows - 1, .position = first + rows - 1}}};
    std::iota(batch.pages.begin(), batch.pages.end(), 0);
    for (int i = first; i < first + rows; ++i) batch.tokens.push_back(i * i % kVocabulary);
    RETURN_IF_ERROR(model->Submit(batch));
    RETURN_IF_ERROR(model->Wait().status());
  }
  std::vector<float> logits(kVocabulary);
  RETURN_IF_ERROR((*backend)->Read(model->logits(), std::as_writable_bytes(std::span(logits))));
  return logits;
}

using CpuPath = testing::TestWithParam<std::string>;

TEST_P(CpuPath, AwkwardShapesAndMixedEncodingsAgreeWithTheReference) {
  ASSERT_OK_AND_ASSIGN(const auto expected, LogitsOf(CreateReferenceBackend({}), kPrompt));
  ASSERT_OK_AND_ASSIGN(auto backend, CreateCpuBackend({.threads = 2}, GetParam()));
  const Rounding rounding = backend->info().rounding;
  ASSERT_OK_AND_ASSIGN(const auto logits, LogitsOf(std::move(backend), kPrompt));
  double error = 0;
  double size = 0;
  for (int i = 0; i < kVocabulary; ++i) {
    error += std::pow(logits[i] - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  // Independent roundings: at most six in each of two layers, and one in the head.
  const double tolerance =
      std::ldexp(std::sqrt(13), -std::min(rounding.with_bf16, rounding.attention));
  EXPECT_LT(std::sqrt(error / size), tolerance);
}

// The size of a head is no multiple of a SIMD vector.
TEST_P(CpuPath, BitsWithAnFp8CacheDependNeitherOnThreadsNorOnSteps) {
  const auto logits_of = [](int threads, int step_rows) {
    return LogitsOf(
        CreateCpuBackend({.threads = threads, .kv_cache_type = KvCacheType::kFp8}, GetParam()),
        step_rows);
  };
  ASSERT_OK_AND_ASSIGN(const auto whole, logits_of(1, kPrompt));
  ASSERT_OK_AND_ASSIGN(const auto in_steps, logits_of(2, 3));
  EXPECT_EQ(in_steps, whole);
}

TEST_P(CpuPath, BitsDependNeitherOnThreadsNorOnStepsNorOnFusion) {
  ASSERT_OK_AND_ASSIGN(const auto expected, LogitsOf(CreateCpuBackend({}, GetParam()), kPrompt));
  struct Case {
    BackendOptions options;
    int step_rows;
  };
  for (const auto& [options, step_rows] :
       {Case{{.threads = 7}, kPrompt}, Case{{.threads = 2}, 1}, Case{{.threads = 3}, 4},
        Case{{.threads = 2}, 5}, Case{{.threads = 2, .eager = true}, 67}}) {
    ASSERT_OK_AND_ASSIGN(const auto logits,
                         LogitsOf(CreateCpuBackend(options, GetParam()), step_rows));
    EXPECT_EQ(logits, expected) << options.threads << " threads, " << step_rows << " rows a step";
  }
}

// The sampler reports logits that are not finite, so quantising activations must not hide a NaN or
// an infinity.
TEST_P(CpuPath, AnActivationThatIsNotFiniteAffectsOnlyItsOwnRowOfAQuantizedProduct) {
  ASSERT_OK_AND_ASSIGN(const auto backend, CreateCpuBackend({}, GetParam()));
  Recorder recorder("product");
  const SlotId x = recorder.Input("x", 256), matrix = recorder.Matrix("matrix", 1, 256);
  recorder.Output("out", recorder.Linear(x, matrix));
  ASSERT_OK_AND_ASSIGN(const Graph graph, std::move(recorder).Finish());
  verify::Random random(1);
  verify::Rows rows = verify::RandomRows(random, 4, 256);
  rows[0][3] = NAN;
  rows[1][255] = -INFINITY;
  std::ranges::fill(rows[2], 1e-42F);
  for (const Encoding encoding : {Encoding::kQ8_0, Encoding::kQ4_K, Encoding::kQ6_K,
                                  Encoding::kQ2_K, Encoding::kNvfp4, Encoding::kFp8Block}) {
    const verify::SlotWeights sources = {{matrix, RandomBlocks(random, {1, 256}, encoding, 1)}};
    ASSERT_OK_AND_ASSIGN(const auto weights, verify::UploadWeights(*backend, graph, sources));
    ASSERT_OK_AND_ASSIGN(
        auto runner, verify::GraphRunner::Create(*backend, graph, weights, nullptr, {.rows = 4}));
    ASSERT_OK_AND_ASSIGN(const auto result, runner.Run({.tokens = {0, 0, 0, 0}}, {{x, rows}}));
    const verify::Rows& out = result.rows.begin()->second;
    for (int r = 0; r < 4; ++r) EXPECT_EQ(std::isfinite(out[r][0]), r >= 2) << r;
  }
}

// A tolerance would hide a subnormal code that became zero, as BF16 dot products could make it.
// Row r of the matrix has the code r in column r % 32, and zeros elsewhere.
TEST_P(CpuPath, MultipliesWithEveryFp8CodeExactly) {
  constexpr int kCodes = 256, kWidth = 32, kRowBytes = sizeof(float) + kWidth;
  std::vector<std::byte> bytes(kCodes * kRowBytes);
  std::vector<float> expected;
  for (int code = 0; code < kCodes; ++code) {
    constexpr float kScale = 3;
    std::memcpy(&bytes[code * kRowBytes], &kScale, sizeof(kScale));
    bytes[code * kRowBytes + sizeof(kScale) + code % kWidth] = static_cast<std::byte>(code);
    const int exponent = code / 8 % 16, mantissa = code % 8;
    expected.push_back(std::ldexp(code < 128 ? kScale : -kScale, exponent - 10) *
                       static_cast<float>(exponent == 0 ? 2 * mantissa : 8 + mantissa));
  }
  ASSERT_OK_AND_ASSIGN(const auto backend, CreateCpuBackend({}, GetParam()));
  Recorder recorder("product");
  const SlotId x = recorder.Input("x", kWidth), matrix = recorder.Matrix("matrix", kCodes, kWidth);
  recorder.Output("out", recorder.Linear(x, matrix));
  ASSERT_OK_AND_ASSIGN(const Graph graph, std::move(recorder).Finish());
  const verify::SlotWeights sources = {
      {matrix, verify::WeightInMemory({kCodes, kWidth}, Encoding::kFp8, bytes)}};
  ASSERT_OK_AND_ASSIGN(const auto weights, verify::UploadWeights(*backend, graph, sources));
  ASSERT_OK_AND_ASSIGN(auto runner,
                       verify::GraphRunner::Create(*backend, graph, weights, nullptr, {.rows = 9}));
  for (const int rows : {1, 9}) {
    ASSERT_OK_AND_ASSIGN(const auto result, runner.Run({.tokens = std::vector<int32_t>(rows)},
                                                       {{x, verify::Rows(rows, kWidth, 1)}}));
    const std::span<const float> last = result.rows.begin()->second[rows - 1];
    EXPECT_EQ(std::vector(last.begin(), last.end()), expected) << rows << " rows";
  }
}

INSTANTIATE_TEST_SUITE_P(, CpuPath, testing::ValuesIn(CpuPaths()),
                         [](const auto& path) { return path.param; });

TEST(CpuBackend, AnUncompressedMatrixTakesAsManyBytesAsInAFile) {
  ASSERT_OK_AND_ASSIGN(const auto backend, CreateCpuBackend({}, "portable"));
  for (const Encoding encoding : kEncodings) {
    const WeightSource source = {{48, 512}, encoding, [](auto...) { return absl::OkStatus(); }};
    ASSERT_OK_AND_ASSIGN(const auto matrix, backend->UploadMatrix(source));
    EXPECT_EQ(matrix->description().bytes, source.bytes()) << EncodingName(encoding);
  }
}

TEST(CpuBackend, AFailedReadOnAnyThreadFailsTheUpload) {
  ASSERT_OK_AND_ASSIGN(const auto backend, CreateCpuBackend({.threads = 3}));
  for (const int64_t bad_row : {0, 500, 999}) {
    const auto read = [&](int64_t first, int64_t rows, std::byte*) {
      const bool hit = first <= bad_row && bad_row < first + rows;
      return hit ? absl::DataLossError("cut short") : absl::OkStatus();
    };
    EXPECT_TRUE(FailsWith(backend->UploadMatrix({.shape = {1000, 8}, .read = read}),
                          absl::StatusCode::kDataLoss, "cut short"));
  }
}

TEST(CpuBackend, RefusesAnUnknownPathAndNoThreads) {
  constexpr absl::StatusCode kInvalid = absl::StatusCode::kInvalidArgument;
  EXPECT_TRUE(FailsWith(CreateCpuBackend({}, "mmx"), kInvalid, "portable"));
  EXPECT_TRUE(FailsWith(CreateCpuBackend({.threads = 0}), kInvalid, "at least 1 thread"));
}

}  // namespace
}  // namespace reprise
