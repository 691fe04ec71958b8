#include "server/http/router.h"

#include <curl/curl.h>

#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "engine/base/status.h"
#include "engine/base/utf8.h"

namespace reprise {
namespace {

constexpr char kPage[] =
#include "page.inc"
    ;

// The page loads nothing, talks only to this server, and cannot be framed.
constexpr char kPagePolicy[] =
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

// Anthropic's clients send the key in a header of their own. Some also send a placeholder in the
// other header, so x-api-key is used unless only Authorization has a valid key.
std::string AuthorizationOf(const RequestHead& request, const Authenticator& authenticator) {
  const std::string_view header = request.Header(kKeyHeader);
  const std::string_view key = request.Header("x-api-key");
  return key.empty() || authenticator.Admit(header, "").ok() ? Cat(header) : Cat("Bearer ", key);
}

// A form cannot send JSON's Content-Type, so this also stops a browser that sends no Origin.
absl::Status CheckBodyIsJson(const RequestHead& request) {
  std::string type = absl::AsciiStrToLower(Cat(request.Header("content-type")));
  type = Cat(absl::StripAsciiWhitespace(type.substr(0, type.find(';'))));
  if (type != "application/json")
    return HttpError(415, "send the header `Content-Type: application/json`");
  const std::string_view encoding = request.Header("content-encoding");
  if (encoding.empty() || encoding == "identity") return absl::OkStatus();
  return HttpError(415, "this server reads no compressed bodies; leave Content-Encoding out");
}

// A GET has no body, so one is made for it, with the model's name if the path has one.
std::string BodyForGet(std::string_view path) {
  if (!path.starts_with(kModelPath)) return "{}";
  const std::string escaped(path.substr(std::string_view(kModelPath).size()));
  const std::unique_ptr<char, decltype(&curl_free)> name(
      curl_easy_unescape(nullptr, escaped.c_str(), 0, nullptr), curl_free);
  return Object({{"model", name ? name.get() : ""}}).text();
}

absl::Status NoSuchPath(const std::string& path) {
  std::vector<std::string> paths;
  for (const Endpoint& endpoint : Endpoints()) {
    if (std::string_view(endpoint.path) != kModelPath) paths.emplace_back(endpoint.path);
  }
  return HttpError(404, Cat("this server has nothing at ", Excerpt(path), "; it has ",
                            absl::StrJoin(paths, ", "), " and /health"));
}

}  // namespace

Router::Router(FrontEnd& front_end, ConnectionTable& connections, BrowserPolicy policy,
               const HttpLimits& limits, HttpBudgets& budgets)
    : front_end_(front_end),
      connections_(connections),
      policy_(std::move(policy)),
      limits_(limits),
      budgets_(budgets) {}

void Router::Handle(const std::shared_ptr<HttpConnection>& connection,
                    const absl::Status& head_status) const {
  const RequestHead& request = connection->request();
  const Endpoint* endpoint = FindEndpoint(request.path);
  const bool is_anthropic = request.headers.contains("anthropic-version") ||
                            (endpoint != nullptr && endpoint->dialect == Dialect::kAnthropic);
  Exchange exchange = {connection, policy_.CorsHeaders(request),
                       is_anthropic ? Dialect::kAnthropic : Dialect::kOpenAi};
  std::string request_id = RequestIdFrom(request.Header(kRequestIdHeader));
  exchange.headers.emplace_back(kRequestIdHeader, request_id);
  if (is_anthropic) exchange.headers.emplace_back("request-id", request_id);
  exchange.headers.emplace_back("X-Content-Type-Options", "nosniff");

  if (!head_status.ok()) return connection->Respond(exchange.Refusal(head_status));
  if (endpoint == nullptr || request.method != endpoint->method) {
    return connection->Respond(RespondWithoutCall(exchange, endpoint));
  }
  StartCall(*endpoint, std::move(exchange), std::move(request_id));
}

Response Router::RespondWithoutCall(const Exchange& exchange, const Endpoint* endpoint) const {
  const RequestHead& request = exchange.connection->request();
  if (const absl::Status status = policy_.Check(request); !status.ok())
    return exchange.Refusal(status);
  if (endpoint == nullptr && request.path != "/" && request.path != "/health")
    return exchange.Refusal(NoSuchPath(request.path));
  if (request.method == "OPTIONS") return {.status = 204, .headers = exchange.headers};
  if (endpoint != nullptr || (request.method != "GET" && request.method != "HEAD")) {
    const char* method = endpoint != nullptr ? endpoint->method : "GET";
    Response response = exchange.Refusal(HttpError(405, Cat("this path takes only ", method)));
    response.headers.emplace_back("Allow", method);
    return response;
  }
  if (request.path == "/health") {
    if (front_end_.model().ready()) return exchange.Json(R"({"status":"ok"})");
    return exchange.Refusal(
        Error(ErrorReason::kNotReady, "the server is loading, stopping or has failed"));
  }
  Response page = {.headers = exchange.headers, .body = kPage};
  page.headers.emplace_back("Content-Type", "text/html; charset=utf-8");
  page.headers.emplace_back("Content-Security-Policy", kPagePolicy);
  return page;
}

void Router::StartCall(const Endpoint& endpoint, Exchange exchange, std::string request_id) const {
  const std::shared_ptr<HttpConnection> connection = exchange.connection;
  CallOrigin origin = {.method = endpoint.path,
                       .request_id = std::move(request_id),
                       .peer = connection->peer(),
                       .connections = &connections_,
                       .address = connection->peer()};
  const auto admit = [&](const auto& call, BodyHandler handler) {
    connection->OnDisconnect([call] { call->OnDisconnect(); });
    const absl::Status status = AdmitCall(endpoint, call, *connection, std::move(handler));
    if (!status.ok()) call->Fail(status);
  };
  if (endpoint.read != nullptr) {
    const auto call = std::make_shared<GenerateHttpCall>(
        front_end_, std::move(origin), std::move(exchange), limits_.response_bytes, budgets_);
    return admit(call, [call, &endpoint](const Admission& admission, const std::string& body) {
      return call->Start(endpoint, admission, body);
    });
  }
  const auto call =
      std::make_shared<UnaryHttpCall>(front_end_, std::move(origin), std::move(exchange));
  admit(call, [call, &endpoint, &model = front_end_.model()](const Admission& /*admission*/,
                                                             const std::string& body) {
    ASSIGN_OR_RETURN(std::string answer, AnswerAtOnce(endpoint, body, model));
    call->Answer(std::move(answer));
    return absl::OkStatus();
  });
}

absl::Status Router::AdmitCall(const Endpoint& endpoint, const std::shared_ptr<ServerCall>& call,
                               HttpConnection& connection, BodyHandler handler) const {
  const RequestHead& request = connection.request();
  absl::StatusOr<Admission> admission = front_end_.Admit(
      call, AuthorizationOf(request, front_end_.authenticator()), connection.ClientCertificate());
  RETURN_IF_ERROR(policy_.Check(request));  // A foreign page learns nothing else.
  RETURN_IF_ERROR(admission.status());
  std::string get_body;
  if (request.method == "GET") {
    get_body = BodyForGet(request.path);
  } else {
    RETURN_IF_ERROR(CheckBodyIsJson(request));
  }
  if (endpoint.read != nullptr) RETURN_IF_ERROR(admission->engine->CheckAdmission());

  connection.ReadBody([this, call, admission = *std::move(admission), handler = std::move(handler),
                       get_body](absl::StatusOr<std::string> body) {
    if (!body.ok()) return call->Fail(body.status());
    if (!get_body.empty()) *body = get_body;
    const size_t bytes = body->size();
    const absl::Status status =
        front_end_.intake().Post(LaneForSize(bytes), call, bytes,
                                 [=, text = *std::move(body)] { return handler(admission, text); });
    if (!status.ok()) call->Fail(status);
  });
  return absl::OkStatus();
}

}  // namespace reprise
