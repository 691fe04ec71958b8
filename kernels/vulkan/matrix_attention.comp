#version 450
// Attention on cooperative matrices, with queries and probabilities rounded to F16. For each chunk:
// 1. The subgroups share out the positions, and multiply all 16 queries by their keys.
// 2. Eight threads for each query turn its scores into probabilities.
// 3. The subgroups share out the columns, and multiply the probabilities by the values.
// 4. Each query's threads fold the result into their totals.
// So each key and value is loaded once, and every thread loads, however few queries there are.
//
// Step 3 gives a query only the pages that it sees whole. The positions that it sees on its first
// and last pages are added in step 4, in FP32. A probability of 0 would not do for the others:
// their values may be NaN, and nothing promises that a matrix instruction adds a product with 0
// exactly.
#include "kernels/vulkan/common.glsl"
#include "kernels/vulkan/fragments.glsl"
#include "kernels/vulkan/attention_task.glsl"
#include "kernels/vulkan/reduce.glsl"

layout(constant_id = 0) const uint kHeadSize = 128;
// How many pages, or positions, of values are loaded without a loop between them. Keys take fewer
// registers, so twice as many of their fragments are.
layout(constant_id = 2) const int kLoadsAtOnce = 4;
const uint kKeyColumnsAtOnce = 2 * kLoadsAtOnce * kFragmentDepth;

const uint kQueryFragments = kAttentionQueries / kFragmentRows;
const uint kQueryThreads = kChunkLength / kAttentionQueries;
const int kChunkPages = kChunkLength / kPageLength;
// Steps 3 and 4 take a head in bands of as many columns as a chunk has positions.
const uint kBandVectors = kChunkLength / 4, kThreadVectors = kBandVectors / kQueryThreads;
const uint kBands = (kHeadSize + kChunkLength - 1) / kChunkLength;
// Probabilities are scaled up, so that small ones stay normal F16 numbers.
const float kProbabilityScale = 1 << kF16TopExponent;

// Each has a row for each query, padded so that neighbouring rows fall in other banks.
const uint kQueryStride = kHeadSize / 4 + 2, kProbabilityStride = kBandVectors + 2;
const uint kFloatStride = kBandVectors + 1;
shared uvec2 queries[kAttentionQueries * kQueryStride];
shared uvec2 probabilities[kAttentionQueries * kProbabilityStride];
shared vec4 floats[kAttentionQueries * kFloatStride];  // The scores, and later a band's products.
// For each query, the first page that it sees whole. Then, for each, the end of those pages.
shared float whole_pages[2 * kAttentionQueries];
// From an FP8 cache, each subgroup widens one fragment at a time into this memory.
const uint kFragmentPieces = kFragmentDepth * kFragmentColumns / 8;
shared uvec4 widened[kFp8Cache ? kSubgroups * kFragmentPieces : 1];

// The pages that a query at this position sees whole, as a first and an end.
ivec2 WholePagesFrom(int position) {
  const int first = (OldestSeenFrom(position) + kPageLength - 1) / kPageLength;
  return ivec2(first, max(first, (position + 1) / kPageLength));
}

void LoadQueries() {
  for (uint i = Thread(); i < kAttentionQueries * kHeadSize / 4; i += kChunkLength) {
    const uint index = i / (kHeadSize / 4), vector = i % (kHeadSize / 4);
    queries[index * kQueryStride + vector] = PackF16(LoadQuery(index, vector));
  }
  if (Thread() < kAttentionQueries) {
    const ivec2 pages = WholePagesFrom(PositionOf(Thread()));
    whole_pages[Thread()] = pages.x;
    whole_pages[kAttentionQueries + Thread()] = pages.y;
  }
}

