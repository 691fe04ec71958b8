// The load generator's calls over HTTP, with libcurl. Each open call has a connection of its own.

#include <curl/curl.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "engine/base/check.h"
#include "engine/base/status.h"
#include "engine/base/utf8.h"
#include "server/base/process_setup.h"
#include "server/cli/bench/completion_stream.h"
#include "server/cli/bench/load_client.h"
#include "server/core/call.h"
#include "server/dialects/request_json.h"

namespace reprise {
namespace {

using std::chrono::milliseconds;

// For a server that does not give its vocabulary's size. Every common model has these ids.
constexpr uint32_t kAssumedVocabulary = 32000;
constexpr size_t kMaxKeptBytes = 1 << 20;  // Of a response that is no stream.

// What all transfers to the server share.
struct Server {
  std::string base_url;  // Ends with /v1.
  Credentials credentials;
  Clock::duration timeout;
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers{nullptr, curl_slist_free_all};

  void AddHeader(const std::string& line) {
    headers.reset(curl_slist_append(headers.release(), line.c_str()));
  }
};

// One request. With a body it is a POST, whose response is a stream.
class Transfer {
 public:
  Transfer(const Server& server, const char* path, std::string body, Clock::time_point due)
      : body_(std::move(body)), stream_(due) {
    REPRISE_CHECK(curl_ != nullptr);
    Set(CURLOPT_URL, (server.base_url + path).c_str());
    Set(CURLOPT_HTTPHEADER, server.headers.get());
    Set(CURLOPT_PROXY, "");  // The proxy that is set for downloads would be timed too.
    Set(CURLOPT_NOSIGNAL, 1L);
    Set(CURLOPT_HTTP_VERSION, static_cast<long>(CURL_HTTP_VERSION_1_1));
    Set(CURLOPT_TIMEOUT_MS,
        static_cast<long>(std::chrono::ceil<milliseconds>(server.timeout).count()));
    SetPem(CURLOPT_CAINFO_BLOB, server.credentials.authorities);
    SetPem(CURLOPT_SSLCERT_BLOB, server.credentials.chain);
    SetPem(CURLOPT_SSLKEY_BLOB, server.credentials.private_key);
    if (!body_.empty()) Set(CURLOPT_POSTFIELDS, body_.c_str());
    const curl_write_callback receive = [](char* bytes, size_t, size_t size, void* self) {
      static_cast<Transfer*>(self)->Receive({bytes, size});
      return size;
    };
    Set(CURLOPT_WRITEFUNCTION, receive);
    Set(CURLOPT_WRITEDATA, this);
  }

  CURL* handle() const { return curl_.get(); }
  // The response, unless it is a stream.
  const std::string& response() const { return response_; }

  EndedCall End(CURLcode code) {
    EndedCall call = std::move(stream_).Finish();
    call.end = Clock::now();
    if (code != CURLE_OK) {
      call.error = code == CURLE_OPERATION_TIMEDOUT ? "DEADLINE_EXCEEDED" : "UNAVAILABLE";
      call.error_message = curl_easy_strerror(code);
    } else if (status() != 200) {
      curl_header* reason = nullptr;
      const bool has_reason =
          curl_easy_header(handle(), kReasonHeader, 0, CURLH_HEADER, -1, &reason) == CURLHE_OK;
      call.error = has_reason ? reason->value : Cat("HTTP_", status());
      call.error_message = Excerpt(response_, 500);
    }
    return call;
  }

  long status() const {
    long status = 0;
    curl_easy_getinfo(handle(), CURLINFO_RESPONSE_CODE, &status);
    return status;
  }

 private:
  template <typename T>
  void Set(CURLoption option, T value) {
    curl_easy_setopt(handle(), option, value);
  }

  void SetPem(CURLoption option, const std::string& pem) {
    curl_blob blob = {const_cast<char*>(pem.data()), pem.size(), CURL_BLOB_NOCOPY};
    if (!pem.empty()) Set(option, &blob);
  }

