// Prints, as JSON, the hardware limits that the cpu back end's speed is compared with: the threads'
// total memory bandwidth, and their peak rate of multiply-adds in registers. For x86-64 only.
//
//   cpu_limits_benchmark THREADS
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <memory>

#include "absl/strings/numbers.h"
#include "engine/backend/cpu/cpu_backend.h"
#include "engine/backend/cpu/mapped_buffer.h"
#include "engine/backend/cpu/thread_pool.h"
#include "engine/base/status.h"

namespace reprise {
namespace {

constexpr int64_t kMemoryBytes = int64_t{1} << 30;  // Far above any cache.
constexpr int64_t kRounds = 4'000'000;

// Units of work per second over all threads, in the best of five runs. One call of `work` does
// `amount` units.
template <typename Work>
double BestRate(cpu::ThreadPool& pool, double amount, Work work) {
  double best = 0;
  for (int run = 0; run < 5; ++run) {
    const auto start = std::chrono::steady_clock::now();
    pool.Run(pool.threads(), [&](int64_t share, int /*thread*/) { work(share); });
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, amount * pool.threads() / time.count());
  }
  return best;
}

// Bytes per second, when each thread reads its share of `memory` as `streams` interleaved
// sequential streams, a cache line at a time.
double ReadRate(cpu::ThreadPool& pool, const std::byte* memory, int streams) {
  // An odd number of cache lines, so that the streams do not map to the same cache set.
  const int64_t length = (kMemoryBytes / pool.threads() / streams / 128 * 2 - 21) * 64;
  return BestRate(pool, length * streams, [=](int64_t share) {
    const std::byte* first = memory + share * streams * length;
    for (const std::byte* at = first; at < first + length; at += 64) {
      for (int stream = 0; stream < streams; ++stream) {
        __builtin_prefetch(at + stream * length + 1024);
        asm volatile("" : : "r"(at[stream * length]));
      }
    }
  });
}

// Multiply-adds per second of the assembly `instructions`, which add `products` products to the
// register numbered \sum. Twelve independent sums hide the instructions' latency.
#define REPRISE_PEAK(pool, products, instructions)                                                 \
  BestRate(pool, 12.0 * kRounds * (products), [](int64_t) {                                        \
    int64_t rounds = kRounds;                                                                      \
    asm volatile("vzeroall\n1:\n.irp sum,0,1,2,3,4,5,6,7,8,9,10,11\n" instructions                 \
                 "\n.endr\ndec %0\njnz 1b\nvzeroupper"                                             \
                 : "+r"(rounds)                                                                    \
                 :                                                                                 \
                 : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", \
                   "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");                          \
  })

// Exact multiply-adds per second, by the type of the weights. Integer weights are multiplied by
// 8-bit activations.
struct Peaks {
  double f32, bf16, int8;
  double narrow;  // Integers of fewer than 8 bits.
};

Peaks Avx512Peaks(cpu::ThreadPool& pool) {
  const double quads = REPRISE_PEAK(pool, 64, "vpdpbusd %%zmm14, %%zmm15, %%zmm\\sum");
  return {.f32 = REPRISE_PEAK(pool, 16, "vfmadd231ps %%zmm14, %%zmm15, %%zmm\\sum"),
          .bf16 = REPRISE_PEAK(pool, 32, "vdpbf16ps %%zmm14, %%zmm15, %%zmm\\sum"),
          .int8 = quads,
          .narrow = quads};
}

// With full 8-bit weights the sums of vpmaddubsw would saturate, so int8 uses vpmaddwd, which does
// half as many products.
Peaks Avx2Peaks(cpu::ThreadPool& pool) {
  const double floats = REPRISE_PEAK(pool, 8, "vfmadd231ps %%ymm14, %%ymm15, %%ymm\\sum");
  return {.f32 = floats,
          .bf16 = floats,
          .int8 = REPRISE_PEAK(pool, 16,
                               "vpmaddwd %%ymm14, %%ymm15, %%ymm13\n"
                               "vpaddd %%ymm13, %%ymm\\sum, %%ymm\\sum"),
          .narrow = REPRISE_PEAK(pool, 32,
                                 "vpmaddubsw %%ymm14, %%ymm15, %%ymm13\n"
                                 "vpaddw %%ymm13, %%ymm\\sum, %%ymm\\sum")};
}

absl::Status PrintLimits(int threads) {
  const std::string path = CpuPaths().front();
  if (path == "portable") return absl::UnimplementedError("this processor has no AVX2");
  ASSIGN_OR_RETURN(const auto pool, cpu::ThreadPool::Create(threads));
  ASSIGN_OR_RETURN(const auto buffer, cpu::MappedBuffer::Create({.bytes = kMemoryBytes}));
  std::byte* memory = cpu::CpuBuffer::At({buffer.get()});
  std::memset(memory, 1, kMemoryBytes);
  double bytes = 0;
  for (const int streams : {1, 2, 4, 8}) bytes = std::max(bytes, ReadRate(*pool, memory, streams));
  const Peaks peaks = path == "avx512" ? Avx512Peaks(*pool) : Avx2Peaks(*pool);
  std::printf(
      R"({"path": "%s", "bytes": %.4g, "f32": %.4g, "bf16": %.4g, "int8": %.4g, "narrow": %.4g})"
      "\n",
      path.c_str(), bytes, peaks.f32, peaks.bf16, peaks.int8, peaks.narrow);
  return absl::OkStatus();
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) {
  int threads = 0;
  if (argc != 2 || !absl::SimpleAtoi(argv[1], &threads)) {
    std::fprintf(stderr, "usage: cpu_limits_benchmark THREADS\n");
    return 2;
  }
  const absl::Status status = reprise::PrintLimits(threads);
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
