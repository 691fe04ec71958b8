#version 450
// Paged attention, for prompt rows and generated rows alike. A workgroup does one AttentionTask
// (see kernels/device_step.h) for one KV head. The task's queries are handled in groups of four
// ("quads"), which share each key and value that is loaded. Every four columns of a quad need a
// thread, so a task has up to 16 queries with heads of 128, and up to 4 with heads of 512.
//
// Each chunk of positions is reduced to a Partial from a fresh state, and Fold joins the chunks
// from left to right. A task that has all of its sequence's chunks folds them in registers. When a
// sequence is split among tasks, the first task stores the fold of its chunks, the others store
// each chunk, and fold.comp joins those partials. Both ways do the same arithmetic, so they give
// the same bits.
//
// An FP8 cache changes only LoadKey and LoadValue, whose products are exact.
#include "kernels/vulkan/common.glsl"
#include "kernels/vulkan/kv_layout.glsl"
#include "kernels/vulkan/softmax.glsl"

layout(local_size_x = kChunkLength) in;
layout(binding = 2) buffer Partials { vec4 partials[]; };
layout(binding = 3) readonly buffer Query { vec4 query[]; };
layout(binding = 4) readonly buffer Keys { uvec4 keys[]; };
layout(binding = 4) readonly buffer Values { uvec2 values[]; };
layout(binding = 4) readonly buffer Fp8Keys { uvec2 fp8_keys[]; };
layout(binding = 4) readonly buffer Fp8Words { uint fp8_words[]; };  // Values and scales.

layout(constant_id = 0) const uint kHeadCapacity = kMinHeadCapacity;

const uint kQueries = kAttentionQueries * kMinHeadCapacity / kHeadCapacity;
const uint kQuads = kQueries / 4;
const uint kMaximumParts = 8;
const int kWhole = -1;
const float kMasked = 2 * kEmpty.maximum;

shared vec4 queries[kQueries][kHeadCapacity / 4];
shared vec4 scores[kQuads][kChunkLength];  // Exponentiate overwrites the scores with weights.
shared vec4 maxima[kQuads][kMaximumParts];
shared uint value_offsets[kChunkLength];
shared float value_scales[kFp8Cache ? kChunkLength : 1];

struct AttentionTask {
  int first_row, first_query, queries, first_chunk, end_chunk, base_chunk;
  int first_partial, partials_per_row;
};

// These variables have the same values in every thread.
AttentionTask task;
uint kv_head;
uint quads;
StepRow first_row;
uint page_table;
// The range of positions that any query sees. Outside it, the cache may hold NaN.
int oldest, newest;

AttentionTask TaskAt(uint index) {
  const uint at = StartOf(OwnSection(kStepTasks)) + index * kTaskWords;
  return AttentionTask(step_words[at], step_words[at + 1], step_words[at + 2], step_words[at + 3],
                       step_words[at + 4], step_words[at + 5], step_words[at + 6],
                       step_words[at + 7]);
}

// A quad that runs past the task's last query repeats that query, and those results are dropped.
uint QueryNumber(uint index) { return task.first_query + min(index, task.queries - 1); }
uint RowOf(uint index) { return QueryNumber(index) / args.group; }
uint HeadOf(uint index) { return kv_head * args.group + QueryNumber(index) % args.group; }
int PositionOf(uint index) { return first_row.position + int(RowOf(index)); }
int OldestSeenFrom(int own) { return args.window > 0 ? max(own + 1 - args.window, 0) : 0; }

void LoadQueries() {
  const uint vectors = args.head_size / 4;
  for (uint i = Thread(); i < 4 * quads * vectors; i += kChunkLength) {
    const uint index = i / vectors;
    const uint head = (task.first_row + RowOf(index)) * args.kv_heads * args.group + HeadOf(index);
    queries[index][i % vectors] = query[head * vectors + i % vectors];
  }
}

