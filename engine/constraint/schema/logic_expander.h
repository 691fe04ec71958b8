// Expands allOf, anyOf, oneOf, $ref, `not`, `if` and the dependencies into disjunctive normal form:
// a list of conjunctions, one of which a value must meet. Only one level of a value is expanded at
// a time, so schemas may be recursive.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/constraint/schema/conjunction.h"
#include "engine/constraint/schema/overlap.h"
#include "engine/constraint/schema/violations.h"

namespace reprise::constraint {

class LogicExpander {
 public:
  explicit LogicExpander(Budget& budget);
  LogicExpander(const LogicExpander&) = delete;

  // A value that meets one of the conjunctions meets all of `schemas`. The converse holds too,
  // except for values on which validators disagree, and those that Violations::is_incomplete leaves
  // out.
  absl::StatusOr<std::vector<Conjunction>> Expand(const Schemas& schemas);

 private:
  // A conjunction under construction.
  struct Candidate {
    Conjunction conjunction;
    Schemas applied;  // The schemas that are already part of it.
    // Conditionals wait until everything else is applied, because by then most have a known
    // outcome.
    std::vector<Conditional> undecided;
  };
  using Candidates = std::vector<Candidate>;

  struct Expansion {
    std::vector<Conjunction> conjunctions;
    bool is_incomplete = false;  // Some valid values meet none of the conjunctions.
  };

  // One attempt at deciding all the conditionals of some candidates. If the exact attempt makes too
  // many conjunctions, a second is made with `prefer_declared` (see ViolationFinder::Query).
  struct Attempt {
    size_t max_conjunctions = 0;
    bool prefer_declared = false;
    const Schema* keyword = nullptr;  // Of the conditional being decided, for errors.
    bool is_incomplete = false;
    bool has_too_many = false;
  };

  const std::vector<Conjunction>* LookUp(const Schemas& schemas);
  // ExpandUncached, memoised.
  absl::StatusOr<const Expansion*> ExpandCached(const Schemas& schemas);
  absl::StatusOr<Expansion> ExpandUncached(const Schemas& schemas);

  // Intersects the candidates with `schema`. `open` is the chain of schemas that led to `schema`,
  // for detecting cycles.
  absl::StatusOr<Candidates> Apply(Candidates candidates, const Schema* schema, Schemas open = {});
  // Intersects the candidates with each option in turn, and returns all the results.
  absl::StatusOr<Candidates> Branch(const Candidates& candidates, const Schema& schema,
                                    const Alternatives& alternatives, const Schemas& open);

  absl::StatusOr<Expansion> DecideAll(Candidates candidates, Attempt& attempt);
  // Splits a candidate into the parts that meet the test and `then`, and those that fail the test
  // and meet `otherwise`.
  absl::StatusOr<Candidates> Decide(Candidate candidate, const Conditional& conditional,
                                    Attempt& attempt);
  // The parts of the candidates that meet `schema`, without those that are provably empty.
  absl::StatusOr<Candidates> Restrict(Candidates candidates, const Schema* schema);
  // The parts of the candidates that fail `schema`.
  absl::StatusOr<Candidates> Exclude(Candidates candidates, const Schema* schema, Attempt& attempt,
                                     Schemas open);
  // Exclude for one candidate, each of whose types overlaps `schema`.
  absl::StatusOr<Candidates> Violate(const Candidate& candidate, const Schema& schema,
                                     Attempt& attempt, const Schemas& open);
  // The parts of a candidate that meet two of the options, and so fail a oneOf.
  absl::StatusOr<Candidates> MeetTwice(const Candidate& candidate, const Schemas& options,
                                       Attempt& attempt);

  // Charges the budget for the copy.
  Candidate Copy(const Candidate& candidate);
  // Appends `more` to `all`. Fails if `all` and the `finished` conjunctions are then too many.
  absl::Status Gather(absl::StatusOr<Candidates> more, Candidates& all, Attempt& attempt,
                      size_t finished = 0);

  Budget& budget_;
  const ConjunctionLookup lookup_;
  OverlapFinder overlaps_;
  ViolationFinder violations_;
  std::map<Schemas, Expansion> expansions_;
  std::set<Schemas> unknown_;  // Expansions that are in progress, or have failed.
  int depth_ = 0;              // Of the recursion through ExpandCached.
};

}  // namespace reprise::constraint
