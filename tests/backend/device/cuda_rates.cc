// cuda_rates [SIDE]: prints the card's two limits, to which gpu-check scales its targets:
//   - the copy rate, of 32 * SIDE * SIDE bytes within the card's memory, counting reads and writes;
//   - the matrix rate, of cuBLASLt's product of two square BF16 matrices, with FP32 sums.
// SIDE is 8,192 by default.
#include <cublasLt.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/numbers.h"
#include "engine/backend/gpu/device_choice.h"
#include "kernels/encodings/float16.h"
#include "tests/backend/device/wanted_device.h"

namespace reprise {
namespace {

[[noreturn]] void Fail(std::string_view message) {
  std::cerr << "cuda_rates: " << message << '\n';
  std::exit(EXIT_FAILURE);
}

void Require(cudaError_t error) {
  if (error != cudaSuccess) Fail(cudaGetErrorString(error));
}

void Require(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) Fail(cublasLtGetStatusString(status));
}

void UseWantedCard() {
  int count = 0;
  Require(cudaGetDeviceCount(&count));
  std::vector<std::string> names;
  for (int card = 0; card < count; ++card) {
    cudaDeviceProp properties;
    Require(cudaGetDeviceProperties(&properties, card));
    names.emplace_back(properties.name);
  }
  const absl::StatusOr<int> card =
      ChooseDevice(names, WantedDevice().empty() ? "0" : WantedDevice());
  if (!card.ok()) Fail(card.status().ToString());
  Require(cudaSetDevice(*card));
}

// The memory is freed when the program ends.
void* Allocate(size_t bytes) {
  void* memory = nullptr;
  Require(cudaMalloc(&memory, bytes));
  return memory;
}

// The time of one `enqueue`, in the fastest of several bursts.
double BestSeconds(cudaStream_t stream, const std::function<void()>& enqueue) {
  constexpr int kBursts = 4;
  constexpr int kRunsInBurst = 10;
  auto best = std::chrono::duration<double>::max();
  for (int burst = 0; burst < kBursts; ++burst) {
    Require(cudaStreamSynchronize(stream));
    const auto start = std::chrono::steady_clock::now();
    for (int run = 0; run < kRunsInBurst; ++run) enqueue();
    Require(cudaStreamSynchronize(stream));
    best = std::min<std::chrono::duration<double>>(best, std::chrono::steady_clock::now() - start);
  }
  return best.count() / kRunsInBurst;
}

double CopiedBytesPerSecond(cudaStream_t stream, size_t bytes) {
  void* from = Allocate(bytes);
  void* to = Allocate(bytes);
  Require(cudaMemsetAsync(from, 0x5a, bytes, stream));
  return 2.0 * bytes / BestSeconds(stream, [&] {
           Require(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream));
         });
}

// The values are random, because a card multiplies zeros with less power, and so at a higher clock.
void* RandomMatrix(cudaStream_t stream, size_t values, std::mt19937& random) {
  constexpr size_t kPeriod = 1'000'003;
  std::normal_distribution<float> normal;
  std::vector<uint16_t> bits(values);
  for (size_t i = 0; i < values; ++i) {
    bits[i] = i < kPeriod ? FloatToBf16(normal(random)) : bits[i - kPeriod];
  }
  const size_t bytes = values * sizeof(uint16_t);
  void* matrix = Allocate(bytes);
  Require(cudaMemcpyAsync(matrix, bits.data(), bytes, cudaMemcpyHostToDevice, stream));
  Require(cudaStreamSynchronize(stream));
  return matrix;
}

// With the fastest of the algorithms that cuBLASLt ranks first.
double OperationsPerSecond(cudaStream_t stream, size_t side) {
  constexpr uint64_t kWorkspaceBytes = 32 << 20;
  constexpr int kAlgorithms = 4;
  std::mt19937 random(1);
  const void* a = RandomMatrix(stream, side * side, random);
  const void* b = RandomMatrix(stream, side * side, random);
  void* product = Allocate(side * side * sizeof(float));
  void* workspace = Allocate(kWorkspaceBytes);

  cublasLtHandle_t library = nullptr;
  Require(cublasLtCreate(&library));
  cublasLtMatmulDesc_t operation = nullptr;
  Require(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  const cublasOperation_t transpose = CUBLAS_OP_T;
  Require(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, &transpose,
                                         sizeof transpose));
  cublasLtMatrixLayout_t in = nullptr;
  cublasLtMatrixLayout_t out = nullptr;
  Require(cublasLtMatrixLayoutCreate(&in, CUDA_R_16BF, side, side, side));
  Require(cublasLtMatrixLayoutCreate(&out, CUDA_R_32F, side, side, side));
  cublasLtMatmulPreference_t preference = nullptr;
  Require(cublasLtMatmulPreferenceCreate(&preference));
  Require(cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                               &kWorkspaceBytes, sizeof kWorkspaceBytes));
  std::vector<cublasLtMatmulHeuristicResult_t> offers(kAlgorithms);
  int count = 0;
  Require(cublasLtMatmulAlgoGetHeuristic(library, operation, in, in, out, out, preference,
                                         kAlgorithms, offers.data(), &count));
  if (count == 0) Fail("cuBLASLt offers no algorithm");
  offers.resize(count);

  const float one = 1;
  const float zero = 0;
  double best = 0;
  for (const cublasLtMatmulHeuristicResult_t& offer : offers) {
    const double seconds = BestSeconds(stream, [&] {
      Require(cublasLtMatmul(library, operation, &one, a, in, b, in, &zero, product, out, product,
                             out, &offer.algo, workspace, kWorkspaceBytes, stream));
    });
    best = std::max(best, 2.0 * side * side * side / seconds);
  }
  return best;
}

void PrintRates(size_t side) {
  UseWantedCard();
  cudaStream_t stream = nullptr;
  Require(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  std::cout << "copy rate: " << CopiedBytesPerSecond(stream, 32 * side * side) / 1e9 << " GB/s\n";
  std::cout << "matrix rate: " << OperationsPerSecond(stream, side) / 1e12 << " TFLOP/s\n";
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) {
  int side = 8192;
  if (argc > 2 || (argc == 2 && !(absl::SimpleAtoi(argv[1], &side) && side > 0))) {
    reprise::Fail("usage: cuda_rates [SIDE]");
  }
  reprise::PrintRates(side);
}
