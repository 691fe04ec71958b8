#include "server/http/server.h"

#include <unistd.h>

#include <functional>
#include <utility>

#include "engine/base/status.h"
#include "server/base/log.h"
#include "server/core/connection_limits.h"
#include "server/core/listener.h"
#include "server/http/router.h"

namespace reprise {
namespace {

constexpr int kThreads = 2;

// Keys and TLS cannot be turned on or off by a reload, so this holds for the server's life.
BrowserPolicy PolicyFor(const HttpOptions& options, const Credentials& credentials) {
  return {.allowed_origins = options.allowed_origins,
          .has_credentials = !credentials.api_keys.empty() || !credentials.chain.empty(),
          .loopback_host = options.listen.IsLoopbackOnly() ? options.listen.host : ""};
}

}  // namespace

struct HttpServer::Impl {
  Impl(const HttpOptions& options, std::unique_ptr<Listener> bound, FrontEnd& front)
      : front_end(front),
        listener(std::move(bound)),
        tls(front.authenticator()),
        budgets{ByteBudget(options.limits.all_request_bytes),
                ByteBudget(options.limits.all_output_bytes)},
        router(front, listener->connections(),
               PolicyFor(options, front.authenticator().loaded()->credentials), options.limits,
               budgets) {
    // While the server is not ready, a client that has to reconnect can be sent to another replica.
    const auto is_ready = std::bind_front(&ServedModel::ready, &front.model());
    for (int i = 0; i < kThreads; ++i) {
      loops.push_back(EventLoop::Start(options.limits, budgets.requests,
                                       std::bind_front(&Router::Handle, &router), is_ready));
    }
  }

  // Runs on the listener's thread.
  void Accept(int socket, const std::string& peer) {
    absl::StatusOr<TlsContext> context = tls.Current();
    if (context.ok())
      return loops[accepted++ % loops.size()]->Serve(socket, peer, *std::move(context));
    LogError(Cat(context.status().message()));
    close(socket);
  }

  FrontEnd& front_end;
  const std::unique_ptr<Listener> listener;
  TlsContexts tls;
  HttpBudgets budgets;
  const Router router;
  size_t accepted = 0;
  bool is_stopping = false;
  std::vector<std::unique_ptr<EventLoop>> loops;  // Last, because their threads use the rest.
};

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const HttpOptions& options,
                                                              FrontEnd& front_end) {
  ASSIGN_OR_RETURN(std::unique_ptr<Listener> listener,
                   Listener::Bind({.address = options.listen,
                                   .flag = "--http-listen",
                                   .max_connections = LimitsOnConnections().http,
                                   .wildcard_takes_ipv6 = true}));
  auto impl = std::make_unique<Impl>(options, std::move(listener), front_end);
  impl->listener->Start(std::bind_front(&Impl::Accept, impl.get()));
  return std::unique_ptr<HttpServer>(new HttpServer(std::move(impl)));
}

HttpServer::HttpServer(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

HttpServer::~HttpServer() { BeginStop(); }

void HttpServer::BeginStop() {
  if (std::exchange(impl_->is_stopping, true)) return;
  impl_->listener->Stop();
  impl_->front_end.Close();
  for (const std::unique_ptr<EventLoop>& loop : impl_->loops) loop->BeginStop(kShutdownGraceTime);
}

const Address& HttpServer::address() const { return impl_->listener->address(); }

}  // namespace reprise
