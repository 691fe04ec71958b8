// The load generator's calls over gRPC.

#include <grpc/support/time.h>
#include <grpcpp/completion_queue.h>

#include <deque>
#include <unordered_map>
#include <utility>

#include "engine/base/status.h"
#include "reprise/v1/inference.grpc.pb.h"
#include "server/cli/bench/load_client.h"
#include "server/cli/client/connection.h"
#include "server/grpc/status.h"

namespace reprise {
namespace {

// A relative deadline in gRPC's form.
gpr_timespec After(Clock::duration time) {
  return gpr_time_from_nanos(std::chrono::nanoseconds(time).count(), GPR_TIMESPAN);
}

struct Channel {
  Connection connection;
  v1::InferenceService::Stub stub{connection.channel()};

  void Prepare(grpc::ClientContext& context, const LoadOptions& options) const {
    connection.Authorize(context);
    context.set_deadline(std::chrono::system_clock::now() + options.timeout);
  }
};

// The call's error reason from the server's trailer, or else the name of its status code.
std::string ReasonOfCall(const grpc::Status& status, const grpc::ClientContext& context) {
  const auto& trailers = context.GetServerTrailingMetadata();
  if (const auto reason = trailers.find(kReasonHeader); reason != trailers.end()) {
    return {reason->second.data(), reason->second.size()};
  }
  return absl::StatusCodeToString(static_cast<absl::StatusCode>(status.error_code()));
}

// One Generate call. It has one operation at a time in the completion queue, tagged with its own
// address.
struct Call {
  enum class Stage { kStarting, kReading, kFinishing };

  // Takes the result of the pending operation, and starts the next. Returns false once the call has
  // ended.
  bool Advance(bool ok, Clock::time_point now) {
    if (stage == Stage::kFinishing) return false;
    if (!ok) {
      stage = Stage::kFinishing;
      stream->Finish(&status, this);
      return true;
    }
    if (std::exchange(stage, Stage::kReading) == Stage::kReading) {
      if (response.token_ids_size() > 0) {
        result.deliveries.push_back({now, response.token_ids_size()});
      }
      result.has_finish = response.has_finish();
    }
    stream->Read(&response, this);
    return true;
  }

  EndedCall result;
  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientAsyncReader<v1::GenerateResponse>> stream;
  Stage stage = Stage::kStarting;
  v1::GenerateResponse response;
  grpc::Status status;
};

class GrpcClient final : public LoadClient {
 public:
  explicit GrpcClient(const LoadOptions& options) : options_(options) {}

  // GetModel makes each channel connect now, before anything is timed.
  absl::Status Connect(const Target& target) {
    v1::GetModelResponse model;
    for (int i = 0; i < options_.connections; ++i) {
      ASSIGN_OR_RETURN(Connection connection, Connection::Open(target));
      Channel& channel = channels_.emplace_back(std::move(connection));
      grpc::ClientContext context;
      channel.Prepare(context, options_);
      RETURN_IF_ERROR(
          channel.connection.Explain(channel.stub.GetModel(&context, {}, &model), context));
    }
    model_ = {model.name(), model.backend(), model.device(), model.vocab_size(),
              model.context_length()};
    return absl::OkStatus();
  }

  const RemoteModel& model() const override { return model_; }

  void Start(Clock::time_point due, const LoadRequest& request) override {
    v1::GenerateRequest message;
    message.mutable_prompt_token_ids()->Add(request.prompt.begin(), request.prompt.end());
    message.set_max_tokens(request.output_tokens);
    message.set_ignore_eos(true);
    message.set_temperature(1);
    message.set_seed(request.seed);
    message.set_cache_salt(request.cache_salt);
    message.set_json_schema(request.json_schema);

    auto call = std::make_unique<Call>();
    Call* const tag = call.get();
    Channel& channel = channels_[started_++ % channels_.size()];
    call->result.due = due;
    call->result.has_schema = !request.json_schema.empty();
    channel.Prepare(call->context, options_);
    call->stream = channel.stub.AsyncGenerate(&call->context, message, &queue_, tag);
    calls_.emplace(tag, std::move(call));
  }

  std::optional<EndedCall> Advance(std::optional<Clock::time_point> deadline) override {
    void* tag = nullptr;
    bool ok = false;
    const gpr_timespec until =
        deadline ? After(*deadline - Clock::now()) : gpr_inf_future(GPR_TIMESPAN);
    if (queue_.AsyncNext(&tag, &ok, until) != grpc::CompletionQueue::GOT_EVENT) return std::nullopt;
    Call& call = *static_cast<Call*>(tag);
    const Clock::time_point now = Clock::now();
    if (call.Advance(ok, now)) return std::nullopt;
    EndedCall result = std::move(call.result);
    result.end = now;
    if (!call.status.ok()) {
      result.error = ReasonOfCall(call.status, call.context);
      result.error_message = call.status.error_message();
    }
    calls_.erase(&call);
    return result;
  }

 private:
  const LoadOptions options_;
  RemoteModel model_;
  std::deque<Channel> channels_;
  size_t started_ = 0;
  grpc::CompletionQueue queue_;
  std::unordered_map<Call*, std::unique_ptr<Call>> calls_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<LoadClient>> ConnectOverGrpc(const Target& target,
                                                            const LoadOptions& options) {
  auto client = std::make_unique<GrpcClient>(options);
  RETURN_IF_ERROR(client->Connect(target));
  return client;
}

}  // namespace reprise
