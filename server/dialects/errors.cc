#include "server/dialects/errors.h"

#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/cord.h"
#include "engine/base/status.h"
#include "engine/base/utf8.h"
#include "engine/errors.h"

namespace reprise {
namespace {

constexpr char kHttpStatusKey[] = "reprise-http-status";
constexpr size_t kMaxMessageBytes = 2000;  // A message may quote the request.

// The two dialects agree on most of these.
const char* TypeOf(Dialect dialect, int code) {
  const bool is_anthropic = dialect == Dialect::kAnthropic;
  if (code == 401) return "authentication_error";
  if (code == 403) return "permission_error";
  if (code == 404) return "not_found_error";
  if (code == 413 && is_anthropic) return "request_too_large";
  if (code == 429) return "rate_limit_error";
  if (code < 500) return "invalid_request_error";
  if (!is_anthropic) return "server_error";
  return code == 503 ? "overloaded_error" : "api_error";
}

// OpenAI's own code where clients act on it, and otherwise the reason's name.
JsonText OpenAiCodeOf(const absl::Status& status) {
  const std::optional<ErrorReason> reason = ReasonOf(status);
  if (!reason) return nullptr;
  if (reason == ErrorReason::kContextLength) return "context_length_exceeded";
  if (reason == ErrorReason::kUnknownModel) return "model_not_found";
  if (reason == ErrorReason::kBadKey) return "invalid_api_key";
  if (reason == ErrorReason::kQueueFull) return "rate_limit_exceeded";
  return absl::AsciiStrToLower(Cat(NameOf(*reason)));
}

std::string MessageOf(const absl::Status& status) {
  return Excerpt(Cat(status.message()), kMaxMessageBytes);
}

}  // namespace

absl::Status HttpError(int code, std::string_view message) {
  absl::Status status = Error(ErrorReason::kBadRequest, message);
  status.SetPayload(kHttpStatusKey, absl::Cord(Cat(code)));
  return status;
}

// SDKs retry 408, 409, 429 and 5xx, so a fault of the request itself must get none of those.
int HttpStatusOf(const absl::Status& status) {
  if (const auto code = status.GetPayload(kHttpStatusKey)) return std::stoi(std::string(*code));
  switch (status.code()) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kFailedPrecondition:
      return 400;
    case absl::StatusCode::kUnauthenticated:
      return 401;
    case absl::StatusCode::kNotFound:
      return 404;
    case absl::StatusCode::kResourceExhausted:
      return 429;
    case absl::StatusCode::kUnavailable:
      return 503;
    default:
      return 500;
  }
}

JsonText OpenAiError(const absl::Status& status) {
  const std::string field = FieldOf(status);
  return Object({{"message", MessageOf(status)},
                 {"type", TypeOf(Dialect::kOpenAi, HttpStatusOf(status))},
                 {"param", field.empty() ? nullptr : JsonText(field)},
                 {"code", OpenAiCodeOf(status)}});
}

JsonText AnthropicError(const absl::Status& status) {
  // Anthropic's errors have no code, so its clients know a full context by these words.
  const char* lead = ReasonOf(status) == ErrorReason::kContextLength ? "prompt is too long: " : "";
  return Object({{"type", TypeOf(Dialect::kAnthropic, HttpStatusOf(status))},
                 {"message", lead + MessageOf(status)}});
}

JsonText ErrorBody(Dialect dialect, const absl::Status& status) {
  if (dialect == Dialect::kOpenAi) return Object({{"error", OpenAiError(status)}});
  return Object({{"type", "error"}, {"error", AnthropicError(status)}});
}

void FieldNames::Add(std::string engine_name, std::string client_name) {
  client_names_[std::move(engine_name)] = {std::move(client_name)};
}

void FieldNames::AddLoosely(std::string engine_name, std::string client_name) {
  client_names_[std::move(engine_name)] = {std::move(client_name), /*is_loose=*/true};
}

absl::Status FieldNames::Translate(const absl::Status& status) const {
  const std::string field = FieldOf(status);
  const auto found = client_names_.find(field.substr(0, field.find_first_of(".[")));
  if (found == client_names_.end()) return status;
  const std::string& engine_name = found->first;
  const auto& [client_name, is_loose] = found->second;
  std::string message(status.message());
  if (is_loose) {
    if (message.starts_with(engine_name))
      message.insert(0, client_name + ", as the model gets it: ");
    return WithField(Error(*ReasonOf(status), message), client_name);
  }
  if (message.starts_with(engine_name)) message.replace(0, engine_name.size(), client_name);
  return WithField(Error(*ReasonOf(status), message),
                   client_name + field.substr(engine_name.size()));
}

}  // namespace reprise
