// The stand-in for as much of CUPTI as kernel_times uses, with the toolkit's own header. Records
// reach the client only when it flushes them, the latest first.
#include <cupti.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <mutex>
#include <vector>

#include "tests/backend/cuda/emulation/cupti_hook.h"

namespace {

using Record = CUpti_ActivityKernel9;

// Few, so that one flush takes several buffers.
constexpr size_t kMaxRecordsInBuffer = 8;

std::mutex mutex;
CUpti_BuffersCallbackRequestFunc request_buffer = nullptr;
CUpti_BuffersCallbackCompleteFunc complete_buffer = nullptr;
bool is_enabled = false;
std::vector<Record> records;

}  // namespace

void EmulatedCuptiAddKernel(const char* name, int blocks, uint64_t start_ns, uint64_t end_ns) {
  const std::lock_guard lock(mutex);
  if (!is_enabled) return;
  records.push_back({.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                     .start = start_ns,
                     .end = end_ns,
                     .gridX = blocks,
                     .gridY = 1,
                     .gridZ = 1,
                     .name = name});
}

CUptiResult cuptiGetResultString(CUptiResult result, const char** text) {
  *text = result == CUPTI_SUCCESS ? "no error" : "the emulated CUPTI refused the call";
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  const std::lock_guard lock(mutex);
  request_buffer = request;
  complete_buffer = complete;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  if (kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) return CUPTI_ERROR_INVALID_KIND;
  const std::lock_guard lock(mutex);
  is_enabled = true;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t /*flags*/) {
  const std::lock_guard lock(mutex);
  if (request_buffer == nullptr) return CUPTI_ERROR_INVALID_OPERATION;
  while (!records.empty()) {
    uint8_t* buffer = nullptr;
    size_t bytes = 0;
    size_t record_limit = 0;
    request_buffer(&buffer, &bytes, &record_limit);
    const size_t count = std::min({records.size(), bytes / sizeof(Record), kMaxRecordsInBuffer});
    if (count == 0 || reinterpret_cast<uintptr_t>(buffer) % alignof(Record) != 0) {
      return CUPTI_ERROR_INVALID_PARAMETER;
    }
    for (size_t i = 0; i < count; ++i) {
      std::memcpy(buffer + i * sizeof(Record), &records.back(), sizeof(Record));
      records.pop_back();
    }
    complete_buffer(nullptr, 0, buffer, bytes, count * sizeof(Record));
  }
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t filled_bytes,
                                       CUpti_Activity** record) {
  uint8_t* next =
      *record == nullptr ? buffer : reinterpret_cast<uint8_t*>(*record) + sizeof(Record);
  if (next >= buffer + filled_bytes) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return CUPTI_SUCCESS;
}
