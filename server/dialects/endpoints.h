// The endpoints of the HTTP API. Each is only a mapping from JSON to the engine's Request, and from
// its Events back, so nothing in this folder knows of sockets, keys or queues.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/core/served_model.h"
#include "server/dialects/generation.h"
#include "server/dialects/request_json.h"

namespace reprise {

// In all of this file, `model` must have loaded, and must outlive the result.

struct Endpoint {
  const char* method;
  const char* path;
  Dialect dialect;
  // Exactly one of the two functions is set. `read` leaves its mistakes in `body`.
  Generation (*read)(const Field& body, const ServedModel& model) = nullptr;
  absl::StatusOr<JsonText> (*answer)(const Field& body, const ServedModel& model) = nullptr;
};

// The path of the one endpoint that has a model's name after it, and takes that name as `model`.
inline constexpr char kModelPath[] = "/v1/models/";

std::span<const Endpoint> Endpoints();
// Null if no endpoint has that path.
const Endpoint* FindEndpoint(std::string_view path);

// For an endpoint with `read`.
absl::StatusOr<Generation> ReadGeneration(const Endpoint& endpoint, std::string_view body,
                                          const ServedModel& model);
// For an endpoint with `answer`.
absl::StatusOr<std::string> AnswerAtOnce(const Endpoint& endpoint, std::string_view body,
                                         const ServedModel& model);

// The table's functions, each in the file of its name.
Generation ReadChatCompletion(const Field& body, const ServedModel& model);
Generation ReadCompletion(const Field& body, const ServedModel& model);
Generation ReadResponses(const Field& body, const ServedModel& model);
Generation ReadEmbeddings(const Field& body, const ServedModel& model);
Generation ReadMessages(const Field& body, const ServedModel& model);
absl::StatusOr<JsonText> CountMessageTokens(const Field& body, const ServedModel& model);

}  // namespace reprise
