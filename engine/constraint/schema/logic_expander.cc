#include "engine/constraint/schema/logic_expander.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "engine/base/status.h"

namespace reprise::constraint {
namespace {

constexpr size_t kMaxShapes = 512;
// Each shape is a reading that masks must follow. Past so many more than there are drafts, the ways
// to fail a schema by a property that the shape does not declare are not worth their cost.
constexpr size_t kMaxExtraShapes = 24;
constexpr size_t kMaxOpenSchemas = 64;
constexpr int kMaxLookupDepth = 8;

absl::Status CheckShapeCount(size_t count, const Schema& schema) {
  if (count <= kMaxShapes) return absl::OkStatus();
  return InvalidArgument(schema.Path(), ": a value has more alternatives than the limit of ",
                         kMaxShapes, "; list plain values in one enum");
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

ShapeFinder::ShapeFinder(Budget& budget)
    : budget_(budget),
      lookup_([this](const Schemas& schemas) { return LookUp(schemas); }),
      overlaps_(lookup_, budget),
      violations_(lookup_, budget) {}

absl::StatusOr<std::vector<Shape>> ShapeFinder::ShapesOf(const Schemas& schemas) {
  ASSIGN_OR_RETURN(const Found* found, Find(schemas));
  for (const Shape& shape : found->shapes) budget_.Spend(shape.scalars.StepsToCopy());
  return found->shapes;
}

// Proofs rest on this, so it gives no shapes unless they cover every value.
const std::vector<Shape>* ShapeFinder::LookUp(const Schemas& schemas) {
  if (!budget_.Spend(10 + schemas.size())) return nullptr;
  const bool is_new = !found_.contains(schemas);
  if (is_new && (depth_ >= kMaxLookupDepth || unknown_.contains(schemas))) return nullptr;
  const absl::StatusOr<const Found*> found = Find(schemas);
  return found.ok() && !(*found)->is_narrowed ? &(*found)->shapes : nullptr;
}

absl::StatusOr<const ShapeFinder::Found*> ShapeFinder::Find(const Schemas& schemas) {
  if (const auto known = found_.find(schemas); known != found_.end()) return &known->second;
  budget_.Spend(50 + 4 * schemas.size());
  unknown_.insert(schemas);
  ++depth_;
  absl::StatusOr<Found> found = Multiply(schemas);
  --depth_;
  RETURN_IF_ERROR(found.status());
  unknown_.erase(schemas);
  return &(found_[schemas] = *std::move(found));
}

absl::StatusOr<ShapeFinder::Found> ShapeFinder::Multiply(const Schemas& schemas) {
  Drafts drafts(1);
  for (const Schema* schema : schemas) {
    ASSIGN_OR_RETURN(drafts, Apply(std::move(drafts), schema));
  }
  Drafts copies;
  for (const Draft& draft : drafts) copies.push_back(Copy(draft));
  Pass exact = {.max_shapes = std::min(drafts.size() + kMaxExtraShapes, kMaxShapes)};
  absl::StatusOr<Found> found = DecideAll(std::move(copies), exact);
  if (!exact.has_too_many) return found;
  Pass narrow = {.max_shapes = kMaxShapes, .prefer_declared = true};
  return DecideAll(std::move(drafts), narrow);
}

absl::StatusOr<ShapeFinder::Drafts> ShapeFinder::Apply(Drafts drafts, const Schema* schema,
                                                       Schemas open) {
  if (schema == nullptr) return drafts;
  RETURN_IF_ERROR(Open(*schema, open));
  Drafts done, rest;
  for (Draft& draft : drafts) {
    budget_.Spend(schema->scalars.StepsToCopy() + draft.applied.size() +
                  4 * schema->conditionals.size());
    (std::ranges::count(draft.applied, schema) > 0 ? done : rest).push_back(std::move(draft));
  }
  if (!budget_.Spend(20)) return WithContext(budget_.Check(), schema->Path());
  for (Draft& draft : rest) {
    if (!schema->nullable || (draft.shape.scalars.types & kNullType) == 0) continue;
    draft.shape.scalars.types &= ~kNullType;
    done.push_back(Copy(draft));
    done.back().shape = {.scalars = {.types = kNullType}};
  }
  if (rest.empty()) return done;
  // First, so that a base's properties come before those that are added to it.
  for (const Schema* part : schema->all_of) {
    ASSIGN_OR_RETURN(rest, Apply(std::move(rest), part, open));
  }
  for (Draft& draft : rest) {
    draft.applied.push_back(schema);
    draft.shape.scalars.Narrow(schema->scalars, budget_);
    if (schema->DescribesContainers()) draft.shape.containers.push_back(schema);
    std::ranges::copy(schema->conditionals, std::back_inserter(draft.undecided));
  }
  std::erase_if(rest, [](const Draft& draft) { return draft.shape.scalars.types == 0; });
  for (const Schema* part : schema->advised) {
    ASSIGN_OR_RETURN(rest, Apply(std::move(rest), part, open));
  }
  for (const Alternatives& alternatives : schema->any_of) {
    ASSIGN_OR_RETURN(rest, Branch(rest, *schema, alternatives, open));
  }
  std::ranges::move(rest, std::back_inserter(done));
  RETURN_IF_ERROR(CheckShapeCount(done.size(), *schema));
  return done;
}

absl::StatusOr<ShapeFinder::Drafts> ShapeFinder::Branch(const Drafts& drafts, const Schema& schema,
                                                        const Alternatives& alternatives,
                                                        const Schemas& open) {
  const std::vector<const Schema*>& options = alternatives.options;
  Drafts all;
  for (size_t i = 0; i < options.size(); ++i) {
    Drafts copies;
    for (const Draft& draft : drafts) copies.push_back(Copy(draft));
    ASSIGN_OR_RETURN(copies, Apply(std::move(copies), options[i], open));
    for (Draft& copy : copies) {
      for (size_t other = 0; alternatives.one_of && other < options.size(); ++other) {
        if (other == i || !budget_.Spend(sizeof(Conditional) / 2)) continue;
        copy.undecided.push_back(
            {.test = options[other], .then = NoValue(), .keyword = alternatives.one_of});
      }
      all.push_back(std::move(copy));
    }
    RETURN_IF_ERROR(CheckShapeCount(all.size(), schema));
  }
  return all;
}

absl::StatusOr<ShapeFinder::Found> ShapeFinder::DecideAll(Drafts drafts, Pass& pass) {
  std::ranges::reverse(drafts);  // It is a stack.
  for (Draft& draft : drafts) {
    if (!draft.undecided.empty()) draft.shape.scalars.types = overlaps_.InhabitedTypes(draft.shape);
  }
  Found found;
  while (!drafts.empty()) {
    Draft draft = std::move(drafts.back());
    drafts.pop_back();
    if (draft.shape.scalars.types == 0) continue;
    if (draft.undecided.empty()) {
      found.shapes.push_back(std::move(draft.shape));
      continue;
    }
    const Conditional conditional = draft.undecided.back();
    draft.undecided.pop_back();
    pass.keyword = conditional.keyword;
    absl::StatusOr<Drafts> parts = Decide(std::move(draft), conditional, pass);
    if (budget_.exhausted()) return WithContext(budget_.Check(), pass.keyword->Path());
    RETURN_IF_ERROR(Gather(std::move(parts), drafts, pass, found.shapes.size()));
  }
  found.is_narrowed = pass.is_narrowed;
  return found;
}

absl::StatusOr<ShapeFinder::Drafts> ShapeFinder::Decide(Draft draft, const Conditional& conditional,
                                                        Pass& pass) {
  Drafts parts;
  if (conditional.then != NoValue()) {
    ASSIGN_OR_RETURN(parts, Restrict({Copy(draft)}, conditional.test));
    ASSIGN_OR_RETURN(parts, Restrict(std::move(parts), conditional.then));
  }
  Drafts failing;
  failing.push_back(std::move(draft));
  ASSIGN_OR_RETURN(failing, Exclude(std::move(failing), conditional.test, pass, {}));
  RETURN_IF_ERROR(Gather(Restrict(std::move(failing), conditional.otherwise), parts, pass));
  return parts;
}

absl::StatusOr<ShapeFinder::Drafts> ShapeFinder::Restrict(Drafts drafts, const Schema* schema) {
  if (schema == nullptr || drafts.empty()) return drafts;
  ASSIGN_OR_RETURN(drafts, Apply(std::move(drafts), schema));
  for (Draft& draft : drafts) draft.shape.scalars.types = overlaps_.InhabitedTypes(draft.shape);
  std::erase_if(drafts, [](const Draft& draft) { return draft.shape.scalars.types == 0; });
  return drafts;
}

absl::StatusOr<ShapeFinder::Drafts> ShapeFinder::Exclude(Drafts drafts, const Schema* schema,
                                                         Pass& pass, Schemas open) {
  Drafts failing;
  if (schema == nullptr) return failing;
  RETURN_IF_ERROR(Open(*schema, open));
  for (Draft& draft : drafts) {
    budget_.Spend(10 + draft.applied.size());
    RETURN_IF_ERROR(budget_.Check());
    if (std::ranges::count(draft.applied, schema) > 0) continue;
    uint8_t& types = draft.shape.scalars.types;
    if (schema->nullable) types &= ~kNullType;
    const uint8_t shared = schema->is_partial ? 0 : overlaps_.SharedTypes(draft.shape, *schema);
    const uint8_t apart = types & ~shared;
    if (shared != 0) {
      types = shared;
      RETURN_IF_ERROR(Gather(Break(draft, *schema, pass, open), failing, pass));
    }
    types = apart;
    if (apart != 0) failing.push_back(std::move(draft));
  }
  return failing;
}

absl::StatusOr<ShapeFinder::Drafts> ShapeFinder::Break(const Draft& draft, const Schema& schema,
                                                       Pass& pass, const Schemas& open) {
  Drafts all;
  const auto gather = [&](absl::StatusOr<Drafts> more) {
    return Gather(std::move(more), all, pass);
  };
  ASSIGN_OR_RETURN(const Violations own,
                   violations_.Find({draft.shape, schema, pass.keyword, pass.prefer_declared}));
  pass.is_narrowed |= own.is_narrowed;
  for (const Schema* way : own.ways) RETURN_IF_ERROR(gather(Restrict({Copy(draft)}, way)));
  for (const Schema* part : schema.all_of) {
    RETURN_IF_ERROR(gather(Exclude({Copy(draft)}, part, pass, open)));
  }
  for (const auto& [options, one_of] : schema.any_of) {
    Drafts meeting_none = {Copy(draft)};
    for (const Schema* option : options) {
      ASSIGN_OR_RETURN(meeting_none, Exclude(std::move(meeting_none), option, pass, open));
    }
    RETURN_IF_ERROR(gather(std::move(meeting_none)));
    if (one_of != nullptr) RETURN_IF_ERROR(gather(MeetTwice(draft, options, pass)));
  }
  for (const Conditional& conditional : schema.conditionals) {
    if (conditional.then != nullptr) {
      ASSIGN_OR_RETURN(Drafts passing, Restrict({Copy(draft)}, conditional.test));
      RETURN_IF_ERROR(gather(Exclude(std::move(passing), conditional.then, pass, open)));
    }
    if (conditional.otherwise != nullptr) {
      ASSIGN_OR_RETURN(Drafts failing, Exclude({Copy(draft)}, conditional.test, pass, open));
      RETURN_IF_ERROR(gather(Exclude(std::move(failing), conditional.otherwise, pass, open)));
    }
  }
  return all;
}

absl::StatusOr<ShapeFinder::Drafts> ShapeFinder::MeetTwice(const Draft& draft,
                                                           const Schemas& options, Pass& pass) {
  Drafts all;
  for (size_t first = 0; first < options.size(); ++first) {
    ASSIGN_OR_RETURN(const Drafts once, Restrict({Copy(draft)}, options[first]));
    for (const Draft& part : once) {
      for (size_t second = first + 1; second < options.size() && !budget_.exhausted(); ++second) {
        if (overlaps_.SharedTypes(part.shape, *options[second]) == 0) continue;
        RETURN_IF_ERROR(Gather(Restrict({Copy(part)}, options[second]), all, pass));
      }
    }
  }
  return all;
}

ShapeFinder::Draft ShapeFinder::Copy(const Draft& draft) {
  budget_.Spend(draft.shape.scalars.StepsToCopy() + 4 * draft.applied.size() +
                8 * draft.undecided.size());
  return draft;
}

absl::Status ShapeFinder::Gather(absl::StatusOr<Drafts> more, Drafts& all, Pass& pass,
                                 size_t finished) {
  RETURN_IF_ERROR(more.status());
  std::ranges::move(*more, std::back_inserter(all));
  if (finished + all.size() <= pass.max_shapes) return absl::OkStatus();
  pass.has_too_many = true;
  return InvalidArgument(pass.keyword->Path(), ": this divides a value into more alternatives ",
                         "than the limit of ", kMaxShapes, "; use anyOf, or tell the cases apart ",
                         "by a required property with a const");
}

}  // namespace reprise::constraint
