#include "tests/backend/device/kernel_trace.h"

#include <cupti.h>

#include <cstdlib>
#include <string_view>
#include <utility>

#include "engine/base/mutex.h"
#include "engine/base/status.h"

namespace reprise {
namespace {

// CUDA 12's version of the record. CUDA 13's only adds fields at the end.
using KernelRecord = CUpti_ActivityKernel9;

// CUPTI hands buffers back on a thread of its own, and gives the callbacks no context.
struct Trace {
  Mutex mutex;
  std::vector<KernelRun> runs ABSL_GUARDED_BY(mutex);
};

Trace& TheTrace() {
  static auto* const trace = new Trace;  // CUPTI may call back while the process exits.
  return *trace;
}

absl::Status Check(CUptiResult result, std::string_view doing) {
  if (result == CUPTI_SUCCESS) return absl::OkStatus();
  const char* reason = "an unknown error";
  cuptiGetResultString(result, &reason);
  return absl::InternalError(Cat("CUPTI failed while ", doing, ": ", reason));
}

void CUPTIAPI LendBuffer(uint8_t** buffer, size_t* bytes, size_t* record_limit) {
  *bytes = 4 << 20;
  *buffer = static_cast<uint8_t*>(std::aligned_alloc(ACTIVITY_RECORD_ALIGNMENT, *bytes));
  *record_limit = 0;  // As many as fit.
}

void CUPTIAPI ReadBuffer(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t filled_bytes) {
  Trace& trace = TheTrace();
  const MutexLock lock(trace.mutex);
  for (CUpti_Activity* record = nullptr;
       cuptiActivityGetNextRecord(buffer, filled_bytes, &record) == CUPTI_SUCCESS;) {
    if (record->kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) continue;
    const auto* kernel = reinterpret_cast<const KernelRecord*>(record);
    trace.runs.push_back({.name = kernel->name != nullptr ? kernel->name : "",
                          .blocks = int64_t{kernel->gridX} * kernel->gridY * kernel->gridZ,
                          .start_ns = kernel->start,
                          .end_ns = kernel->end});
  }
  std::free(buffer);
}

}  // namespace

// CONCURRENT_KERNEL, unlike KERNEL, lets kernels overlap as they do without a trace.
absl::Status StartKernelTrace() {
  RETURN_IF_ERROR(Check(cuptiActivityRegisterCallbacks(LendBuffer, ReadBuffer), "starting"));
  return Check(cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL), "enabling records");
}

absl::StatusOr<std::vector<KernelRun>> TakeKernelRuns() {
  RETURN_IF_ERROR(Check(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED), "flushing"));
  Trace& trace = TheTrace();
  const MutexLock lock(trace.mutex);
  return std::exchange(trace.runs, {});
}

}  // namespace reprise
