// The values that are read from quantised checkpoints, against those that the formats' own tools
// decode. tests/models/make_quantized.py describes the files.
#include <algorithm>
#include <cmath>
#include <set>
#include <tuple>

#include "absl/strings/str_format.h"
#include "engine/checkpoint/identity.h"
#include "engine/checkpoint/quantized.h"
#include "engine/checkpoint/weight_hasher.h"
#include "engine/checkpoint/weight_views.h"
#include "gtest/gtest.h"
#include "tests/checkpoint/packed/tool_checkpoint.h"
#include "tests/support/read_rows.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

using enum Encoding;

// Reads a few rows at a time, from the last to the first, and puts the columns in the model's
// order.
std::vector<float> ModelValues(const WeightSource& source) {
  constexpr int64_t kRowsAtOnce = 13;
  const auto [rows, width] = source.shape;
  const std::vector<float> order =
      AllValues(source.column_order ? *source.column_order : UnchangedOrder(width));
  const int64_t rows_per_order = rows / (std::ssize(order) / width);
  std::vector<float> values(rows * width, NAN);
  for (int64_t end = rows; end > 0; end -= kRowsAtOnce) {
    const int64_t first = std::max<int64_t>(end - kRowsAtOnce, 0);
    const std::vector<float> stored = ReadRows(source, first, end - first);
    for (int64_t i = 0; i < std::ssize(stored); ++i) {
      const int64_t row = first + i / width;
      const auto column = static_cast<int64_t>(order[row / rows_per_order * width + i % width]);
      values.at(row * width + column) = stored[i] == 0 ? 0 : stored[i];
    }
  }
  return values;
}

std::string DigestOf(const std::vector<float>& values) {
  return absl::StrFormat(
      "%016x",
      Digest({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)}, 0));
}

struct Case {
  std::string name;
  std::set<Encoding> encodings;

  friend void PrintTo(const Case& c, std::ostream* out) { *out << c.name; }
};

class ToolValuesTest : public testing::TestWithParam<Case> {
 protected:
  void SetUp() override {
    const std::filesystem::path folder = ToolFolder(GetParam().name);
    const bool is_gguf = std::filesystem::exists(folder / "model.gguf");
    ASSERT_OK_AND_ASSIGN(
        checkpoint_,
        OpenCheckpoint(FamilyFormats(), (is_gguf ? folder / "model.gguf" : folder).string()));
    matrices_ = nlohmann::json::parse(Contents(folder / "decoded.json")).at("matrices");
    // A hybrid's queries and keys have their rows reordered, which the parity tests check.
    std::erase_if(matrices_, [&](const nlohmann::json& matrix) {
      const std::string name = matrix["name"];
      return checkpoint_.config.delta_net &&
             (name.ends_with("q_proj.weight") || name.ends_with("k_proj.weight"));
    });
  }

  WeightSource Find(const nlohmann::json& matrix) const {
    return checkpoint_.find_tensor(matrix["name"], {matrix["rows"], matrix["width"]}).value();
  }

  Checkpoint checkpoint_;
  std::vector<nlohmann::json> matrices_;
};

TEST_P(ToolValuesTest, EqualTheToolsBitForBit) {
  // compressed-tensors rounds scale / divisor, and then the product with the code. Reprise rounds
  // 1 / divisor, and two products. Each rounding is off by at most 2^-24.
  constexpr double kReciprocalError = 5 * 0x1p-24;
  std::set<Encoding> encodings;
  for (const nlohmann::json& matrix : matrices_) {
    SCOPED_TRACE(matrix["name"]);
    const WeightSource source = Find(matrix);
    encodings.insert(source.encoding);
    const std::vector<float> values = ModelValues(source);
    EXPECT_EQ(DigestOf(values), matrix["digest"].get<std::string>());
    const auto last_row = matrix.value("close_to", std::vector<double>());
    for (size_t i = 0; i < last_row.size(); ++i) {
      EXPECT_NEAR(values[values.size() - last_row.size() + i], last_row[i],
                  kReciprocalError * std::abs(last_row[i]));
    }
  }
  EXPECT_EQ(encodings, GetParam().encodings);
}

TEST_P(ToolValuesTest, TakeAtMostFivePercentMoreThanInTheFile) {
  double loaded = 0, stored = 0;
  for (const nlohmann::json& matrix : matrices_) {
    const WeightSource source = Find(matrix);
    // In a row of one block, which no real model has, NVFP4's row scale alone adds 11%.
    if (source.encoding == kNvfp4 && source.shape.width == BlockValues(kNvfp4)) continue;
    loaded += source.bytes();
    stored += matrix["bytes"].get<double>();
  }
  EXPECT_LE(loaded / stored, 1.05);
}

TEST_P(ToolValuesTest, AreNotQuantisedAgain) {
  EXPECT_TRUE(FailsWith(Quantized(checkpoint_, kFp8), absl::StatusCode::kInvalidArgument,
                        "quantised already"));
}

INSTANTIATE_TEST_SUITE_P(
    Tools, ToolValuesTest,
    testing::Values(Case{"awq", {kInt4G64, kInt4G128}}, Case{"compressed_hybrid", {kInt4G32}},
                    Case{"compressed_mixed", {kFp8, kFp8Block, kInt4G32, kInt4G64, kInt4G128}},
                    Case{"compressed_nvfp4", {kNvfp4}}, Case{"fp8_stacked", {kFp8, kFp8Block}},
                    Case{"gguf_nvfp4", {kNvfp4}}, Case{"gptq_ordered", {kInt4G32}},
                    Case{"gptq_v2", {kInt4G32, kInt4G64}}, Case{"modelopt", {kNvfp4, kFp8}}),
    testing::PrintToStringParamName());

