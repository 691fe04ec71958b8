// The stand-in for cuBLASLt. It knows one problem: D = A^T * B, or D plus that, from 16-bit values
// to FP32.
#include <cublasLt.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "kernels/arithmetic.h"
#include "kernels/encodings/float16.h"
#include "tests/backend/cuda/emulation/machine.h"

struct cublasLtContext {};
struct cublasLtMatmulPreferenceOpaque_t {};
struct cublasLtMatmulDescOpaque_t {
  int32_t transpose_a = CUBLAS_OP_N;
};
// Column-major.
struct cublasLtMatrixLayoutOpaque_t {
  cudaDataType type;
  int64_t rows;
  int64_t columns;
  int64_t stride;  // From a column to the next.

  bool operator==(const cublasLtMatrixLayoutOpaque_t&) const = default;
};

namespace reprise::emulation {
namespace {

using Layout = cublasLtMatrixLayoutOpaque_t;

// The alignment that cuBLASLt's heuristic assumes of each matrix by default, and that a workspace
// needs.
constexpr uintptr_t kAlignment = 256;

template <typename Body>
cublasStatus_t Call(Body body) {
  return WithMachine([&](Machine& machine) -> cublasStatus_t {
    return machine.PendingError() == cudaSuccess ? body(machine) : CUBLAS_STATUS_EXECUTION_FAILED;
  });
}

template <typename Handle, typename... Fields>
cublasStatus_t Create(Handle** handle, Fields... fields) {
  return Call([&](Machine& machine) {
    *handle = machine.Create<Handle>(fields...);
    return CUBLAS_STATUS_SUCCESS;
  });
}

template <typename Handle>
cublasStatus_t Release(Handle* handle) {
  WithMachine([&](Machine& machine) { machine.Destroy(handle); });
  return CUBLAS_STATUS_SUCCESS;
}

bool IsSupportedProblem(const cublasLtMatmulDescOpaque_t& operation, const Layout& a,
                        const Layout& b, const Layout& c, const Layout& d) {
  return operation.transpose_a == CUBLAS_OP_T && a.type != CUDA_R_32F && b.type == a.type &&
         d.type == CUDA_R_32F && c == d && a.rows == b.rows && d.rows == a.columns &&
         d.columns == b.columns;
}

bool IsOnDevice(const Machine& machine, const void* start, size_t bytes) {
  return reinterpret_cast<uintptr_t>(start) % kAlignment == 0 &&
         machine.device_memory.Find(start, bytes) != nullptr;
}

bool IsOnDevice(const Machine& machine, const void* start, const Layout& layout) {
  const int64_t values = (layout.columns - 1) * layout.stride + layout.rows;
  return IsOnDevice(machine, start, values * (layout.type == CUDA_R_32F ? 4 : 2));
}

struct Matrix {
  const void* values;
  Layout layout;

  float At(int64_t row, int64_t column) const {
    if (row >= layout.rows || column >= layout.columns) return 0;
    const uint16_t bits = static_cast<const uint16_t*>(values)[column * layout.stride + row];
    return layout.type == CUDA_R_16BF ? Bf16ToFloat(bits) : F16ToFloat(bits);
  }
};

constexpr int kPanel = 8;  // Columns of A that are multiplied at once.

// Adds the terms from `first` to `end` as a chain of mma instructions would, and then to `out`.
[[gnu::target_clones("avx2", "default")]] void AddChain(const float* panel, const float* column,
                                                        int64_t first, int64_t end,
                                                        float (&out)[kPanel]) {
  using Floats = float __attribute__((vector_size(kPanel * sizeof(float))));
  Floats sums = {};
  for (int64_t step = first; step < end; step += kMmaDepth) {
    Floats total = {};
#pragma GCC unroll 16
    for (int k = 0; k < kMmaDepth; ++k) {
      Floats terms;
      std::memcpy(&terms, panel + (step + k) * kPanel, sizeof terms);
      total += terms * column[step + k];
    }
    sums += total;
  }
  for (int i = 0; i < kPanel; ++i) out[i] += sums[i];
}

void Multiply(const Matrix& a, const Matrix& b, bool split, bool accumulate, float* d,
              const Layout& d_layout) {
  const int64_t depth = RoundUp(a.layout.rows, kMmaDepth);
  const int64_t cut = split ? RoundUp(depth / 2, kMmaDepth) : depth;
  std::vector<float> columns(d_layout.columns * depth);
  for (int64_t n = 0; n < d_layout.columns; ++n) {
    for (int64_t k = 0; k < depth; ++k) columns[n * depth + k] = b.At(k, n);
  }
  std::vector<float> panel(depth * kPanel);
  for (int64_t m = 0; m < d_layout.rows; m += kPanel) {
    for (int64_t i = 0; i < depth * kPanel; ++i) panel[i] = a.At(i / kPanel, m + i % kPanel);
    for (int64_t n = 0; n < d_layout.columns; ++n) {
      float sums[kPanel] = {};
      AddChain(panel.data(), &columns[n * depth], 0, cut, sums);
      if (split) AddChain(panel.data(), &columns[n * depth], cut, depth, sums);
      float* out = d + n * d_layout.stride + m;
      for (int i = 0; i < std::min<int64_t>(kPanel, d_layout.rows - m); ++i) {
        out[i] = accumulate ? out[i] + sums[i] : sums[i];
      }
    }
  }
}

}  // namespace
}  // namespace reprise::emulation

