// A gRPC client for tests, and a server of the tiny model to point it at.
#pragma once

#include <google/protobuf/text_format.h>
#include <grpcpp/channel.h>

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "grpc/health/v1/health.grpc.pb.h"
#include "reprise/v1/inference.grpc.pb.h"
#include "tests/server/running_server.h"
#include "tests/server/tiny_model.h"

namespace reprise {

using Health = grpc::health::v1::HealthCheckResponse;
using Code = grpc::StatusCode;
using Headers = std::map<std::string, std::string>;

// A request that generates until the context is full, which takes far longer than a test.
inline constexpr char kEndless[] = "prompt: 'Hi' ignore_eos: true";

// Parses protobuf's text format.
template <typename Message = v1::GenerateRequest>
Message Parse(const std::string& text) {
  Message message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message)) << text;
  return message;
}

// How a call ended.
struct CallEnd {
  grpc::Status status;
  Headers trailers;

  // Whether the call ended with this code, this reason in its trailer, and a message with `part`.
  testing::AssertionResult Is(Code code, const std::string& reason, const std::string& part) const;
};

// All that a Generate call returned.
struct Reply : CallEnd {
  v1::GenerateResponse whole;  // All the messages, merged.
  std::vector<size_t> sizes;   // Of each message, in bytes.

  // The text, tokens and log-probabilities as bytes, to compare bit for bit with another reply's.
  std::string Answer() const;
};

// A streaming call in progress.
template <typename Response>
struct ResponseStream {
  std::unique_ptr<grpc::ClientContext> context;
  std::unique_ptr<grpc::ClientReader<Response>> reader;

  std::optional<Response> Next() {
    Response response;
    return reader->Read(&response) ? std::optional(response) : std::nullopt;
  }
};

Reply ReadToEnd(ResponseStream<v1::GenerateResponse> stream);

struct ClientOptions {
  Headers headers;  // For every call.
  std::optional<std::chrono::milliseconds> ping_interval;
  grpc_compression_algorithm compression = GRPC_COMPRESS_NONE;
};

// Each Client has its own connection. The flow-control window stays small, so a client that stops
// reading soon causes backpressure.
class Client {
 public:
  explicit Client(const std::string& address, const ClientOptions& options = {});

  Headers& headers() { return headers_; }
  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }
  bool IsConnected() const;

  ResponseStream<v1::GenerateResponse> Start(
      const v1::GenerateRequest& request,
      std::chrono::milliseconds limit = std::chrono::minutes(5));
  Reply Generate(const v1::GenerateRequest& request) { return ReadToEnd(Start(request)); }
  Reply Generate(const std::string& request) { return Generate(Parse(request)); }
  CallEnd Tokenize(const v1::TokenizeRequest& request, v1::TokenizeResponse& response);
  CallEnd GetModel(const v1::GetModelRequest& request, v1::GetModelResponse& response);
  // Sends raw bytes as a request, which the server is expected to refuse.
  CallEnd SendBytes(const std::string& method, const std::string& bytes);

  // A health check. Returns nullopt if the server does not know the service.
  std::optional<Health::ServingStatus> Check(const std::string& service);
  ResponseStream<Health> Watch(const std::string& service);

 private:
  std::unique_ptr<grpc::ClientContext> NewContext() const;

  Headers headers_;
  std::shared_ptr<grpc::Channel> channel_;
  v1::InferenceService::Stub inference_{channel_};
  grpc::health::v1::Health::Stub health_{channel_};
};

std::vector<uint32_t> Ids(const google::protobuf::RepeatedField<uint32_t>& ids);
// The name of the metric that counts the Generate calls that ended with `code`.
std::string RequestsMetric(const std::string& code);

// The real binary serving the tiny model on one thread, ready once the constructor returns. By
// default its KV cache holds two full contexts.
class TinyServer : private TempFolder, public RunningServer {
 public:
  explicit TinyServer(const Arguments& flags = {}, Variables variables = {},
                      const Files& files = TinyModelFiles(),
                      const Arguments& command = Reprise({"serve"}));

  Client& client() { return client_; }

  // Waits until the metric `sample` is at least `value`.
  bool AwaitMetric(const std::string& sample, double value) const;
  // Waits until no request is running or waiting, and none holds pages or memory.
  void ExpectIdle() const;
  // Waits until exactly `count` calls have ended with `code`, and the server is idle.
  void ExpectIdleAfter(const std::string& code, int count) const;
  void ExpectStillAnswers();

 private:
  Client client_{address()};
};

}  // namespace reprise
