// The keywords of one schema, as its reader asks for them, and what a lenient reading leaves out.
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

// Has a reading leave out the keywords that it would refuse, and those that it is told to.
struct Leniency {
  // Each keeps less than the one before, for a schema that takes too many steps.
  enum class Effort { kEverything, kCheapAutomata, kNoAutomata, kOutline };

  Effort effort = Effort::kEverything;
  // Paths of keywords. A oneOf that is here once is read as anyOf, and twice, not at all.
  std::multiset<std::string> omitted;

  // The reading fills these in.
  std::set<std::string> unchecked;                  // The paths of all that it left out.
  std::map<std::string, const JsonValue*> schemas;  // What it read, by path.
};

class Keywords {
 public:
  using Kind = JsonValue::Kind;

  // `leniency` is null for a strict reading.
  Keywords(const JsonValue& json, const Schema& schema, Leniency* leniency);

  // These give nothing for a keyword that is absent or left out. One of another kind fails.
  const JsonValue* Find(std::string_view keyword);
  const JsonValue* Find(std::string_view keyword, Kind kind);
  std::span<const JsonValue> Children(std::string_view keyword, Kind kind);

  // Whether options must exclude each other, if Find gives a oneOf.
  bool KeepsOneOfExclusive();

  // Only the first failure counts. With no keyword, the whole schema is at fault.
  template <typename... Pieces>
  void Fail(std::string_view keyword, const Pieces&... pieces) {
    if (!status_.ok()) return;
    failed_ = keyword;
    status_ = InvalidArgument(PathOf(keyword), ": ", pieces...);
  }
  const absl::Status& status() const { return status_; }

  // In a lenient reading, forgets the failure and leaves out its keyword from now on. Returns
  // whether to read the schema again.
  bool LeaveOutFailed();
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
  std::string failed_;
  std::set<std::string, std::less<>> left_out_;
  bool is_partial_ = false;
};

}  // namespace reprise::constraint
