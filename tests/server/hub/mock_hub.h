// A stand-in for huggingface.co on loopback, with one repository.
#pragma once

#include <openssl/types.h>

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "tests/server/tiny_model.h"
#include "tests/support/process.h"

namespace reprise {

// A free port on loopback. It refuses connections, unless it is given to a MockServer.
class Port {
 public:
  Port();
  Port(const Port&) = delete;
  ~Port();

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
  size_t send_only = std::string::npos;  // The connection breaks after so many bytes of the body.
  bool stall = false;  // Or rather it falls silent there, a HEAD before its headers.
};

class MockServer {
 public:
  // `identity` is a PEM file with a certificate and its key. With none, the server speaks no TLS.
  MockServer(std::function<MockResponse(const MockRequest&)> handler, const std::string& identity);
  ~MockServer();

  std::string url() const { return (tls_ ? "https://" : "http://") + port_.address(); }
  // Those since the last call.
  std::vector<MockRequest> TakeRequests();

 private:
  void Serve(int connection);

  std::function<MockResponse(const MockRequest&)> handler_;
  std::shared_ptr<SSL_CTX> tls_;
  Port port_;
  std::mutex mutex_;
  std::vector<MockRequest> requests_;  // Guarded by mutex_.
  std::vector<int> stalled_;
  std::thread thread_;
};

// As on the real hub, weights are redirected to another server, and small files within the hub.
class MockHub {
 public:
  static constexpr char kRepo[] = "org/tiny";
  using Meddler = std::function<void(const MockRequest&, MockResponse&)>;

  explicit MockHub(const std::string& tls_identity = "");

  void Publish(const std::string& commit, Files files);
  // May change each response of either server.
  void Meddle(Meddler meddler);

  MockServer& hub() { return hub_; }
  MockServer& storage() { return storage_; }

 private:
  MockResponse Answer(const MockRequest& request);
  MockResponse Listing() const;
  MockResponse Route(const MockRequest& request) const;

  std::mutex mutex_;  // Guards the next three.
  std::string commit_;
  Files files_;
  Meddler meddler_;
  MockServer storage_;
  MockServer hub_;
};

// What the hub calls a file's blob: the SHA-256 of weights, and Git's name for anything else.
std::string BlobName(const std::string& file, const std::string& contents);

}  // namespace reprise
