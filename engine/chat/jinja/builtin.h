// Filters, tests, methods and global functions: each is a row in a table.
#pragma once

#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/chat/jinja/limits.h"
#include "engine/chat/jinja/value.h"

namespace reprise::jinja {

// Each with its keyword, or an empty one. What a filter, test or method applies to comes first.
using Arguments = std::vector<std::pair<std::string_view, Value>>;

// Puts `arguments` in the order of `parameters`. One that is left out is undefined.
absl::StatusOr<List> Bind(std::span<const std::string_view> parameters, Arguments arguments);

struct Call {
  const Value& operator[](size_t parameter) const { return values[parameter]; }

  // The argument, or `absent` if that is left out or none.
  absl::StatusOr<int64_t> IntegerOr(size_t parameter, int64_t absent) const {
    return values[parameter].IsAbsent() ? absent : values[parameter].Integer();
  }

  List values;
  Budget& budget;
  Arguments rest;  // Those that match no parameter, if the function takes any.
};

using Result = absl::StatusOr<Value>;

struct Builtin {
  // Spends the weight of the result and, if `reads_containers`, of the arguments.
  Result Invoke(Arguments arguments, Budget& budget) const;

  std::string_view name;
  std::vector<std::string_view> parameters;
  Result (*run)(const Call&);
  bool reads_containers = true;  // False if its time does not depend on a list's or dict's size.
  bool takes_rest = false;
};

using BuiltinTable = std::vector<Builtin>;

// Includes the next two.
const BuiltinTable& Filters();
const BuiltinTable& SequenceFilters();
const BuiltinTable& TextFilters();
const BuiltinTable& Tests();
const BuiltinTable& StringMethods();
const BuiltinTable& ListMethods();
const BuiltinTable& DictMethods();
const BuiltinTable& Functions();

// `kind` names the table in the error for a row that it lacks.
Result InvokeByName(const BuiltinTable& table, std::string_view kind, std::string_view name,
                    Arguments arguments, Budget& budget);

}  // namespace reprise::jinja
