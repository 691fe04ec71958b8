// Looks up the keywords of one schema object for schema_reader.cc. It checks their JSON types,
// records the first error, and hides the keywords that a lenient reading leaves out.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "engine/base/status.h"
#include "engine/constraint/schema/json_value.h"
#include "engine/constraint/schema/schema.h"

namespace reprise::constraint {

// The settings and results of a lenient reading (see lenient_reader.h), which leaves out the
// keywords that a strict reading would refuse, and those in `omitted`.
struct Leniency {
  // How much to enforce. Each level keeps less than the last, for a schema that exceeds its budget.
  enum class Effort {
    kEverything,
    kCheapAutomata,  // Leaves out each pattern and multipleOf whose automaton is costly.
    kNoAutomata,     // Keeps only the keywords whose cost is proportional to their text.
    kStructureOnly,  // Keeps only type, nullable, properties, required and items.
  };

  Effort effort = Effort::kEverything;
  // The paths of keywords to leave out. A oneOf listed once is read as anyOf; listed twice, it is
  // left out.
  std::multiset<std::string> omitted;

  // The results, which the reading fills in.
  std::set<std::string> unchecked;                  // The paths of all that it left out.
  std::map<std::string, const JsonValue*> schemas;  // What it read, by path.
};

class KeywordReader {
 public:
  using Kind = JsonValue::Kind;

  // `leniency` is null for a strict reading.
  KeywordReader(const JsonValue& json, const Schema& schema, Leniency* leniency);

  // A keyword that is absent or left out gives null, or no children. So does a value that is not of
  // `kind`, which also records an error.
  const JsonValue* Find(std::string_view keyword);
  const JsonValue* Find(std::string_view keyword, Kind kind);
  std::span<const JsonValue> Children(std::string_view keyword, Kind kind);

  // False if this schema's oneOf is to be read as anyOf, in which case it is reported as unchecked.
  bool KeepsOneOfExclusive();

  // Records an error, unless there is one already. An empty `keyword` blames the whole schema.
  template <typename... Pieces>
  void Fail(std::string_view keyword, const Pieces&... pieces) {
    if (!status_.ok()) return;
    failed_ = keyword;
    status_ = InvalidArgument(PathOf(keyword), ": ", pieces...);
  }
  const absl::Status& status() const { return status_; }

  // In a lenient reading, clears the error and leaves out its keyword from then on. Returns whether
  // to read the schema again.
  bool LeaveOutFailed();
  // Whether any keyword has been left out.
  bool is_partial() const { return is_partial_; }

 private:
  std::string PathOf(std::string_view keyword) const;
  bool IsLeftOut(std::string_view keyword) const;
  void Report(std::string_view keyword);

  const JsonValue& json_;
  const Schema& schema_;
  Leniency* leniency_;
  std::string path_;  // Only in a lenient reading.
  absl::Status status_;
  std::string failed_;  // The keyword that status_ is about.
  std::set<std::string, std::less<>> left_out_;
  bool is_partial_ = false;
};

}  // namespace reprise::constraint
