// Multiplies out allOf, anyOf, oneOf, $ref and the conditionals, so that what is left has no logic
// in it.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/constraint/schema/conjunction.h"
#include "engine/constraint/schema/overlap.h"
#include "engine/constraint/schema/violations.h"

namespace reprise::constraint {

class ShapeFinder {
 public:
  explicit ShapeFinder(Budget& budget);
  ShapeFinder(const ShapeFinder&) = delete;

  // A value that has one of the shapes meets all of `schemas`. The reverse holds too, but for
  // values on which validators disagree and those of Violations::is_narrowed.
  absl::StatusOr<std::vector<Shape>> ShapesOf(const Schemas& schemas);

 private:
  // A shape, and how it came about.
  struct Draft {
    Shape shape;
    Schemas applied;
    // These wait until all else is applied, when most turn out to be decided already.
    std::vector<Conditional> undecided;
  };
  using Drafts = std::vector<Draft>;

  struct Found {
    std::vector<Shape> shapes;
    bool is_narrowed = false;
  };

  // One try at deciding all the conditionals of some drafts.
  struct Pass {
    size_t max_shapes = 0;
    bool prefer_declared = false;
    const Schema* keyword = nullptr;  // Of the conditional at hand.
    bool is_narrowed = false;
    bool has_too_many = false;
  };

  const std::vector<Shape>* LookUp(const Schemas& schemas);
  absl::StatusOr<const Found*> Find(const Schemas& schemas);
  absl::StatusOr<Found> Multiply(const Schemas& schemas);

  // `open` holds the schemas that led to this one.
  absl::StatusOr<Drafts> Apply(Drafts drafts, const Schema* schema, Schemas open = {});
  absl::StatusOr<Drafts> Branch(const Drafts& drafts, const Schema& schema,
                                const Alternatives& alternatives, const Schemas& open);

  absl::StatusOr<Found> DecideAll(Drafts drafts, Pass& pass);
  absl::StatusOr<Drafts> Decide(Draft draft, const Conditional& conditional, Pass& pass);
  // The parts of the drafts that meet `schema`, without those that are plainly empty.
  absl::StatusOr<Drafts> Restrict(Drafts drafts, const Schema* schema);
  // The parts of the drafts that fail `schema`.
  absl::StatusOr<Drafts> Exclude(Drafts drafts, const Schema* schema, Pass& pass, Schemas open);
  // The same for one draft, each of whose types may meet `schema`.
  absl::StatusOr<Drafts> Break(const Draft& draft, const Schema& schema, Pass& pass,
                               const Schemas& open);
  // The parts of a draft that meet two of the options.
  absl::StatusOr<Drafts> MeetTwice(const Draft& draft, const Schemas& options, Pass& pass);

  Draft Copy(const Draft& draft);
  // Moves `more` to `all`, unless with those that are `finished` they are too many.
  absl::Status Gather(absl::StatusOr<Drafts> more, Drafts& all, Pass& pass, size_t finished = 0);

  Budget& budget_;
  const ShapeLookup lookup_;
  OverlapFinder overlaps_;
  ViolationFinder violations_;
  std::map<Schemas, Found> found_;
  std::set<Schemas> unknown_;  // Being multiplied out, or found to fail.
  int depth_ = 0;              // Of the calls of Find.
};

}  // namespace reprise::constraint
