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

// Copy on write: gives `path` its own copy of its contents.
ContainerContents& MutableContents(ParsePath& path, Budget& budget) {
  auto copy = std::make_shared<ContainerContents>(path.contents());
  budget.Spend(kStepsToCopyContents + copy->decoded.size() / kBytesCopiedPerStep);
  path.shared_contents = copy;
  return *copy;
}

bool Passes(const ParsePath& path, const Node& test) {
  if (test.kind == Kind::kCheckCount) return test.counts.Contains(path.count);
  if (test.kind == Kind::kNeedsValues) return true;
  return path.contents().HasSeen(test.number) == (test.kind == Kind::kIfSeen);
}

bool NeedsTranscript(const ParsePath& path) { return path.frame && path.frame->needs_transcript; }

}  // namespace

ParseState IncrementalParser::Start() {
  Enter({}, grammar_.start());
  return Finish();
}

ParseState IncrementalParser::AfterByte(const ParseState& from, uint8_t byte, Spelling spelling) {
  if (!budget_.Spend(kStepsToTryByte * (1 + from.paths.size()))) return {};
  for (const ParsePath& path : from.paths) {
    const Node& node = grammar_.node(path.node);
    if (node.lexeme == nullptr) continue;
    if (spelling == Spelling::kTextOnly && node.lexeme->kind() != Lexeme::Kind::kText) continue;
    Cursor cursor = path.cursor;
    if (!node.lexeme->Advance(cursor, byte)) continue;
    // Whether a comma may come, and what may follow it, depends on all the values before it.
    next_.is_unsure |= byte == ',' && path.contents().has_skipped_value;
    if (node.must_be_unique) {
      AdvanceUniqueValue(path, byte);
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

void IncrementalParser::AdvanceUniqueValue(ParsePath path, uint8_t byte) {
  if (budget_.exhausted()) return;
  const Lexeme& lexeme = *grammar_.node(path.node).lexeme;
  ContainerContents& contents = MutableContents(path, budget_);
  if (lexeme.Decode(path.cursor, byte, contents.decoded) &&
      CanEndAsUnique(lexeme, path.cursor, contents.decoded, contents.values, budget_)) {
    to_follow_.push_back(std::move(path));
  }
}

ParseState IncrementalParser::AfterToken(const ParseState& from, int32_t token,
                                         std::string_view bytes, Spelling spelling) {
  ParseState spelled = bytes.empty() ? ParseState() : AfterByte(from, bytes[0], spelling);
  for (size_t i = 1; i < bytes.size(); ++i) spelled = AfterByte(spelled, bytes[i], spelling);
  for (const ParsePath& path : from.paths) {
    const Node& node = grammar_.node(path.node);
    const bool is_listed = std::ranges::count(node.tokens, token) > 0;
    if (node.kind == (is_listed ? Kind::kToken : Kind::kOtherToken)) Enter(path, node.next);
  }
  if (to_follow_.empty()) return spelled;
  for (const ParsePath& path : spelled.paths) MarkFollowed(path);
  next_ = std::move(spelled);
  return Finish();
}

ParseState IncrementalParser::AfterLexemes(std::span<const ParsePath* const> paths) {
  next_.has_skipped_text = true;
  for (const ParsePath* from : paths) {
    ParsePath path = *from;
    const Node& node = grammar_.node(path.node);
    if (node.must_be_unique) {
      ContainerContents& contents = MutableContents(path, budget_);
      contents.decoded = std::string();
      contents.has_skipped_value = true;
    }
    Enter(std::move(path), node.next);
  }
  return Finish();
}

bool IncrementalParser::MarkFollowed(const ParsePath& path) {
  return followed_.insert({path.frame.get(), path.node, path.cursor, path.count, path.stage})
      .second;
}

bool IncrementalParser::FitsDepth(const ParsePath& path, NodeId node) const {
  return DepthOf(path) + grammar_.node(node).depth_needed <= kMaxAnswerDepth;
}

// Nodes with a single successor are passed in this loop, which saves their entries in followed_.
void IncrementalParser::Enter(ParsePath path, NodeId id) {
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
      case Kind::kMarkSeen:
        MutableContents(path, budget_).MarkSeen(node.number);
        break;
      case Kind::kCheckCount:
      case Kind::kIfSeen:
      case Kind::kIfNotSeen:
      case Kind::kNeedsValues:
        if (!Passes(path, node)) return;
        break;
      case Kind::kIfAnyFollows:
        if (!path.contents().has_skipped_value && !AnyFollows(path, node.target)) return;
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

void IncrementalParser::Follow(ParsePath path) {
  const Node& node = grammar_.node(path.node);
  switch (node.kind) {
    case Kind::kFork:
      for (const NodeId option : node.options) Enter(path, option);
      return;
    case Kind::kRead:
      if (node.lexeme->MayEnd(path.cursor)) {
        if (node.lexeme->MayContinue(path.cursor)) next_.paths.push_back(path);
        if (node.must_be_unique && !AddUniqueValue(path, CanonicalScalar(path.contents().decoded)))
          return;
        return Enter(std::move(path), node.next);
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

bool IncrementalParser::AnyFollows(const ParsePath& path, NodeId id) {
  if (!budget_.Spend(1) || !FitsDepth(path, id)) return false;
  const Node& node = grammar_.node(id);
  const auto follows = [&](NodeId next) { return AnyFollows(path, next); };
  switch (node.kind) {
    case Kind::kFork:
      return std::ranges::any_of(node.options, follows);
    case Kind::kByStage:
      return follows(node.options[path.stage]);
    case Kind::kCheckCount:
    case Kind::kIfSeen:
    case Kind::kIfNotSeen:
      return Passes(path, node) && follows(node.next);
    case Kind::kRead:
      return !node.must_be_unique ||
             CanEndAsUnique(*node.lexeme, {}, "", path.contents().values, budget_);
    default:
      return true;
  }
}

bool IncrementalParser::AddUniqueValue(ParsePath& path, std::string value) {
  const TextSet& values = path.contents().values;
  budget_.Spend(20 + (1 + std::bit_width<uint64_t>(values.size())) * (15 + value.size() / 64));
  if (values.Contains(value)) return false;
  ContainerContents& contents = MutableContents(path, budget_);
  contents.values = contents.values.With(std::move(value));
  contents.decoded = std::string();
  return true;
}

// A container starts with a bracket, so all its callers are registered before any path returns from
// it.
void IncrementalParser::Call(ParsePath caller, const Node& call) {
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
    Enter({.frame = *opened}, call.target);
  }
  budget_.Spend(kStepsToFollow);
  frame.needs_transcript |= call.must_be_unique || NeedsTranscript(caller);
  frame.callers[place->second].paths.push_back(std::move(caller));
}

void IncrementalParser::Return(const Frame& frame, NodeId body) {
  std::string value;
  if (!budget_.Spend(2 * frame.callers.size())) return;
  for (const Frame::Callers& callers : frame.callers) {
    const bool is_awaited = std::ranges::binary_search(grammar_.node(callers.target).options, body);
    if (!is_awaited || !resumed_.insert(&callers).second) continue;
    for (ParsePath path : callers.paths) {
      const Node& call = grammar_.node(path.node);
      if (call.must_be_unique && next_.has_skipped_text) {
        next_.is_unsure = true;
        continue;
      }
      if (call.must_be_unique && value.empty()) {
        const std::string_view transcript = next_.transcript;
        value = CanonicalContainer(transcript.substr(frame.transcript_start), budget_);
      }
      if (!call.must_be_unique || AddUniqueValue(path, value)) Enter(std::move(path), call.next);
    }
  }
}

void IncrementalParser::MeasureOpenedFrames() {
  for (const std::shared_ptr<Frame>& frame : opened_) {
    int64_t around = 0;
    frame->bytes = sizeof(Frame) + frame->callers.capacity() * sizeof(Frame::Callers);
    for (const Frame::Callers& callers : frame->callers) {
      frame->bytes += callers.paths.capacity() * sizeof(ParsePath);
      for (const ParsePath& caller : callers.paths) {
        if (caller.frame != nullptr) around = std::max(around, caller.frame->bytes);
        if (caller.shared_contents != nullptr) frame->bytes += caller.shared_contents->bytes();
      }
    }
    frame->bytes += around;
  }
}

ParseState IncrementalParser::Finish() {
  for (size_t i = 0; i < to_follow_.size() && budget_.Spend(kStepsToTryByte); ++i) {
    if (MarkFollowed(to_follow_[i])) Follow(std::move(to_follow_[i]));
  }
  MeasureOpenedFrames();
  to_follow_.clear();
  followed_.clear();
  opened_.clear();
  called_.clear();
  resumed_.clear();
  ParseState next = std::exchange(next_, {});
  return budget_.exhausted() ? ParseState() : std::move(next);
}

}  // namespace reprise::constraint
