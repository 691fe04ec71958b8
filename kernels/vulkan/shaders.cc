#include "kernels/vulkan/shaders.h"

#include <array>
#include <cstddef>
#include <iterator>

#include "kernels/device_step.h"
#include "kernels/encodings/blocks.h"
#include "kernels/encodings/encoding.h"
#include "kernels/lora.h"
#include "kernels/vulkan/interface.h"

namespace reprise::vulkan {
namespace {

// The shaders read these types word by word.
template <typename T>
constexpr bool HasWords(uint words) {
  return sizeof(T) == words * sizeof(uint32_t);
}
constexpr bool IsSection(size_t offset, uint number) {
  return offset == number * sizeof(Section<int>);
}

static_assert(HasWords<StepRow>(kRowWords) && HasWords<StepOutput>(kOutputWords) &&
              HasWords<AttentionTask>(kTaskWords) && HasWords<FoldTask>(kFoldWords) &&
              HasWords<SeenToken>(kSeenWords) && HasWords<LogitBias>(kBiasWords) &&
              HasWords<SampledToken>(kSampleWords) && HasWords<RecurrentSpan>(kRecurrentSpanWords));
static_assert(IsSection(offsetof(DeviceStep, rows), kStepRows) &&
              IsSection(offsetof(DeviceStep, outputs), kStepOutputs) &&
              IsSection(offsetof(DeviceStep, window_pages), kStepWindowPages) &&
              IsSection(offsetof(DeviceStep, pages), kStepPages) &&
              IsSection(offsetof(DeviceStep, seen), kStepSeen) &&
              IsSection(offsetof(DeviceStep, biases), kStepBiases) &&
              IsSection(offsetof(DeviceStep, masks), kStepMasks) &&
              IsSection(offsetof(DeviceStep, recurrent_spans), kStepRecurrentSpans) &&
              IsSection(offsetof(DeviceStep, run_rows), kStepRunRows));
static_assert(IsSection(offsetof(DeviceStep, attention), kStepTasks) &&
              IsSection(offsetof(AttentionSections, folds), kStepFolds - kStepTasks) &&
              IsSection(sizeof(AttentionSections), kGeometrySections));
static_assert(kNoMask == -1 && kNotGiven == -1 && kMaskWordBits == 32, "as sample.comp has them");
static_assert(kPageLength == kPagePositions && kChunkLength == kChunkPositions);
static_assert(kDeltaSize == kDeltaHeadSize && kDeltaTail == kTailRows);
static_assert(StateUse::kNone == -1, "as state_span.glsl has it");
static_assert(kNoAdapter < 0 && LoraRange::kFloats == 3, "as lora.glsl has them");
static_assert(kEncodings == std::array{Encoding{kF32},      Encoding{kF16},     Encoding{kBf16},
                                       Encoding{kQ8_0},     Encoding{kQ4_0},    Encoding{kQ4_1},
                                       Encoding{kQ5_0},     Encoding{kQ5_1},    Encoding{kQ4_K},
                                       Encoding{kQ5_K},     Encoding{kQ6_K},    Encoding{kMxfp4},
                                       Encoding{kQ2_K},     Encoding{kQ3_K},    Encoding{kIq4_Nl},
                                       Encoding{kIq4_Xs},   Encoding{kNvfp4},   Encoding{kFp8},
                                       Encoding{kFp8Block}, Encoding{kInt4G32}, Encoding{kInt4G64},
                                       Encoding{kInt4G128}},
              "each encoding needs a number in interface.h and a decoder in decoders.glsl");

constexpr bool AreIq4Codes(std::array<uint, 4> words) {
  for (int nibble = 0; nibble < 16; ++nibble) {
    const auto code = static_cast<int8_t>(words[nibble / 4] >> (nibble % 4 * 8));
    if (code != block::Iq4Code(nibble)) return false;
  }
  return true;
}
static_assert(AreIq4Codes({kIq4Codes0To3, kIq4Codes4To7, kIq4Codes8To11, kIq4Codes12To15}));

constexpr uint32_t kAttention[] =
#include "kernels/vulkan/attention.inc"
    ;
constexpr uint32_t kCombine[] =
#include "kernels/vulkan/combine.inc"
    ;
constexpr uint32_t kDeltaPrepare[] =
#include "kernels/vulkan/delta_prepare.inc"
    ;
constexpr uint32_t kDeltaRecur[] =
#include "kernels/vulkan/delta_recur.inc"
    ;
constexpr uint32_t kElementwise[] =
#include "kernels/vulkan/elementwise.inc"
    ;
constexpr uint32_t kEmbed[] =
#include "kernels/vulkan/embed.inc"
    ;
constexpr uint32_t kF16Matrices[] =
#include "kernels/vulkan/f16_matrices.inc"
    ;
constexpr uint32_t kFold[] =
#include "kernels/vulkan/fold.inc"
    ;
constexpr uint32_t kGather[] =
#include "kernels/vulkan/gather.inc"
    ;
constexpr uint32_t kIntegerMatrices[] =
#include "kernels/vulkan/integer_matrices.inc"
    ;
constexpr uint32_t kLoraExpand[] =
#include "kernels/vulkan/lora_expand.inc"
    ;
constexpr uint32_t kLoraShrink[] =
#include "kernels/vulkan/lora_shrink.inc"
    ;
constexpr uint32_t kMatmul[] =
#include "kernels/vulkan/matmul.inc"
    ;
constexpr uint32_t kMatrixAttention[] =
#include "kernels/vulkan/matrix_attention.inc"
    ;
constexpr uint32_t kMatvec[] =
#include "kernels/vulkan/matvec.inc"
    ;
constexpr uint32_t kPackedMatmul[] =
#include "kernels/vulkan/packed_matmul.inc"
    ;
constexpr uint32_t kPackedMatvec[] =
#include "kernels/vulkan/packed_matvec.inc"
    ;
constexpr uint32_t kPermute[] =
#include "kernels/vulkan/permute.inc"
    ;
constexpr uint32_t kPrepareInput[] =
#include "kernels/vulkan/prepare_input.inc"
    ;
constexpr uint32_t kPreviousRow[] =
#include "kernels/vulkan/previous_row.inc"
    ;
constexpr uint32_t kRopeKvWrite[] =
#include "kernels/vulkan/rope_kv_write.inc"
    ;
constexpr uint32_t kRoute[] =
#include "kernels/vulkan/route.inc"
    ;
constexpr uint32_t kSample[] =
#include "kernels/vulkan/sample.inc"
    ;
constexpr uint32_t kSortChoices[] =
#include "kernels/vulkan/sort_choices.inc"
    ;

constexpr std::span<const uint32_t> kCode[] = {
    kAttention,    kCombine,      kDeltaPrepare, kDeltaRecur,      kElementwise,
    kEmbed,        kF16Matrices,  kFold,         kGather,          kIntegerMatrices,
    kLoraExpand,   kLoraShrink,   kMatmul,       kMatrixAttention, kMatvec,
    kPackedMatmul, kPackedMatvec, kPermute,      kPrepareInput,    kPreviousRow,
    kRopeKvWrite,  kRoute,        kSample,       kSortChoices};
static_assert(std::size(kCode) == kShaderCount);

}  // namespace

std::span<const uint32_t> CodeOf(Shader shader) { return kCode[static_cast<int>(shader)]; }

}  // namespace reprise::vulkan
