#include "server/hub/http.h"

#include <curl/curl.h>

#include <array>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "engine/base/check.h"
#include "engine/base/status.h"

namespace reprise {
namespace {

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
    Set(CURLOPT_QUICK_EXIT, 1L);  // Or a timeout still waits for a stuck name lookup.
    Set(CURLOPT_CONNECTTIMEOUT, static_cast<long>(request.patience.count()));
    Set(CURLOPT_LOW_SPEED_TIME, static_cast<long>(request.patience.count()));
    Set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    Set(CURLOPT_ERRORBUFFER, error_.data());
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
    if (code == CURLE_OK) return absl::OkStatus();
    return absl::UnavailableError(error_[0] != 0 ? error_.data() : curl_easy_strerror(code));
  }

  int status() const {
    long status = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &status);
    return static_cast<int>(status);
  }

 private:
  std::array<char, CURL_ERROR_SIZE> error_{};
  std::unique_ptr<CURL, void (*)(CURL*)> curl_;
};

}  // namespace

absl::StatusOr<HttpHead> Head(const HttpRequest& request) {
  HttpHead head;
  Transfer transfer(request);
  transfer.Set(CURLOPT_NOBODY, 1L);
  transfer.Set(CURLOPT_TIMEOUT, static_cast<long>(request.patience.count()));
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
  return head;
}

absl::StatusOr<int> Get(const HttpRequest& request, int64_t offset, const HttpSink& sink) {
  Transfer transfer(request);
  if (offset > 0) transfer.Set(CURLOPT_RANGE, Cat(offset, "-").c_str());
  transfer.Set(CURLOPT_BUFFERSIZE, 512L << 10);
  int64_t received = 0;
  absl::Status taken;
  const absl::Status ran =
      transfer.Run(CURLOPT_WRITEFUNCTION, CURLOPT_WRITEDATA, [&](std::string_view bytes) {
        const int status = transfer.status();
        if (status != 200 && status != 206) return true;
        taken = sink((status == 206 ? offset : 0) + received, bytes);
        received += std::ssize(bytes);
        return taken.ok();
      });
  RETURN_IF_ERROR(taken);
  RETURN_IF_ERROR(ran);
  return transfer.status();
}

std::string EscapeSegment(std::string_view text) {
  const std::unique_ptr<char, void (*)(void*)> escaped(
      curl_easy_escape(nullptr, std::string(text).c_str(), 0), curl_free);
  return escaped.get();
}

}  // namespace reprise
