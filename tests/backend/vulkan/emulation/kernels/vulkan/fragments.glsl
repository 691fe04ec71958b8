// Stands in for kernels/vulkan/fragments.glsl, so that lavapipe can run the matrix shaders with a
// card's sizes. ROWS, COLUMNS and INTEGER_DEPTH give those sizes, and a subgroup must have COLUMNS
// threads. A fragment is an array of floats, and element i of it is thread i % COLUMNS's.
//
// It adds in an order of its own. A pointer or stride that is no multiple of 16 bytes, which a card
// would not take, spoils the result.
const uint kFragmentRows = ROWS, kFragmentColumns = COLUMNS;
#ifdef INTEGERS
const uint kFragmentDepth = INTEGER_DEPTH, kNumberBytes = 1;
#else
const uint kFragmentDepth = 16, kNumberBytes = 2;
#endif
const int kRowMajor = 0, kColumnMajor = 1;

struct LeftFragment {
  float numbers[ROWS * kFragmentDepth / COLUMNS];
};
struct RightFragment {
  float numbers[kFragmentDepth];
};
#define Sums float[ROWS]
#define FragmentOf(Type) Sums
#define Zeros(Type) ZeroSums()
#define ToSums(exact) exact

Sums ZeroSums() {
  Sums sums;
  [[unroll]] for (uint i = 0; i < ROWS; ++i) sums[i] = 0;
  return sums;
}

// A fragment's rows, its columns and the bytes of one of its numbers.
uvec3 ShapeOf(LeftFragment fragment) { return uvec3(ROWS, kFragmentDepth, kNumberBytes); }
uvec3 ShapeOf(RightFragment fragment) { return uvec3(kFragmentDepth, COLUMNS, kNumberBytes); }
uvec3 ShapeOf(Sums fragment) { return uvec3(ROWS, COLUMNS, 4); }

// `bits` has the number in its low bytes.
float NumberOf(uint bits) {
  return kNumberBytes == 1 ? bitfieldExtract(int(bits), 0, 8) : unpackHalf2x16(bits).x;
}
void Set(inout LeftFragment fragment, uint i, uint bits) { fragment.numbers[i] = NumberOf(bits); }
void Set(inout RightFragment fragment, uint i, uint bits) { fragment.numbers[i] = NumberOf(bits); }
void Set(inout Sums fragment, uint i, uint bits) { fragment[i] = uintBitsToFloat(bits); }

// For the types of the arrays that the shaders load from and store to.
uint BytesOf(float element) { return 4; }
uint BytesOf(uvec2 element) { return 8; }
uint BytesOf(uvec4 element) { return 16; }
uint BytesOf(vec4 element) { return 16; }
uint WordOf(float element, uint word) { return floatBitsToUint(element); }
uint WordOf(uvec2 element, uint word) { return element[word]; }
uint WordOf(uvec4 element, uint word) { return element[word]; }
void Put(out uint word, float sum) { word = floatBitsToUint(sum); }
void Put(out float word, float sum) { word = sum; }

// Where this thread's number i lies in an array whose elements have `size` bytes.
struct Place {
  uint element, word, shift;
  bool is_aligned;
};

Place PlaceOf(uvec3 shape, uint i, uint size, uint first, uint stride, int order) {
  const uint index = i * COLUMNS + gl_SubgroupInvocationID;
  const uvec2 cell = uvec2(index / shape.y, index % shape.y);
  const uvec2 line_and_step = order == kRowMajor ? cell : cell.yx;
  const uint byte = (first + line_and_step.x * stride) * size + line_and_step.y * shape.z;
  return Place(byte / size, byte % size / 4, byte % 4 * 8, (first | stride) * size % 16 == 0);
}

#define coopMatLoad(fragment, array, first, stride, order)                                       \
  [[unroll]] for (uint i_ = 0; i_ < ShapeOf(fragment).x * ShapeOf(fragment).y / COLUMNS; ++i_) { \
    const Place at_ = PlaceOf(ShapeOf(fragment), i_, BytesOf(array[0]), first, stride, order);   \
    Set(fragment, i_, at_.is_aligned ? WordOf(array[at_.element], at_.word) >> at_.shift : ~0u); \
  }

#define coopMatStore(fragment, array, first, stride, order)                                    \
  [[unroll]] for (uint i_ = 0; i_ < ROWS; ++i_) {                                              \
    const Place at_ = PlaceOf(ShapeOf(fragment), i_, BytesOf(array[0]), first, stride, order); \
    Put(array[at_.element][at_.word], at_.is_aligned ? fragment[i_] : 1e30);                   \
  }

Sums coopMatMulAdd(LeftFragment left, RightFragment right, Sums sums) {
  [[unroll]] for (uint i = 0; i < ROWS * kFragmentDepth; ++i) {
    const float number = subgroupShuffle(left.numbers[i / COLUMNS], i % COLUMNS);
    precise float sum = sums[i / kFragmentDepth] + number * right.numbers[i % kFragmentDepth];
    sums[i / kFragmentDepth] = sum;
  }
  return sums;
}
