// What a step in two parts asks of the CUDA runtime.
#include <vector>

#include "engine/backend/gpu/buckets.h"
#include "engine/verify/sampler_cases.h"
#include "tests/backend/cuda/emulated_model.h"
#include "tests/backend/cuda/emulated_test.h"

namespace reprise::emulation {
namespace {

using BodyAndTailTest = EmulatedTest;

TEST_F(BodyAndTailTest, ShareTheOneGraphOfTheirBucket) {
  ASSERT_OK_AND_ASSIGN(EmulatedModel loaded, EmulatedModel::Load({}));
  Model& model = loaded.model();
  EXPECT_EQ(TakeCounts().captures, AllBuckets(model.limits()).size());

  const int vocabulary = OneLayerConfig().embedding_rows;
  StepBatch batch = BatchOf({{0, 0, 5}});
  verify::SetSamplerCase(batch, 0, {.mask = verify::MaskOf({1}, vocabulary)});
  ASSERT_OK(model.SubmitBody(batch));
  const Counts body = TakeCounts();
  EXPECT_EQ(body.copies_in, 1);
  EXPECT_EQ(body.graph_launches, 1);
  EXPECT_EQ(body.kernel_launches + body.copies_out, 0);

  batch.masks = verify::MaskOf({7}, vocabulary);
  ASSERT_OK(model.SubmitTail(batch));
  EXPECT_EQ(model.Wait().value().at(0).token, 7);
  const Counts tail = TakeCounts();
  EXPECT_EQ(tail.copies_in, 2);
  EXPECT_EQ(tail.kernel_launches, 1);
  EXPECT_EQ(tail.copies_out, 1);
  EXPECT_EQ(tail.graph_launches + tail.captures + tail.allocations, 0);
}

}  // namespace
}  // namespace reprise::emulation
