#include "engine/constraint/schema/json_node_builder.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "engine/constraint/distinct_values.h"

namespace reprise::constraint {
namespace {

using Kind = Node::Kind;

constexpr NodeId kNowhere = Grammar::kNowhere;

NodeId OnlyIf(bool condition, NodeId node) { return condition ? node : kNowhere; }

// The counts that leave room for so many more.
Counts RoomFor(int32_t more, int32_t max) {
  return max == Counts::kUnbounded ? Counts() : Counts{0, max - more};
}

}  // namespace

NodeId JsonSyntax::Read(const Value& value, NodeId next, bool must_be_new) {
  if (grammar_.budget().exhausted()) return kNowhere;
  return AnyOf({Read(value.scalars, next, must_be_new), Call(value.containers, next, must_be_new)});
}

NodeId JsonSyntax::Read(const std::vector<const Lexeme*>& scalars, NodeId next, bool must_be_new) {
  grammar_.budget().Spend(scalars.size());
  std::vector<NodeId> options;
  absl::flat_hash_set<const Lexeme*> taken;  // Alternatives often have one in common.
  for (const Lexeme* scalar : scalars) {
    if (scalar == nullptr || !taken.insert(scalar).second) continue;
    options.push_back(grammar_.Add(
        {.kind = Kind::kRead, .next = next, .lexeme = scalar, .must_be_new = must_be_new}));
  }
  return AnyOf(std::move(options));
}

NodeId JsonSyntax::Call(std::vector<NodeId> bodies, NodeId next, bool must_be_new) {
  if (bodies.empty()) return kNowhere;
  grammar_.budget().Spend(4 * bodies.size());
  std::ranges::sort(bodies);
  bodies.erase(std::unique(bodies.begin(), bodies.end()), bodies.end());
  const auto [target, is_new] = call_targets_.try_emplace(bodies);
  if (is_new) target->second = grammar_.Fork(std::move(bodies));
  return grammar_.Add(
      {.kind = Kind::kCall, .next = next, .target = target->second, .must_be_new = must_be_new});
}

// The prefix and the first other item have nodes of their own, so that depth_needed takes in every
// kind of item that the minimum calls for. Further ones are only counted.
NodeId JsonSyntax::Body(const ArrayLayout& array, NodeId body) {
  const int32_t prefix_size = array.prefix.size();
  Counts count = array.count;
  if (array.contained != nullptr) count.min = std::max(count.min, 1);
  if (count.empty()) return kNowhere;
  const auto comma = [&](NodeId item) {
    return array.unique ? CommaIfAnyFollows(item) : Punctuation(",", item);
  };
  NodeId close = Close("]", body);
  if (array.contained != nullptr) close = ByStage({kNowhere, close});
  const NodeId loop = grammar_.Fork({IfCountIn({.min = count.min}, close)});
  NodeId item = OtherItem(array, loop);
  grammar_.AddOption(loop, IfCountIn(RoomFor(1, count.max), comma(item)));
  for (int32_t done = prefix_size; done > 0; --done) {
    const NodeId after =
        grammar_.Fork({OnlyIf(done >= count.min, close), OnlyIf(done < count.max, comma(item))});
    item = Read(*array.prefix[done - 1], AfterValue(Kind::kCount, after), array.unique);
  }
  NodeId first =
      Punctuation("[", grammar_.Fork({OnlyIf(count.min == 0, close), OnlyIf(count.max > 0, item)}));
  if (array.contained != nullptr) first = Needs(1, {Read(*array.contained, loop)}, first);
  if (!array.unique) return first;
  // Whatever the items before it were, each that the minimum calls for must have a value left.
  for (int32_t i = 1; i < std::min(count.min, prefix_size); ++i) {
    first = IfVaried(*array.prefix[i], i + 1, first);
  }
  return count.min > prefix_size ? IfVaried(*array.other, count.min, first) : first;
}

// Where an item must be contained, the stage is 1 once it has come, and room is kept for it.
NodeId JsonSyntax::OtherItem(const ArrayLayout& array, NodeId next) {
  const NodeId counted = AfterValue(Kind::kCount, next);
  const NodeId other = Read(*array.other, counted, array.unique);
  if (array.contained == nullptr) return other;
  const NodeId contained =
      Read(*array.contained, grammar_.Add({.kind = Kind::kNextStage, .next = counted}));
  return ByStage(
      {grammar_.Fork({contained, IfCountIn(RoomFor(2, array.count.max), other)}), other});
}

NodeId JsonSyntax::IfVaried(const Value& value, int32_t count, NodeId next) {
  const NodeId scalars =
      grammar_.Add({.options = {Grammar::kReturn},
                    .supply = CountValues(value.scalars, count, grammar_.budget())});
  const NodeId containers =
      grammar_.Add({.options = {Call(value.containers, Grammar::kReturn, false)}, .supply = count});
  return Needs(count, {scalars, containers}, next);
}

// The stage is how many of the members in order have come. Each other declared member has a claim,
// and the count is of those that are not required.
NodeId JsonSyntax::Body(const ObjectLayout& object, NodeId body) {
  const int32_t required = object.in_order.size() + object.anywhere.size();
  if (object.count.empty() || required > object.count.max) return kNowhere;
  const int32_t extra_needed = std::max(object.count.min - required, 0);
  const NodeId after = grammar_.Fork();
  const NodeId after_in_order = AfterValue(Kind::kNextStage, after);
  const NodeId after_extra = AfterValue(Kind::kCount, after);
  const auto if_room = [&](NodeId next) {
    return OnlyIf(next != kNowhere, IfCountIn(RoomFor(required + 1, object.count.max), next));
  };
  const auto if_all_required = [&](NodeId next) {
    for (int32_t claim = 0; claim < std::ssize(object.anywhere); ++claim) {
      next = grammar_.Add({.kind = Kind::kIfClaimed, .next = next, .number = claim});
    }
    std::vector<NodeId> by_stage(object.in_order.size(), kNowhere);
    by_stage.push_back(next);
    return ByStage(std::move(by_stage));
  };

  std::vector<NodeId> musts = EachOnce(object.anywhere, 0, grammar_.Read(lexemes_.Space(), after));
  std::vector<NodeId> extras = EachOnce(object.optional, musts.size(), after_extra);
  const NodeId at_any_place = AnyOf({AnyOf(musts), if_room(AnyOf(extras))});
  std::vector<NodeId> others;
  for (const OtherMembers& other : object.others) {
    others.push_back(
        grammar_.Add({.options = {Read(other.names, AfterName(*other.value, after_extra), true)},
                      .supply = CountValues(other.names, extra_needed, grammar_.budget())}));
    extras.push_back(others.back());
  }
  std::vector<NodeId> by_stage;
  for (const Member& member : object.in_order) {
    by_stage.push_back(grammar_.Read(member.name, AfterName(*member.value, after_in_order)));
    musts.push_back(by_stage.back());
  }
  by_stage.push_back(kNowhere);
  const NodeId member = AnyOf({ByStage(std::move(by_stage)), at_any_place,
                               OnlyIf(!others.empty(), if_all_required(if_room(AnyOf(others))))});

  const NodeId close = if_all_required(IfCountIn({.min = extra_needed}, Close("}", body)));
  grammar_.AddOption(after, close);
  grammar_.AddOption(after, CommaIfAnyFollows(member));
  const NodeId first = Punctuation("{", grammar_.Fork({close, member}));
  return Needs(required, std::move(musts), Needs(extra_needed, std::move(extras), first));
}

std::vector<NodeId> JsonSyntax::EachOnce(const std::vector<Member>& members, int32_t claim,
                                         NodeId next) {
  std::vector<NodeId> firsts;
  for (const Member& member : members) {
    const NodeId named = grammar_.Add(
        {.kind = Kind::kClaim, .next = AfterName(*member.value, next), .number = claim});
    firsts.push_back(grammar_.Add(
        {.kind = Kind::kIfUnclaimed, .next = grammar_.Read(member.name, named), .number = claim}));
    ++claim;
  }
  return firsts;
}

NodeId JsonSyntax::AfterName(const Value& value, NodeId next) {
  return grammar_.Read(lexemes_.Space(), Punctuation(":", Read(value, next)));
}

NodeId JsonSyntax::Close(const std::string& bracket, NodeId body) {
  return grammar_.Read(lexemes_.Word(bracket),
                       grammar_.Add({.kind = Kind::kReturn, .target = body}));
}

NodeId JsonSyntax::Punctuation(const std::string& mark, NodeId next) {
  return grammar_.Read(lexemes_.Word(mark), grammar_.Read(lexemes_.Space(), next));
}

// Where the test fails the container can close, since its minimum is never more than its values.
NodeId JsonSyntax::CommaIfAnyFollows(NodeId next) {
  return grammar_.Add(
      {.kind = Kind::kIfAnyFollows, .next = Punctuation(",", next), .target = next});
}

NodeId JsonSyntax::AfterValue(Kind kind, NodeId next) {
  return grammar_.Read(lexemes_.Space(), grammar_.Add({.kind = kind, .next = next}));
}

NodeId JsonSyntax::IfCountIn(Counts counts, NodeId next) {
  if (counts == Counts()) return next;
  return grammar_.Add({.kind = Kind::kCheckCount, .next = next, .counts = counts});
}

NodeId JsonSyntax::AnyOf(std::vector<NodeId> options) {
  std::erase(options, kNowhere);
  if (options.empty()) return kNowhere;
  return options.size() == 1 ? options[0] : grammar_.Fork(std::move(options));
}

NodeId JsonSyntax::ByStage(std::vector<NodeId> options) {
  return grammar_.Add({.kind = Kind::kByStage, .options = std::move(options)});
}

NodeId JsonSyntax::Needs(int32_t count, std::vector<NodeId> options, NodeId next) {
  if (count == 0) return next;
  return grammar_.Add(
      {.kind = Kind::kNeeds, .next = next, .options = std::move(options), .number = count});
}

}  // namespace reprise::constraint
