#include "server/core/metrics_server.h"

#include <unistd.h>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <thread>
#include <utility>

#include "engine/base/status.h"
#include "server/core/connection_limits.h"
#include "server/core/listener.h"

namespace reprise {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using boost::system::error_code;
using Socket = asio::ip::tcp::socket;

// One request and its response, after which the connection is closed. It needs no timeout, because
// the listener closes the oldest connections when it needs room.
class Exchange : public std::enable_shared_from_this<Exchange> {
 public:
  Exchange(Socket socket, const MetricsServer::PageSource& page)
      : socket_(std::move(socket)), page_(page) {}

  void Read() {
    http::async_read(socket_, buffer_, request_,
                     [self = shared_from_this()](error_code error, size_t /*bytes*/) {
                       if (!error) self->Respond();
                     });
  }

 private:
  void Respond() {
    response_.set(http::field::content_type, "text/plain; version=0.0.4; charset=utf-8");
    if (request_.target().substr(0, request_.target().find('?')) != "/metrics") {
      response_.result(http::status::not_found);
      response_.body() = "The metrics are at /metrics.\n";
    } else if (request_.method() != http::verb::get && request_.method() != http::verb::head) {
      response_.result(http::status::method_not_allowed);
      response_.set(http::field::allow, "GET, HEAD");
    } else {
      response_.body() = page_();
    }
    response_.keep_alive(false);
    response_.prepare_payload();
    if (request_.method() == http::verb::head) response_.body().clear();
    http::async_write(socket_, response_, [self = shared_from_this()](error_code, size_t) {});
  }

  Socket socket_;
  const MetricsServer::PageSource& page_;
  boost::beast::flat_buffer buffer_{16 << 10};
  http::request<http::empty_body> request_;
  http::response<http::string_body> response_;
};

}  // namespace

struct MetricsServer::Impl {
  void Serve(int descriptor, const std::string& /*peer*/) {
    Socket socket(events);
    error_code error;
    // v4 also serves for an IPv6 socket: Asio uses the version only to report addresses.
    if (socket.assign(asio::ip::tcp::v4(), descriptor, error)) {
      close(descriptor);
      return;
    }
    asio::post(events, [exchange = std::make_shared<Exchange>(std::move(socket), page)] {
      exchange->Read();
    });
  }

  PageSource page;
  asio::io_context events;
  std::jthread thread;
  std::unique_ptr<Listener> listener;
};

absl::StatusOr<std::unique_ptr<MetricsServer>> MetricsServer::Start(const Address& address,
                                                                    PageSource page) {
  auto impl = std::make_unique<Impl>();
  impl->page = std::move(page);
  ASSIGN_OR_RETURN(impl->listener,
                   Listener::Bind({.address = address,
                                   .flag = "--metrics-listen",
                                   .max_connections = LimitsOnConnections().metrics}));
  impl->thread = std::jthread([&events = impl->events] {
    const auto keep_running_when_idle = asio::make_work_guard(events);
    events.run();
  });
  impl->listener->Start(std::bind_front(&Impl::Serve, impl.get()));
  return std::unique_ptr<MetricsServer>(new MetricsServer(std::move(impl)));
}

MetricsServer::MetricsServer(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

MetricsServer::~MetricsServer() { impl_->events.stop(); }

const Address& MetricsServer::address() const { return impl_->listener->address(); }

}  // namespace reprise
