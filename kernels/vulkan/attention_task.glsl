// What attention.comp and matrix_attention.comp share. Both do paged attention, for prompt rows and
// generated rows alike. A workgroup does one AttentionTask (see kernels/device_step.h) for one KV
// head.
//
// Each chunk of positions is reduced to a Partial from a fresh state, and Fold joins the chunks
// from left to right. A task that has all of its sequence's chunks folds them in registers. When a
// sequence is split among tasks, the first task stores the fold of its chunks, the others store
// each chunk, and fold.comp joins those partials. Both ways do the same arithmetic, so they give
// the same bits.
#include "kernels/vulkan/float16.glsl"
#include "kernels/vulkan/kv_layout.glsl"
#include "kernels/vulkan/softmax.glsl"

layout(local_size_x = kChunkLength) in;
layout(binding = 2) buffer Partials { vec4 partials[]; };
layout(binding = 3) readonly buffer Query { vec4 query[]; };
layout(binding = 4) readonly buffer HalfPieces { uvec2 half_pieces[]; };
layout(binding = 4) readonly buffer Fp8Pieces { uvec2 fp8_pieces[]; };
layout(binding = 4) readonly buffer Fp8Words { uint fp8_words[]; };  // Values and scales.

const int kWhole = -1;
const float kMasked = 2 * kEmpty.maximum;

struct AttentionTask {
  int first_row, first_query, queries, first_chunk, end_chunk, base_chunk;
  int first_partial, partials_per_row;
};

// These variables have the same values in every thread.
AttentionTask task;
uint kv_head;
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

// An index past the task's last query repeats that query, and those results are dropped.
uint QueryNumber(uint index) { return task.first_query + min(index, task.queries - 1); }
uint RowOf(uint index) { return QueryNumber(index) / args.group; }
uint HeadOf(uint index) { return kv_head * args.group + QueryNumber(index) % args.group; }
int PositionOf(uint index) { return first_row.position + int(RowOf(index)); }
int OldestSeenFrom(int own) {
  return max(args.window > 0 ? own + 1 - args.window : 0, args.first_position);
}

// Sets the variables above. Returns false if this workgroup has no task.
bool StartTask() {
  if (Workgroup() / args.kv_heads >= CountOf(OwnSection(kStepTasks))) return false;
  task = TaskAt(Workgroup() / args.kv_heads);
  kv_head = Workgroup() % args.kv_heads;
  first_row = RowAt(task.first_row);
  page_table = PageTableOf(first_row, args.window);
  oldest = OldestSeenFrom(PositionOf(0));
  newest = PositionOf(task.queries - 1);
  return true;
}

vec4 LoadQuery(uint index, uint vector) {
  const uint head = (task.first_row + RowOf(index)) * args.kv_heads * args.group + HeadOf(index);
  return query[head * (args.head_size / 4) + vector];
}

KvOffsets OffsetsOf(int position) {
  return KvOffsetsOf(page_table, position, kv_head, args.kv_heads, args.head_size);
}

// Those of the key and of the value.
vec2 ScalesAt(KvOffsets offsets) {
  return kFp8Cache ? unpackHalf2x16(fp8_words[offsets.scales]) : vec2(1);
}

// Four columns of a value, as the cache holds them.
uvec2 LoadValueBits(uint at) { return kFp8Cache ? uvec2(fp8_words[at], 0) : half_pieces[at]; }

// An FP8 number's product with its scale is exact.
vec4 WidenValue(uvec2 bits, float scale) {
  return kFp8Cache ? scale * UnpackE4m3(bits.x) : UnpackF16(bits);
}

// Whether the totals are stored after this chunk, and then start afresh.
bool EndsPartial(int chunk) {
  return task.first_chunk != task.base_chunk || chunk + 1 == task.end_chunk;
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
