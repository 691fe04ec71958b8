#include "engine/backend/cpu/cpu_backend.h"

#include <sys/auxv.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "engine/backend/cpu/cpu_executable.h"
#include "engine/backend/cpu/mapped_buffer.h"
#include "engine/backend/cpu/matrices.h"
#include "engine/base/available_memory.h"
#include "engine/base/status.h"

namespace reprise {
namespace cpu {
namespace {

using BufferOr = absl::StatusOr<std::unique_ptr<Buffer>>;

struct Path {
  std::string_view name;
  const Kernels* kernels;
};

// A path needs every feature that kernels/cpu/CMakeLists.txt enables for it. The
// exception is PREFETCHW, which every processor with AVX2 accepts.
std::vector<Path> SupportedPaths() {
  std::vector<Path> paths;
#ifdef __x86_64__
  __builtin_cpu_init();  // Static initialisers may get here before the runtime has done this.
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                        __builtin_cpu_supports("f16c");
  if (has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512vnni")) {
    paths.push_back({"avx512", &avx512::kKernels});
  }
  if (has_avx2) paths.push_back({"avx2", &avx2::kKernels});
#elif defined(__aarch64__)
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) {
    if ((getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0) paths.push_back({"i8mm", &i8mm::kKernels});
    paths.push_back({"dotprod", &dotprod::kKernels});
  }
#endif
  paths.push_back({"portable", &portable::kKernels});
  return paths;
}

absl::StatusOr<Path> FindPath(std::string_view name) {
  const std::vector<Path> paths = SupportedPaths();
  const auto found = std::ranges::find(paths, name, &Path::name);
  if (found != paths.end()) return *found;
  return InvalidArgument("this processor cannot run \"", name, "\"; choose one of ",
                         absl::StrJoin(CpuPaths(), ", "));
}

BackendInfo Describe(const Path& path, const BackendOptions& options, const ThreadPool& pool) {
  const auto bits = [&](Encoding encoding) {
    return path.kernels->matmul({encoding}).activation_bits;
  };
  constexpr int kF16Bits = 11;
  return {.name = "cpu",
          .device = Cat(pool.threads(), pool.threads() == 1 ? " thread" : " threads",
                        pool.nodes() > 1 ? Cat(" on ", pool.nodes(), " NUMA nodes") : "", ", ",
                        path.name),
          .numerics = Cat("cpu ", path.name),
          .fusions = {.linear = !options.eager, .rope_kv_write = !options.eager},
          .rounding = {.with_f32 = bits(Encoding::kF32),
                       .with_f16 = bits(Encoding::kF16),
                       .with_bf16 = bits(Encoding::kBf16),
                       .with_fp8 = bits(Encoding::kFp8),
                       .with_quantized = bits(Encoding::kQ8_0),
                       .integer_run = kRunValues,
                       .attention = kF16Bits,
                       .kv_cache_type = options.kv_cache_type},
          .default_step_rows = 256,
          .default_step_sequences = 64};
}

class CpuBackend : public Backend {
 public:
  CpuBackend(const Path& path, const BackendOptions& options, std::unique_ptr<ThreadPool> pool)
      : kernels_(*path.kernels), info_(Describe(path, options, *pool)), pool_(std::move(pool)) {}

  const BackendInfo& info() const override { return info_; }

  absl::StatusOr<int64_t> FreeBytes() const override {
    // For memory other than buffers: the tokenizer, requests, stacks and page tables.
    constexpr int64_t kReserve = int64_t{128} << 20;
    ASSIGN_OR_RETURN(const int64_t available, AvailableMemory());
    return std::max<int64_t>(available - kReserve, 0);
  }

  BufferOr Allocate(int64_t bytes) override { return MappedBuffer::Create({.bytes = bytes}); }

  BufferOr AllocateKvPool(Shape heads, int pages) override {
    const KvLayout layout = {heads.rows, heads.width, info_.rounding.kv_cache_type};
    return MappedBuffer::Create({.kind = Buffer::Kind::kKvPool,
                                 .bytes = pages * layout.page_bytes(),
                                 .shape = heads,
                                 .pages = pages});
  }

  BufferOr UploadMatrix(const WeightSource& source) override {
    return matrices_.Load(source, LayoutFor(kernels_, source.encoding, source.shape), *pool_);
  }

  absl::Status Write(const Binding& to, std::span<const std::byte> bytes) override {
    std::ranges::copy(bytes, CpuBuffer::At(to));
    return absl::OkStatus();
  }

  absl::Status Read(const Binding& from, std::span<std::byte> bytes) override {
    std::copy_n(CpuBuffer::At(from), bytes.size(), bytes.begin());
    return absl::OkStatus();
  }

  int64_t WorkspaceBytes(const Graph& graph, const StepLimits& limits) const override {
    return cpu::WorkspaceBytes({graph, limits, pool_->threads()});
  }

  absl::StatusOr<std::unique_ptr<Executable>> Compile(const Program& program) override {
    return std::make_unique<CpuExecutable>(program, kernels_, info_.rounding.kv_cache_type, *pool_);
  }

 private:
  const Kernels& kernels_;
  const BackendInfo info_;
  std::unique_ptr<ThreadPool> pool_;
  MatrixLoader matrices_;
};

}  // namespace
}  // namespace cpu

std::vector<std::string> CpuPaths() {
  std::vector<std::string> names;
  for (const cpu::Path& path : cpu::SupportedPaths()) names.emplace_back(path.name);
  return names;
}

absl::StatusOr<std::unique_ptr<Backend>> CreateCpuBackend(const BackendOptions& options) {
  return CreateCpuBackend(options, cpu::SupportedPaths().front().name);
}

absl::StatusOr<std::unique_ptr<Backend>> CreateCpuBackend(const BackendOptions& options,
                                                          std::string_view path) {
  ASSIGN_OR_RETURN(const cpu::Path found, cpu::FindPath(path));
  return CreateCpuBackend(options, found.name, *found.kernels);
}

absl::StatusOr<std::unique_ptr<Backend>> CreateCpuBackend(const BackendOptions& options,
                                                          std::string_view path,
                                                          std::unique_ptr<cpu::ThreadPool> pool) {
  ASSIGN_OR_RETURN(const cpu::Path found, cpu::FindPath(path));
  return std::make_unique<cpu::CpuBackend>(found, options, std::move(pool));
}

absl::StatusOr<std::unique_ptr<Backend>> CreateCpuBackend(const BackendOptions& options,
                                                          std::string_view path,
                                                          const cpu::Kernels& kernels) {
  ASSIGN_OR_RETURN(
      std::unique_ptr<cpu::ThreadPool> pool,
      cpu::ThreadPool::Create(options.threads,
                              cpu::NodesToSpreadOver(options.threads, AffinityOfThisThread())));
  return std::make_unique<cpu::CpuBackend>(cpu::Path{path, &kernels}, options, std::move(pool));
}

}  // namespace reprise
