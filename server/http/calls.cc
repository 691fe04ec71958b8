#include "server/http/calls.h"

#include <chrono>
#include <utility>

#include "engine/base/status.h"

namespace reprise {
namespace {

// The engine reports with such an event that a request has left the queue.
bool IsEmpty(const Event& event) {
  return event.token_ids.empty() && event.prompt_logprobs.empty() && event.text.empty() &&
         event.reasoning.empty() && event.tool_calls.empty() && !event.end;
}

}  // namespace

Response Exchange::Json(std::string body) const {
  Response response = {.headers = headers, .body = std::move(body)};
  response.headers.emplace_back("Content-Type", "application/json");
  return response;
}

Response Exchange::Refusal(const absl::Status& status) const {
  Response response = Json(ErrorBody(dialect, status).text());
  response.status = HttpStatusOf(status);
  if (const auto reason = ReasonOf(status))
    response.headers.emplace_back(kReasonHeader, NameOf(*reason));
  if (response.status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (const auto wait = RetryAfter(status)) {
    response.headers.emplace_back("Retry-After",
                                  Cat(std::chrono::ceil<std::chrono::seconds>(*wait).count()));
    response.headers.emplace_back("retry-after-ms", Cat(wait->count()));  // The SDKs prefer it.
  }
  return response;
}

UnaryHttpCall::UnaryHttpCall(FrontEnd& front_end, CallOrigin origin, Exchange exchange)
    : UnaryCall(front_end.calls(), std::move(origin)),
      loop_(exchange.connection->loop()),
      exchange_(std::move(exchange)) {}

void UnaryHttpCall::Send(const absl::Status& status, std::string response) {
  loop_.Post([this, self = shared_from_this(), status, body = std::move(response)]() mutable {
    exchange_.connection->Respond(
        status.ok() ? exchange_.Json(std::move(body)) : exchange_.Refusal(status),
        [this, self](bool /*ok*/) {
          exchange_.connection = nullptr;
          Close();
        });
  });
}

void UnaryHttpCall::Abort() {
  loop_.Post([this, self = shared_from_this()] {
    if (exchange_.connection) exchange_.connection->Abort();
  });
}

GenerateHttpCall::GenerateHttpCall(FrontEnd& front_end, CallOrigin origin, Exchange exchange,
                                   size_t max_response_bytes, HttpBudgets& budgets)
    : GenerateCall(front_end.calls(), std::move(origin), front_end.metrics()),
      front_end_(front_end),
      loop_(exchange.connection->loop()),
      max_response_bytes_(max_response_bytes),
      exchange_(std::move(exchange)),
      request_share_(budgets.requests),
      output_share_(budgets.output) {}

absl::Status GenerateHttpCall::Start(const Endpoint& endpoint, const Admission& admission,
                                     const std::string& body) {
  const auto generation = std::make_shared<Generation>();
  ASSIGN_OR_RETURN(*generation, ReadGeneration(endpoint, body, front_end_.model()));
  ASSIGN_OR_RETURN(std::vector<TokenizedRequest> prompts,
                   generation->PreparePrompts([&](Request request) {
                     return admission.Prepare(*this, std::move(request));
                   }));
  // This reaches the loop before any event does.
  loop_.Post([self = Self(), generation] { self->Adopt(std::move(*generation)); });
  // Each prompt of a batch has a copy of the other fields.
  const size_t bytes = std::min(body.size() * prompts.size(), body.size() + kMaxRequestBytes);
  return front_end_.Submit(Self(), *admission.engine, std::move(prompts), bytes);
}

void GenerateHttpCall::Adopt(Generation generation) {
  if (!exchange_.connection || has_responded_) return;
  generation_ = std::move(generation);
  repeated_bytes_ = generation_.writer->kept_bytes();
  if (const absl::Status status = request_share_.GrowTo(repeated_bytes_); !status.ok())
    Fail(status);
  if (generation_.stream) exchange_.connection->OnSilence([self = Self()] { self->KeepAlive(); });
}

void GenerateHttpCall::Write(Event event) {
  has_left_queue_ = true;
  std::string out = IsEmpty(event) ? "" : generation_.writer->Add(event);
  if (const absl::Status status = CheckMemory(); !status.ok()) return OnWriteRefused(status);
  if (out.empty()) return loop_.Post([self = Self()] { self->OnWritten(true); });
  NoteWrite(out.size());
  const auto done = [self = Self()](bool ok) { self->OnWritten(ok); };
  HttpConnection& connection = *exchange_.connection;
  has_responded_ = event.is_final();
  if (!generation_.stream) return connection.Respond(exchange_.Json(std::move(out)), done);
  BeginStreamOnce();
  has_responded_ ? connection.EndStream(out, done) : connection.Stream(out, done);
}

absl::Status GenerateHttpCall::CheckMemory() {
  const size_t bytes = generation_.writer->kept_bytes();
  if (bytes <= max_response_bytes_) return output_share_.GrowTo(bytes - repeated_bytes_);
  return Error(
      ErrorReason::kBadRequest,
      Cat("the response exceeds the limit of ", max_response_bytes_,
          " bytes; ask for fewer tokens, scores or embeddings, or stream a chat or a completion"));
}

void GenerateHttpCall::BeginStreamOnce() {
  if (std::exchange(is_streaming_, true)) return;
  HeaderList headers = exchange_.headers;
  headers.insert(headers.end(),
                 {{"Content-Type", "text/event-stream; charset=utf-8"},
                  {"Cache-Control", "no-cache"},
                  {"X-Accel-Buffering", "no"}});  // Tells nginx not to hold tokens back.
  exchange_.connection->BeginStream(headers);
}

// Proxies end a silent response, as that of a long prompt would be. Clients skip a comment line.
void GenerateHttpCall::KeepAlive() {
  if (!has_left_queue_) return;
  BeginStreamOnce();
  exchange_.connection->Stream(": keep-alive\n\n", nullptr);
}

void GenerateHttpCall::SendStatus(const absl::Status& status) {
  if (std::exchange(has_responded_, true)) return Release();
  const absl::Status error = generation_.names.Translate(status);
  const auto done = [self = Self()](bool /*ok*/) { self->Release(); };
  NoteWrite(0);
  if (!is_streaming_) return exchange_.connection->Respond(exchange_.Refusal(error), done);
  exchange_.connection->EndStream(generation_.writer->Fail(error), done);
}

void GenerateHttpCall::Abort() {
  loop_.Post([self = Self()] {
    if (self->exchange_.connection) self->exchange_.connection->Abort();
  });
}

// The engine may keep the call for longer than the server lasts.
void GenerateHttpCall::Release() {
  exchange_.connection = nullptr;
  generation_ = {};
  request_share_.Release();
  output_share_.Release();
  Close();
}

}  // namespace reprise
