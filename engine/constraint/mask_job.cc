#include "engine/constraint/mask_job.h"

#include <span>
#include <utility>

#include "engine/base/status.h"

namespace reprise {
namespace {

// Here and below, `allowance` is as in matcher.h.
bool Accept(Constraint& constraint, int32_t token, int64_t* allowance) {
  if (!constraint.matcher.Accept(token, allowance)) return false;
  std::optional<Matcher>& calls = constraint.call_matcher;
  if (calls && !calls->Accept(token, allowance)) calls.reset();
  return true;
}

// Appends the masks for the token that follows `at`.
absl::Status AppendMask(const Constraint& at, Masks& masks, int64_t* allowance) {
  masks.words.resize(masks.words.size() + at.mask_words);
  if (masks.constraint.call_matcher) masks.call_words.resize(masks.words.size());
  RETURN_IF_ERROR(at.matcher.FillMask(std::span(masks.words).last(at.mask_words), allowance));
  if (!at.call_matcher) return absl::OkStatus();
  return at.call_matcher->FillMask(std::span(masks.call_words).last(at.mask_words), allowance);
}

absl::Status MakeFirstMask(const MaskJob& job, Masks& masks, int64_t* allowance) {
  for (const int32_t token : job.tokens) {
    if (!Accept(masks.constraint, token, allowance)) {
      return absl::InternalError(
          Cat("the grammar refuses token ", token, ", which its mask allowed"));
    }
  }
  return AppendMask(masks.constraint, masks, allowance);
}

void MakeDraftMasks(const MaskJob& job, Masks& masks) {
  Constraint ahead = masks.constraint;
  int64_t allowance = kQuickMaskSteps;
  for (const int32_t token : job.draft) {
    if (!Accept(ahead, token, &allowance) || !AppendMask(ahead, masks, &allowance).ok() ||
        allowance < 0) {
      return;
    }
    masks.draft.push_back(token);
  }
}

std::optional<Masks> Run(const MaskJob& job, int64_t* allowance) {
  Masks masks = {.constraint = job.constraint};
  masks.status = MakeFirstMask(job, masks, allowance);
  if (allowance != nullptr && *allowance < 0) return std::nullopt;
  if (masks.status.ok()) MakeDraftMasks(job, masks);
  // Removes a mask that was begun and not finished.
  const size_t count = masks.status.ok() ? 1 + masks.draft.size() : 0;
  masks.words.resize(count * job.constraint.mask_words);
  if (masks.constraint.call_matcher) masks.call_words.resize(masks.words.size());
  return masks;
}

}  // namespace

Masks MakeMasks(const MaskJob& job) { return *Run(job, nullptr); }

std::optional<Masks> MakeMasksIfQuick(const MaskJob& job) {
  int64_t allowance = kQuickMaskSteps;
  return Run(job, &allowance);
}

}  // namespace reprise
