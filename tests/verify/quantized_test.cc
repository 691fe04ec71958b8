// The tolerances for quantised weights are tight enough to catch decoding faults, under each
// Rounding.
#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/backend/reference/reference_backend.h"
#include "engine/graph/recorder.h"
#include "engine/verify/oracle.h"
#include "tests/support/random_blocks.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

using Bytes = std::vector<std::byte>;
using verify::Rows;

constexpr Rounding kExact = {};
constexpr Rounding kIntegers = {.with_quantized = 8, .integer_run = 32};
constexpr Rounding kToF16 = {.with_fp8 = 11, .with_quantized = 11};
constexpr Rounding kToBf16 = {.with_fp8 = 8, .with_quantized = 8};

// A norm and a Linear, so that the matmul's inputs are not exact, as in a real layer.
class Projection {
 public:
  Projection(Shape shape, Encoding encoding, int rows) : shape_(shape), encoding_(encoding) {
    verify::Random random(4);
    Recorder recorder("projection");
    const SlotId x = recorder.Input("x", shape.width), norm = recorder.Vector("norm", shape.width);
    matrix_ = recorder.Matrix("matrix", shape.rows, shape.width);
    recorder.Output("out", recorder.Linear(recorder.RmsNorm(x, norm, 1e-6F), matrix_));
    problem_ = {
        .graph = *std::move(recorder).Finish(),
        .weights = {{norm, verify::ToWeight(Rows(1, shape.width, 1), Encoding::kF32)},
                    {matrix_, RandomBlocks(random, shape, encoding, 0.1F)}},
        .batch = {.tokens = std::vector<int32_t>(rows), .spans = {{.rows = rows}}, .pages = {0}},
        .inputs = {{x, verify::RandomRows(random, rows, shape.width)}}};
  }

  Bytes bytes() const {
    const WeightSource& source = problem_.weights.at(matrix_);
    Bytes bytes(source.bytes());
    EXPECT_OK(source.read(0, shape_.rows, bytes.data()));
    return bytes;
  }

  std::vector<float> ValuesOf(const Bytes& bytes) const {
    std::vector<float> values(shape_.rows * shape_.width);
    DecodeRows(encoding_, shape_.width, bytes.data(), values);
    return values;
  }

  // Judges a back end that claims to round as `claimed`, really rounds as `actual`, and uses
  // `bytes` as the matrix.
  absl::Status Judge(const Bytes& bytes, const Rounding& claimed, const Rounding& actual) const {
    const std::unique_ptr<Backend> backend = CreateReferenceLike(actual);
    verify::SlotWeights weights = problem_.weights;
    weights[matrix_] = verify::WeightInMemory(shape_, encoding_, bytes);
    const Graph& graph = problem_.graph;
    ASSIGN_OR_RETURN(const auto buffers, verify::UploadWeights(*backend, graph, weights));
    ASSIGN_OR_RETURN(auto runner, verify::GraphRunner::Create(*backend, graph, buffers, nullptr,
                                                              {.rows = problem_.batch.rows()}));
    ASSIGN_OR_RETURN(const auto found, runner.Run(problem_.batch, problem_.inputs));
    ASSIGN_OR_RETURN(auto oracle, verify::Oracle::Create(claimed, {}, 0));
    return oracle.Judge(problem_, found);
  }

  bool Catches(const Bytes& bytes, const Rounding& rounding) const {
    return absl::IsInternal(Judge(bytes, rounding, rounding));
  }

 private:
  Shape shape_;
  Encoding encoding_;
  SlotId matrix_;
  verify::Problem problem_;
};

// The low bits of an FP32 scale, and the bits of a tiny E4M3 number, can change a row of n weights
// by less than n * 2^-23 of its length. The FP32 sums of a back end and of `reference` may each err
// by half of that, so no tolerance can be relied on to catch it. Other encodings have no such bits.
bool HidesInRounding(Encoding encoding, const std::vector<float>& right,
                     const std::vector<float>& wrong) {
  if (!IsFp8(encoding) && encoding != Encoding::kNvfp4) return false;
  double length = 0, change = 0;
  for (size_t i = 0; i < right.size(); ++i) {
    length = std::hypot(length, right[i]);
    change = std::hypot(change, wrong[i] - right[i]);
  }
  return change < std::ldexp(length * right.size(), -23);
}

