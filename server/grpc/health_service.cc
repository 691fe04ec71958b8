#include "server/grpc/health_service.h"

#include <utility>

#include "server/grpc/status.h"
#include "server/grpc/wire.h"

namespace reprise {
namespace {

// A Watch call that fails at once.
class RefusedWatch final : public grpc::ServerWriteReactor<grpc::ByteBuffer> {
 public:
  explicit RefusedWatch(const grpc::Status& why) { Finish(why); }
  void OnDone() override { delete this; }
};

}  // namespace

// One open Watch call.
class HealthService::Watcher final : public grpc::ServerWriteReactor<grpc::ByteBuffer>,
                                     public std::enable_shared_from_this<Watcher> {
 public:
  Watcher(HealthService& service, std::string name) : service_(service), name_(std::move(name)) {}

  // Sends the status if it has changed, or else finishes the call if it is ending. Does nothing
  // while a write is under way. gRPC may run a callback inside StartWrite or Finish, so both are
  // called without the lock.
  void Advance() {
    bool status_changed = false;
    {
      const MutexLock lock(mutex_);
      if (busy_) return;
      const Response::ServingStatus status = service_.StatusOf(name_);
      status_changed = status != sent_.status();
      if (!status_changed && !ending_) return;
      busy_ = true;
      sent_.set_status(status);
      if (status_changed) response_ = Serialize(sent_);
    }
    if (status_changed) {
      StartWrite(&response_);
    } else {
      Finish({grpc::StatusCode::UNAVAILABLE, "the server is stopping"});
    }
  }

  void End() {
    {
      const MutexLock lock(mutex_);
      ending_ = true;
    }
    Advance();
  }

 private:
  void OnWriteDone(bool ok) override {
    {
      const MutexLock lock(mutex_);
      ending_ |= !ok;
      busy_ = false;
    }
    Advance();
  }

  void OnCancel() override { End(); }

  void OnDone() override {
    const auto self = shared_from_this();
    const MutexLock lock(service_.mutex_);
    service_.watchers_.erase(self);
  }

  HealthService& service_;
  const std::string name_;
  Mutex mutex_;
  Response sent_ ABSL_GUARDED_BY(mutex_);
  bool busy_ ABSL_GUARDED_BY(mutex_) = false;  // A write is under way, or the call has finished.
  bool ending_ ABSL_GUARDED_BY(mutex_) = false;
  grpc::ByteBuffer response_;  // Belongs to gRPC while busy_ is set.
};

HealthService::Response::ServingStatus HealthService::StatusOf(const std::string& service) const {
  const auto serving = [](bool is) { return is ? Response::SERVING : Response::NOT_SERVING; };
  if (service.empty() || service == "reprise.v1.InferenceService") return serving(model_.ready());
  if (service == "liveness") return serving(model_.health().ok());
  return Response::SERVICE_UNKNOWN;
}

grpc::ServerUnaryReactor* HealthService::Check(grpc::CallbackServerContext* context,
                                               const grpc::ByteBuffer* request,
                                               grpc::ByteBuffer* response) {
  Request parsed;
  absl::Status status = ParseSmallRequest(*request, parsed);
  Response answer;
  answer.set_status(StatusOf(parsed.service()));
  if (answer.status() == Response::SERVICE_UNKNOWN) {
    status.Update(absl::NotFoundError("no such service; ask for the empty name or liveness"));
  }
  *response = Serialize(answer);
  grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
  reactor->Finish(ToGrpc(status, *context));
  return reactor;
}

grpc::ServerWriteReactor<grpc::ByteBuffer>* HealthService::Watch(
    grpc::CallbackServerContext* context, const grpc::ByteBuffer* request) {
  Request parsed;
  if (const absl::Status status = ParseSmallRequest(*request, parsed); !status.ok()) {
    return new RefusedWatch(ToGrpc(status, *context));
  }
  const auto watcher = std::make_shared<Watcher>(*this, parsed.service());
  {
    const MutexLock lock(mutex_);
    watchers_.insert(watcher);
  }
  watcher->Advance();
  return watcher.get();
}

std::vector<std::shared_ptr<HealthService::Watcher>> HealthService::Watchers() {
  const MutexLock lock(mutex_);
  return {watchers_.begin(), watchers_.end()};
}

void HealthService::Publish() {
  for (const auto& watcher : Watchers()) watcher->Advance();
}

void HealthService::EndWatches() {
  for (const auto& watcher : Watchers()) watcher->End();
}

}  // namespace reprise
