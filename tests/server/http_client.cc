#include "tests/server/http_client.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <stdexcept>

#include "absl/strings/ascii.h"
#include "engine/base/status.h"
#include "tests/support/process.h"

namespace reprise {

std::vector<Json> HttpReply::Events() const {
  std::vector<Json> events;
  for (const std::string& line : Lines(body)) {
    if (line.starts_with("data: ") && line != "data: [DONE]")
      events.push_back(Json::parse(line.substr(6)));
  }
  return events;
}

std::string PostText(const std::string& path, const std::string& body, const std::string& headers) {
  return Cat("POST ", path, " HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n",
             headers, "Content-Length: ", body.size(), "\r\n\r\n", body);
}

std::string GetText(const std::string& path, const std::string& headers) {
  return Cat("GET ", path, " HTTP/1.1\r\nHost: 127.0.0.1\r\n", headers, "\r\n");
}

HttpClient::HttpClient(const std::string& address)
    : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  const int buffer_bytes = 64 << 10;
  setsockopt(socket_, SOL_SOCKET, SO_RCVBUF, &buffer_bytes, sizeof(buffer_bytes));
  const size_t colon = address.find(':');
  sockaddr_in peer = {.sin_family = AF_INET,
                      .sin_port = htons(std::stoi(address.substr(colon + 1)))};
  inet_pton(AF_INET, address.substr(0, colon).c_str(), &peer.sin_addr);
  // A refused connection shows as a reply without a status.
  if (connect(socket_, reinterpret_cast<sockaddr*>(&peer), sizeof(peer)) != 0 &&
      errno != ECONNREFUSED && errno != ECONNRESET) {
    throw std::runtime_error("cannot connect to " + address);
  }
}

HttpClient::~HttpClient() { close(socket_); }

bool HttpClient::Send(const std::string& bytes) const {
  return send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes);
}

bool HttpClient::Receive() {
  std::array<char, 16 << 10> chunk;
  const ssize_t size = recv(socket_, chunk.data(), chunk.size(), 0);
  if (size > 0) input_.append(chunk.data(), size);
  return size > 0;
}

std::optional<std::string> HttpClient::Take(size_t size) {
  while (input_.size() < size) {
    if (!Receive()) return std::nullopt;
  }
  std::string bytes = input_.substr(0, size);
  input_.erase(0, size);
  return bytes;
}

std::optional<std::string> HttpClient::TakeLine() {
  while (input_.find("\r\n") == input_.npos) {
    if (!Receive()) return std::nullopt;
  }
  const size_t size = input_.find("\r\n");
  return Take(size + 2)->substr(0, size);
}

const HttpReply& HttpClient::ReadHead() {
  reply_ = {};
  const std::optional<std::string> first = TakeLine();
  if (!first) return reply_;
  reply_.status = std::stoi(first->substr(first->find(' ')));
  for (std::optional<std::string> line; (line = TakeLine()) && !line->empty();) {
    const size_t colon = line->find(": ");
    reply_.headers[absl::AsciiStrToLower(line->substr(0, colon))] = line->substr(colon + 2);
  }
  reply_.is_complete = reply_.status == 100 || reply_.status == 204;
  return reply_;
}

bool HttpClient::ReadMore() {
  if (reply_.status == 0 || reply_.is_complete) return false;
  if (reply_.headers.contains("content-length")) {
    const std::optional<std::string> body = Take(std::stoul(reply_.headers["content-length"]));
    reply_.body = body.value_or("");
    reply_.is_complete = body.has_value();
    return false;
  }
  if (!reply_.headers.contains("transfer-encoding")) {
    reply_.is_complete = input_.empty() && !Receive();
    reply_.body += std::exchange(input_, {});
    return !reply_.is_complete;
  }
  const std::optional<std::string> size = TakeLine();
  const std::optional<std::string> chunk =
      size ? Take(std::stoul(*size, nullptr, 16)) : std::nullopt;
  if (!chunk || TakeLine() != "") return false;
  reply_.body += *chunk;
  reply_.is_complete = chunk->empty();
  return !reply_.is_complete;
}

HttpReply HttpClient::ReadRest() {
  while (ReadMore()) {
  }
  return reply_;
}

HttpReply HttpClient::Exchange(const std::string& request) {
  Send(request);
  ReadHead();
  return ReadRest();
}

}  // namespace reprise
