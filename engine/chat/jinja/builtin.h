// Jinja's filters, tests, methods and global functions. Each is an entry in one of the tables
// declared here.
#pragma once

#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/chat/jinja/limits.h"
#include "engine/chat/jinja/value.h"

namespace reprise::jinja {

// Pairs of a keyword, which is empty for a positional argument, and a value. The value that a
// filter, test or method is applied to comes first.
using Arguments = std::vector<std::pair<std::string_view, Value>>;

// Puts `arguments` in the order of `parameters`. One that is left out is undefined.
absl::StatusOr<List> Bind(std::span<const std::string_view> parameters, Arguments arguments);

// One invocation of a builtin. call[i] is the argument for the i-th of Builtin::parameters.
struct Call {
  const Value& operator[](size_t parameter) const { return values[parameter]; }

  // The argument, or `absent` if that is left out or none.
  absl::StatusOr<int64_t> IntegerOr(size_t parameter, int64_t absent) const {
    return values[parameter].IsAbsent() ? absent : values[parameter].Integer();
  }

  List values;
  Budget& budget;
  Arguments rest;  // The arguments that match no parameter, if Builtin::takes_rest.
};

using Result = absl::StatusOr<Value>;

struct Builtin {
  // Charges `budget` for the string arguments and, if `reads_containers`, also for the other
  // arguments and the result.
  Result Invoke(Arguments arguments, Budget& budget) const;

  std::string_view name;
  std::vector<std::string_view> parameters;
  Result (*run)(const Call&);
  bool reads_containers = true;  // False if its time does not depend on a list's or dict's size.
  bool takes_rest = false;
};

using BuiltinTable = std::vector<Builtin>;

// Filters() has all filters, including those of SequenceFilters() and TextFilters().
const BuiltinTable& Filters();
const BuiltinTable& SequenceFilters();
const BuiltinTable& TextFilters();
const BuiltinTable& Tests();
const BuiltinTable& StringMethods();
const BuiltinTable& ListMethods();
const BuiltinTable& DictMethods();
const BuiltinTable& Functions();

// If `table` has no entry `name`, the error says "unsupported <kind>".
Result InvokeByName(const BuiltinTable& table, std::string_view kind, std::string_view name,
                    Arguments arguments, Budget& budget);

}  // namespace reprise::jinja
