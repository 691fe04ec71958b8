// The layout of the KV pool. Each page holds, for each head, its keys and then its values.
// Keys are stored in pieces of 8 numbers, with pieces 0 and 1 of all 16 positions first. Those 512
// bytes are one cooperative matrix, or adjacent loads for threads that each take a position. Values
// are stored position after position, because attention divides them by columns.
//
// In an FP8 cache (see kernels/encodings/kv_cache_type.h), a head's values are followed by a word
// for each position: the key's scale and then the value's, as F16. No word is thus shared by two
// positions or heads, which different workgroups write.
#include "kernels/vulkan/float8.glsl"

layout(constant_id = 1) const bool kFp8Cache = false;

struct KvOffsets {
  uint key;     // In pieces of 8 numbers. See KeyPiece.
  uint value;   // In runs of 4 numbers.
  uint scales;  // In words. Only an FP8 cache has scales.
};

uint KeyPiece(uint key, uint piece) { return key + piece / 2 * 2 * kPageLength + piece % 2; }

// Where the row's page table starts in step_words, for a layer with this window.
uint PageTableOf(StepRow row, int window) {
  return StartOf(window > 0 ? kStepWindowPages : kStepPages) + row.first_page;
}

KvOffsets KvOffsetsOf(uint page_table, int position, uint head, uint heads, uint head_size) {
  const uint page = step_words[page_table + position / kPageLength];
  const uint slot = position % kPageLength;
  const uint pieces = kPageLength * head_size / 8;  // Of one head's keys in a page.
  const uint scale_pieces = kFp8Cache ? kPageLength / 2 : 0;
  const uint keys = (page * heads + head) * (2 * pieces + scale_pieces);
  return KvOffsets(keys + 2 * slot, 2 * (keys + pieces) + slot * head_size / 4,
                   2 * (keys + 2 * pieces) + slot);
}
