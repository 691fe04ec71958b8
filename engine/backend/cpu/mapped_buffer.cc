#include "engine/backend/cpu/mapped_buffer.h"

#include <sys/mman.h>

#include <cerrno>
#include <system_error>

#include "engine/base/status.h"

namespace reprise::cpu {

absl::StatusOr<std::unique_ptr<Buffer>> MappedBuffer::Create(const Description& description) {
  const size_t bytes = description.bytes;
  const bool huge = description.kind != Kind::kKvPool && description.bytes >= kHugePageBytes;
  const size_t alignment = huge ? kHugePageBytes : 1;
  const size_t mapped = bytes + alignment;
  void* mapping = mmap(nullptr, mapped, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) {
    return absl::ResourceExhaustedError(
        Cat("cannot allocate ", bytes, " bytes: ", std::generic_category().message(errno)));
  }
  void* data = mapping;
  size_t room = mapped;
  std::align(alignment, bytes, data, room);
  // Errors are ignored: a kernel without huge pages refuses the advice, and the memory still works.
  madvise(mapping, mapped, MADV_NOHUGEPAGE);
  if (huge) madvise(data, bytes, MADV_HUGEPAGE);
  return std::unique_ptr<Buffer>(new MappedBuffer(
      description, {static_cast<std::byte*>(mapping), mapped}, static_cast<std::byte*>(data)));
}

MappedBuffer::~MappedBuffer() { munmap(mapping_.data(), mapping_.size()); }

}  // namespace reprise::cpu