  void Receive(std::string_view bytes) {
    if (!body_.empty() && status() == 200) return stream_.Add(bytes, Clock::now());
    if (response_.size() < kMaxKeptBytes) response_ += bytes;
  }

  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl_{curl_easy_init(),
                                                                  curl_easy_cleanup};
  const std::string body_;
  CompletionStream stream_;
  std::string response_;
};

// Takes the first model that the server lists. llama-server keeps its sizes under "meta".
absl::StatusOr<RemoteModel> AskForModel(const Server& server) {
  Transfer transfer(server, "/models", "", {});
  const EndedCall call = transfer.End(curl_easy_perform(transfer.handle()));
  if (!call.error.empty()) {
    return absl::UnavailableError(
        Cat(call.error_message, transfer.status() == 401 ? "; see --api-key-file" : ""));
  }
  const auto json = RequestJson::Parse(transfer.response());
  if (!json.ok() || !(*json)->root()["data"].First()["id"].is_string()) {
    return absl::UnavailableError("the response is no list of models");
  }
  const Field model = (*json)->root()["data"].First();
  return RemoteModel{
      .name = model["id"].String(),
      .backend = model["backend"].String(),
      .device = model["device"].String(),
      .vocab_size =
          model["vocab_size"].Or(model["meta"]["n_vocab"]).Count().value_or(kAssumedVocabulary),
      .context_length = model["max_model_len"].Count()};
}

class HttpClient final : public LoadClient {
 public:
  HttpClient(Server server, RemoteModel model)
      : server_(std::move(server)), model_(std::move(model)) {
    REPRISE_CHECK(multi_ != nullptr);
  }

  const RemoteModel& model() const override { return model_; }

  void Start(Clock::time_point due, const LoadRequest& request) override {
    JsonText body = Object(
        {{"model", model_.name},
         {"prompt", ArrayOf(request.prompt)},
         {"max_tokens", request.output_tokens},
         {"ignore_eos", true},
         {"temperature", 1},
         {"seed", request.seed},
         {"cache_salt", request.cache_salt},  // For Reprise and vLLM.
         {"cache_prompt", false},             // For llama-server.
         {"stream", true},
         {"stream_options", Object({{"include_usage", true}, {"continuous_usage_stats", true}})}});
    auto transfer =
        std::make_unique<Transfer>(server_, "/completions", std::move(body).text(), due);
    CURL* const handle = transfer->handle();
    curl_multi_add_handle(multi_.get(), handle);
    transfers_.emplace(handle, std::move(transfer));
  }

  std::optional<EndedCall> Advance(std::optional<Clock::time_point> deadline) override {
    if (std::optional<EndedCall> call = TakeEnded()) return call;
    constexpr milliseconds kLongestWait{1000};
    const milliseconds wait =
        deadline ? std::chrono::ceil<milliseconds>(*deadline - Clock::now()) : kLongestWait;
    int count = 0;
    curl_multi_poll(multi_.get(), nullptr, 0,
                    static_cast<int>(std::clamp(wait, {}, kLongestWait).count()), &count);
    curl_multi_perform(multi_.get(), &count);
    return TakeEnded();
  }

 private:
  std::optional<EndedCall> TakeEnded() {
    int left = 0;
    const CURLMsg* message = curl_multi_info_read(multi_.get(), &left);
    if (message == nullptr) return std::nullopt;
    const auto transfer = std::move(transfers_.extract(message->easy_handle).mapped());
    EndedCall call = transfer->End(message->data.result);
    curl_multi_remove_handle(multi_.get(), transfer->handle());
    return call;
  }

  const Server server_;
  const RemoteModel model_;
  const std::unique_ptr<CURLM, decltype(&curl_multi_cleanup)> multi_{curl_multi_init(),
                                                                     curl_multi_cleanup};
  std::unordered_map<CURL*, std::unique_ptr<Transfer>> transfers_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<LoadClient>> ConnectOverHttp(const Target& target,
                                                            const LoadOptions& options) {
  if (target.tls || !target.tls_server_name.empty()) {
    return Error(
        ErrorReason::kBadRequest,
        "with a URL, its scheme and host stand for --tls and --tls-server-name; leave them out");
  }
  RaiseDescriptorLimit();
  Server server = {.base_url = target.address, .timeout = options.timeout};
  if (server.base_url.ends_with('/')) server.base_url.pop_back();
  if (!server.base_url.ends_with("/v1")) server.base_url += "/v1";
  ASSIGN_OR_RETURN(server.credentials, LoadCredentials(target.credentials));
  server.AddHeader("Content-Type: application/json");
  server.AddHeader("Expect:");  // libcurl would wait for "100 Continue" before a long prompt.
  if (!server.credentials.api_keys.empty()) {
    server.AddHeader("Authorization: Bearer " + server.credentials.api_keys.front());
  }
  absl::StatusOr<RemoteModel> model = AskForModel(server);
  RETURN_IF_ERROR(WithContext(model.status(), server.base_url + "/models"));
  return std::make_unique<HttpClient>(std::move(server), *std::move(model));
}

}  // namespace reprise
