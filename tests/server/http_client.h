// An HTTP/1.1 client on a plain socket, so that a test decides every byte and when it is read. It
// shares no code with the server.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "nlohmann/json.hpp"

namespace reprise {

using Json = nlohmann::json;

struct HttpReply {
  int status = 0;                              // 0 if the connection ended first.
  std::map<std::string, std::string> headers;  // By lower-case name.
  std::string body;
  bool is_complete = false;  // The body ended as its framing says that it should.

  Json json() const { return Json::parse(body); }
  // The data of each server-sent event, without a closing [DONE].
  std::vector<Json> Events() const;
};

// The text of a POST with a JSON body. Each of `headers` ends with CRLF.
std::string PostText(const std::string& path, const std::string& body,
                     const std::string& headers = "");
std::string GetText(const std::string& path, const std::string& headers = "");

// One connection, whose small receive buffer soon causes backpressure.
class HttpClient {
 public:
  explicit HttpClient(const std::string& address);
  HttpClient(const HttpClient&) = delete;
  ~HttpClient();

  // Returns false if the connection is broken.
  bool Send(const std::string& bytes) const;
  // Reads the next response's status and headers.
  const HttpReply& ReadHead();
  // Reads one more piece of the body. Returns false at its end.
  bool ReadMore();
  // The response so far.
  const HttpReply& reply() const { return reply_; }
  HttpReply ReadRest();

  HttpReply Exchange(const std::string& request);
  HttpReply Post(const std::string& path, const Json& body, const std::string& headers = "") {
    return Exchange(PostText(path, body.dump(), headers));
  }
  // Waits until the server closes the connection. Returns false if it sends something first.
  bool AwaitClose() { return input_.empty() && !Receive(); }

 private:
  bool Receive();
  std::optional<std::string> TakeLine();
  std::optional<std::string> Take(size_t size);

  int socket_ = -1;
  std::string input_;
  HttpReply reply_;
};

}  // namespace reprise
