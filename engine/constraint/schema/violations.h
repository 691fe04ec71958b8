// The ways in which a value can break a schema's own keywords, each as a small schema. They are
// what `not`, `if` and oneOf are made of.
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
  std::vector<const Schema*> ways;  // A value that meets any of them fails with every validator.
  // Whether there are more ways, which take a property that the shape does not declare.
  bool is_narrowed = false;
};

class ViolationFinder {
 public:
  struct Query {
    const Shape& shape;
    const Schema& schema;
    const Schema* keyword;  // That asks for the schema to fail.
    // Whether to pass over most ways that take a property which the shape does not declare.
    bool prefer_declared;
  };

  ViolationFinder(const ShapeLookup& lookup, Budget& budget)
      : lookup_(lookup), overlaps_(lookup, budget), budget_(budget) {}

  // The shape has no type that the schema lacks, but for kFractionType. It is an error if a way
  // that matters cannot be written as a schema.
  absl::StatusOr<Violations> Find(const Query& query);

 private:
  void AddStringWays(const Query& query, Violations& found);
  void AddNumberWays(const Query& query, Violations& found);
  absl::Status AddArrayWays(const Query& query, Violations& found);
  absl::Status AddObjectWays(const Query& query, Violations& found);
  std::vector<const Schema*> WaysByProperty(const Query& query, const std::string& name,
                                            bool may_be_missing);
  // Whether a property that neither side declares can break the schema.
  bool MadeUpNameCanBreak(const Query& query);

  // Adds the ways to have a count that is in `own` and outside `asked`.
  void AddCountWays(const Query& query, Type type, Counts own, Counts asked, Violations& found);
  // The way that `fill` describes, for values of `types`. It is made once for each `tag`, so that
  // a recursive schema leads to no endless run of new ones.
  const Schema* Way(const Query& query, uint8_t types, const std::string& tag,
                    absl::FunctionRef<void(Schema&)> fill);
  const Schema* Not(const Query& query, const Schema* schema);
  // Whether a value that meets `values` may fail `schema`.
  bool MayFail(const Query& query, Schemas values, const Schema* schema);

  const ShapeLookup& lookup_;
  OverlapFinder overlaps_;
  Budget& budget_;
  // By the schema that fails, the keyword that asks for that, the types and the tag.
  std::map<std::tuple<const Schema*, const Schema*, uint8_t, std::string>, Schema> ways_;
};

}  // namespace reprise::constraint
