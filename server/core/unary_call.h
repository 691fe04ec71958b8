// A call with a single response, which needs no step of the engine.
#pragma once

#include <atomic>
#include <string>
#include <utility>

#include "server/core/call.h"

namespace reprise {

// Whichever of Answer and Fail comes first ends the call.
class UnaryCall : public ServerCall {
 public:
  absl::Status CheckWanted() const final {
    return ended_ ? absl::CancelledError() : absl::OkStatus();
  }

  void Answer(std::string response) { End(absl::OkStatus(), std::move(response)); }
  void Fail(const absl::Status& why) final { End(why, ""); }

 protected:
  using ServerCall::ServerCall;

  // The transport sends `response` if `status` is OK, or else the error, and then calls Close. It
  // is called once, on any thread.
  virtual void Send(const absl::Status& status, std::string response) = 0;

 private:
  void End(const absl::Status& status, std::string response) {
    if (ended_.exchange(true)) return;
    NoteWrite(response.size());
    RecordEnd(status);
    Send(status, std::move(response));
  }

  std::atomic<bool> ended_ = false;
};

}  // namespace reprise
