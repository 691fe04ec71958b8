// An error as HTTP clients see it: its status code, and its body in each dialect.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "server/dialects/json_text.h"

namespace reprise {

enum class Dialect { kOpenAi, kAnthropic };

// A BAD_REQUEST for which HTTP has a more exact status code than 400.
absl::Status HttpError(int code, std::string_view message);
int HttpStatusOf(const absl::Status& status);

// What each dialect puts under "error".
JsonText OpenAiError(const absl::Status& status);
JsonText AnthropicError(const absl::Status& status);
JsonText ErrorBody(Dialect dialect, const absl::Status& status);

// The engine names fields as the gRPC API does. This renames them to what the client wrote.
class FieldNames {
 public:
  void Add(std::string engine_name, std::string client_name);
  // For a field whose parts do not match the engine's one by one. An error names only the field.
  void AddLoosely(std::string engine_name, std::string client_name);
  absl::Status Translate(const absl::Status& status) const;

 private:
  struct ClientName {
    std::string name;
    bool is_loose = false;
  };

  std::map<std::string, ClientName, std::less<>> client_names_;
};

}  // namespace reprise
