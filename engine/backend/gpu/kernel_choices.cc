#include "engine/backend/gpu/kernel_choices.h"

#include <algorithm>
#include <utility>

#include "engine/backend/gpu/cache_file.h"
#include "engine/base/file.h"
#include "engine/base/status.h"
#include "nlohmann/json.hpp"
#include "spdlog/spdlog.h"

namespace reprise {
namespace {

// One timing is noisy, so the best few are timed again, in turn.
constexpr size_t kFinalists = 4;
constexpr int kFinalRounds = 3;

struct Timing {
  double microseconds;
  int candidate;

  auto operator<=>(const Timing&) const = default;
};

}  // namespace

KernelChoices::KernelChoices(std::filesystem::path file, std::string platform, bool fast_matmul)
    : file_(std::move(file)), platform_(std::move(platform)), fast_matmul_(fast_matmul) {
  absl::StatusOr<nlohmann::json> saved = ReadJsonObject(file_);
  if (!saved.ok() || (*saved)["platform"] != platform_) return;
  try {
    for (const auto& [job, choice] : saved->at("choices").items()) {
      choices_[job] = {choice.at("kernel"), choice.at("us"), choice.at("baseline_us")};
    }
  } catch (const nlohmann::json::exception&) {
    choices_.clear();
  }
}

absl::StatusOr<int> KernelChoices::Choose(const std::string& job, const Candidates& candidates) {
  const std::vector<std::string>& names = candidates.names;
  const auto known = choices_.find(Key(job));
  const auto named =
      known == choices_.end() ? names.end() : std::ranges::find(names, known->second.name);
  if (names.size() == 1 || named == names.begin()) return 0;
  ASSIGN_OR_RETURN(const uint64_t baseline_digest, candidates.digest(0));
  if (named != names.end()) {
    const auto candidate = static_cast<int>(named - names.begin());
    ASSIGN_OR_RETURN(const bool fit,
                     MayReplaceBaseline(job, candidates, candidate, baseline_digest));
    if (fit) return candidate;
  }
  return FindFastest(job, candidates, baseline_digest);
}

absl::StatusOr<bool> KernelChoices::MayReplaceBaseline(const std::string& job,
                                                       const Candidates& candidates, int candidate,
                                                       uint64_t baseline_digest) const {
  const absl::StatusOr<uint64_t> digest = candidates.digest(candidate);
  if (absl::IsUnimplemented(digest.status())) return false;
  RETURN_IF_ERROR(WithContext(digest.status(), Cat(job, ": ", candidates.names[candidate])));
  if (fast_matmul_ || *digest == baseline_digest) return true;
  spdlog::debug("{}: {} is rejected, because its bits differ from the baseline's", job,
                candidates.names[candidate]);
  return false;
}

absl::StatusOr<int> KernelChoices::FindFastest(const std::string& job, const Candidates& candidates,
                                               uint64_t baseline_digest) {
  if (!std::exchange(has_unsaved_choices_, true)) {
    spdlog::info("timing kernels on this card, to choose the fastest");
  }
  ASSIGN_OR_RETURN(const double baseline_microseconds, candidates.microseconds(0));
  std::vector<Timing> timings = {{baseline_microseconds, 0}};
  for (int candidate = 1; candidate < std::ssize(candidates.names); ++candidate) {
    ASSIGN_OR_RETURN(const bool fit,
                     MayReplaceBaseline(job, candidates, candidate, baseline_digest));
    if (!fit) continue;
    ASSIGN_OR_RETURN(const double microseconds, candidates.microseconds(candidate));
    spdlog::debug("{}: {} takes {:.1f} us", job, candidates.names[candidate], microseconds);
    timings.push_back({microseconds, candidate});
  }
  std::ranges::sort(timings);
  timings.resize(std::min(timings.size(), kFinalists));
  for (Timing& timing : timings) timing.microseconds = 0;
  for (int round = 0; round < kFinalRounds; ++round) {
    for (Timing& timing : timings) {
      ASSIGN_OR_RETURN(const double microseconds, candidates.microseconds(timing.candidate));
      timing.microseconds += microseconds / kFinalRounds;
    }
  }
  const Timing best = std::ranges::min(timings);
  choices_[Key(job)] = {candidates.names[best.candidate], best.microseconds, baseline_microseconds};
  return best.candidate;
}

void KernelChoices::Save() {
  if (!std::exchange(has_unsaved_choices_, false) || file_.empty()) return;
  nlohmann::json saved = {{"platform", platform_}};
  for (const auto& [job, choice] : choices_) {
    saved["choices"][job] = {{"kernel", choice.name},
                             {"us", choice.microseconds},
                             {"baseline_us", choice.baseline_microseconds}};
  }
  if (const std::error_code error = ReplaceFile(file_, saved.dump(1))) {
    spdlog::warn("cannot write {} ({}), so the next start will time its kernels again",
                 file_.string(), error.message());
  }
}

}  // namespace reprise
