// The front end's two kinds of call, carried by HTTP.
#pragma once

#include <memory>
#include <string>

#include "server/core/front_end.h"
#include "server/core/generate_call.h"
#include "server/core/unary_call.h"
#include "server/dialects/endpoints.h"
#include "server/http/connection.h"

namespace reprise {

// What a call needs in order to respond.
struct Exchange {
  // Only the connection's thread may touch this pointer. It is null once the call has closed.
  std::shared_ptr<HttpConnection> connection;
  HeaderList headers;  // For any response.
  Dialect dialect = Dialect::kOpenAi;

  Response Json(std::string body) const;
  Response Refusal(const absl::Status& status) const;
};

class UnaryHttpCall final : public UnaryCall {
 public:
  UnaryHttpCall(FrontEnd& front_end, CallOrigin origin, Exchange exchange);

  void OnDisconnect() { Fail(absl::CancelledError()); }

 private:
  void Send(const absl::Status& status, std::string response) override;
  void Abort() override;

  EventLoop& loop_;
  Exchange exchange_;
};

// The status line waits for the first token, because until the request has started it may still be
// refused with 429.
class GenerateHttpCall final : public GenerateCall {
 public:
  GenerateHttpCall(FrontEnd& front_end, CallOrigin origin, Exchange exchange,
                   size_t max_response_bytes, HttpBudgets& budgets);

  void OnDisconnect() { OnClientGone(); }
  // Reads the request, and submits it. It belongs on the intake's threads.
  absl::Status Start(const Endpoint& endpoint, const Admission& admission, const std::string& body);

 private:
  std::shared_ptr<GenerateHttpCall> Self() {
    return std::static_pointer_cast<GenerateHttpCall>(shared_from_this());
  }

  void Schedule(std::function<void()> job) override { loop_.Post(std::move(job)); }
  void Write(Event event) override;
  void SendStatus(const absl::Status& status) override;
  void Abort() override;

  void Adopt(Generation generation);
  absl::Status CheckMemory();
  void BeginStreamOnce();
  void KeepAlive();
  void Release();

  FrontEnd& front_end_;
  EventLoop& loop_;
  const size_t max_response_bytes_;

  // Only the loop's thread uses the rest.
  Exchange exchange_;
  Generation generation_;      // Without its request, which the engine has.
  size_t repeated_bytes_ = 0;  // What the writer keeps of the request.
  ByteBudget::Share request_share_;
  ByteBudget::Share output_share_;
  bool has_left_queue_ = false;
  bool is_streaming_ = false;   // The status line has been sent.
  bool has_responded_ = false;  // The response's last byte has been handed to the connection.
};

}  // namespace reprise
