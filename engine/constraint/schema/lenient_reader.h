// Reads a tool's schema so that it compiles, by leaving out the keywords that stand in the way.
// The reader knows most of them at sight. The others show in a trial with a grammar that is thrown
// away, and then the schema is read again without the keyword that the refusal names.
#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/constraint/budget.h"
#include "engine/constraint/schema/schema_reader.h"

namespace reprise::constraint {

class LenientReader {
 public:
  struct Reading {
    const Schema* schema = nullptr;      // It lives as long as the reader.
    std::vector<std::string> unchecked;  // The paths of what was left out, sorted.
  };

  // Every object that meets `text` meets the result, and compiling that takes under `steps`.
  // Refuses only a text that is no schema of an object at all.
  absl::StatusOr<Reading> Read(std::string_view text, int64_t steps);

 private:
  absl::StatusOr<const Schema*> Try(const JsonValue& json, Leniency& leniency, Budget& budget);

  SchemaStore store_;
  Budget trials_{3 * Budget::kSteps};  // For all trials of all schemas.
};

}  // namespace reprise::constraint
