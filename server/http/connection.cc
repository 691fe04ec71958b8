#include "server/http/connection.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <array>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/http/status.hpp>
#include <optional>
#include <thread>
#include <unordered_set>
#include <utility>

#include "absl/strings/match.h"
#include "engine/base/status.h"
#include "server/base/log.h"
#include "server/dialects/errors.h"
#include "server/http/request_reader.h"

namespace reprise {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;
using Socket = asio::basic_stream_socket<asio::ip::tcp, asio::io_context::executor_type>;

// How long a connection that is closing still reads. Closing with unread input would reset it, and
// a client that is still sending would then lose the response.
constexpr std::chrono::seconds kLingerTime{5};
// The kernel takes only this much beyond the client's window, so a slow reader soon shows as one.
constexpr int kMaxUnsentBytes = 128 << 10;

class Connection;

class Loop final : public EventLoop {
 public:
  Loop(const HttpLimits& http_limits, ByteBudget& byte_budget, RequestHandler request_handler,
       std::function<bool()> keep_alive_test)
      : limits(http_limits),
        budget(byte_budget),
        handler(std::move(request_handler)),
        may_keep_alive(std::move(keep_alive_test)) {}

  void Serve(int socket, std::string peer, TlsContext tls) override;
  void Post(std::function<void()> job) override { asio::post(events, std::move(job)); }
  void BeginStop(Clock::duration grace) override;

  void Forget(Connection* connection) {
    open_.erase(connection);
    if (is_stopping && open_.empty()) grace_timer_.cancel();
  }

  const HttpLimits limits;
  ByteBudget& budget;
  const RequestHandler handler;
  const std::function<bool()> may_keep_alive;
  asio::io_context events{1};
  bool is_stopping = false;

 private:
  std::unordered_set<Connection*> open_;  // Each is kept alive by its pending read, write or timer.
  asio::steady_timer grace_timer_{events};
  asio::executor_work_guard<asio::io_context::executor_type> keep_running_{events.get_executor()};
  std::jthread thread_{[this] { events.run(); }};
};

std::string HeadText(int status, const HeaderList& headers) {
  namespace http = boost::beast::http;
  std::string text = Cat("HTTP/1.1 ", status, " ",
                         std::string(http::obsolete_reason(http::int_to_status(status))), "\r\n");
  for (const auto& [name, value] : headers) text += Cat(name, ": ", value, "\r\n");
  return text;
}

// A read is pending at nearly all times, because only a read notices that the client has gone.
class Connection final : public HttpConnection, public std::enable_shared_from_this<Connection> {
 public:
  Connection(Loop& loop, Socket socket, std::string peer)
      : loop_(loop),
        peer_(std::move(peer)),
        socket_(std::move(socket)),
        timer_(loop.events),
        body_share_(loop.budget) {}

  void Start(const TlsContext& tls) {
    if (!tls) return AwaitRequest();
    SSL_CTX_up_ref(tls.get());  // For Asio's wrapper, which gives it up again.
    asio::ssl::context context(tls.get());
    StartTimer(loop_.limits.idle_time, &Connection::Abort);
    tls_.emplace(socket_, context)
        .async_handshake(
            asio::ssl::stream_base::server, [self = shared_from_this()](error_code error) {
              if (!error) return self->AwaitRequest();
              LogDebug(Cat("TLS: no handshake with ", self->peer_, ": ", error.message()));
              self->Abort();
            });
  }

  void CloseIfIdle() {
    if (stage_ == Stage::kHead) Abort();
  }

  EventLoop& loop() const override { return loop_; }
  const std::string& peer() const override { return peer_; }
  std::string ClientCertificate() override {
    return tls_ ? PeerCertificateOf(tls_->native_handle()) : "";
  }
  const RequestHead& request() const override { return reader_->head(); }

  void ReadBody(std::function<void(absl::StatusOr<std::string>)> done) override {
    stage_ = Stage::kBody;
    on_body_ = std::move(done);
    StartTimer(loop_.limits.body_time, &Connection::OnBodyTimeout);
    ParseBody();
    if (stage_ == Stage::kBody &&
        absl::EqualsIgnoreCase(Cat(request().Header("expect")), "100-continue")) {
      Write(HeadText(100, {}) + "\r\n", nullptr);
    }
  }

  void OnDisconnect(std::function<void()> handler) override { on_disconnect_ = std::move(handler); }

  void OnSilence(std::function<void()> handler) override {
    on_silence_ = std::move(handler);
    if (stage_ != Stage::kClosed)
      StartTimer(loop_.limits.keep_alive_interval, &Connection::CheckSilence);
  }

  void Respond(Response response, WriteDone done) override {
    if (response.status != 204)
      response.headers.emplace_back("Content-Length", Cat(response.body.size()));
    if (request().method == "HEAD") response.body.clear();
    unsent_ += BeginResponse(response.status, response.headers);
    if (!done) StartTimer(loop_.limits.idle_time, &Connection::Abort);
    response_is_complete_ = true;
    Write(response.body, std::move(done));
  }

