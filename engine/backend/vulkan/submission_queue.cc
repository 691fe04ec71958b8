#include "engine/backend/vulkan/submission_queue.h"

#include <algorithm>
#include <utility>

namespace reprise::vulkan {

SubmissionQueue::~SubmissionQueue() {
  while (finished_ < started_) FinishOldest().IgnoreError();
}

absl::Status SubmissionQueue::Prepare() {
  for (Slot& slot : slots_) {
    ASSIGN_OR_RETURN(slot.pool, CommandPool::Create(device_));
    ASSIGN_OR_RETURN(slot.done, device_.MakeFence());
  }
  return absl::OkStatus();
}

absl::Status SubmissionQueue::Add(Entry entry) {
  waiting_.push_back(std::move(entry));
  StartWhatFits();
  return status_;
}

absl::Status SubmissionQueue::WaitFor(int64_t count) {
  while (status_.ok() && finished_ < count) {
    status_ = FinishOldest();
    StartWhatFits();
  }
  return status_;
}

void SubmissionQueue::StartWhatFits() {
  while (status_.ok() && !waiting_.empty() && started_ - finished_ < kMaxRunning) {
    status_ = Start(waiting_.front(), SlotOf(started_));
    if (!status_.ok()) return;
    waiting_.pop_front();
    ++started_;
  }
}

absl::Status SubmissionQueue::Start(const Entry& entry, Slot& slot) {
  std::array<VkCommandBuffer, 4> commands = {entry.copy_in, nullptr, entry.tail, entry.copy_out};
  if (const auto* body = std::get_if<CommandPool::Body>(&entry.program)) {
    ASSIGN_OR_RETURN(commands[1], slot.pool.RecordOneShot(*body));
  } else {
    commands[1] = std::get<VkCommandBuffer>(entry.program);
  }
  const auto end = std::remove(commands.begin(), commands.end(), nullptr);
  return device_.Submit({commands.begin(), end}, slot.done.get());
}

absl::Status SubmissionQueue::FinishOldest() {
  return device_.Wait(SlotOf(finished_++).done.get(), "running a step");
}

}  // namespace reprise::vulkan