// Loads a fragment of keys or of values. It starts at piece `first` of the cache, and its positions
// are `stride` pieces apart. `scales` is the word with the first position's scales.
RightFragment LoadFromCache(bool is_value, uint first, uint stride, uint scales) {
  RightFragment fragment;
  if (!kFp8Cache) {
    if (is_value) {
      coopMatLoad(fragment, half_pieces, 2 * first, 2 * stride, kRowMajor);
    } else {
      coopMatLoad(fragment, half_pieces, 2 * first, 2 * stride, kColumnMajor);
    }
    return fragment;
  }
  const uint line_pieces = (is_value ? kFragmentColumns : kFragmentDepth) / 8;
  const uint own = gl_SubgroupID * kFragmentPieces;
  [[unroll]] for (uint done = 0; done < kFragmentPieces; done += kLanes) {
    const uint i = done + gl_SubgroupInvocationID;
    if (i >= kFragmentPieces) continue;
    const uvec2 codes = fp8_pieces[first + i / line_pieces * stride + i % line_pieces];
    const float scale = unpackHalf2x16(fp8_words[scales + i / line_pieces])[is_value ? 1 : 0];
    widened[own + i] =
        uvec4(PackExactF16(scale * UnpackE4m3(codes.x)), PackExactF16(scale * UnpackE4m3(codes.y)));
  }
  subgroupBarrier();
  if (is_value) {
    coopMatLoad(fragment, widened, own, line_pieces, kRowMajor);
  } else {
    coopMatLoad(fragment, widened, own, line_pieces, kColumnMajor);
  }
  subgroupBarrier();
  return fragment;
}

void StoreFloats(Sums sums[kQueryFragments], uint column) {
  [[unroll]] for (uint q = 0; q < kQueryFragments; ++q) {
    coopMatStore(sums[q], floats, q * kFragmentRows * kFloatStride + column / 4, kFloatStride,
                 kRowMajor);
  }
}

// Adds the products of every query with a fragment of keys, from a column of the head on.
void AddScores(KvOffsets offsets, uint column, inout Sums scores[kQueryFragments]) {
  const RightFragment keys =
      LoadFromCache(false, KeyPiece(offsets.key, column / 8), 2, offsets.scales);
  [[unroll]] for (uint q = 0; q < kQueryFragments; ++q) {
    LeftFragment some;
    coopMatLoad(some, queries, q * kFragmentRows * kQueryStride + column / 4, kQueryStride,
                kRowMajor);
    scores[q] = coopMatMulAdd(some, keys, scores[q]);
  }
}

// Steps 1 and 3 go in rounds, in which each subgroup makes one fragment. A subgroup with none left
// repeats another's, because lavapipe takes a subgroup's barrier for one of the whole workgroup.
const int kRoundColumns = int(kSubgroups * kFragmentColumns);

// Step 1. A position that holds NaN, or that is skipped here, spoils only its own masked score.
void Score(int chunk) {
  for (int round = 0; round < kChunkLength; round += kRoundColumns) {
    const int start = chunk * kChunkLength + round;
    if (start > newest || start + kRoundColumns <= oldest) continue;
    const int own = int(gl_SubgroupID * kFragmentColumns);
    const KvOffsets offsets =
        OffsetsOf(clamp(start + own, oldest, newest) & -int(kFragmentColumns));
    Sums scores[kQueryFragments];
    [[unroll]] for (uint q = 0; q < kQueryFragments; ++q) scores[q] = Zeros(float);
    [[dont_unroll]] for (uint done = 0; done < kHeadSize; done += kKeyColumnsAtOnce) {
      [[unroll]] for (uint next = 0; next < kKeyColumnsAtOnce; next += kFragmentDepth) {
        if (kHeadSize % kKeyColumnsAtOnce != 0 && done + next >= kHeadSize) break;
        AddScores(offsets, done + next, scores);
      }
    }
    StoreFloats(scores, round + own);
  }
}

// In steps 2 and 4, a thread has one query, and kThreadVectors vectors of its row.
uint OwnQuery() { return Thread() / kQueryThreads; }
uint OwnVector(uint i) { return i * kQueryThreads + Thread() % kQueryThreads; }

