// host_time BACKEND [LAYERS]: prints the processor time that the engine's thread takes for one
// decode step of a model, by default of 40 layers: to schedule, pack, submit, wait and deliver. The
// model is narrow, because widths do not affect the host's work. A driver that spins while it waits
// adds that time.
#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <iostream>
#include <map>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "engine/base/mutex.h"
#include "engine/base/status.h"
#include "engine/bench/in_process.h"
#include "engine/checkpoint/random.h"
#include "tests/backend/device/wanted_device.h"
#include "tests/support/small_config.h"

namespace reprise {
namespace {

class StepClock final : public Observer {
 public:
  void OnStep(const StepReport& step) override {
    timespec time = {};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    const double now = time.tv_sec * 1e6 + time.tv_nsec * 1e-3;
    const MutexLock lock(mutex_);
    microseconds_[step.rows].push_back(now - std::exchange(last_, now));
  }

  double MedianMicroseconds(int rows) {
    const MutexLock lock(mutex_);
    std::vector<double>& times = microseconds_.at(rows);
    std::ranges::sort(times);
    return times[times.size() / 2];
  }

 private:
  Mutex mutex_;
  double last_ ABSL_GUARDED_BY(mutex_) = 0;
  // By the step's rows.
  std::map<int, std::vector<double>> microseconds_ ABSL_GUARDED_BY(mutex_);
};

absl::Status PrintHostTimes(const char* backend, int layers) {
  const Checkpoint checkpoint =
      RandomCheckpoint(SmallConfig({.layers = layers, .mlp_size = 64}), Encoding::kBf16);
  StepClock clock;
  EngineOptions options;
  options.backend = backend;
  options.backend_options.device = WantedDevice();
  options.kv_cache_tokens = 1 << 14;
  options.observer = &clock;
  ASSIGN_OR_RETURN(const auto engine, Engine::Create(options, checkpoint, nullptr));
  for (const int streams : {1, 16, 64}) {
    const BenchCase bench = {.prompt_tokens = 3, .output_tokens = 16, .concurrency = streams};
    RETURN_IF_ERROR(RunBench(*engine, bench).status());
    std::cout << "host time with " << streams << (streams == 1 ? " stream: " : " streams: ")
              << static_cast<int>(clock.MedianMicroseconds(streams)) << " µs a step\n";
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) {
  int layers = 40;
  const bool is_valid =
      argc == 2 || (argc == 3 && absl::SimpleAtoi(argv[2], &layers) && layers > 0);
  const absl::Status status = is_valid
                                  ? reprise::PrintHostTimes(argv[1], layers)
                                  : absl::InvalidArgumentError("usage: host_time BACKEND [LAYERS]");
  if (!status.ok()) std::cerr << "host_time: " << status.message() << '\n';
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}
