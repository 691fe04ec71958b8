// Reads a tool's schema so that it compiles, by leaving out the keywords that stand in the way.
// The reader knows most of them at sight. The others show in a trial with a grammar that is thrown
// away, and then the schema is read again without the keyword that the refusal names.
#pragma once

#include <cstdint>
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

  // `max_steps` are the grammar's. If they are fewer than Budget::kSteps, nothing is left out for
  // want of steps, so that a result is the same as with all of them.
  explicit LenientReader(int64_t max_steps)
      : has_all_steps_(max_steps >= Budget::kSteps), trials_(kTrialsPerGrammar * max_steps) {}

  // Every object that meets `text` meets the result, which compiles within `budget`. Refuses a text
  // that is no schema of an object at all. Spends nothing of `budget`, unless it is too small.
  absl::StatusOr<Reading> Read(std::string_view text, Budget& budget);

 private:
  static constexpr int kTrialsPerGrammar = 3;

  // Reads `json` and compiles it, within a share of `steps`, and sets `ran_out_`.
  absl::StatusOr<const Schema*> Try(const JsonValue& json, size_t bytes, int64_t steps,
                                    Leniency& leniency);
  // Null if not even the outline compiles.
  const Schema* Search(const JsonValue& json, size_t bytes, int64_t steps, Leniency& leniency);

  const bool has_all_steps_;
  Budget trials_;         // For all trials of all schemas.
  bool ran_out_ = false;  // In the last trial.
  SchemaStore store_;
};

}  // namespace reprise::constraint