TEST(PackedValuesTest, ANegativeNvfp4ScaleNegatesItsGroup) {
  const std::string name = "model.layers.0.mlp.up_proj.weight";
  ToolCheckpoint files("modelopt");
  const auto read = [&] {
    return AllValues(files.Open().value().find_tensor(name, {64, 192}).value());
  };
  std::vector<float> expected = read();
  for (int i = 16; i < 32; ++i) expected[i] = -expected[i];
  files.At(name + "_scale", 1) ^= '\x80';
  EXPECT_EQ(read(), expected);
}

// q_proj of the checkpoints "awq" and "gptq_v2", which has one group in a row.
constexpr char kQueryZeros[] = "model.layers.0.self_attn.q_proj.qzeros";
constexpr int kQueryZeroWords = 128 / 8;

std::vector<float> QueryValues(ToolCheckpoint& files) {
  const Checkpoint checkpoint = files.Open().value();
  return AllValues(
      checkpoint.find_tensor("model.layers.0.self_attn.q_proj.weight", {128, 128}).value());
}

void FillQueryZeros(ToolCheckpoint& files, uint32_t word) {
  for (int i = 0; i < kQueryZeroWords; ++i) files.Set(kQueryZeros, i, word);
}

TEST(PackedValuesTest, ASymmetricZeroIs8HoweverItIsStored) {
  ToolCheckpoint files("gptq_v2");
  const std::vector<float> expected = QueryValues(files);
  files.config["quantization_config"].update({{"checkpoint_format", "gptq"}, {"sym", true}});
  for (const uint32_t word : {0x77777777U, 0x88888888U}) {
    FillQueryZeros(files, word);
    EXPECT_EQ(QueryValues(files), expected);
  }
  files.config["quantization_config"]["dynamic"]["+:.*q_proj"]["sym"] = false;
  EXPECT_NE(QueryValues(files), expected);
}

TEST(PackedValuesTest, AZeroOf0LessOneBorrowsFromTheNextRow) {
  constexpr uint32_t kZeros = 0x0f500930;
  ToolCheckpoint files("gptq_v2");
  FillQueryZeros(files, kZeros);
  const std::vector<float> expected = QueryValues(files);
  files.config["quantization_config"]["checkpoint_format"] = "gptq";
  FillQueryZeros(files, kZeros - 0x11111111);  // As GPTQModel saves them.
  EXPECT_EQ(QueryValues(files), expected);
}

TEST(PackedValuesTest, AutoRoundsPackingFormatChoosesTheLayout) {
  const std::tuple<const char*, const char*, uint32_t> cases[] = {
      {"awq", "auto_round:auto_awq", 0},
      {"gptq_v2", "auto_round", 0},
      {"gptq_v2", "auto_round:gptqmodel", 0},
      {"gptq_v2", "auto_round:auto_gptq", 0x11111111}};
  constexpr uint32_t kZeros = 0x3456789a;
  for (const auto& [name, format, subtracted] : cases) {
    ToolCheckpoint files(name);
    FillQueryZeros(files, kZeros);
    const std::vector<float> expected = QueryValues(files);
    FillQueryZeros(files, kZeros - subtracted);
    files.config["quantization_config"] = {{"quant_method", "auto-round"},
                                           {"packing_format", format},
                                           {"bits", 4},
                                           {"group_size", 128},
                                           {"extra_config", {{"lm_head", {{"group_size", 64}}}}}};
    EXPECT_EQ(QueryValues(files), expected) << format;
    EXPECT_OK(files.ReadAll()) << format;
  }
}

constexpr char kOrderedMatrix[] = "model.layers.0.self_attn.q_proj.weight";
constexpr Shape kOrderedShape = {128, 64};

TEST(PackedValuesTest, ViewsKeepAColumnOrderOrUndoIt) {
  ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint, ToolCheckpoint("gptq_ordered").Open());
  ASSERT_OK_AND_ASSIGN(const WeightSource ordered,
                       checkpoint.find_tensor(kOrderedMatrix, kOrderedShape));
  std::vector<float> expected = ModelValues(ordered);
  ASSERT_NE(AllValues(ordered), expected);
  EXPECT_EQ(ReadValues(ordered).value(), expected);
  EXPECT_EQ(AllValues(Converted(ordered, kF32)), expected);
  EXPECT_EQ(ModelValues(PickedRows(ordered, kOrderedShape.rows, std::identity())), expected);

  WeightSource plain = ordered;
  plain.column_order = nullptr;
  const std::vector<float> stored = AllValues(plain);
  expected.insert(expected.begin(), stored.begin(), stored.end());
  EXPECT_EQ(ModelValues(Stacked({plain, ordered})), expected);
}

// Where all codes are equal, another order changes no row.
TEST(PackedValuesTest, TheFingerprintCoversTheColumnOrder) {
  const std::string module = "model.layers.0.self_attn.q_proj.";
  ToolCheckpoint files("gptq_ordered");
  for (int i = 0; i < kOrderedShape.rows * kOrderedShape.width / 8; ++i)
    files.Set<int32_t>(module + "qweight", i, 0);
  const auto digest = [&](int first_group) {
    for (int i = 0; i < kOrderedShape.width; ++i)
      files.Set<int32_t>(module + "g_idx", i, (first_group + i) % 2);
    WeightHasher hasher;
    EXPECT_OK(ToolCheckpoint::ReadAll(hasher.Watch(files.Open().value())));
    return hasher.digest();
  };
  EXPECT_EQ(digest(0), digest(0));
  EXPECT_NE(digest(0), digest(1));
}

}  // namespace
}  // namespace reprise
