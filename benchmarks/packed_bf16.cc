// Measures what the 12-bit packing of BF16 weights (kernels/cpu/strips.h) gains or costs. It loads
// a BF16 model with and without it, on each of this processor's x86 paths, and times the same steps
// in turn.
//
//   packed_bf16_benchmark MODEL THREADS ROUNDS
#include <algorithm>
#include <cstdio>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

#include "benchmarks/engine_benchmark.h"
#include "benchmarks/step_benchmark.h"
#include "engine/backend/cpu/cpu_backend.h"
#include "engine/models/families.h"
#include "kernels/cpu/kernels.h"

namespace reprise {
namespace {

constexpr int kStreams[] = {1, 2, 4, 5, 6, 7, 8, 12, 16, 24, 32, 64};
constexpr int kMostStreams = std::ranges::max(kStreams);
constexpr int kPosition = 128;  // Of every stream.
constexpr int kStreamPages = CeilDiv(kPosition + 1, kPageTokens);
constexpr int kPromptRows = 256;

struct LoadedModel {
  std::unique_ptr<Backend> backend;
  std::unique_ptr<Model> model;
};

absl::StatusOr<LoadedModel> Load(const RecordedModel& recorded, int threads,
                                 const std::string& path, const cpu::Kernels& kernels) {
  LoadedModel loaded;
  ASSIGN_OR_RETURN(loaded.backend, CreateCpuBackend({.threads = threads}, path, kernels));
  ASSIGN_OR_RETURN(loaded.model,
                   Model::Load(*loaded.backend, recorded,
                               {.max_sequences = kMostStreams,
                                .kv_cache_tokens = kMostStreams * kStreamPages * kPageTokens}));
  return loaded;
}

absl::StatusOr<double> SecondsOf(Model& model, const StepBatch& batch) {
  const double start = Now();
  RETURN_IF_ERROR(model.Submit(batch));
  RETURN_IF_ERROR(model.Wait().status());
  return Now() - start;
}

// Runs every stream's prompt. Pages that were never written would all be read from the processor's
// cache, because Linux backs them with one page of zeros.
absl::Status FillKvCache(Model& model) {
  for (int stream = 0; stream < kMostStreams; ++stream) {
    StepBatch prompt = StepOf({0}, kPosition);
    std::iota(prompt.pages.begin(), prompt.pages.end(), stream * kStreamPages);
    RETURN_IF_ERROR(SecondsOf(model, prompt).status());
  }
  return absl::OkStatus();
}

// Prints the packed model's speed over the plain one's: the median, and the middle half's range.
absl::Status Compare(Model& packed, Model& plain, const std::string& title, const StepBatch& batch,
                     int rounds) {
  std::vector<double> ratios;
  for (int round = 0; round < rounds; ++round) {
    const bool packed_is_first = round % 2 == 0;
    ASSIGN_OR_RETURN(const double first, SecondsOf(packed_is_first ? packed : plain, batch));
    ASSIGN_OR_RETURN(const double second, SecondsOf(packed_is_first ? plain : packed, batch));
    ratios.push_back(packed_is_first ? second / first : first / second);
  }
  std::ranges::sort(ratios);
  std::printf("%-24s  %.2f (%.2f to %.2f)\n", title.c_str(), Median(ratios), ratios[rounds / 4],
              ratios[rounds - 1 - rounds / 4]);
  return absl::OkStatus();
}

absl::Status Run(const char* name, int threads, int rounds) {
  std::vector<std::string> paths = CpuPaths();
  std::erase(paths, "portable");  // It never packs.
  if (paths.empty()) return absl::UnimplementedError("this processor has no AVX2");
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, OpenCheckpoint(FamilyFormats(), name));
  ASSIGN_OR_RETURN(const RecordedModel recorded,
                   RecordModel(checkpoint, checkpoint.config.embedding_rows));
  for (const std::string& path : paths) {
    const cpu::Kernels& packing = path == "avx512" ? cpu::avx512::kKernels : cpu::avx2::kKernels;
    cpu::Kernels not_packing = packing;
    not_packing.supports_strips = false;
    ASSIGN_OR_RETURN(const LoadedModel packed, Load(recorded, threads, path, packing));
    ASSIGN_OR_RETURN(const LoadedModel plain, Load(recorded, threads, path, not_packing));
    if (packed.model->memory().weights == plain.model->memory().weights) {
      return InvalidArgument(name, " has nothing to pack; expected BF16 weights whose width is a ",
                             "multiple of ", cpu::kStripValues);
    }
    RETURN_IF_ERROR(FillKvCache(*packed.model));
    RETURN_IF_ERROR(FillKvCache(*plain.model));
    std::printf("%-24s  packed speed over plain: median (quartiles)\n", path.c_str());
    const auto compare = [&](const std::string& work, const StepBatch& batch) {
      return Compare(*packed.model, *plain.model, work, batch, rounds);
    };
    for (const int streams : kStreams) {
      RETURN_IF_ERROR(compare(Cat(streams, streams == 1 ? " stream" : " streams"),
                              StepOf(std::vector<int>(streams, kPosition), 1)));
    }
    RETURN_IF_ERROR(compare(Cat("a prompt of ", kPromptRows, " tokens"), StepOf({0}, kPromptRows)));
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) { return reprise::BenchmarkMain(argc, argv, reprise::Run); }
