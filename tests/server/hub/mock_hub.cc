#include "tests/server/hub/mock_hub.h"

#include <arpa/inet.h>
#include <openssl/sha.h>
#include <openssl/ssl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <sstream>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "engine/base/check.h"
#include "engine/base/status.h"

namespace reprise {
namespace {

MockRequest ReadRequest(BIO* connection) {
  std::string head;
  for (char c = 0; !head.ends_with("\r\n\r\n") && BIO_read(connection, &c, 1) == 1;) head += c;
  MockRequest request;
  std::istringstream words(head);
  words >> request.method >> request.path;
  for (std::string word; words >> word;) {
    if (word == "Authorization:") std::getline(words >> std::ws, request.authorization, '\r');
    if (word != "Range:") continue;
    words.ignore(head.size(), '=') >> request.range_start;
    if (words.ignore().peek() != '\r') words >> request.range_last;
  }
  return request;
}

MockResponse Content(const MockRequest& request, const std::string& bytes) {
  const size_t start = request.range_start;
  if (start == 0 && request.range_last == std::string::npos) return {.body = bytes};
  const size_t last = std::min(request.range_last, bytes.size() - 1);
  return {.status = 206,
          .headers = {{"Content-Range", Cat("bytes ", start, "-", last, "/", bytes.size())}},
          .body = bytes.substr(start, last + 1 - start)};
}

std::shared_ptr<SSL_CTX> TlsContext(const std::string& identity) {
  if (identity.empty()) return nullptr;
  std::shared_ptr<SSL_CTX> context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  REPRISE_CHECK(SSL_CTX_use_certificate_chain_file(context.get(), identity.c_str()) == 1);
  REPRISE_CHECK(SSL_CTX_use_PrivateKey_file(context.get(), identity.c_str(), SSL_FILETYPE_PEM) ==
                1);
  return context;
}

// A client may hang up in the middle of a response.
void IgnoreBrokenPipesInThisThread() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

bool IsWeights(const std::string& file) {
  return file.ends_with(".safetensors") || file.ends_with(".gguf");
}

}  // namespace

LoopbackPort::LoopbackPort() : socket_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  REPRISE_CHECK(bind(socket_, reinterpret_cast<sockaddr*>(&address), size) == 0);
  getsockname(socket_, reinterpret_cast<sockaddr*>(&address), &size);
  address_ = Cat("127.0.0.1:", ntohs(address.sin_port));
}

LoopbackPort::~LoopbackPort() { close(socket_); }

MockServer::MockServer(std::function<MockResponse(const MockRequest&)> handler,
                       const std::string& identity)
    : handler_(std::move(handler)), tls_(TlsContext(identity)) {
  listen(port_.socket(), 16);
  thread_ = std::thread([this] {
    IgnoreBrokenPipesInThisThread();
    for (int next = 0; (next = accept4(port_.socket(), nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
      Serve(next);
    }
  });
}

MockServer::~MockServer() {
  shutdown(port_.socket(), SHUT_RDWR);
  thread_.join();
  for (const int connection : stalled_) close(connection);
}

std::vector<MockRequest> MockServer::TakeRequests() {
  const MutexLock lock(mutex_);
  return std::exchange(requests_, {});
}

void MockServer::Serve(int connection) {
  BIO* plain = BIO_new_socket(connection, BIO_NOCLOSE);
  std::unique_ptr<BIO, void (*)(BIO*)> stream(
      tls_ ? BIO_push(BIO_new_ssl(tls_.get(), /*client=*/0), plain) : plain, BIO_free_all);
  const MockRequest request = ReadRequest(stream.get());
  {
    const MutexLock lock(mutex_);
    requests_.push_back(request);
  }
  const MockResponse response = handler_(request);
  std::string bytes = Cat("HTTP/1.1 ", response.status, " Mock\r\nConnection: close\r\n",
                          "Content-Length: ", response.body.size(), "\r\n");
  for (const auto& [name, value] : response.headers) bytes += Cat(name, ": ", value, "\r\n");
  bytes += "\r\n";
  if (request.method == "GET") bytes += response.body.substr(0, response.send_only);
  if (response.status != 0 && (request.method == "GET" || !response.stall)) {
    BIO_write(stream.get(), bytes.data(), std::ssize(bytes));
  }
  stream.reset();
  if (response.stall) return stalled_.push_back(connection);
  close(connection);
}

MockHub::MockHub(const std::string& tls_identity)
    : storage_(std::bind_front(&MockHub::Answer, this), tls_identity),
      hub_(std::bind_front(&MockHub::Answer, this), tls_identity) {}

void MockHub::Publish(const std::string& commit, Files files) {
  const MutexLock lock(mutex_);
  commit_ = commit;
  files_ = std::move(files);
}

void MockHub::Intercept(Interceptor interceptor) {
  const MutexLock lock(mutex_);
  interceptor_ = std::move(interceptor);
}

MockResponse MockHub::Answer(const MockRequest& request) {
  const MutexLock lock(mutex_);
  MockResponse response = Route(request);
  if (interceptor_) interceptor_(request, response);
  return response;
}

MockResponse MockHub::Listing() const {
  const auto append = [](std::string* out, const auto& file) {
    *out += Cat(R"({"rfilename": ")", file.first, R"("})");
  };
  return {.body = Cat(R"({"sha": ")", commit_, R"(", "siblings": [)",
                      absl::StrJoin(files_, ", ", append), "]}")};
}

// /ORG/NAME/resolve/REVISION/FILE leads to /content/FILE.
MockResponse MockHub::Route(const MockRequest& request) const {
  for (const std::string& revision : {std::string("main"), commit_}) {
    if (request.path == Cat("/api/models/", kRepo, "/revision/", revision)) return Listing();
  }
  const std::string content = "/content/";
  if (request.path.starts_with(content)) {
    MockResponse response = Content(request, files_.at(request.path.substr(content.size())));
    response.headers["ETag"] = "\"of-no-use\"";
    return response;
  }
  const std::vector<std::string> parts = absl::StrSplit(request.path, absl::MaxSplits('/', 5));
  if (parts.size() != 6 || Cat(parts[1], "/", parts[2]) != kRepo || !files_.contains(parts[5]) ||
      (parts[4] != "main" && parts[4] != "refs%2Fpr%2F1" && parts[4] != commit_)) {
    return {.status = 404};
  }
  const auto& [file, bytes] = *files_.find(parts[5]);
  MockResponse response = {.status = 307,
                           .headers = {{"X-Repo-Commit", commit_},
                                       {"X-Linked-Etag", Cat("\"", BlobName(file, bytes), "\"")},
                                       {"Location", content + file}},
                           .body = "Redirecting"};
  if (IsWeights(file)) {
    response.status = 302;
    response.headers["Location"] = storage_.url() + content + file;
    response.headers["X-Linked-Size"] = Cat(bytes.size());
  }
  return response;
}

std::string BlobName(const std::string& file, const std::string& contents) {
  const bool large = IsWeights(file);
  const std::string hashed = large ? contents : Cat("blob ", contents.size()) + '\0' + contents;
  std::string digest(large ? SHA256_DIGEST_LENGTH : SHA_DIGEST_LENGTH, 0);
  (large ? SHA256 : SHA1)(reinterpret_cast<const unsigned char*>(hashed.data()), hashed.size(),
                          reinterpret_cast<unsigned char*>(digest.data()));
  return absl::BytesToHexString(digest);
}

}  // namespace reprise
