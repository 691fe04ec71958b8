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

inline constexpr char kEndless[] = "prompt: 'Hi' ignore_eos: true";

template <typename Message = v1::GenerateRequest>
Message Parse(const std::string& text) {
  Message message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message)) << text;
  return message;
}

// How a call ended.
struct Ending {
  grpc::Status status;
  Headers trailers;

  testing::AssertionResult Is(Code code, const std::string& reason, const std::string& part) const;
};

struct Reply : Ending {
  v1::GenerateResponse whole;  // All the messages, merged.
  std::vector<size_t> sizes;

  // The bytes of its text, tokens and log-probabilities, to compare with another's.
  std::string Answer() const;
};

template <typename Response>
struct Reader {
  std::unique_ptr<grpc::ClientContext> context;
  std::unique_ptr<grpc::ClientReader<Response>> reader;

  std::optional<Response> Next() {
    Response response;
    return reader->Read(&response) ? std::optional(response) : std::nullopt;
  }
};

Reply ReadToEnd(Reader<v1::GenerateResponse> stream);

struct ClientOptions {
  Headers headers;  // For every call.
  std::optional<std::chrono::milliseconds> ping_interval;
  grpc_compression_algorithm compression = GRPC_COMPRESS_NONE;
};

// Each has a connection of its own, whose window is small, so that not reading soon holds the
// server up.
class Client {
 public:
  explicit Client(const std::string& address, const ClientOptions& options = {});

  Headers& headers() { return headers_; }
  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }
  bool IsConnected() const;

  Reader<v1::GenerateResponse> Start(const v1::GenerateRequest& request,
                                     std::chrono::milliseconds limit = std::chrono::minutes(5));
  Reply Generate(const v1::GenerateRequest& request) { return ReadToEnd(Start(request)); }
  Reply Generate(const std::string& request) { return Generate(Parse(request)); }
  Ending Tokenize(const v1::TokenizeRequest& request, v1::TokenizeResponse& response);
  Ending GetModel(const v1::GetModelRequest& request, v1::GetModelResponse& response);
  // For a request that will be refused.
  Ending SendBytes(const std::string& method, const std::string& bytes);

  // Nothing if the service is unknown.
  std::optional<Health::ServingStatus> Check(const std::string& service);
  Reader<Health> Watch(const std::string& service);

 private:
  std::unique_ptr<grpc::ClientContext> NewContext() const;

  Headers headers_;
  std::shared_ptr<grpc::Channel> channel_;
  v1::InferenceService::Stub inference_{channel_};
  grpc::health::v1::Health::Stub health_{channel_};
};

std::vector<uint32_t> Ids(const google::protobuf::RepeatedField<uint32_t>& ids);
// The sample that counts the calls that ended with `code`.
std::string Requests(const std::string& code);

// The real binary, ready, on one thread. Its KV cache holds two contexts unless a flag says not.
class TinyServer : private TempFolder, public RunningServer {
 public:
  explicit TinyServer(const Arguments& flags = {}, Variables variables = {},
                      const Files& files = TinyModelFiles(),
                      const Arguments& command = Reprise({"serve"}));

  Client& client() { return client_; }

  // Whether a sample came to `value`, or above it.
  bool Reaches(const std::string& sample, double value) const;
  void ExpectIdle() const;
  // Waits for `count` calls to end with `code`, after which nothing may be left of them.
  void ExpectIdleAfter(const std::string& code, int count) const;
  void ExpectItStillAnswers();

 private:
  Client client_{address()};
};

}  // namespace reprise