// Step 2. Returns the query's maximum, and the sum of its rounded probabilities.
vec2 Exponentiate(int chunk) {
  const int own = PositionOf(OwnQuery());
  const uint reach = own - OldestSeenFrom(own);
  precise vec4 scores[kThreadVectors];
  float maximum = kEmpty.maximum;
  [[unroll]] for (uint i = 0; i < kThreadVectors; ++i) {
    scores[i] = floats[OwnQuery() * kFloatStride + OwnVector(i)] * (args.scale * kLog2OfE);
    // A later position's age wraps around, and so is out of reach too.
    const uvec4 ages = own - (chunk * kChunkLength + 4 * OwnVector(i) + uvec4(0, 1, 2, 3));
    scores[i] = mix(scores[i], vec4(kMasked), greaterThan(ages, uvec4(reach)));
    [[unroll]] for (uint j = 0; j < 4; ++j) maximum = max(maximum, scores[i][j]);
  }
  maximum = ReduceNeighbours(true, maximum, kQueryThreads);
  float sum = 0;
  [[unroll]] for (uint i = 0; i < kThreadVectors; ++i) {
    vec4 weights;
    [[unroll]] for (uint j = 0; j < 4; ++j) weights[j] = WeightOf(scores[i][j], maximum);
    // Any NaN becomes one that survives the rounding.
    const uvec4 bits = min(floatBitsToUint(weights * kProbabilityScale), 0x7fc00000u);
    const vec4 rounded = RoundToF16Precision(uintBitsToFloat(bits));
    sum = Accumulate(sum, rounded, vec4(1 / kProbabilityScale));
    probabilities[OwnQuery() * kProbabilityStride + OwnVector(i)] = PackExactF16(rounded);
  }
  return vec2(maximum, ReduceNeighbours(false, sum, kQueryThreads));
}

// Adds one page's weighted values for every query. `page` counts from the chunk's first.
void AddPage(int chunk, int page, uint column, inout Sums sums[kQueryFragments]) {
  const KvOffsets offsets = OffsetsOf(chunk * kChunkLength + page * kPageLength);
  [[unroll]] for (uint slot = 0; slot < kPageLength; slot += kFragmentDepth) {
    const RightFragment some_values =
        LoadFromCache(true, offsets.value / 2 + (slot * kHeadSize + column) / 8, kHeadSize / 8,
                      offsets.scales + slot);
    [[unroll]] for (uint q = 0; q < kQueryFragments; ++q) {
      LeftFragment weights;
      coopMatLoad(weights, probabilities,
                  q * kFragmentRows * kProbabilityStride + (page * kPageLength + slot) / 4,
                  kProbabilityStride, kRowMajor);
      sums[q] = coopMatMulAdd(weights, some_values, sums[q]);
    }
  }
}

// As AddPage, but keeps the result only for the queries that see the page whole.
void AddPageWhereWhole(int chunk, int page, uint column, inout Sums sums[kQueryFragments]) {
  Sums added[kQueryFragments];
  [[unroll]] for (uint q = 0; q < kQueryFragments; ++q) added[q] = sums[q];
  AddPage(chunk, page, column, added);
  const float number = chunk * kChunkPages + page;
  [[unroll]] for (uint q = 0; q < kQueryFragments; ++q) {
    Sums firsts;
    Sums ends;
    coopMatLoad(firsts, whole_pages, q * kFragmentRows, 0, kColumnMajor);
    coopMatLoad(ends, whole_pages, kAttentionQueries + q * kFragmentRows, 0, kColumnMajor);
    [[unroll]] for (uint i = 0; i < firsts.length(); ++i) {
      if (number >= firsts[i] && number < ends[i]) sums[q][i] = added[q][i];
    }
  }
}

// Step 3.
void WeighValues(int chunk, uint band) {
  // The whole pages of the first and last queries, counted from the chunk's first.
  const ivec2 earliest = WholePagesFrom(PositionOf(0)) - chunk * kChunkPages;
  const ivec2 latest = WholePagesFrom(newest) - chunk * kChunkPages;
  const int end = min((newest + 1) / kPageLength - chunk * kChunkPages, kChunkPages);
  const uint band_columns = min(kChunkLength, kHeadSize - band * kChunkLength);
  for (uint round = 0; round < band_columns; round += kRoundColumns) {
    const uint first = round + gl_SubgroupID * kFragmentColumns;
    const uint column = min(band * kChunkLength + first, kHeadSize - kFragmentColumns);
    Sums sums[kQueryFragments];
    [[unroll]] for (uint q = 0; q < kQueryFragments; ++q) sums[q] = Zeros(float);
    if (latest.x <= 0 && earliest.y >= kChunkPages) {
      [[dont_unroll]] for (int done = 0; done < kChunkPages; done += kLoadsAtOnce) {
        [[unroll]] for (int i = 0; i < kLoadsAtOnce; ++i) AddPage(chunk, done + i, column, sums);
      }
    } else {
      [[dont_unroll]] for (int page = max(earliest.x, 0); page < end; ++page) {
        AddPageWhereWhole(chunk, page, column, sums);
      }
    }
    StoreFloats(sums, first);
  }
}

