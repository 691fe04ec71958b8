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

  // For a grammar that may take `max_steps`. With fewer than the full steps, it gives up where it
  // would otherwise leave something out for want of them.
  explicit LenientReader(int64_t max_steps = Budget::kSteps)
      : trials_(3 * max_steps), may_give_up_(max_steps < Budget::kSteps) {}

  // Every object that meets `text` meets the result, and compiling that takes under `steps`.
  // Refuses only a text that is no schema of an object at all.
  absl::StatusOr<Reading> Read(std::string_view text, int64_t steps);
  bool gave_up() const { return gave_up_; }

 private:
  absl::StatusOr<const Schema*> Try(const JsonValue& json, Leniency& leniency, Budget& budget);

  SchemaStore store_;
  Budget trials_;  // For all trials of all schemas.
  bool may_give_up_;
  bool gave_up_ = false;
};

}  // namespace reprise::constraint
