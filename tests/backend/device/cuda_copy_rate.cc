// Prints the card's rate for a large copy within its own memory, counting reads and writes. That is
// the bandwidth with which decoding speed is compared.
#include <cuda_runtime.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>

namespace {

void Require(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "copy_rate: %s\n", cudaGetErrorString(error));
  std::exit(EXIT_FAILURE);
}

}  // namespace

int main() {
  constexpr size_t kBytes = size_t{2} << 30;
  constexpr int kRuns = 10;
  void* from = nullptr;
  void* to = nullptr;
  Require(cudaMalloc(&from, kBytes));
  Require(cudaMalloc(&to, kBytes));
  Require(cudaMemset(from, 0x5a, kBytes));
  double best = 0;
  for (int run = 0; run < kRuns; ++run) {
    Require(cudaDeviceSynchronize());
    const auto start = std::chrono::steady_clock::now();
    Require(cudaMemcpy(to, from, kBytes, cudaMemcpyDeviceToDevice));
    Require(cudaDeviceSynchronize());
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    best = std::max(best, 2e-9 * kBytes / seconds.count());
  }
  std::printf("copy rate: %.0f GB/s\n", best);
}
