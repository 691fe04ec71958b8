#include "server/hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "engine/base/check.h"
#include "engine/base/status.h"

namespace reprise {
namespace {

// The hub writes `"api";r=0;t=55`: no requests remain for the next 55 seconds. 0 if some remain.
int64_t SecondsToRateLimitReset(const std::string& header) {
  bool is_exhausted = false;
  int64_t seconds = 0;
  for (absl::string_view field : absl::StrSplit(header, ';')) {
    field = absl::StripAsciiWhitespace(field);
    is_exhausted |= field == "r=0";
    if (absl::ConsumePrefix(&field, "t=") && !absl::SimpleAtoi(field, &seconds)) return 0;
  }
  return is_exhausted ? seconds : 0;
}

class Transfer {
 public:
  explicit Transfer(const HttpRequest& request) : curl_(curl_easy_init(), curl_easy_cleanup) {
    REPRISE_CHECK(curl_ != nullptr);
    Set(CURLOPT_URL, request.url.c_str());
    Set(CURLOPT_USERAGENT, "reprise/" REPRISE_VERSION);
    Set(CURLOPT_PROTOCOLS_STR, "http,https");
    Set(CURLOPT_FOLLOWLOCATION, 1L);
    Set(CURLOPT_MAXREDIRS, 10L);
    Set(CURLOPT_NOSIGNAL, 1L);
    Set(CURLOPT_QUICK_EXIT, 1L);  // Without this, a timeout still waits for a stuck name lookup.
    Set(CURLOPT_CONNECTTIMEOUT, static_cast<long>(request.timeout.count()));
    Set(CURLOPT_LOW_SPEED_TIME, static_cast<long>(request.timeout.count()));
    Set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    Set(CURLOPT_ERRORBUFFER, error_.data());
    if (const auto& [file, folder] = request.authorities; !file.empty() || !folder.empty()) {
      Set(CURLOPT_CAINFO, file.empty() ? nullptr : file.c_str());
      Set(CURLOPT_CAPATH, folder.empty() ? nullptr : folder.c_str());
    }
    if (!request.token.empty()) {
      Set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      Set(CURLOPT_XOAUTH2_BEARER, request.token.c_str());
    }
  }

  template <typename T>
  void Set(CURLoption option, T value) {
    curl_easy_setopt(curl_.get(), option, value);
  }

  // Runs the transfer. `receive` is given each piece, and returns whether to go on.
  absl::Status Run(CURLoption function, CURLoption data,
                   std::function<bool(std::string_view)> receive) {
    const curl_write_callback forward = [](char* bytes, size_t, size_t size, void* to) -> size_t {
      return (*static_cast<decltype(receive)*>(to))({bytes, size}) ? size : CURL_WRITEFUNC_ERROR;
    };
    Set(function, forward);
    Set(data, &receive);
    const CURLcode code = curl_easy_perform(curl_.get());
    return code == CURLE_OK ? absl::OkStatus() : Failure(code);
  }

  int status() const {
    long status = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &status);
    return static_cast<int>(status);
  }

  std::chrono::seconds retry_after() const {
    curl_off_t seconds = 0;  // libcurl reads both a number of seconds and a date.
    curl_easy_getinfo(curl_.get(), CURLINFO_RETRY_AFTER, &seconds);
    curl_header* limit = nullptr;
    const bool has_limit =
        curl_easy_header(curl_.get(), "RateLimit", 0, CURLH_HEADER, -1, &limit) == CURLHE_OK;
    return std::chrono::seconds(
        std::max<int64_t>({0, seconds, has_limit ? SecondsToRateLimitReset(limit->value) : 0}));
  }

 private:
  absl::Status Failure(CURLcode code) const {
    const char* message = error_[0] != 0 ? error_.data() : curl_easy_strerror(code);
    switch (code) {
      case CURLE_PEER_FAILED_VERIFICATION:
      case CURLE_SSL_CACERT_BADFILE:
        return absl::FailedPreconditionError(
            Cat(message, "; SSL_CERT_FILE or SSL_CERT_DIR names the authorities to trust"));
      case CURLE_UNSUPPORTED_PROTOCOL:
      case CURLE_URL_MALFORMAT:
      case CURLE_TOO_MANY_REDIRECTS:
        return absl::FailedPreconditionError(Cat(message, "; check HF_ENDPOINT"));
      default:
        curl_off_t connected_after = 0;
        curl_easy_getinfo(curl_.get(), CURLINFO_CONNECT_TIME_T, &connected_after);
        return connected_after > 0 ? absl::AbortedError(message) : absl::UnavailableError(message);
    }
  }

  std::array<char, CURL_ERROR_SIZE> error_{};
  std::unique_ptr<CURL, void (*)(CURL*)> curl_;
};

}  // namespace

absl::StatusOr<HttpResponse> Head(const HttpRequest& request) {
  HttpResponse head;
  Transfer transfer(request);
  transfer.Set(CURLOPT_NOBODY, 1L);
  transfer.Set(CURLOPT_TIMEOUT, static_cast<long>(request.timeout.count()));
  RETURN_IF_ERROR(
      transfer.Run(CURLOPT_HEADERFUNCTION, CURLOPT_HEADERDATA, [&](std::string_view line) {
        if (line.starts_with("HTTP/")) {
          std::erase_if(head.headers, [](auto& header) { return !header.first.starts_with("x-"); });
          return true;
        }
        const std::pair<std::string, std::string> header =
            absl::StrSplit(std::string(line), absl::MaxSplits(':', 1));
        head.headers.emplace(absl::AsciiStrToLower(header.first),
                             absl::StripAsciiWhitespace(header.second));
        return true;
      }));
  head.status = transfer.status();
  head.retry_after = transfer.retry_after();
  return head;
}

absl::StatusOr<HttpResponse> Get(const HttpRequest& request, ByteRange range,
                                 const HttpSink& sink) {
  Transfer transfer(request);
  if (range.start > 0 || range.end) {
    transfer.Set(CURLOPT_RANGE,
                 Cat(range.start, "-", range.end ? Cat(*range.end - 1) : "").c_str());
  }
  transfer.Set(CURLOPT_BUFFERSIZE, 512L << 10);
  int64_t received = 0;
  bool is_past_end = false;  // A server may ignore the range.
  bool skipped_body = false;
  absl::Status sink_status;
  const absl::Status transfer_status =
      transfer.Run(CURLOPT_WRITEFUNCTION, CURLOPT_WRITEDATA, [&](std::string_view bytes) {
        const int status = transfer.status();
        // An error's body is of no use, and may have no end.
        skipped_body = status != 200 && status != 206;
        if (skipped_body) return false;
        const int64_t offset = (status == 206 ? range.start : 0) + received;
        is_past_end = range.end && offset + std::ssize(bytes) > *range.end;
        sink_status = sink(offset, is_past_end ? bytes.substr(0, *range.end - offset) : bytes);
        received += std::ssize(bytes);
        return sink_status.ok() && !is_past_end;
      });
  RETURN_IF_ERROR(sink_status);
  if (!is_past_end && !skipped_body) RETURN_IF_ERROR(transfer_status);
  return HttpResponse{.status = transfer.status(), .retry_after = transfer.retry_after()};
}

std::string EscapeSegment(std::string_view text) {
  const std::unique_ptr<char, void (*)(void*)> escaped(
      curl_easy_escape(nullptr, std::string(text).c_str(), 0), curl_free);
  return escaped.get();
}

}  // namespace reprise
