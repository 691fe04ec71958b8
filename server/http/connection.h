// One HTTP/1.1 connection, as the code that answers its requests sees it. connection.cc is the only
// file here that knows Asio, whose headers are slow to compile.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/http/byte_budget.h"
#include "server/http/limits.h"
#include "server/http/message.h"
#include "server/http/tls.h"

namespace reprise {

class EventLoop;

// It serves one request at a time. Only its loop's thread may use it, and every callback runs
// there. Callbacks belong to the current request, and are dropped when its response has been
// written.
class HttpConnection {
 public:
  // Gets whether the bytes were written. It is always called, and never before the method that took
  // it has returned.
  using WriteDone = std::function<void(bool ok)>;

  virtual ~HttpConnection() = default;

  virtual EventLoop& loop() const = 0;
  virtual const std::string& peer() const = 0;
  // The PEM text of the certificate that the client presented, or "".
  virtual std::string ClientCertificate() = 0;
  virtual const RequestHead& request() const = 0;

  // Calls `done` with the body or an error, perhaps at once, unless a response comes first.
  virtual void ReadBody(std::function<void(absl::StatusOr<std::string>)> done) = 0;
  // Calls `handler` if the connection ends before the response does.
  virtual void OnDisconnect(std::function<void()> handler) = 0;
  // Calls `handler` after each HttpLimits::keep_alive_interval in which nothing was being written.
  // Call it once the body has been read.
  virtual void OnSilence(std::function<void()> handler) = 0;

  // A request gets either one Respond, or BeginStream, any number of Stream, and one EndStream.
  // Only one WriteDone may be pending at a time. Without one, the client has HttpLimits::idle_time
  // to read.
  virtual void Respond(Response response, WriteDone done = nullptr) = 0;
  virtual void BeginStream(const HeaderList& headers) = 0;
  virtual void Stream(const std::string& bytes, WriteDone done) = 0;
  virtual void EndStream(const std::string& bytes, WriteDone done) = 0;

  // Closes the connection now, and drops whatever has not been written.
  virtual void Abort() = 0;
};

// One thread that serves many connections. Any thread may call any method.
class EventLoop {
 public:
  // Gets each request once its head has arrived, or with the error if that is malformed. It must
  // see to a response.
  using RequestHandler =
      std::function<void(const std::shared_ptr<HttpConnection>&, const absl::Status&)>;

  // `budget` must outlive the loop. While `may_keep_alive` gives false, each response is its
  // connection's last.
  static std::unique_ptr<EventLoop> Start(const HttpLimits& limits, ByteBudget& budget,
                                          RequestHandler handler,
                                          std::function<bool()> may_keep_alive);
  // Waits for the thread, which ends once BeginStop has been called and all work is done.
  virtual ~EventLoop() = default;

  // Takes ownership of a connected socket. Without `tls`, it speaks plain text.
  virtual void Serve(int socket, std::string peer, TlsContext tls) = 0;
  // Jobs run on the loop's thread, in order.
  virtual void Post(std::function<void()> job) = 0;
  // Closes each connection as soon as it is idle, and after `grace` in any case. From now on, only
  // the loop's own thread may call Post, and none may call Serve.
  virtual void BeginStop(Clock::duration grace) = 0;
};

}  // namespace reprise
