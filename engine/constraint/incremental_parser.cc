#include "engine/constraint/incremental_parser.h"

#include <algorithm>
#include <bit>
#include <string>

#include "engine/constraint/distinct_values.h"

namespace reprise::constraint {
namespace {

using Kind = Node::Kind;

// What things cost, in a Budget's steps.
constexpr int64_t kStepsToTryByte = 2;
constexpr int64_t kStepsToFollow = 20;
constexpr int64_t kStepsToCopyContents = 15;
constexpr int64_t kBytesCopiedPerStep = 8;

int DepthOf(const ParsePath& path) { return path.frame ? path.frame->depth : 0; }

// Gives `path` contents of its own.
Contents& ToChange(ParsePath& path, Budget& budget) {
  auto copy = std::make_shared<Contents>(path.contents());
  budget.Spend(kStepsToCopyContents + copy->decoded.size() / kBytesCopiedPerStep);
  path.held = copy;
  return *copy;
}

bool Passes(const ParsePath& path, const Node& test) {
  if (test.kind == Kind::kCheckCount) return test.counts.Contains(path.count);
  if (test.kind == Kind::kNeeds) return true;
  return path.contents().IsClaimed(test.number) == (test.kind == Kind::kIfClaimed);
}

bool NeedsTranscript(const ParsePath& path) { return path.frame && path.frame->needs_transcript; }

}  // namespace

Position Stepper::Start() {
  Go({}, grammar_.start());
  return Finish();
}

Position Stepper::AfterByte(const Position& from, uint8_t byte, Spelling spelling) {
  if (!budget_.Spend(kStepsToTryByte * (1 + from.paths.size()))) return {};
  for (const ParsePath& path : from.paths) {
    const Node& node = grammar_.node(path.node);
    if (node.lexeme == nullptr) continue;
    if (spelling == Spelling::kTextOnly && node.lexeme->kind() != Lexeme::Kind::kText) continue;
    Cursor cursor = path.cursor;
    if (!node.lexeme->Step(cursor, byte)) continue;
    // Whether a comma may come, and what may follow it, depends on all the values before it.
    next_.is_unsure |= byte == ',' && path.contents().lacks_a_value;
    if (node.must_be_new) {
      StepNewValue(path, byte);
    } else {
      to_follow_.push_back(path);
      to_follow_.back().cursor = cursor;
    }
  }
  if (to_follow_.empty()) return std::exchange(next_, {});
  budget_.Spend(kStepsToFollow * to_follow_.size());
  next_.has_skipped_text = from.has_skipped_text;
  if (!from.has_skipped_text && std::ranges::any_of(to_follow_, NeedsTranscript)) {
    next_.transcript = from.transcript + static_cast<char>(byte);
    budget_.Spend(next_.transcript.size() / kBytesCopiedPerStep);
  }
  return Finish();
}

void Stepper::StepNewValue(ParsePath path, uint8_t byte) {
  if (budget_.exhausted()) return;
  const Lexeme& lexeme = *grammar_.node(path.node).lexeme;
  Contents& contents = ToChange(path, budget_);
  if (lexeme.Decode(path.cursor, byte, contents.decoded) &&
      CanEndAsNew(lexeme, path.cursor, contents.decoded, contents.values, budget_)) {
    to_follow_.push_back(std::move(path));
  }
}

Position Stepper::AfterToken(const Position& from, int32_t token, std::string_view bytes,
                             Spelling spelling) {
  Position spelled = bytes.empty() ? Position() : AfterByte(from, bytes[0], spelling);
  for (size_t i = 1; i < bytes.size(); ++i) spelled = AfterByte(spelled, bytes[i], spelling);
  for (const ParsePath& path : from.paths) {
    const Node& node = grammar_.node(path.node);
    const bool is_listed = std::ranges::count(node.tokens, token) > 0;
    if (node.kind == (is_listed ? Kind::kToken : Kind::kOtherToken)) Go(path, node.next);
  }
  if (to_follow_.empty()) return spelled;
  for (const ParsePath& path : spelled.paths) IsFirst(path);
  next_ = std::move(spelled);
  return Finish();
}

Position Stepper::AfterLexemes(std::span<const ParsePath* const> paths) {
  next_.has_skipped_text = true;
  for (const ParsePath* from : paths) {
    ParsePath path = *from;
    const Node& node = grammar_.node(path.node);
    if (node.must_be_new) {
      Contents& contents = ToChange(path, budget_);
      contents.decoded = std::string();
      contents.lacks_a_value = true;
    }
    Go(std::move(path), node.next);
  }
  return Finish();
}

bool Stepper::IsFirst(const ParsePath& path) {
  return followed_.insert({path.frame.get(), path.node, path.cursor, path.count, path.stage})
      .second;
}

bool Stepper::FitsDepth(const ParsePath& path, NodeId node) const {
  return DepthOf(path) + grammar_.node(node).depth_needed <= kMaxAnswerDepth;
}

// The nodes that have one way on are passed here, which spares them a place in followed_.
void Stepper::Go(ParsePath path, NodeId id) {
  while (budget_.Spend(1) && FitsDepth(path, id)) {
    const Node& node = grammar_.node(id);
    switch (node.kind) {
      case Kind::kCount:
        ++path.count;
        break;
      case Kind::kNextStage:
        ++path.stage;
        break;
      case Kind::kByStage:
        id = node.options[path.stage];
        continue;
      case Kind::kClaim:
        ToChange(path, budget_).Claim(node.number);
        break;
      case Kind::kCheckCount:
      case Kind::kIfClaimed:
      case Kind::kIfUnclaimed:
      case Kind::kNeeds:
        if (!Passes(path, node)) return;
        break;
      case Kind::kIfAnyFollows:
        if (!path.contents().lacks_a_value && !AnyFollows(path, node.target)) return;
        break;
      default:
        budget_.Spend(kStepsToFollow);
        path.node = id;
        path.cursor = {};
        to_follow_.push_back(std::move(path));
        return;
    }
    id = node.next;
  }
}

void Stepper::Follow(ParsePath path) {
  const Node& node = grammar_.node(path.node);
  switch (node.kind) {
    case Kind::kFork:
      for (const NodeId option : node.options) Go(path, option);
      return;
    case Kind::kRead:
      if (node.lexeme->MayEnd(path.cursor)) {
        if (node.lexeme->MayGoOn(path.cursor)) next_.paths.push_back(path);
        if (node.must_be_new && !Remember(path, CanonicalScalar(path.contents().decoded))) return;
        return Go(std::move(path), node.next);
      }
      return next_.paths.push_back(std::move(path));
    case Kind::kCall:
      return Call(std::move(path), node);
    case Kind::kReturn:
      next_.may_end |= path.frame == nullptr;
      if (path.frame != nullptr) Return(*path.frame, node.target);
      return;
    default:
      return next_.paths.push_back(std::move(path));
  }
}

bool Stepper::AnyFollows(const ParsePath& path, NodeId id) {
  if (!budget_.Spend(1) || !FitsDepth(path, id)) return false;
  const Node& node = grammar_.node(id);
  const auto follows = [&](NodeId next) { return AnyFollows(path, next); };
  switch (node.kind) {
    case Kind::kFork:
      return std::ranges::any_of(node.options, follows);
    case Kind::kByStage:
      return follows(node.options[path.stage]);
    case Kind::kCheckCount:
    case Kind::kIfClaimed:
    case Kind::kIfUnclaimed:
      return Passes(path, node) && follows(node.next);
    case Kind::kRead:
      return !node.must_be_new ||
             CanEndAsNew(*node.lexeme, {}, "", path.contents().values, budget_);
    default:
      return true;
  }
}

bool Stepper::Remember(ParsePath& path, std::string value) {
  const TextSet& values = path.contents().values;
  budget_.Spend(20 + (1 + std::bit_width<uint64_t>(values.size())) * (15 + value.size() / 64));
  if (values.Contains(value)) return false;
  Contents& contents = ToChange(path, budget_);
  contents.values = contents.values.With(std::move(value));
  contents.decoded = std::string();
  return true;
}

// A container starts with a bracket, so it has all its callers before anything returns from it.
void Stepper::Call(ParsePath caller, const Node& call) {
  const int depth = DepthOf(caller) + 1;
  auto opened = std::ranges::find(opened_, depth, &Frame::depth);
  if (opened == opened_.end()) {
    opened_.push_back(std::make_shared<Frame>(
        Frame{.depth = depth, .transcript_start = next_.transcript.size()}));
    opened = std::prev(opened_.end());
  }
  Frame& frame = **opened;
  const auto [place, is_new] = called_.try_emplace({depth, call.target}, frame.callers.size());
  if (is_new) {
    frame.callers.push_back({call.target});
    Go({.frame = *opened}, call.target);
  }
  budget_.Spend(kStepsToFollow);
  frame.needs_transcript |= call.must_be_new || NeedsTranscript(caller);
  frame.callers[place->second].paths.push_back(std::move(caller));
}

void Stepper::Return(const Frame& frame, NodeId body) {
  std::string value;
  if (!budget_.Spend(2 * frame.callers.size())) return;
  for (const Frame::Callers& callers : frame.callers) {
    const bool is_awaited = std::ranges::binary_search(grammar_.node(callers.target).options, body);
    if (!is_awaited || !resumed_.insert(&callers).second) continue;
    for (ParsePath path : callers.paths) {
      const Node& call = grammar_.node(path.node);
      if (call.must_be_new && next_.has_skipped_text) {
        next_.is_unsure = true;
        continue;
      }
      if (call.must_be_new && value.empty()) {
        const std::string_view transcript = next_.transcript;
        value = CanonicalContainer(transcript.substr(frame.transcript_start), budget_);
      }
      if (!call.must_be_new || Remember(path, value)) Go(std::move(path), call.next);
    }
  }
}

void Stepper::MeasureOpenedFrames() {
  for (const std::shared_ptr<Frame>& frame : opened_) {
    int64_t around = 0;
    frame->bytes = sizeof(Frame) + frame->callers.capacity() * sizeof(Frame::Callers);
    for (const Frame::Callers& callers : frame->callers) {
      frame->bytes += callers.paths.capacity() * sizeof(ParsePath);
      for (const ParsePath& caller : callers.paths) {
        if (caller.frame != nullptr) around = std::max(around, caller.frame->bytes);
        if (caller.held != nullptr) frame->bytes += caller.held->bytes();
      }
    }
    frame->bytes += around;
  }
}

Position Stepper::Finish() {
  for (size_t i = 0; i < to_follow_.size() && budget_.Spend(kStepsToTryByte); ++i) {
    if (IsFirst(to_follow_[i])) Follow(std::move(to_follow_[i]));
  }
  MeasureOpenedFrames();
  to_follow_.clear();
  followed_.clear();
  opened_.clear();
  called_.clear();
  resumed_.clear();
  Position next = std::exchange(next_, {});
  return budget_.exhausted() ? Position() : std::move(next);
}

}  // namespace reprise::constraint