  // HTTP/1.0, which nginx speaks by default, has no chunks. Its stream ends with the connection.
  void BeginStream(const HeaderList& headers) override {
    HeaderList all = headers;
    if (!request().is_http_1_0) all.emplace_back("Transfer-Encoding", "chunked");
    unsent_ += BeginResponse(200, all);
  }

  void Stream(const std::string& bytes, WriteDone done) override {
    Write(Chunk(bytes), std::move(done));
  }

  void EndStream(const std::string& bytes, WriteDone done) override {
    response_is_complete_ = true;
    Write(Chunk(bytes) + (request().is_http_1_0 ? "" : "0\r\n\r\n"), std::move(done));
  }

  void Abort() override {
    if (std::exchange(stage_, Stage::kClosed) == Stage::kClosed) return;
    const auto self = shared_from_this();
    error_code ignored;
    socket_.close(ignored);  // NOLINT(bugprone-unused-return-value): the socket is closed anyway.
    StopTimer();
    body_share_.Release();
    loop_.Forget(this);
    on_silence_ = nullptr;
    if (const auto handler = std::exchange(on_disconnect_, nullptr)) handler();
    if (const auto done = std::exchange(on_body_, nullptr))
      done(absl::CancelledError("the client has gone"));
  }

 private:
  enum class Stage { kHead, kBody, kResponse, kLinger, kClosed };

  void AwaitRequest() {
    if (stage_ == Stage::kClosed) return;
    stage_ = Stage::kHead;
    reader_.emplace();
    StartTimer(loop_.limits.idle_time, &Connection::Abort);
    ParseHead();
    Read();
  }

  void Read() {
    // Input that comes during a response is the next request, and waits.
    const bool has_enough = stage_ == Stage::kResponse && input_.size() >= kMaxHeadBytes;
    if (is_reading_ || has_enough || stage_ == Stage::kClosed) return;
    is_reading_ = true;
    auto done = [self = shared_from_this()](error_code error, size_t bytes) {
      self->OnRead(error, bytes);
    };
    if (tls_) return tls_->async_read_some(asio::buffer(chunk_), std::move(done));
    socket_.async_read_some(asio::buffer(chunk_), std::move(done));
  }

  void OnRead(error_code error, size_t bytes) {
    is_reading_ = false;
    if (error) return Abort();
    if (stage_ != Stage::kLinger) input_.append(chunk_.data(), bytes);
    if (stage_ == Stage::kHead) {
      ParseHead();
    } else if (stage_ == Stage::kBody) {
      ParseBody();
    }
    Read();
  }

  void ParseHead() {
    const absl::StatusOr<bool> is_complete = reader_->ReadHead(input_);
    if (is_complete.ok() && !*is_complete) return;
    stage_ = Stage::kResponse;
    must_close_ = !is_complete.ok();
    loop_.handler(shared_from_this(), is_complete.status());
  }

  void ParseBody() {
    const absl::StatusOr<bool> is_complete = reader_->ReadBody(input_);
    absl::Status status = is_complete.status();
    if (status.ok()) status = body_share_.GrowTo(reader_->body().size());
    if (!status.ok() || *is_complete) EndBody(status);
  }

  void OnBodyTimeout() {
    EndBody(
        HttpError(408, Cat("the body did not arrive within ",
                           std::chrono::duration<double>(loop_.limits.body_time).count(), " s")));
  }

  void EndBody(const absl::Status& status) {
    stage_ = Stage::kResponse;
    must_close_ = !status.ok();
    StopTimer();
    body_share_.Release();
    std::string body = std::exchange(reader_->body(), {});
    const auto done = std::exchange(on_body_, nullptr);
    if (!status.ok()) return done(status);
    done(std::move(body));
  }

  // Returns the response's head. The connection can go on only if the request has ended, which it
  // may have although nobody asked for its body.
  std::string BeginResponse(int status, const HeaderList& headers) {
    if (stage_ == Stage::kBody) {
      stage_ = Stage::kResponse;
      on_body_ = nullptr;
      StopTimer();
    }
    keeps_alive_ = request().keep_alive && !must_close_ && !loop_.is_stopping &&
                   loop_.may_keep_alive() && reader_->ReadBody(input_).value_or(false);
    std::string().swap(reader_->body());
    body_share_.Release();
    return HeadText(status, headers) + (keeps_alive_ ? "\r\n" : "Connection: close\r\n\r\n");
  }

  // An empty chunk would end the stream.
  std::string Chunk(const std::string& bytes) const {
    if (bytes.empty() || request().is_http_1_0) return bytes;
    return Cat(absl::Hex(bytes.size()), "\r\n", bytes, "\r\n");
  }

  void Write(const std::string& bytes, WriteDone done) {
    unsent_ += bytes;
    if (done) on_written_ = std::move(done);
    if (!is_writing_) Flush();
  }