// The 8 numbers of a piece.
vec4[2] LoadKey(uint piece, float scale) {
  if (kFp8Cache) {
    const uvec2 codes = fp8_keys[piece];
    return vec4[2](scale * UnpackE4m3(codes.x), scale * UnpackE4m3(codes.y));
  }
  const uvec4 bits = keys[piece];
  return vec4[2](UnpackF16(bits.xy), UnpackF16(bits.zw));
}

// Four columns of the value at a position, which counts from the chunk's first.
vec4 LoadValue(int position, uint vector) {
  const uint at = value_offsets[position] + vector;
  if (kFp8Cache) return value_scales[position] * UnpackE4m3(fp8_words[at]);
  return UnpackF16(values[at]);
}

vec4 DotWithKey(uint quad, uint key, float scale) {
  vec4 dots = vec4(0);
  for (uint first = 0; first < args.head_size / 8; first += 4) {
    [[unroll]] for (uint i = 0; i < 4; ++i) {
      const uint piece = first + i;
      const vec4 numbers[2] = LoadKey(key + piece * kPageLength, scale);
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
  const KvOffsets offsets =
      KvOffsetsOf(page_table, nearest, kv_head, args.kv_heads, args.head_size);
  value_offsets[Thread()] = offsets.value;
  vec2 scales = vec2(1);
  if (kFp8Cache) {
    scales = unpackHalf2x16(fp8_words[offsets.scales]);
    value_scales[Thread()] = scales.y;
  }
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

// Adds the chunk's weighted values to `totals`. A thread takes four columns of one quad. Pages that
// no query sees are skipped, since they would only add zeros.
void FoldValues(int chunk, uint quad, uint vector, inout Partial totals[4]) {
  const int first = max(oldest - chunk * kChunkLength, 0) / kPageLength * kPageLength;
  const int last = min(newest - chunk * kChunkLength, kChunkLength - 1);
  precise vec4 sums = vec4(0);
  precise vec4 columns[4] = {vec4(0), vec4(0), vec4(0), vec4(0)};
  for (int page = first; page <= last; page += kPageLength) {
    [[unroll]] for (int i = 0; i < kPageLength; ++i) {
      const vec4 value = LoadValue(page + i, vector);
      const vec4 weights = scores[quad][page + i];
      sums += weights;
      [[unroll]] for (uint q = 0; q < 4; ++q) columns[q] = fma(vec4(weights[q]), value, columns[q]);
    }
  }
  const vec4 maximum = MaximumOf(quad);
  [[unroll]] for (uint q = 0; q < 4; ++q) {
    totals[q] = Fold(totals[q], Partial(maximum[q], sums[q], columns[q]));
  }
}

void Store(int chunk, uint index, uint vector, Partial total) {
  if (index >= task.queries) return;
  if (task.first_partial == kWhole) {
    StoreResult(task.first_row + RowOf(index), HeadOf(index), vector, total);
    return;
  }
  const uint at = PartialAt(
      task.first_partial + RowOf(index) * task.partials_per_row + chunk - task.base_chunk,
      HeadOf(index));
  partials[at + vector] = total.columns;
  if (vector == 0) partials[at + args.head_size / 4] = vec4(total.maximum, total.sum, 0, 0);
}

void main() {
  if (Workgroup() / args.kv_heads >= CountOf(OwnSection(kStepTasks))) return;
  task = TaskAt(Workgroup() / args.kv_heads);
  kv_head = Workgroup() % args.kv_heads;
  quads = CeilDiv(task.queries, 4);
  first_row = RowAt(task.first_row);
  page_table = PageTableOf(first_row, args.window);
  oldest = OldestSeenFrom(PositionOf(0));
  newest = PositionOf(task.queries - 1);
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
    barrier();
    if (quad < quads) {
      FoldValues(chunk, quad, vector, totals);
      if (task.first_chunk != task.base_chunk || chunk + 1 == task.end_chunk) {
        [[unroll]] for (uint q = 0; q < 4; ++q) {
          Store(chunk, 4 * quad + q, vector, totals[q]);
          totals[q] = kEmpty;
        }
      }
    }
  }
}
