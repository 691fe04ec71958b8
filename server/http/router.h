// Decides what becomes of each HTTP request: the page, a health check, a refusal, or a call.
#pragma once

#include <memory>

#include "server/core/front_end.h"
#include "server/dialects/endpoints.h"
#include "server/http/browser_policy.h"
#include "server/http/calls.h"
#include "server/http/connection.h"

namespace reprise {

// The threads of all event loops share it.
class Router {
 public:
  // The references must outlive the router.
  Router(FrontEnd& front_end, ConnectionTable& connections, BrowserPolicy policy,
         const HttpLimits& limits, HttpBudgets& budgets);

  // An EventLoop::RequestHandler.
  void Handle(const std::shared_ptr<HttpConnection>& connection,
              const absl::Status& head_status) const;

 private:
  // Runs on the intake's threads. An error ends the call.
  using BodyHandler = std::function<absl::Status(const Admission&, const std::string& body)>;

  Response RespondWithoutCall(const Exchange& exchange, const Endpoint* endpoint) const;
  void StartCall(const Endpoint& endpoint, Exchange exchange, std::string request_id) const;
  // Refuses the call before its body is read, or reads the body and queues `handler`.
  absl::Status AdmitCall(const Endpoint& endpoint, const std::shared_ptr<ServerCall>& call,
                         HttpConnection& connection, BodyHandler handler) const;

  FrontEnd& front_end_;
  ConnectionTable& connections_;
  const BrowserPolicy policy_;
  const HttpLimits limits_;
  HttpBudgets& budgets_;
};

}  // namespace reprise
