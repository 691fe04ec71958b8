#include "engine/runtime/mailbox.h"

#include <utility>

#include "engine/base/status.h"
#include "engine/errors.h"

namespace reprise {

absl::Status Mailbox::CheckAdmission() const {
  const MutexLock lock(mutex_);
  return CheckAdmissionLocked();
}

absl::Status Mailbox::CheckAdmissionLocked() const {
  RETURN_IF_ERROR(close_reason_);
  return backlog_.CheckRoom();
}

absl::StatusOr<RequestId> Mailbox::Add(std::vector<Sequence> sequences, ActiveRequest request) {
  auto shared = std::make_shared<ActiveRequest>(std::move(request));
  const MutexLock lock(mutex_);
  RETURN_IF_ERROR(CheckAdmissionLocked());
  RETURN_IF_ERROR(memory_.Add(shared->footprint));
  shared->id = std::exchange(next_id_, next_id_ + sequences.size());
  arrivals_.push_back({std::move(sequences), shared});
  ++stats_.waiting;
  ++backlog_.size;
  mail_or_close_.NotifyOne();
  return shared->id;
}

void Mailbox::Post(Command command) {
  const MutexLock lock(mutex_);
  if (close_reason_.ok()) commands_.push_back(command);
  mail_or_close_.NotifyOne();
}

void Mailbox::PostMasks(SequenceId id, Masks masks) {
  const MutexLock lock(mutex_);
  if (close_reason_.ok()) masks_.push_back({id, std::move(masks)});
  mail_or_close_.NotifyOne();
}

void Mailbox::Close() {
  const MutexLock lock(mutex_);
  close_reason_.Update(Error(ErrorReason::kNotReady, "the engine is shutting down"));
  mail_or_close_.NotifyOne();
}

absl::Status Mailbox::fault() const {
  const MutexLock lock(mutex_);
  return ReasonOf(close_reason_) == ErrorReason::kEngineFault ? close_reason_ : absl::OkStatus();
}

EngineStats Mailbox::stats() const {
  const MutexLock lock(mutex_);
  EngineStats stats = stats_;
  stats.request_bytes = memory_.bytes();
  return stats;
}

void Mailbox::WaitForMail(Clock::time_point deadline) {
  const MutexLock lock(mutex_);
  while (arrivals_.empty() && commands_.empty() && masks_.empty() && close_reason_.ok()) {
    if (!mail_or_close_.WaitUntil(mutex_, deadline)) return;
  }
}

Mailbox::Mail Mailbox::TakeMail() {
  const MutexLock lock(mutex_);
  return {std::exchange(arrivals_, {}), std::exchange(commands_, {}), std::exchange(masks_, {}),
          close_reason_};
}

void Mailbox::Publish(const EngineStats& stats, const Backlog& backlog,
                      std::span<const Footprint* const> ended) {
  const MutexLock lock(mutex_);
  const int unread = static_cast<int>(arrivals_.size());
  stats_ = stats;
  stats_.waiting += unread;
  backlog_ = backlog;
  backlog_.size += unread;
  for (const Footprint* footprint : ended) memory_.Remove(*footprint);
}

void Mailbox::CloseWithFault(absl::Status fault) {
  const MutexLock lock(mutex_);
  close_reason_ = std::move(fault);
}

}  // namespace reprise
