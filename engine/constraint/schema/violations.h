// Negates a schema's own keywords: lists the ways in which a value can violate them, each as a
// small schema. For example, the violation of {"minLength": 3} is a string with a maxLength of 2.
// LogicExpander builds `not`, `if` and oneOf from these.
#pragma once

#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/constraint/schema/conjunction.h"
#include "engine/constraint/schema/overlap.h"

namespace reprise::constraint {

struct Violations {
  // A value that meets any of these fails the negated schema with every validator.
  std::vector<const Schema*> ways;
  // Whether ways were dropped that need a property which the conjunction does not declare.
  bool is_incomplete = false;
};

class ViolationFinder {
 public:
  struct Query {
    const Conjunction& conjunction;  // What the value is known to meet.
    const Schema& schema;            // What the value must fail.
    const Schema* keyword;           // The `not`, `if` or oneOf that asks for this, for errors.
    // Whether to drop most ways that need a property which the conjunction does not declare.
    bool prefer_declared;
  };

  ViolationFinder(const ConjunctionLookup& lookup, Budget& budget)
      : lookup_(lookup), overlaps_(lookup, budget), budget_(budget) {}

  // The conjunction must have no type that the schema lacks, except for kFractionType. Returns an
  // error if a way that matters cannot be written as a schema.
  absl::StatusOr<Violations> Find(const Query& query);

 private:
  void AddStringWays(const Query& query, Violations& found);
  void AddNumberWays(const Query& query, Violations& found);
  absl::Status AddArrayWays(const Query& query, Violations& found);
  absl::Status AddObjectWays(const Query& query, Violations& found);
  // The ways to fail by the property `name`: by its value, its absence or its name.
  std::vector<const Schema*> WaysByProperty(const Query& query, const std::string& name,
                                            bool may_be_missing);
  // Whether a property that neither side declares can break the schema.
  bool MadeUpNameCanBreak(const Query& query);

  // Adds the ways to have a length or a count that is inside `own` and outside `negated`.
  void AddCountWays(const Query& query, Type type, CountRange own, CountRange negated,
                    Violations& found);
  // The schema that `fill` describes, for values of `types`. It is made once for each `tag`, so
  // that negating a recursive schema does not make new schemas for ever.
  const Schema* Way(const Query& query, uint8_t types, const std::string& tag,
                    absl::FunctionRef<void(Schema&)> fill);
  const Schema* Not(const Query& query, const Schema* schema);
  // Whether a value that meets `values` may fail `schema`.
  bool MayFail(const Query& query, Schemas values, const Schema* schema);

  const ConjunctionLookup& lookup_;
  OverlapFinder overlaps_;
  Budget& budget_;
  // By the schema that fails, the keyword that asks for that, the types and the tag.
  std::map<std::tuple<const Schema*, const Schema*, uint8_t, std::string>, Schema> ways_;
};

}  // namespace reprise::constraint
