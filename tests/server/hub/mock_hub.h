// A stand-in for huggingface.co on loopback, with one repository.
#pragma once

#include <openssl/types.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "engine/base/mutex.h"
#include "tests/server/tiny_model.h"
#include "tests/support/process.h"

namespace reprise {

// Reserves a free port on loopback. The port refuses connections, unless a MockServer listens on
// it.
class LoopbackPort {
 public:
  LoopbackPort();
  LoopbackPort(const LoopbackPort&) = delete;
  ~LoopbackPort();

  int socket() const { return socket_; }
  const std::string& address() const { return address_; }

 private:
  int socket_;
  std::string address_;
};

struct MockRequest {
  std::string method;
  std::string path;
  std::string authorization;
  size_t range_start = 0;
  size_t range_last = std::string::npos;
};

struct MockResponse {
  int status = 200;  // With 0, the connection closes and nothing is sent.
  std::map<std::string, std::string> headers;
  std::string body;
  size_t send_only = std::string::npos;  // The connection closes after this many bytes of the body.
  // The connection falls silent there and stays open. A stalled HEAD gets no headers.
  bool stall = false;
};

// An HTTP server that answers one request on each connection, one connection at a time.
class MockServer {
 public:
  // `identity` is a PEM file with a certificate and its key. With none, the server speaks no TLS.
  MockServer(std::function<MockResponse(const MockRequest&)> handler, const std::string& identity);
  ~MockServer();

  std::string url() const { return (tls_ ? "https://" : "http://") + port_.address(); }
  // The requests since the last call.
  std::vector<MockRequest> TakeRequests();

 private:
  void Serve(int connection);

  std::function<MockResponse(const MockRequest&)> handler_;
  std::shared_ptr<SSL_CTX> tls_;
  LoopbackPort port_;
  Mutex mutex_;
  std::vector<MockRequest> requests_ ABSL_GUARDED_BY(mutex_);
  std::vector<int> stalled_;  // Sockets that stay open until the server ends.
  std::thread thread_;
};

// As on the real hub, weights are redirected to another server, and small files within the hub.
class MockHub {
 public:
  static constexpr char kRepo[] = "org/tiny";
  using Interceptor = std::function<void(const MockRequest&, MockResponse&)>;

  explicit MockHub(const std::string& tls_identity = "");

  void Publish(const std::string& commit, Files files);
  // `interceptor` may change each response of either server before it is sent.
  void Intercept(Interceptor interceptor);

  MockServer& hub() { return hub_; }
  MockServer& storage() { return storage_; }

 private:
  MockResponse Answer(const MockRequest& request);
  MockResponse Listing() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  MockResponse Route(const MockRequest& request) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Mutex mutex_;
  std::string commit_ ABSL_GUARDED_BY(mutex_);
  Files files_ ABSL_GUARDED_BY(mutex_);
  Interceptor interceptor_ ABSL_GUARDED_BY(mutex_);
  MockServer storage_;
  MockServer hub_;
};

// What the hub calls a file's blob: the SHA-256 of weights, and Git's name for anything else.
std::string BlobName(const std::string& file, const std::string& contents);

}  // namespace reprise
