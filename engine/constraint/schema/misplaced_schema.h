// Recognises what is sent in place of a schema by mistake. To JSON Schema most of it would be a few
// unknown keywords, which allow any value.
#pragma once

#include <optional>
#include <string>

#include "engine/constraint/schema/json_value.h"

namespace reprise::constraint {

struct Envelope {
  std::string key;  // The member of the root that gives the mistake away.
  std::string advice;
};

std::optional<Envelope> FindEnvelope(const JsonValue& root);

}  // namespace reprise::constraint
