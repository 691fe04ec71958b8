#include "engine/backend/cuda/library_matmul.h"

#include <array>

#include "engine/base/status.h"

namespace reprise::cuda {
namespace {

constexpr uint64_t kWorkspaceBytes = 32 << 20;
constexpr int kMaxCandidates = 8;

absl::Status CheckLibrary(cublasStatus_t status, std::string_view doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  const absl::StatusCode code = status == CUBLAS_STATUS_NOT_SUPPORTED
                                    ? absl::StatusCode::kUnimplemented
                                    : absl::StatusCode::kInternal;
  return {code, Cat("cuBLASLt failed while ", doing, ": ", cublasLtGetStatusString(status))};
}

using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

// cuBLASLt is column-major, so it sees each of our arrays transposed: out^T = weight * x^T.
absl::StatusOr<Layout> DescribeRows(cudaDataType type, int rows, int width, int stride) {
  cublasLtMatrixLayout_t layout = nullptr;
  RETURN_IF_ERROR(CheckLibrary(cublasLtMatrixLayoutCreate(&layout, type, width, rows, stride),
                               "describing a matrix"));
  return Layout(layout);
}

struct Problem {
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation;
  Layout weight, x, out;
};

absl::StatusOr<Problem> Describe(const LibraryShape& shape) {
  Problem problem;
  cublasLtMatmulDesc_t operation = nullptr;
  RETURN_IF_ERROR(CheckLibrary(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F),
                               "describing a matmul"));
  problem.operation.reset(operation);
  const cublasOperation_t transpose = CUBLAS_OP_T;
  RETURN_IF_ERROR(
      CheckLibrary(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA,
                                                  &transpose, sizeof transpose),
                   "describing a matmul"));
  const cudaDataType type = shape.type == Encoding::kBf16 ? CUDA_R_16BF : CUDA_R_16F;
  ASSIGN_OR_RETURN(problem.weight,
                   DescribeRows(type, shape.columns, shape.depth, shape.input_stride));
  ASSIGN_OR_RETURN(problem.x, DescribeRows(type, shape.rows, shape.depth, shape.input_stride));
  ASSIGN_OR_RETURN(problem.out,
                   DescribeRows(CUDA_R_32F, shape.rows, shape.columns, shape.out_stride));
  return problem;
}

}  // namespace

absl::Status LibraryMatmul::EnsureInitialized() {
  if (handle_ != nullptr) return absl::OkStatus();
  cublasLtHandle_t handle = nullptr;
  RETURN_IF_ERROR(CheckLibrary(cublasLtCreate(&handle), "starting"));
  handle_.reset(handle);
  ASSIGN_OR_RETURN(workspace_, AllocateDevice(kWorkspaceBytes));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<LibraryMatmul::Algorithm>> LibraryMatmul::Algorithms(
    const LibraryShape& shape) {
  RETURN_IF_ERROR(EnsureInitialized());
  ASSIGN_OR_RETURN(const Problem problem, Describe(shape));
  cublasLtMatmulPreference_t preference = nullptr;
  RETURN_IF_ERROR(CheckLibrary(cublasLtMatmulPreferenceCreate(&preference), "making a preference"));
  const Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> owner(preference);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    return CheckLibrary(
        cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof value),
        "setting a preference");
  };
  RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceBytes));
  // An algorithm that splits a sum along the depth cannot give our kernels' bits.
  RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                         static_cast<uint32_t>(fast_matmul_ ? CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE
                                                            : CUBLASLT_REDUCTION_SCHEME_NONE)));

  std::array<cublasLtMatmulHeuristicResult_t, kMaxCandidates> results = {};
  int count = 0;
  absl::Status status = CheckLibrary(
      cublasLtMatmulAlgoGetHeuristic(handle_.get(), problem.operation.get(), problem.weight.get(),
                                     problem.x.get(), problem.out.get(), problem.out.get(),
                                     preference, kMaxCandidates, results.data(), &count),
      "listing algorithms");
  if (!status.ok() && !absl::IsUnimplemented(status)) return status;
  std::vector<Algorithm> algorithms;
  for (int i = 0; i < count; ++i) {
    if (results[i].state == CUBLAS_STATUS_SUCCESS) algorithms.push_back(results[i].algo);
  }
  return algorithms;
}

absl::Status LibraryMatmul::Multiply(const Algorithm& algorithm, const LibraryShape& shape,
                                     const void* weight, const void* x, float* out,
                                     bool accumulate) const {
  ASSIGN_OR_RETURN(const Problem problem, Describe(shape));
  const float one = 1;
  const float out_factor = accumulate ? 1 : 0;
  return CheckLibrary(
      cublasLtMatmul(handle_.get(), problem.operation.get(), &one, weight, problem.weight.get(), x,
                     problem.x.get(), &out_factor, out, problem.out.get(), out, problem.out.get(),
                     &algorithm, workspace_.get(), kWorkspaceBytes, stream_),
      "multiplying");
}

absl::Status LibraryMatmul::ReserveDecodedWeights(int64_t bytes) {
  if (bytes <= decoded_bytes_) return absl::OkStatus();
  ASSIGN_OR_RETURN(decoded_weights_, AllocateDevice(bytes));
  decoded_bytes_ = bytes;
  return absl::OkStatus();
}

}  // namespace reprise::cuda