TEST(QuantizedTolerance, CatchesEachWrongBitOfABlock) {
  for (const Encoding encoding : kEncodings) {
    if (!IsQuantized(encoding)) continue;
    const Projection projection({1, 256}, encoding, 12);
    const Bytes right = projection.bytes();
    const std::vector<float> right_values = projection.ValuesOf(right);
    for (const Rounding& rounding : {kExact, kIntegers}) {
      ASSERT_OK(projection.Judge(right, rounding, rounding));
      for (int bit = 0; bit < 8 * EncodedBytes(encoding, BlockValues(encoding)); ++bit) {
        Bytes wrong = right;
        wrong[bit / 8] ^= std::byte{1} << bit % 8;
        const std::vector<float> values = projection.ValuesOf(wrong);
        // A code does not matter under a scale of zero.
        if (values == right_values || HidesInRounding(encoding, right_values, values)) continue;
        EXPECT_TRUE(projection.Catches(wrong, rounding))
            << EncodingName(encoding) << ", bit " << bit << ", runs of " << rounding.integer_run;
      }
    }
  }
}

// One wrong byte in a row of 17,408 weights is caught, except under rounding to BF16. There the
// byte must be wrong in every block, as it would be with a faulty decoder.
TEST(QuantizedTolerance, CatchesAWrongNibbleHighBitOrScaleInTheLongestSum) {
  struct Fault {
    const char* what;
    Encoding encoding;
    int byte;  // Of a block.
    uint8_t flipped;
  };
  using enum Encoding;
  for (const Fault& fault : {Fault{"the top of a code", kQ8_0, 9, 0x80},
                             {"the middle of a code", kQ8_0, 9, 0x20},
                             {"a nibble", kQ4_0, 9, 0xf0},
                             {"a nibble", kQ4_K, 100, 0x0f},
                             {"a high bit", kQ5_0, 3, 0x10},
                             {"a high bit", kQ5_1, 6, 0x01},
                             {"a high bit", kQ5_K, 20, 0x40},
                             {"a high bit", kQ6_K, 150, 0x08},
                             {"the sign of a scale", kQ8_0, 1, 0x80},
                             {"an offset", kQ4_1, 3, 0x04},
                             {"the top of a 6-bit scale", kQ4_K, 5, 0x80},
                             {"the top of a 6-bit offset", kQ5_K, 9, 0x80},
                             {"a 4-bit offset", kQ2_K, 3, 0x80},
                             {"a high bit", kQ3_K, 7, 0x20},
                             {"a nibble", kIq4_Nl, 9, 0x08},
                             {"the top of a 6-bit scale", kIq4_Xs, 3, 0x08},
                             {"an 8-bit scale", kQ6_K, 199, 0x40},
                             {"a nibble", kNvfp4, 9, 0xf0},
                             {"an E4M3 scale", kNvfp4, 2, 0x08},
                             {"the sign of a code", kFp8, 9, 0x80},
                             {"the exponent of a code", kFp8Block, 77, 0x10},
                             {"an FP32 scale", kFp8Block, 2, 0x40},
                             {"a nibble", kInt4G32, 20, 0x0f},
                             {"a zero", kInt4G64, 68, 0x10},
                             {"a 16-bit scale", kInt4G128, 130, 0x80}}) {
    SCOPED_TRACE(Cat(fault.what, " in ", EncodingName(fault.encoding)));
    constexpr Shape kShape = {8, 17408};
    const Projection projection(kShape, fault.encoding, 6);
    const auto wrong_every = [&](int64_t values) {
      Bytes bytes = projection.bytes();
      const int64_t row_bytes = EncodedBytes(fault.encoding, kShape.width);
      for (int64_t row = 0; row < kShape.rows; ++row) {
        for (int64_t before = 0; before < kShape.width; before += values) {
          bytes[row * row_bytes + EncodedBytes(fault.encoding, before) + fault.byte] ^=
              std::byte{fault.flipped};
        }
      }
      return bytes;
    };
    EXPECT_TRUE(projection.Catches(wrong_every(kShape.width), kExact));
    EXPECT_TRUE(projection.Catches(wrong_every(kShape.width), kIntegers));
    EXPECT_TRUE(projection.Catches(wrong_every(kShape.width), kToF16));
    EXPECT_TRUE(projection.Catches(wrong_every(BlockValues(fault.encoding)), kToBf16));
  }
}

TEST(QuantizedTolerance, CatchesActivationsThatAreNotRoundedAsClaimed) {
  const Projection projection({16, 1024}, Encoding::kQ4_K, 3);
  for (const auto& [claimed, actual] : {std::pair(kExact, kIntegers),
                                        {kToF16, kIntegers},
                                        {kIntegers, kExact},
                                        {kIntegers, {.with_quantized = 7, .integer_run = 32}},
                                        {kIntegers, {.with_quantized = 8, .integer_run = 256}}}) {
    EXPECT_TRUE(FailsWith(projection.Judge(projection.bytes(), claimed, actual),
                          absl::StatusCode::kInternal, "the reference has"));
  }
}

}  // namespace
}  // namespace reprise
