// OpenAI's /v1/responses: writing the response.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "server/dialects/generation.h"

namespace reprise {

// A function that the client declared inside a namespace.
struct NamespacedName {
  std::string space;
  std::string name;
};

struct ResponseOptions {
  bool stream = false;
  // The members of the response object that repeat the request.
  JsonList settings;
  // By the name that the model sees.
  std::map<std::string, NamespacedName> namespaced;
};

std::unique_ptr<ResponseWriter> NewResponsesWriter(ResponseOptions options);

}  // namespace reprise
