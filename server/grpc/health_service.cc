#include "server/grpc/health_service.h"

#include <utility>

#include "server/grpc/status.h"
#include "server/grpc/wire.h"

namespace reprise {
namespace {

// Ends a watch before it begins.
class RefusedWatch final : public grpc::ServerWriteReactor<grpc::ByteBuffer> {
 public:
  explicit RefusedWatch(const grpc::Status& why) { Finish(why); }
  void OnDone() override { delete this; }
};

}  // namespace

class HealthService::Watcher final : public grpc::ServerWriteReactor<grpc::ByteBuffer>,
                                     public std::enable_shared_from_this<Watcher> {
 public:
  Watcher(HealthService& service, std::string name) : service_(service), name_(std::move(name)) {}

  // Makes the next move, unless one is under way. gRPC may react within a call, so it is called
  // without the lock.
  void Advance() {
    std::unique_lock lock(mutex_);
    if (busy_) return;
    if (const auto status = service_.StatusOf(name_); status != sent_.status()) {
      busy_ = true;
      sent_.set_status(status);
      sent_bytes_ = Serialize(sent_);
      lock.unlock();
      StartWrite(&sent_bytes_);
    } else if (ending_) {
      busy_ = true;
      lock.unlock();
      Finish({grpc::StatusCode::UNAVAILABLE, "the server is stopping"});
    }
  }

  void End() {
    Set(ending_, true);
    Advance();
  }

 private:
  void Set(bool& flag, bool value) {
    const std::lock_guard lock(mutex_);
    flag = value;
  }

  void OnWriteDone(bool ok) override {
    if (!ok) Set(ending_, true);
    Set(busy_, false);
    Advance();
  }

  void OnCancel() override { End(); }

  void OnDone() override {
    const auto self = shared_from_this();
    const std::lock_guard lock(service_.mutex_);
    service_.watchers_.erase(self);
  }

  HealthService& service_;
  const std::string name_;
  std::mutex mutex_;  // Guards the rest.
  Response sent_;
  grpc::ByteBuffer sent_bytes_;
  bool busy_ = false;
  bool ending_ = false;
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
  Request question;
  absl::Status status = ParseBriefRequest(*request, question);
  Response answer;
  answer.set_status(StatusOf(question.service()));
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
  Request question;
  if (const absl::Status status = ParseBriefRequest(*request, question); !status.ok()) {
    return new RefusedWatch(ToGrpc(status, *context));
  }
  const auto watcher = std::make_shared<Watcher>(*this, question.service());
  {
    const std::lock_guard lock(mutex_);
    watchers_.insert(watcher);
  }
  watcher->Advance();
  return watcher.get();
}

std::vector<std::shared_ptr<HealthService::Watcher>> HealthService::Watchers() {
  const std::lock_guard lock(mutex_);
  return {watchers_.begin(), watchers_.end()};
}

void HealthService::Publish() {
  for (const auto& watcher : Watchers()) watcher->Advance();
}

void HealthService::EndWatches() {
  for (const auto& watcher : Watchers()) watcher->End();
}

}  // namespace reprise
