// The cooperative matrices ("fragments") that a subgroup multiplies in one instruction. Their sizes
// are the card's. How their elements are spread over threads is unknown, so an element is only ever
// combined with the same element of another fragment of its type.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require

#ifdef INTEGERS
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
#define Number int8_t
#else
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#define Number float16_t
#endif

// Matrices bring in Vulkan's memory model. There a barrier must say that it passes on what was
// written to shared memory, unless each access does (see compile_shader.cmake).
#define SHARED_BARRIER(scope)                            \
  controlBarrier(scope, scope, gl_StorageSemanticsShared, \
                 gl_SemanticsAcquireRelease | gl_SemanticsMakeAvailable | gl_SemanticsMakeVisible)
#define barrier() SHARED_BARRIER(gl_ScopeWorkgroup)
#define subgroupBarrier() SHARED_BARRIER(gl_ScopeSubgroup)

layout(constant_id = 13) const uint kFragmentRows = 16;
layout(constant_id = 14) const uint kFragmentColumns = 16;
layout(constant_id = 15) const uint kFragmentDepth = 16;

// Declare one fragment at a time: with older compilers, a second in the same list gets a wrong
// type.
#define LeftFragment coopmat<Number, gl_ScopeSubgroup, kFragmentRows, kFragmentDepth, gl_MatrixUseA>
#define RightFragment \
  coopmat<Number, gl_ScopeSubgroup, kFragmentDepth, kFragmentColumns, gl_MatrixUseB>
#define FragmentOf(Type) \
  coopmat<Type, gl_ScopeSubgroup, kFragmentRows, kFragmentColumns, gl_MatrixUseAccumulator>
#define Sums FragmentOf(float)
// The shaders use no constructor directly, so that the tests can emulate fragments with arrays.
#define Zeros(Type) FragmentOf(Type)(0)
#define ToSums(exact) Sums(exact)

// With a stride of 0, kRowMajor loads a number for each column into all rows, and kColumnMajor a
// number for each row into all columns.
const int kRowMajor = gl_CooperativeMatrixLayoutRowMajor;
const int kColumnMajor = gl_CooperativeMatrixLayoutColumnMajor;