  // On a closed socket the write fails, so the pending WriteDone is called in that case too.
  void Flush() {
    is_writing_ = true;
    was_silent_ = false;
    sending_ = std::exchange(unsent_, {});
    auto done = [self = shared_from_this()](error_code error, size_t /*bytes*/) {
      self->OnWrite(error);
    };
    if (stage_ == Stage::kClosed) {
      return asio::post(loop_.events, [done] { done(asio::error::not_connected, 0); });
    }
    if (tls_) return asio::async_write(*tls_, asio::buffer(sending_), std::move(done));
    asio::async_write(socket_, asio::buffer(sending_), std::move(done));
  }

  void OnWrite(error_code error) {
    is_writing_ = false;
    std::string().swap(sending_);
    if (!error && !unsent_.empty()) return Flush();
    if (error) Abort();
    const bool response_has_ended = std::exchange(response_is_complete_, false);
    if (response_has_ended) on_disconnect_ = on_silence_ = nullptr;
    if (const WriteDone done = std::exchange(on_written_, nullptr)) done(!error);
    if (!response_has_ended || stage_ == Stage::kClosed) return;
    if (!keeps_alive_) return Linger();
    loop_.is_stopping ? Abort() : AwaitRequest();
  }

  void Linger() {
    stage_ = Stage::kLinger;
    if (tls_ && request().is_http_1_0) {
      // Only TLS's own closing tells this client that its stream is whole.
      tls_->async_shutdown([self = shared_from_this()](error_code /*error*/) { self->Abort(); });
    } else {
      error_code ignored;
      // NOLINTNEXTLINE(bugprone-unused-return-value): the next read reports a broken connection.
      socket_.shutdown(Socket::shutdown_send, ignored);
    }
    StartTimer(kLingerTime, &Connection::Abort);
    Read();
  }

  void CheckSilence() {
    if (response_is_complete_) return;
    StartTimer(loop_.limits.keep_alive_interval, &Connection::CheckSilence);
    if (std::exchange(was_silent_, true) && !is_writing_) on_silence_();
  }

  // Replaces the previous timer.
  void StartTimer(Clock::duration time, void (Connection::*action)()) {
    if (stage_ == Stage::kClosed) return;
    timer_.expires_after(time);
    timer_.async_wait(
        [self = shared_from_this(), number = ++timer_number_, action](error_code /*error*/) {
          if (self->timer_number_ == number) ((*self).*action)();
        });
  }

  void StopTimer() {
    ++timer_number_;
    timer_.cancel();
  }

  Loop& loop_;
  const std::string peer_;
  Socket socket_;
  std::optional<asio::ssl::stream<Socket&>> tls_;
  Stage stage_ = Stage::kHead;
  asio::steady_timer timer_;
  uint64_t timer_number_ =
      0;  // Cancelling misses a timer that has already expired, so each has a number.

  std::array<char, 8 << 10> chunk_{};  // What the pending read fills.
  std::string input_;                  // What has been read and not parsed.
  std::optional<RequestReader> reader_;
  ByteBudget::Share body_share_;
  bool is_reading_ = false;
  bool must_close_ = false;  // After the current response.

  std::string sending_;  // What the pending write takes.
  std::string unsent_;
  bool is_writing_ = false;
  bool was_silent_ = true;             // No write has begun since the last CheckSilence.
  bool response_is_complete_ = false;  // Its last byte is in sending_ or unsent_.
  bool keeps_alive_ = false;

  std::function<void(absl::StatusOr<std::string>)> on_body_;
  std::function<void()> on_disconnect_;
  std::function<void()> on_silence_;
  WriteDone on_written_;
};

void Loop::Serve(int socket, std::string peer, TlsContext tls) {
  setsockopt(socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &kMaxUnsentBytes, sizeof(kMaxUnsentBytes));
  Post([this, socket, peer = std::move(peer), tls = std::move(tls)] {
    Socket wrapped(events.get_executor());
    error_code error;
    // v4 also serves for an IPv6 socket: Asio uses the version only to report addresses.
    if (wrapped.assign(asio::ip::tcp::v4(), socket, error)) {
      close(socket);
      return;
    }
    const auto connection = std::make_shared<Connection>(*this, std::move(wrapped), peer);
    open_.insert(connection.get());
    connection->Start(tls);
  });
}

void Loop::BeginStop(Clock::duration grace) {
  Post([this, grace] {
    is_stopping = true;
    keep_running_.reset();
    for (Connection* connection : std::vector(open_.begin(), open_.end()))
      connection->CloseIfIdle();
    if (open_.empty()) return;
    grace_timer_.expires_after(grace);
    grace_timer_.async_wait([this](error_code /*error*/) {
      while (!open_.empty()) (*open_.begin())->Abort();
    });
  });
}

}  // namespace

std::unique_ptr<EventLoop> EventLoop::Start(const HttpLimits& limits, ByteBudget& budget,
                                            RequestHandler handler,
                                            std::function<bool()> may_keep_alive) {
  return std::make_unique<Loop>(limits, budget, std::move(handler), std::move(may_keep_alive));
}

}  // namespace reprise
