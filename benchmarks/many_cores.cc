// Estimates how well the cpu back end would use THREADS cores, on one core. It times each task of a
// step, deals a job's tasks to whichever thread would be free first, and counts the time between
// jobs as serial. Memory bandwidth and the cost of starting a job are left out, so the result shows
// only whether ops have enough tasks, and no serial parts.
//
//   many_cores_benchmark MODEL THREADS ROUNDS
#include <algorithm>
#include <cstdio>
#include <memory>
#include <numeric>
#include <vector>

#include "benchmarks/engine_benchmark.h"
#include "benchmarks/step_benchmark.h"
#include "engine/backend/cpu/cpu_backend.h"
#include "engine/backend/cpu/thread_pool.h"
#include "engine/loader/model.h"
#include "engine/models/families.h"
#include "engine/verify/sampler_cases.h"

namespace reprise {
namespace {

// Keeps each task's least time over several runs of one step, so that an interrupt in one of 64
// tasks does not count as that job's time.
class TimingPool : public cpu::ThreadPool {
 public:
  explicit TimingPool(int threads) : ThreadPool(threads, {{}}) {}

  void Run(int64_t count, Task task) override {
    if (next_job_ == jobs_.size()) jobs_.push_back({1e9, std::vector<double>(count, 1e9)});
    Job& job = jobs_[next_job_++];
    KeepLeast(job.serial_before);
    for (int64_t index = 0; index < count; ++index) {
      task(index, 0);
      KeepLeast(job.tasks.at(index));
    }
  }

  void Forget() {
    jobs_.clear();
    StartRun();
  }
  void StartRun() {
    next_job_ = 0;
    mark_ = Now();
  }

  void Report(const char* name) const {
    double alone = 0, together = 0, serial = 0;
    for (const Job& job : jobs_) {
      std::vector<double> busy(threads());
      for (const double seconds : job.tasks) *std::ranges::min_element(busy) += seconds;
      alone += std::accumulate(busy.begin(), busy.end(), job.serial_before);
      together += job.serial_before + std::ranges::max(busy);
      serial += job.serial_before + (job.tasks.size() == 1 ? job.tasks[0] : 0);
    }
    std::printf("%-22s  %4zu  %8.1f  %12.1f  %8.2f%%\n", name, jobs_.size(), 1e3 * alone,
                alone / together, 100 * serial / alone);
  }

 private:
  struct Job {
    double serial_before;
    std::vector<double> tasks;
  };

  void KeepLeast(double& seconds) {
    const double now = Now();
    seconds = std::min(seconds, now - mark_);
    mark_ = now;
  }

  std::vector<Job> jobs_;
  size_t next_job_ = 0;
  double mark_ = 0;
};

// Gives the first output what makes sampling costliest: penalties, a mask that allows most tokens,
// and top_p without top_k.
StepBatch Steered(StepBatch batch, int32_t vocabulary) {
  verify::SamplerCase steering = {
      .settings = {.temperature = 1, .top_p = 0.95F, .repetition_penalty = 1.1F},
      .mask = std::vector<uint32_t>(MaskWords(vocabulary), ~1U)};
  for (int32_t token = 0; token < std::min(batch.outputs[0].position, vocabulary); ++token) {
    steering.seen.push_back({token, 1});
  }
  verify::SetSamplerCase(batch, 0, steering);
  return batch;
}

absl::Status Run(const char* name, int threads, int rounds) {
  auto owned_pool = std::make_unique<TimingPool>(threads);
  TimingPool& pool = *owned_pool;
  ASSIGN_OR_RETURN(const auto backend,
                   CreateCpuBackend({}, CpuPaths().front(), std::move(owned_pool)));
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, OpenCheckpoint(FamilyFormats(), name));
  ASSIGN_OR_RETURN(const RecordedModel recorded,
                   RecordModel(checkpoint, checkpoint.config.embedding_rows));
  ASSIGN_OR_RETURN(const auto model, Model::Load(*backend, recorded,
                                                 {.max_sequences = 16, .kv_cache_tokens = 16384}));
  std::vector<int> uneven(16, 100);
  uneven[0] = 8000;
  const std::pair<const char*, StepBatch> steps[] = {
      {"One stream", StepOf({500}, 1)},
      {"One stream, steered", Steered(StepOf({500}, 1), checkpoint.config.embedding_rows)},
      {"16 streams", StepOf(std::vector<int>(16, 500), 1)},
      {"16, one of them long", StepOf(uneven, 1)},
      {"256 rows of a prompt", StepOf({256}, 256)}};
  std::puts("step                    jobs  ms alone  busy threads     serial");
  for (const auto& [title, batch] : steps) {
    pool.Forget();
    for (int round = 0; round < rounds; ++round) {
      pool.StartRun();
      RETURN_IF_ERROR(model->Submit(batch));
      RETURN_IF_ERROR(model->Wait().status());
    }
    pool.Report(title);
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) { return reprise::BenchmarkMain(argc, argv, reprise::Run); }
