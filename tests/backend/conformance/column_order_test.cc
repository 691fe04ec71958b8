// Matrices whose columns are stored in another order, and the Permute before their matmuls.
#include <algorithm>
#include <memory>
#include <numeric>

#include "tests/backend/conformance/conformance.h"

namespace reprise::conformance {
namespace {

constexpr int kExperts = 5, kChosen = 3, kWidth = 64, kInner = 96;

class ColumnOrder : public Conformance {
 protected:
  // A stack of `matrices` random matrices, each with its own random order.
  WeightSource Shuffled(int matrices, int rows, int width, Encoding encoding) {
    Rows values(int64_t{matrices} * rows, width), orders(matrices, width);
    for (float& value : values.values) value = random_.Signed() / 4;
    for (int m = 0; m < matrices; ++m) {
      std::iota(orders[m].begin(), orders[m].end(), 0);
      for (int i = 1; i < width; ++i) std::swap(orders[m][i], orders[m][random_.Below(i + 1)]);
    }
    Rows order(1, std::ssize(orders.values));
    order.values = orders.values;
    WeightSource source = verify::ToWeight(values, encoding);
    source.column_order = std::make_shared<WeightSource>(verify::ToWeight(order, Encoding::kF32));
    return source;
  }
};

TEST_P(ColumnOrder, WeightsMeetTheInputsThatTheOrderNames) {
  Rows weights(1, 32), order(1, 32), x(1, 32);
  weights[0][0] = 100;
  weights[0][1] = 1;
  for (int i = 0; i < 32; ++i) order[0][i] = (i + 5) % 32;
  std::iota(x[0].begin(), x[0].end(), 0);
  WeightSource source = verify::ToWeight(weights, Encoding::kF32);
  source.column_order = std::make_shared<WeightSource>(verify::ToWeight(order, Encoding::kF32));

  Case c;
  const SlotId in = c.NewInput(32), out = c.Linear(in, c.NewMatrix(source));
  c.Keep(out);
  ASSERT_OK_AND_ASSIGN(CompiledCase compiled, Compile(std::move(c), {1, 1, 1, 1}));
  const StepBatch batch = {.tokens = {0}, .spans = {{.rows = 1}}, .pages = {0}};
  ASSERT_OK_AND_ASSIGN(const StepResult result, compiled.runner.Run(batch, {{in, x}}));
  EXPECT_EQ(result.rows.at(out)[0][0], 506);
}

// One Permute reads a norm's result, and another a matmul's, as in an MLP.
TEST_P(ColumnOrder, OfLinears) {
  for (const Encoding encoding : {Encoding::kF32, Encoding::kQ8_0}) {
    Case c;
    const SlotId x = c.NewInput(kWidth), normed = c.Norm(x, kWidth);
    const SlotId inner = c.Linear(normed, c.NewMatrix(Shuffled(1, 320, kWidth, encoding)));
    c.Keep(c.Linear(normed, c.NewMatrix(40, kWidth, encoding)));
    c.Keep(c.Add(x, c.Linear(inner, c.NewMatrix(Shuffled(1, kWidth, 320, encoding)))));
    EXPECT_OK(Check(std::move(c), Prompts({0, 1, 3, 17, 70}))) << EncodingName(encoding);
  }
}

// The first matmul's experts share a row's input, and the second's each have their own.
TEST_P(ColumnOrder, OfEachExpert) {
  Case c;
  const SlotId routes = c.Route(c.NewInput(kExperts), kChosen, /*normalize=*/true);
  const auto project = [&](SlotId x, int rows, int width) {
    return c.ExpertLinear(x, c.NewMatrix(Shuffled(kExperts, rows, width, Encoding::kQ8_0)), routes);
  };
  c.Keep(project(project(c.NewInput(kWidth), kInner, kWidth), kWidth, kInner));
  EXPECT_OK(Check(std::move(c), Prompts({0, 1, 3, 17})));
}

REPRISE_ON_EVERY_BACKEND(ColumnOrder, .reference = true, .eager = true);

}  // namespace
}  // namespace reprise::conformance