namespace emulation = reprise::emulation;
using emulation::Algorithm;
using emulation::Machine;

const char* cublasLtGetStatusString(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_SUCCESS:
      return "no error";
    case CUBLAS_STATUS_INVALID_VALUE:
      return "invalid argument";
    case CUBLAS_STATUS_NOT_SUPPORTED:
      return "not supported";
    case CUBLAS_STATUS_EXECUTION_FAILED:
      break;
  }
  return "injected failure, or an earlier fault";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return emulation::Create(handle); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return emulation::Release(handle); }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t stride) {
  if (stride < static_cast<int64_t>(rows)) return CUBLAS_STATUS_INVALID_VALUE;
  return emulation::Create(layout, type, static_cast<int64_t>(rows), static_cast<int64_t>(columns),
                           stride);
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return emulation::Release(layout);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation, cublasComputeType_t,
                                        cudaDataType scale) {
  return scale == CUDA_R_32F ? emulation::Create(operation) : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t, const void* value,
                                              size_t bytes) {
  return emulation::Call([&](Machine&) {
    if (bytes != sizeof operation->transpose_a) return CUBLAS_STATUS_INVALID_VALUE;
    std::memcpy(&operation->transpose_a, value, bytes);
    return CUBLAS_STATUS_SUCCESS;
  });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return emulation::Release(operation);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return emulation::Create(preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void*, size_t bytes) {
  return emulation::Call([&](Machine&) {
    const size_t expected =
        attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES ? sizeof(uint64_t) : sizeof(uint32_t);
    return bytes == expected ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
  });
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return emulation::Release(preference);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int* count) {
  return emulation::Call([&](Machine& machine) {
    if (!emulation::IsSupportedProblem(*operation, *a, *b, *c, *d)) {
      return CUBLAS_STATUS_INVALID_VALUE;
    }
    const std::vector<Algorithm>& algorithms = machine.device.algorithms;
    *count = std::min<int>(wanted, std::ssize(algorithms));
    for (int i = 0; i < *count; ++i) {
      results[i] = {{{static_cast<uint64_t>(algorithms[i])}}, CUBLAS_STATUS_SUCCESS};
    }
    return *count == 0 ? CUBLAS_STATUS_NOT_SUPPORTED : CUBLAS_STATUS_SUCCESS;
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  return emulation::Call([&](Machine& machine) {
    const bool accumulate = *static_cast<const float*>(beta) == 1 && c == d;
    if (!emulation::IsSupportedProblem(*operation, *a_layout, *b_layout, *c_layout, *d_layout) ||
        *static_cast<const float*>(alpha) != 1 ||
        (*static_cast<const float*>(beta) != 0 && !accumulate) ||
        !emulation::IsOnDevice(machine, a, *a_layout) ||
        !emulation::IsOnDevice(machine, b, *b_layout) ||
        !emulation::IsOnDevice(machine, d, *d_layout) ||
        !emulation::IsOnDevice(machine, workspace, workspace_bytes)) {
      return CUBLAS_STATUS_INVALID_VALUE;
    }
    const auto kind = static_cast<Algorithm>(algorithm->data[0]);
    if (kind == Algorithm::kUnsupported) return CUBLAS_STATUS_NOT_SUPPORTED;
    const bool split = kind == Algorithm::kSplitDepth ||
                       (kind == Algorithm::kSplitDepthBelow8Rows && d_layout->columns < 8);
    const auto multiply = [&machine, split, accumulate, d, left = emulation::Matrix{a, *a_layout},
                           right = emulation::Matrix{b, *b_layout}, layout = *d_layout] {
      ++machine.counts.library_matmuls;
      machine.microseconds += machine.device.library_microseconds;
      emulation::Multiply(left, right, split, accumulate, static_cast<float*>(d), layout);
    };
    if (machine.Enqueue(stream, multiply) != cudaSuccess) return CUBLAS_STATUS_EXECUTION_FAILED;
    stream->ends_with_library_call = true;
    return CUBLAS_STATUS_SUCCESS;
  });
}
