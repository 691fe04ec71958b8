// Feeds submissions to the device in order, with a limited number in flight. A step of thousands of
// submissions therefore needs few command buffers, and adding a submission never waits for the
// device.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <variant>

#include "engine/backend/vulkan/commands.h"

namespace reprise::vulkan {

// Not thread-safe. After a failure, every call returns that failure.
class SubmissionQueue {
 public:
  // amdgpu blocks a thread that has more unfinished submissions than this.
  static constexpr int kMaxRunning = 32;

  // The command buffers of one submission. Any may be null.
  struct Entry {
    VkCommandBuffer copy_in = nullptr;
    // A command buffer, or what to record in one when the entry's turn comes.
    std::variant<VkCommandBuffer, CommandPool::Body> program;
    VkCommandBuffer tail = nullptr;  // Submission::tail, unless that is part of `program`.
    VkCommandBuffer copy_out = nullptr;
  };

  explicit SubmissionQueue(Device& device) : device_(device) {}
  // Waits for the entries that the device has been given, and drops the others.
  ~SubmissionQueue();

  // Must succeed before any other call.
  absl::Status Prepare();

  // If kMaxRunning entries are unfinished, `entry` is queued until WaitFor makes room.
  absl::Status Add(Entry entry);
  // How many entries have ever been added.
  int64_t added() const { return started_ + std::ssize(waiting_); }
  // Waits until the first `count` entries have finished.
  absl::Status WaitFor(int64_t count);

 private:
  struct Slot {
    CommandPool pool;
    Owned<VkFence> done;
  };

  Slot& SlotOf(int64_t entry) { return slots_[entry % kMaxRunning]; }
  void StartWhatFits();
  absl::Status Start(const Entry& entry, Slot& slot);
  absl::Status FinishOldest();

  Device& device_;
  std::array<Slot, kMaxRunning> slots_;
  std::deque<Entry> waiting_;
  int64_t started_ = 0;
  int64_t finished_ = 0;
  absl::Status status_;
};

}  // namespace reprise::vulkan