// Adds the weighted values of this thread's query from `first` up to `end`, within the chunk. They
// are all on one page.
void AddPositions(int chunk, uint band, int first, int end, inout vec4 columns[kThreadVectors]) {
  first = max(first, chunk * kChunkLength);
  end = min(end, (chunk + 1) * kChunkLength);
  for (; first < end; first += kLoadsAtOnce) {
    [[unroll]] for (int next = 0; next < kLoadsAtOnce; ++next) {
      const int position = min(first + next, end - 1);
      const uint in_chunk = position % kChunkLength;
      const uvec2 four = probabilities[OwnQuery() * kProbabilityStride + in_chunk / 4];
      const float weight = mix(0, UnpackF16(four)[in_chunk % 4], first + next < end);
      const KvOffsets offsets = OffsetsOf(position);
      const float scale = ScalesAt(offsets).y;
      [[unroll]] for (uint i = 0; i < kThreadVectors; ++i) {
        const uint vector = min(band * kBandVectors + OwnVector(i), kHeadSize / 4 - 1);
        const vec4 value = WidenValue(LoadValueBits(offsets.value + vector), scale);
        precise vec4 sum = fma(vec4(weight), value, columns[i]);
        columns[i] = sum;
      }
    }
  }
}

// The thread's totals: the maximum and sum, and its columns of each band.
vec2 total_softmax;
vec4 total_columns[kBands * kThreadVectors];

// Registers cannot be indexed by the band, so each band takes the first columns, and then moves
// them to the back.
void MoveFirstColumnsToBack() {
  vec4 first[kThreadVectors];
  [[unroll]] for (uint i = 0; i < kThreadVectors; ++i) first[i] = total_columns[i];
  const uint kOthers = (kBands - 1) * kThreadVectors;
  [[unroll]] for (uint i = 0; i < kOthers; ++i) {
    total_columns[i] = total_columns[kThreadVectors + i];
  }
  [[unroll]] for (uint i = 0; i < kThreadVectors; ++i) total_columns[kOthers + i] = first[i];
}

// Step 4.
void FoldBand(int chunk, uint band, vec2 softmax) {
  if (OwnQuery() >= task.queries) return;
  vec4 columns[kThreadVectors];
  [[unroll]] for (uint i = 0; i < kThreadVectors; ++i) {
    columns[i] = floats[OwnQuery() * kFloatStride + OwnVector(i)];
  }
  const int own = PositionOf(OwnQuery());
  const ivec2 whole = WholePagesFrom(own) * kPageLength;
  [[dont_unroll]] for (uint side = 0; side < 2; ++side) {
    AddPositions(chunk, band, side == 0 ? OldestSeenFrom(own) : whole.y,
                 side == 0 ? min(whole.x, own + 1) : own + 1, columns);
  }
  Partial total;
  [[unroll]] for (uint i = 0; i < kThreadVectors; ++i) {
    precise vec4 unscaled = columns[i] * (1 / kProbabilityScale);
    total = Fold(Partial(total_softmax.x, total_softmax.y, total_columns[i]),
                 Partial(softmax.x, softmax.y, unscaled));
    if (EndsPartial(chunk)) {
      const uint vector = band * kBandVectors + OwnVector(i);
      if (vector < kHeadSize / 4) Store(chunk, OwnQuery(), vector, total);
      total = kEmpty;
    }
    total_columns[i] = total.columns;
  }
  MoveFirstColumnsToBack();
  if (band + 1 == kBands) total_softmax = vec2(total.maximum, total.sum);
}

void main() {
  if (!StartTask()) return;
  LoadQueries();
  total_softmax = vec2(kEmpty.maximum, kEmpty.sum);
  [[unroll]] for (uint i = 0; i < total_columns.length(); ++i) total_columns[i] = kEmpty.columns;
  barrier();
  for (int chunk = task.first_chunk; chunk < task.end_chunk; ++chunk) {
    Score(chunk);
    barrier();
    const vec2 softmax = Exponentiate(chunk);
    barrier();
    [[dont_unroll]] for (uint band = 0; band < kBands; ++band) {
      WeighValues(chunk, band);
      barrier();
      FoldBand(chunk, band, softmax);
      barrier();
    }
  }
}
