// The constants and push-constant structs that the shaders and the host share. This file is valid
// as both C++ and GLSL.
#ifdef __cplusplus
#pragma once

#include <cstdint>

namespace reprise::vulkan {

using uint = uint32_t;
#endif

// The values of Encoding.
const uint kF32 = 0, kF16 = 1, kBf16 = 2, kQ8_0 = 3, kQ4_0 = 4, kQ4_1 = 5, kQ5_0 = 6, kQ5_1 = 7,
           kQ4_K = 8, kQ5_K = 9, kQ6_K = 10, kMxfp4 = 11, kQ2_K = 12, kQ3_K = 13, kIq4_Nl = 14,
           kIq4_Xs = 15, kNvfp4 = 16, kFp8 = 17, kFp8Block = 18, kInt4G32 = 19, kInt4G64 = 20,
           kInt4G128 = 21;

// The values of block::Iq4Code, as the signed bytes of four words.
const uint kIq4Codes0To3 = 0xbfad9881, kIq4Codes4To7 = 0xf6eaddcf, kIq4Codes8To11 = 0x26190d01,
           kIq4Codes12To15 = 0x71594535;

// The sections of a DeviceStep, by number.
const uint kStepRows = 0, kStepOutputs = 1, kStepPages = 2, kStepWindowPages = 3, kStepSeen = 4,
           kStepBiases = 5, kStepMasks = 6, kStepRecurrentSpans = 7, kStepRunRows = 8;
// Those of the first attention geometry. Each further geometry's are kGeometrySections later.
const uint kStepTasks = 9, kStepFolds = 10, kGeometrySections = 2;

// The sizes of a DeviceStep's records, in 32-bit words.
const uint kRowWords = 4, kOutputWords = 18, kTaskWords = 8, kFoldWords = 3, kSeenWords = 2,
           kBiasWords = 2, kSampleWords = 42, kRecurrentSpanWords = 9;

const int kPageLength = 16;    // Positions in a KV page.
const int kChunkLength = 128;  // Positions in a chunk of attention.

// A DeltaNet's head size, and the earlier rows that its convolution reads.
const uint kDeltaSize = 128, kDeltaTail = 3;

// A matrix is stored in panels of this many rows. A row is cut into pieces of 16 bytes, and a panel
// holds piece 0 of each of its rows, then piece 1 of each, and so on. Threads that take one row
// each therefore read adjacent memory.
const uint kPanelRows = 16, kPieceBytes = 16;
// A unit is the part of a row that a decoder gives at a time.
const uint kUnitValues = 32;

// A quantised block is split into a body of whole pieces and a tail of the few remaining bytes. A
// panel stores all its bodies and then all its tails, so that every load is aligned. A row's tails
// are cut into half pieces, which pads them less and keeps a panel a multiple of 128 bytes. If a
// row has a scale of its own, that scale is the first word of its tails. In BF16 and block FP8,
// that word is the power of 2 by which the row is divided to fit F16 (see kF16TopExponent).
struct RowLayout {
  uint panel_pieces;  // The size of a whole panel.
  uint body_pieces;   // The size of one row's bodies.
};

// How a matmul multiplies. That follows from the weights' encoding and the card, and never from the
// number of rows. Sums are FP32 in each.
const uint kF32Arithmetic = 0;      // Weights are decoded to FP32.
const uint kF16Arithmetic = 1;      // Both sides are F16, in cooperative matrices.
const uint kIntegerArithmetic = 2;  // Both sides are signed bytes, whose products add up exactly.

// A row of input or of weights is divided by a power of 2 before it becomes F16, so that its
// largest magnitude has this exponent. Nothing then overflows, and values down to 2^-28 of the
// largest keep 11 bits.
const int kF16TopExponent = 14;
const int kMinFactorExponent = -100;  // Of that power of 2.

// The pieces that a unit of a matmul's prepared input takes. input_rounding.glsl has the layouts.
const uint kF32UnitPieces = 8, kF16UnitPieces = 4, kIntegerUnitPieces = 3;

// The shared memory that matrix_matmul.comp takes to stage a unit of one row or column.
const uint kStagedF16Bytes = 80, kStagedIntegerBytes = 48;
const uint kStagedInputFactors = 3, kStagedWeightFactors = 4;  // Floats, with integers.

// Where a matmul's workgroup finds its rows and its expert.
const uint kNoExperts = 0, kSortedChoices = 1, kRoutesOfOneRow = 2;
// What a matmul does with a product after adding its bias, unless it computes both sides of a gate.
// With kGateResult, the product is the gate's `up`, and the result already holds its `gate`.
const uint kStoreProduct = 0, kAddResidual = 1, kGateResult = 2;

const uint kThreads = 256;                        // The default workgroup size.
const uint kEmbedThreads = 64;                    // Each decodes one unit.
const uint kMaxSegments = kThreads / kPanelRows;  // See linear.glsl.
// The shaders for heads are compiled for a capacity, which is a power of 2 in this range.
const uint kMinHeadCapacity = 128, kMaxHeadCapacity = 512;
// The most queries in a task. Without cooperative matrices, that is for the smallest capacity, and
// twice the capacity has half as many.
const uint kAttentionQueries = 16;
const uint kShrinkThreads = 64;
const uint kRouteThreads = 128;
const uint kMaxExperts = 1024;
// A workgroup of delta_prepare.comp takes this many heads, of queries, keys or values.
const uint kPreparedHeads = kThreads / (kDeltaSize / 4);
const uint kPreparedGateFloats = 4;  // What a value head's decay and share take, with padding.
const uint kRecurThreads = 64;
const uint kRecurColumns = 32;  // Of one head's S, for each workgroup of delta_recur.comp.

// A step's choices (see engine/graph/expert_shape.h), sorted by expert and cut into tiles of one
// expert each, are a list of words: the number of tiles, the tiles, and then the choices' numbers.
// A tile is its expert, the word at which its choices start, and how many it has.
const uint kFirstTileWord = 1, kTileWords = 3;

// Push constants, by shader. `section` is the part of the step that says how many rows are live.

struct EmbedArgs {
  uint width;
  uint first_token;  // The range of tokens in this slab of the table.
  uint tokens;
  RowLayout table;
};

struct GatherArgs {
  uint width;
};

struct PrepareInputArgs {
  uint section;
  uint inputs;  // Parts of a row that are prepared separately, such as heads or experts' inputs.
  uint depth;   // The width of one such part.
  float epsilon;
};

// The Gating of kernels/gating.h.
struct GatingArgs {
  float slope;
  float cubic;
  float limit;
  float up_offset;
};

const uint kAddOperation = 0, kGateOperation = 1, kScaleOperation = 2, kScaleByWeightOperation = 3,
           kSoftCapOperation = 4, kSigmoidGateOperation = 5;
struct ElementwiseArgs {
  uint section;
  uint width;
  uint operation;
  float factor;          // A Scale's factor, or a SoftCap's cap.
  uint values_per_gate;  // For a SigmoidGate.
  GatingArgs gating;
};

struct RouteArgs {
  uint experts;
  uint chosen;
  uint summed;  // How many of the best experts the softmax is taken over.
  uint has_scales;
};

struct SortChoicesArgs {
  uint experts;
  uint chosen;
  uint tile_rows;
  uint max_tiles;
};

// As in PermuteShape.
struct PermuteArgs {
  uint section;
  uint chosen;
  uint depth;
  uint choices_per_input;
  uint has_routes;
};

struct CombineArgs {
  uint width;
  uint chosen;
};

struct LinearArgs {
  uint section;
  uint row_tiles;  // Workgroups for each range of the result's columns.
  uint depth;      // The input's width.
  uint segments;   // Parts of each dot product: a power of 2, up to kMaxSegments.
  uint segment_units;
  uint width;         // Of the result.
  uint first_column;  // The range of the weights' rows that this slab has.
  uint columns;
  RowLayout weights;
  uint has_first_bias;
  uint has_second_bias;
  uint epilogue;
  uint choices_per_input;  // For experts.
  float epsilon;           // Of the norm, if the shader prepares its own input.
  GatingArgs gating;
};

struct HeadArgs {
  uint query_heads;  // Either count may be 0.
  uint kv_heads;
  uint head_size;
  uint has_query_norm;
  uint has_key_norm;
  uint has_rope;
  float query_epsilon;
  float key_epsilon;
  int window;
};

struct AttentionArgs {
  uint kv_heads;
  uint group;  // Query heads per KV head.
  uint head_size;
  float scale;
  int window;
  int first_position;
  uint geometry;  // Its index in the step.
  uint has_sinks;
};

struct DeltaNetArgs {
  uint key_heads;
  uint value_heads;
  uint take_turns;
  uint state_floats;
  uint span_workgroups;  // Those of delta_recur.comp for each sequence.
  float epsilon;
};

struct PreviousRowArgs {
  uint width;
  uint state_rows;
  uint has_x;
  uint has_result;
};

struct LoraArgs {
  uint encoding;
  uint width;  // Of the adapters' matrices.
  uint shrunk_width;
};

struct SampleArgs {
  uint width;
  uint vocabulary;
};

#ifdef __cplusplus
}  // namespace reprise::vulkan
#endif
