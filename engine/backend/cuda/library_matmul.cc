#include "engine/backend/cuda/library_matmul.h"

#include <algorithm>
#include <array>

#include "engine/backend/cuda/matmul_probe.h"
#include "engine/backend/cuda/workspace.h"
#include "engine/backend/gpu/buckets.h"
#include "engine/base/status.h"

namespace reprise::cuda {
namespace {

constexpr uint64_t kWorkspaceBytes = 32 << 20;
constexpr int kMaxCandidates = 8;

// Below this a matmul is bound by memory, and our own kernel with its fused epilogue is faster.
constexpr int kMinRows = 128;
// One algorithm serves every bucket. What cuBLASLt likes for this many rows is good at both ends;
// what it likes for more leaves most of the card idle when there are few.
constexpr int kTypicalRows = 512;

absl::Status CheckLibrary(cublasStatus_t status, std::string_view doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  const absl::StatusCode code = status == CUBLAS_STATUS_NOT_SUPPORTED
                                    ? absl::StatusCode::kUnimplemented
                                    : absl::StatusCode::kInternal;
  return {code, Cat("cuBLASLt failed while ", doing, ": ", cublasLtGetStatusString(status))};
}

bool Is16Bit(Encoding encoding) {
  return encoding == Encoding::kF16 || encoding == Encoding::kBf16;
}

using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

// cuBLASLt is column-major, so it sees each of our arrays transposed: out^T = weight * x^T.
absl::StatusOr<Layout> DescribeRows(cudaDataType type, int64_t rows, int64_t width) {
  cublasLtMatrixLayout_t layout = nullptr;
  RETURN_IF_ERROR(CheckLibrary(cublasLtMatrixLayoutCreate(&layout, type, width, rows, width),
                               "describing a matrix"));
  return Layout(layout);
}

struct Problem {
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation;
  Layout weight, x, out;
};

absl::StatusOr<Problem> Describe(const Binding& weight, int rows) {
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
  const cudaDataType type = weight.encoding() == Encoding::kBf16 ? CUDA_R_16BF : CUDA_R_16F;
  const auto [columns, depth] = weight.buffer->description().shape;
  ASSIGN_OR_RETURN(problem.weight, DescribeRows(type, columns, depth));
  ASSIGN_OR_RETURN(problem.x, DescribeRows(type, rows, depth));
  ASSIGN_OR_RETURN(problem.out, DescribeRows(CUDA_R_32F, rows, columns));
  return problem;
}

}  // namespace

absl::StatusOr<LibraryMatmul> LibraryMatmul::Create(const Queue& queue, const Program& program,
                                                    bool any_bits) {
  LibraryMatmul library;
  library.queue_ = queue;
  for (const auto& [shape, use] : UsesIn(program)) {
    ASSIGN_OR_RETURN(const std::optional<Pin> pin, library.Choose(program, use, any_bits));
    if (pin) library.pins_.emplace(shape, *pin);
  }
  return library;
}

bool LibraryMatmul::Handles(const Binding& weight, int max_rows) const {
  const auto pin = pins_.find(ShapeOf(weight));
  return pin != pins_.end() && max_rows >= pin->second.min_rows;
}

absl::Status LibraryMatmul::Multiply(const Binding& weight, int max_rows, const void* x,
                                     float* out) const {
  return Run(pins_.at(ShapeOf(weight)).algorithm, weight, max_rows, x, out);
}

LibraryMatmul::WeightShape LibraryMatmul::ShapeOf(const Binding& weight) {
  const Shape shape = weight.buffer->description().shape;
  return {shape.rows, shape.width, weight.encoding()};
}

std::map<LibraryMatmul::WeightShape, LibraryMatmul::Use> LibraryMatmul::UsesIn(
    const Program& program) {
  std::map<WeightShape, Use> uses;
  for (const auto& [index, bindings] : program.replays) {
    const Graph& graph = program.graphs[index];
    for (const Op& op : graph.ops) {
      for (const Op& part : PartsOf(op)) {
        const auto* linear = std::get_if<op::Linear>(&part);
        if (linear == nullptr || !Is16Bit(bindings[linear->weight].encoding())) continue;
        Use& use = uses[ShapeOf(bindings[linear->weight])];
        const Slot& x = graph[linear->x];
        if (use.x == nullptr || program.limits.RowsOf(x) > program.limits.RowsOf(*use.x)) {
          use = {bindings[linear->weight], &x};
        }
      }
    }
  }
  return uses;
}

absl::Status LibraryMatmul::Start() {
  if (handle_ != nullptr) return absl::OkStatus();
  cublasLtHandle_t handle = nullptr;
  RETURN_IF_ERROR(CheckLibrary(cublasLtCreate(&handle), "starting"));
  handle_.reset(handle);
  ASSIGN_OR_RETURN(workspace_, AllocateDevice(kWorkspaceBytes));
  return absl::OkStatus();
}

// Each candidate runs in every bucket here, which also loads its kernel before any capture.
absl::StatusOr<std::optional<LibraryMatmul::Pin>> LibraryMatmul::Choose(const Program& program,
                                                                        const Use& use,
                                                                        bool any_bits) {
  const int min_rows = kMinRows;
  const int max_rows = program.limits.RowsOf(*use.x);
  if (max_rows < min_rows) return std::nullopt;
  std::vector<int> sizes = PaddedSizes(max_rows);
  // A weight of this shape may also meet the output rows, whose widest bucket is their limit.
  if (program.limits.outputs < max_rows) sizes.push_back(program.limits.outputs);
  std::erase_if(sizes, [&](int rows) { return rows < min_rows; });

  RETURN_IF_ERROR(Start());
  const LinearWorkspace workspace = LinearWorkspaceOf(program, *use.x, ShapeOf(use.weight).columns);
  ASSIGN_OR_RETURN(const MatmulProbe probe,
                   MatmulProbe::Create(queue_, use.weight, max_rows, workspace));
  const auto passes = [&](const cublasLtMatmulAlgo_t& algorithm) -> absl::StatusOr<bool> {
    for (const int rows : sizes) {
      absl::StatusOr<bool> equal = probe.Matches(rows, [&](const void* x, float* out) {
        return Run(algorithm, use.weight, rows, x, out);
      });
      if (absl::IsUnimplemented(equal.status())) return false;
      if (!equal.ok() || !(*equal || any_bits)) return equal;
    }
    return true;
  };
  ASSIGN_OR_RETURN(const auto candidates,
                   Candidates(use.weight, std::min(max_rows, kTypicalRows), any_bits));
  for (const cublasLtMatmulAlgo_t& algorithm : candidates) {
    ASSIGN_OR_RETURN(const bool passed, passes(algorithm));
    if (passed) return Pin{algorithm, min_rows};
  }
  return std::nullopt;
}

absl::StatusOr<std::vector<cublasLtMatmulAlgo_t>> LibraryMatmul::Candidates(const Binding& weight,
                                                                            int rows,
                                                                            bool any_bits) const {
  ASSIGN_OR_RETURN(const Problem problem, Describe(weight, rows));
  cublasLtMatmulPreference_t preference = nullptr;
  RETURN_IF_ERROR(CheckLibrary(cublasLtMatmulPreferenceCreate(&preference), "making a preference"));
  const Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> owner(preference);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    return CheckLibrary(
        cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof value),
        "setting a preference");
  };
  RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceBytes));
  // A sum that is split along the depth cannot equal ours.
  RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                         static_cast<uint32_t>(any_bits ? CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE
                                                        : CUBLASLT_REDUCTION_SCHEME_NONE)));

  std::array<cublasLtMatmulHeuristicResult_t, kMaxCandidates> results = {};
  int count = 0;
  absl::Status status = CheckLibrary(
      cublasLtMatmulAlgoGetHeuristic(handle_.get(), problem.operation.get(), problem.weight.get(),
                                     problem.x.get(), problem.out.get(), problem.out.get(),
                                     preference, kMaxCandidates, results.data(), &count),
      "listing algorithms");
  if (!status.ok() && !absl::IsUnimplemented(status)) return status;
  std::vector<cublasLtMatmulAlgo_t> algorithms;
  for (int i = 0; i < count; ++i) {
    if (results[i].state == CUBLAS_STATUS_SUCCESS) algorithms.push_back(results[i].algo);
  }
  return algorithms;
}

absl::Status LibraryMatmul::Run(const cublasLtMatmulAlgo_t& algorithm, const Binding& weight,
                                int rows, const void* x, float* out) const {
  ASSIGN_OR_RETURN(const Problem problem, Describe(weight, rows));
  const float one = 1;
  const float zero = 0;
  return CheckLibrary(cublasLtMatmul(handle_.get(), problem.operation.get(), &one,
                                     AddressOf(weight), problem.weight.get(), x, problem.x.get(),
                                     &zero, out, problem.out.get(), out, problem.out.get(),
                                     &algorithm, workspace_.get(), kWorkspaceBytes, queue_.stream),
                      "multiplying");
}

}  // namespace reprise::cuda
