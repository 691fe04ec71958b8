#include "server/http/request_reader.h"

#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <limits>

#include "absl/strings/ascii.h"
#include "engine/base/status.h"
#include "server/core/call.h"
#include "server/dialects/errors.h"

namespace reprise {
namespace {

namespace http = boost::beast::http;

absl::Status HeadTooLarge() {
  return HttpError(431, Cat("the request's headers exceed the limit of ", kMaxHeadBytes, " bytes"));
}

absl::Status BodyTooLarge() {
  return HttpError(413, Cat("the body exceeds the limit of ", kMaxRequestBytes, " bytes"));
}

}  // namespace

struct RequestReader::Parser : http::request_parser<http::string_body> {};

RequestReader::RequestReader() : parser_(std::make_unique<Parser>()) {
  parser_->header_limit(kMaxHeadBytes);
  // ReadBody has the limit, so that a wrong key is reported before a large body is.
  parser_->body_limit(std::numeric_limits<uint64_t>::max());
}

RequestReader::~RequestReader() = default;

std::string& RequestReader::body() { return parser_->get().body(); }

absl::Status RequestReader::Feed(std::string& input) {
  const bool is_in_head = !parser_->is_header_done();
  boost::system::error_code error;
  size_t used = 0;
  while (!error && used < input.size() &&
         !(is_in_head ? parser_->is_header_done() : parser_->is_done())) {
    // The parser keeps each header whole, and throws for one of 64 KiB.
    used += parser_->put(
        boost::asio::buffer(input.data() + used, std::min(input.size() - used, kMaxHeadBytes)),
        error);
  }
  input.erase(0, used);
  if (is_in_head) head_bytes_ += used;
  if (error == http::error::header_limit || head_bytes_ > kMaxHeadBytes) return HeadTooLarge();
  if (error == http::error::need_more)
    return input.size() < kMaxHeadBytes ? absl::OkStatus() : HeadTooLarge();
  if (!error) return absl::OkStatus();
  return HttpError(400, Cat("the request is not valid HTTP/1.1: ", error.message(),
                            "; gRPC has a port of its own"));
}

absl::StatusOr<bool> RequestReader::ReadHead(std::string& input) {
  RETURN_IF_ERROR(Feed(input));
  if (!parser_->is_header_done()) return false;
  const auto& request = parser_->get();
  head_.method = std::string(request.method_string());
  head_.path = std::string(request.target().substr(0, request.target().find('?')));
  for (const auto& header : request) {
    std::string& value = head_.headers[absl::AsciiStrToLower(std::string(header.name_string()))];
    value += (value.empty() ? "" : ", ") + std::string(header.value());
  }
  if (const auto length = parser_->content_length()) head_.content_length = *length;
  head_.is_http_1_0 = request.version() == 10;
  // A proxy might find the end of such a body elsewhere than the parser does.
  const std::string coding = absl::AsciiStrToLower(Cat(head_.Header("transfer-encoding")));
  if (head_.headers.contains("transfer-encoding") && (coding != "chunked" || head_.is_http_1_0)) {
    return HttpError(400,
                     "the only Transfer-Encoding that this server reads is HTTP/1.1's chunked");
  }
  head_.keep_alive = request.keep_alive() && !head_.is_http_1_0;
  return true;
}

absl::StatusOr<bool> RequestReader::ReadBody(std::string& input) {
  if (head_.content_length > kMaxRequestBytes) return BodyTooLarge();
  RETURN_IF_ERROR(Feed(input));
  if (body().size() > kMaxRequestBytes) return BodyTooLarge();
  return parser_->is_done();
}

}  // namespace reprise
