#include "engine/constraint/schema/logic_expander.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "engine/base/status.h"

namespace reprise::constraint {
namespace {

constexpr size_t kMaxConjunctions = 512;
// Each conjunction is a parse path that every mask must follow. If deciding the conditionals would
// add more than this many, violations by undeclared properties are dropped as not worth their cost.
constexpr size_t kMaxExtraConjunctions = 24;
constexpr size_t kMaxOpenSchemas = 64;
constexpr int kMaxLookupDepth = 8;

absl::Status CheckConjunctionCount(size_t count, const Schema& schema) {
  if (count <= kMaxConjunctions) return absl::OkStatus();
  return InvalidArgument(schema.Path(), ": a value has more alternatives than the limit of ",
                         kMaxConjunctions, "; list plain values in one enum");
}

absl::Status Open(const Schema& schema, Schemas& open) {
  if (std::ranges::count(open, &schema) > 0) {
    return InvalidArgument(schema.Path(), ": refers to itself with no array or object in between");
  }
  if (open.size() == kMaxOpenSchemas) {
    return InvalidArgument(schema.Path(), ": $ref, allOf, anyOf and oneOf are chained deeper than ",
                           "the limit of ", kMaxOpenSchemas);
  }
  open.push_back(&schema);
  return absl::OkStatus();
}

}  // namespace

LogicExpander::LogicExpander(Budget& budget)
    : budget_(budget),
      lookup_([this](const Schemas& schemas) { return LookUp(schemas); }),
      overlaps_(lookup_, budget),
      violations_(lookup_, budget) {}

absl::StatusOr<std::vector<Conjunction>> LogicExpander::Expand(const Schemas& schemas) {
  ASSIGN_OR_RETURN(const Expansion* found, ExpandCached(schemas));
  for (const Conjunction& conjunction : found->conjunctions)
    budget_.Spend(conjunction.scalars.CostToCopy());
  return found->conjunctions;
}

// OverlapFinder's proofs depend on this lookup, so it returns null unless the conjunctions cover
// every value.
const std::vector<Conjunction>* LogicExpander::LookUp(const Schemas& schemas) {
  if (!budget_.Spend(10 + schemas.size())) return nullptr;
  const bool is_new = !expansions_.contains(schemas);
  if (is_new && (depth_ >= kMaxLookupDepth || unknown_.contains(schemas))) return nullptr;
  const absl::StatusOr<const Expansion*> found = ExpandCached(schemas);
  return found.ok() && !(*found)->is_incomplete ? &(*found)->conjunctions : nullptr;
}

absl::StatusOr<const LogicExpander::Expansion*> LogicExpander::ExpandCached(
    const Schemas& schemas) {
  if (const auto known = expansions_.find(schemas); known != expansions_.end())
    return &known->second;
  budget_.Spend(50 + 4 * schemas.size());
  unknown_.insert(schemas);
  ++depth_;
  absl::StatusOr<Expansion> found = ExpandUncached(schemas);
  --depth_;
  RETURN_IF_ERROR(found.status());
  unknown_.erase(schemas);
  return &(expansions_[schemas] = *std::move(found));
}

absl::StatusOr<LogicExpander::Expansion> LogicExpander::ExpandUncached(const Schemas& schemas) {
  Candidates candidates(1);
  for (const Schema* schema : schemas) {
    ASSIGN_OR_RETURN(candidates, Apply(std::move(candidates), schema));
  }
  Candidates copies;
  for (const Candidate& candidate : candidates) copies.push_back(Copy(candidate));
  Attempt exact = {.max_conjunctions =
                       std::min(candidates.size() + kMaxExtraConjunctions, kMaxConjunctions)};
  absl::StatusOr<Expansion> found = DecideAll(std::move(copies), exact);
  if (!exact.has_too_many) return found;
  Attempt narrow = {.max_conjunctions = kMaxConjunctions, .prefer_declared = true};
  return DecideAll(std::move(candidates), narrow);
}

absl::StatusOr<LogicExpander::Candidates> LogicExpander::Apply(Candidates candidates,
                                                               const Schema* schema, Schemas open) {
  if (schema == nullptr) return candidates;
  RETURN_IF_ERROR(Open(*schema, open));
  Candidates done, rest;
  for (Candidate& candidate : candidates) {
    budget_.Spend(schema->scalars.CostToCopy() + candidate.applied.size() +
                  4 * schema->conditionals.size());
    (std::ranges::count(candidate.applied, schema) > 0 ? done : rest)
        .push_back(std::move(candidate));
  }
  if (!budget_.Spend(20)) return WithContext(budget_.Check(), schema->Path());
  for (Candidate& candidate : rest) {
    if (!schema->nullable || (candidate.conjunction.scalars.types & kNullType) == 0) continue;
    candidate.conjunction.scalars.types &= ~kNullType;
    done.push_back(Copy(candidate));
    done.back().conjunction = {.scalars = {.types = kNullType}};
  }
  if (rest.empty()) return done;
  // allOf goes first, so that a base schema's properties come before those added to it.
  for (const Schema* part : schema->all_of) {
    ASSIGN_OR_RETURN(rest, Apply(std::move(rest), part, open));
  }
  for (Candidate& candidate : rest) {
    candidate.applied.push_back(schema);
    candidate.conjunction.scalars.Narrow(schema->scalars, budget_);
    if (schema->DescribesContainers()) candidate.conjunction.containers.push_back(schema);
    std::ranges::copy(schema->conditionals, std::back_inserter(candidate.undecided));
  }
  std::erase_if(
      rest, [](const Candidate& candidate) { return candidate.conjunction.scalars.types == 0; });
  for (const Schema* part : schema->ignorable) {
    ASSIGN_OR_RETURN(rest, Apply(std::move(rest), part, open));
  }
  for (const Alternatives& alternatives : schema->any_of) {
    ASSIGN_OR_RETURN(rest, Branch(rest, *schema, alternatives, open));
  }
  std::ranges::move(rest, std::back_inserter(done));
  RETURN_IF_ERROR(CheckConjunctionCount(done.size(), *schema));
  return done;
}

absl::StatusOr<LogicExpander::Candidates> LogicExpander::Branch(const Candidates& candidates,
                                                                const Schema& schema,
                                                                const Alternatives& alternatives,
                                                                const Schemas& open) {
  const std::vector<const Schema*>& options = alternatives.options;
  Candidates all;
  for (size_t i = 0; i < options.size(); ++i) {
    Candidates copies;
    for (const Candidate& candidate : candidates) copies.push_back(Copy(candidate));
    ASSIGN_OR_RETURN(copies, Apply(std::move(copies), options[i], open));
    for (Candidate& copy : copies) {
      for (size_t other = 0; alternatives.one_of && other < options.size(); ++other) {
        if (other == i || !budget_.Spend(sizeof(Conditional) / 2)) continue;
        copy.undecided.push_back(
            {.test = options[other], .then = NoValue(), .keyword = alternatives.one_of});
      }
      all.push_back(std::move(copy));
    }
    RETURN_IF_ERROR(CheckConjunctionCount(all.size(), schema));
  }
  return all;
}

absl::StatusOr<LogicExpander::Expansion> LogicExpander::DecideAll(Candidates candidates,
                                                                  Attempt& attempt) {
  std::ranges::reverse(candidates);  // It is a stack.
  for (Candidate& candidate : candidates) {
    if (!candidate.undecided.empty())
      candidate.conjunction.scalars.types = overlaps_.NonEmptyTypes(candidate.conjunction);
  }
  Expansion found;
  while (!candidates.empty()) {
    Candidate candidate = std::move(candidates.back());
    candidates.pop_back();
    if (candidate.conjunction.scalars.types == 0) continue;
    if (candidate.undecided.empty()) {
      found.conjunctions.push_back(std::move(candidate.conjunction));
      continue;
    }
    const Conditional conditional = candidate.undecided.back();
    candidate.undecided.pop_back();
    attempt.keyword = conditional.keyword;
    absl::StatusOr<Candidates> parts = Decide(std::move(candidate), conditional, attempt);
    if (budget_.exhausted()) return WithContext(budget_.Check(), attempt.keyword->Path());
    RETURN_IF_ERROR(Gather(std::move(parts), candidates, attempt, found.conjunctions.size()));
  }
  found.is_incomplete = attempt.is_incomplete;
  return found;
}

absl::StatusOr<LogicExpander::Candidates> LogicExpander::Decide(Candidate candidate,
                                                                const Conditional& conditional,
                                                                Attempt& attempt) {
  Candidates parts;
  if (conditional.then != NoValue()) {
    ASSIGN_OR_RETURN(parts, Restrict({Copy(candidate)}, conditional.test));
    ASSIGN_OR_RETURN(parts, Restrict(std::move(parts), conditional.then));
  }
  Candidates failing;
  failing.push_back(std::move(candidate));
  ASSIGN_OR_RETURN(failing, Exclude(std::move(failing), conditional.test, attempt, {}));
  RETURN_IF_ERROR(Gather(Restrict(std::move(failing), conditional.otherwise), parts, attempt));
  return parts;
}

absl::StatusOr<LogicExpander::Candidates> LogicExpander::Restrict(Candidates candidates,
                                                                  const Schema* schema) {
  if (schema == nullptr || candidates.empty()) return candidates;
  ASSIGN_OR_RETURN(candidates, Apply(std::move(candidates), schema));
  for (Candidate& candidate : candidates)
    candidate.conjunction.scalars.types = overlaps_.NonEmptyTypes(candidate.conjunction);
  std::erase_if(candidates, [](const Candidate& candidate) {
    return candidate.conjunction.scalars.types == 0;
  });
  return candidates;
}

absl::StatusOr<LogicExpander::Candidates> LogicExpander::Exclude(Candidates candidates,
                                                                 const Schema* schema,
                                                                 Attempt& attempt, Schemas open) {
  Candidates failing;
  if (schema == nullptr) return failing;
  RETURN_IF_ERROR(Open(*schema, open));
  for (Candidate& candidate : candidates) {
    budget_.Spend(10 + candidate.applied.size());
    RETURN_IF_ERROR(budget_.Check());
    if (std::ranges::count(candidate.applied, schema) > 0) continue;
    uint8_t& types = candidate.conjunction.scalars.types;
    if (schema->nullable) types &= ~kNullType;
    const uint8_t shared =
        schema->is_partial ? 0 : overlaps_.SharedTypes(candidate.conjunction, *schema);
    const uint8_t apart = types & ~shared;
    if (shared != 0) {
      types = shared;
      RETURN_IF_ERROR(Gather(Violate(candidate, *schema, attempt, open), failing, attempt));
    }
    types = apart;
    if (apart != 0) failing.push_back(std::move(candidate));
  }
  return failing;
}

absl::StatusOr<LogicExpander::Candidates> LogicExpander::Violate(const Candidate& candidate,
                                                                 const Schema& schema,
                                                                 Attempt& attempt,
                                                                 const Schemas& open) {
  Candidates all;
  const auto gather = [&](absl::StatusOr<Candidates> more) {
    return Gather(std::move(more), all, attempt);
  };
  ASSIGN_OR_RETURN(
      const Violations own,
      violations_.Find({candidate.conjunction, schema, attempt.keyword, attempt.prefer_declared}));
  attempt.is_incomplete |= own.is_incomplete;
  for (const Schema* way : own.ways) RETURN_IF_ERROR(gather(Restrict({Copy(candidate)}, way)));
  for (const Schema* part : schema.all_of) {
    RETURN_IF_ERROR(gather(Exclude({Copy(candidate)}, part, attempt, open)));
  }
  for (const auto& [options, one_of] : schema.any_of) {
    Candidates meeting_none = {Copy(candidate)};
    for (const Schema* option : options) {
      ASSIGN_OR_RETURN(meeting_none, Exclude(std::move(meeting_none), option, attempt, open));
    }
    RETURN_IF_ERROR(gather(std::move(meeting_none)));
    if (one_of != nullptr) RETURN_IF_ERROR(gather(MeetTwice(candidate, options, attempt)));
  }
  for (const Conditional& conditional : schema.conditionals) {
    if (conditional.then != nullptr) {
      ASSIGN_OR_RETURN(Candidates passing, Restrict({Copy(candidate)}, conditional.test));
      RETURN_IF_ERROR(gather(Exclude(std::move(passing), conditional.then, attempt, open)));
    }
    if (conditional.otherwise != nullptr) {
      ASSIGN_OR_RETURN(Candidates failing,
                       Exclude({Copy(candidate)}, conditional.test, attempt, open));
      RETURN_IF_ERROR(gather(Exclude(std::move(failing), conditional.otherwise, attempt, open)));
    }
  }
  return all;
}

absl::StatusOr<LogicExpander::Candidates> LogicExpander::MeetTwice(const Candidate& candidate,
                                                                   const Schemas& options,
                                                                   Attempt& attempt) {
  Candidates all;
  for (size_t first = 0; first < options.size(); ++first) {
    ASSIGN_OR_RETURN(const Candidates once, Restrict({Copy(candidate)}, options[first]));
    for (const Candidate& part : once) {
      for (size_t second = first + 1; second < options.size() && !budget_.exhausted(); ++second) {
        if (overlaps_.SharedTypes(part.conjunction, *options[second]) == 0) continue;
        RETURN_IF_ERROR(Gather(Restrict({Copy(part)}, options[second]), all, attempt));
      }
    }
  }
  return all;
}

LogicExpander::Candidate LogicExpander::Copy(const Candidate& candidate) {
  budget_.Spend(candidate.conjunction.scalars.CostToCopy() + 4 * candidate.applied.size() +
                8 * candidate.undecided.size());
  return candidate;
}

absl::Status LogicExpander::Gather(absl::StatusOr<Candidates> more, Candidates& all,
                                   Attempt& attempt, size_t finished) {
  RETURN_IF_ERROR(more.status());
  std::ranges::move(*more, std::back_inserter(all));
  if (finished + all.size() <= attempt.max_conjunctions) return absl::OkStatus();
  attempt.has_too_many = true;
  return InvalidArgument(attempt.keyword->Path(), ": this divides a value into more alternatives ",
                         "than the limit of ", kMaxConjunctions,
                         "; use anyOf, or tell the cases apart ",
                         "by a required property with a const");
}

}  // namespace reprise::constraint
