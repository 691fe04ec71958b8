// Where a pool has one head of one position, in F16. Each page has, for each head, its keys and
// then its values. Keys are in pieces of 8 numbers, piece 0 of all 16 positions first, because
// attention gives a thread a position. Values are position after position, because there it gives a
// thread a few columns.

struct KvPlace {
  uint key;    // In pieces of 16 bytes. The key's next piece is kPageLength further on.
  uint value;  // In pairs of words.
};

KvPlace PlaceOf(StepRow row, int position, uint head, uint heads, uint head_size) {
  const uint page = step_words[row.page_table + position / kPageLength];
  const uint slot = position % kPageLength;
  const uint pieces = kPageLength * head_size / 8;  // Of one head's keys in a page.
  const uint keys = (page * heads + head) * 2 * pieces;
  return KvPlace(keys + slot, 2 * (keys + pieces) + slot * head_size / 4);
}
