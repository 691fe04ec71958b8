#version 450
// Attention in FP32, for cards without cooperative matrices. The task's queries are handled in
// groups of four ("quads"), which share each key and value that is loaded. Every four columns of a
// quad need a thread, so a task has up to 16 queries with heads of 128, and up to 4 with heads of
// 512.
#include "kernels/vulkan/common.glsl"
#include "kernels/vulkan/attention_task.glsl"

layout(binding = 4) readonly buffer Pieces { uvec4 pieces[]; };

layout(constant_id = 0) const uint kHeadCapacity = kMinHeadCapacity;

const uint kQueries = kAttentionQueries * kMinHeadCapacity / kHeadCapacity;
const uint kQuads = kQueries / 4;
const uint kMaximumParts = 8;
const int kStagedPositions = 32 * int(kMinHeadCapacity) / int(kHeadCapacity);

shared vec4 queries[kQueries][kHeadCapacity / 4];
shared vec4 scores[kQuads][kChunkLength];  // Exponentiate overwrites the scores with weights.
shared vec4 maxima[kQuads][kMaximumParts];
shared uint value_offsets[kChunkLength];
shared float value_scales[kFp8Cache ? kChunkLength : 1];
shared uvec2 staged_values[kStagedPositions * kHeadCapacity / 4];

uint quads;  // The same in every thread.

void LoadQueries() {
  const uint vectors = args.head_size / 4;
  for (uint i = Thread(); i < 4 * quads * vectors; i += kChunkLength) {
    queries[i / vectors][i % vectors] = LoadQuery(i / vectors, i % vectors);
  }
}

// The 8 numbers of a piece.
vec4[2] LoadKey(uint piece, float scale) {
  if (kFp8Cache) {
    const uvec2 codes = fp8_pieces[piece];
    return vec4[2](scale * UnpackE4m3(codes.x), scale * UnpackE4m3(codes.y));
  }
  const uvec4 bits = pieces[piece];
  return vec4[2](UnpackF16(bits.xy), UnpackF16(bits.zw));
}

vec4 DotWithKey(uint quad, uint key, float scale) {
  vec4 dots = vec4(0);
  for (uint first = 0; first < args.head_size / 8; first += 4) {
    [[unroll]] for (uint i = 0; i < 4; ++i) {
      const uint piece = first + i;
      const vec4 numbers[2] = LoadKey(KeyPiece(key, piece), scale);
      [[unroll]] for (uint q = 0; q < 4; ++q) {
        dots[q] = Accumulate(dots[q], queries[4 * quad + q][2 * piece], numbers[0]);
        dots[q] = Accumulate(dots[q], queries[4 * quad + q][2 * piece + 1], numbers[1]);
      }
    }
  }
  return dots;
}

// Each thread scores one position of the chunk against every query.
void Score(int chunk) {
  const int position = chunk * kChunkLength + int(Thread());
  const int nearest = clamp(position, oldest, newest);
  const KvOffsets offsets = OffsetsOf(nearest);
  const vec2 scales = ScalesAt(offsets);
  value_offsets[Thread()] = offsets.value;
  if (kFp8Cache) value_scales[Thread()] = scales.y;
  for (uint quad = 0; quad < quads; ++quad) {
    precise vec4 scaled = vec4(0);
    if (position == nearest) {
      scaled = DotWithKey(quad, offsets.key, scales.x) * (args.scale * kLog2OfE);
    }
    [[unroll]] for (uint q = 0; q < 4; ++q) {
      const int own = PositionOf(4 * quad + q);
      if (position > own || position < OldestSeenFrom(own)) scaled[q] = kMasked;
    }
    scores[quad][Thread()] = scaled;
  }
}

void FindMaxima() {
  const uint quad = Thread() / kMaximumParts, part = Thread() % kMaximumParts;
  if (quad >= quads) return;
  vec4 maximum = vec4(kEmpty.maximum);
  [[dont_unroll]] for (uint i = part; i < kChunkLength; i += kMaximumParts) {
    maximum = max(maximum, scores[quad][i]);
  }
  maxima[quad][part] = maximum;
}

vec4 MaximumOf(uint quad) {
  vec4 maximum = maxima[quad][0];
  [[unroll]] for (uint i = 1; i < kMaximumParts; ++i) maximum = max(maximum, maxima[quad][i]);
  return maximum;
}

void Exponentiate() {
  for (uint quad = 0; quad < quads; ++quad) {
    const vec4 maximum = MaximumOf(quad);
    vec4 weights = scores[quad][Thread()];
    [[unroll]] for (uint q = 0; q < 4; ++q) weights[q] = WeightOf(weights[q], maximum[q]);
    scores[quad][Thread()] = weights;
  }
}

// Loads the values of kStagedPositions positions, which count from the chunk's first. Every thread
// loads, because with few queries the threads that add would keep too few bytes in flight.
void StageValues(int first) {
  const uint vector = Thread() % (kHeadCapacity / 4);
  if (vector >= args.head_size / 4) return;
  [[unroll]] for (uint done = 0; done < staged_values.length(); done += kChunkLength) {
    const uint position = first + (done + Thread()) / (kHeadCapacity / 4);
    staged_values[done + Thread()] = LoadValueBits(value_offsets[position] + vector);
  }
}

// Adds the chunk's weighted values to `totals`. Every thread must call it, and those with a quad
// take four of its columns. Positions that no query sees would only add zeros, so most are skipped.
void FoldValues(int chunk, uint quad, uint vector, inout Partial totals[4]) {
  const int first = max(oldest - chunk * kChunkLength, 0) / kStagedPositions * kStagedPositions;
  const int last = min(newest - chunk * kChunkLength, kChunkLength - 1);
  precise vec4 sums = vec4(0);
  precise vec4 columns[4] = {vec4(0), vec4(0), vec4(0), vec4(0)};
  for (int staged = first; staged <= last; staged += kStagedPositions) {
    StageValues(staged);
    barrier();
    if (quad < quads) {
      [[unroll]] for (int i = 0; i < kStagedPositions; ++i) {
        const vec4 value = WidenValue(staged_values[i * kHeadCapacity / 4 + vector],
                                      kFp8Cache ? value_scales[staged + i] : 1);
        const vec4 weights = scores[quad][staged + i];
        sums += weights;
        [[unroll]] for (uint q = 0; q < 4; ++q) {
          columns[q] = fma(vec4(weights[q]), value, columns[q]);
        }
      }
    }
    barrier();
  }
  if (quad >= quads) return;
  const vec4 maximum = MaximumOf(quad);
  [[unroll]] for (uint q = 0; q < 4; ++q) {
    totals[q] = Fold(totals[q], Partial(maximum[q], sums[q], columns[q]));
  }
}

void main() {
  if (!StartTask()) return;
  quads = CeilDiv(task.queries, 4);
  LoadQueries();

  const uint quad = Thread() / (args.head_size / 4), vector = Thread() % (args.head_size / 4);
  Partial totals[4] = {kEmpty, kEmpty, kEmpty, kEmpty};
  for (int chunk = task.first_chunk; chunk < task.end_chunk; ++chunk) {
    barrier();
    Score(chunk);
    barrier();
    FindMaxima();
    barrier();
    Exponentiate();
    FoldValues(chunk, quad, vector, totals);
    if (quad < quads && EndsPartial(chunk)) {
      [[unroll]] for (uint q = 0; q < 4; ++q) {
        Store(chunk, 4 * quad + q, vector, totals[q]);
        totals[q] = kEmpty;
      }
    }
  }
}
