#include "engine/backend/gpu/kernel_choices.h"

#include <algorithm>
#include <set>
#include <utility>

#include "engine/backend/gpu/cache_file.h"
#include "engine/base/file.h"
#include "engine/base/status.h"
#include "nlohmann/json.hpp"
#include "spdlog/spdlog.h"

namespace reprise {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Work, bytes, operations)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(KernelChoice, kernel, microseconds, baseline_microseconds, work)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CardLimits, bytes_per_microsecond, operations_per_microsecond)

namespace {

// The card's time for all of a program's trials. With the host's time, a first start should take at
// most 30 s longer than a later one. Only a card that needs longer for each job's first two
// candidates exceeds it.
constexpr double kBudgetMicroseconds = 20e6;

// One timing is noisy, so the few that come close to the best are timed again, in turn.
constexpr size_t kFinalists = 4;
constexpr double kFinalistMargin = 1.15;
constexpr int kFinalRounds = 3;

struct Timing {
  double microseconds;
  int candidate;

  auto operator<=>(const Timing&) const = default;
};

}  // namespace

bool IsWorthTiming(const Program& program, int64_t cache_bytes) {
  std::set<const Buffer*> matrices;
  for (const auto& [graph, bindings] : program.replays) {
    for (const SlotId id : program.graphs[graph].SlotsOf(SlotKind::kMatrix)) {
      // A slot that no op uses need not be bound.
      if (bindings[id].buffer != nullptr) matrices.insert(bindings[id].buffer);
    }
  }
  int64_t bytes = 0;
  for (const Buffer* matrix : matrices) bytes += matrix->description().bytes;
  return program.replays.size() > 1 && bytes > cache_bytes;
}

KernelChoices::KernelChoices(std::filesystem::path file, std::string platform,
                             const BackendOptions& options)
    : file_(std::move(file)),
      platform_(std::move(platform)),
      fast_matmul_(options.fast_matmul),
      experimental_kernels_(options.experimental_kernels) {
  absl::StatusOr<nlohmann::json> saved = ReadJsonObject(file_);
  if (!saved.ok() || (*saved)["platform"] != platform_) return;
  try {
    saved->at("limits").get_to(limits_);
    saved->at("choices").get_to(choices_);
  } catch (const nlohmann::json::exception&) {
    choices_.clear();
  }
}

// Both options widen the field of candidates, so choices made with them are kept apart.
std::string KernelChoices::Key(const KernelJob& job) const {
  return Cat(job.rows, " x ", job.op, fast_matmul_ ? ", any bits" : "",
             experimental_kernels_ ? ", experimental" : "");
}

void KernelChoices::AllowTiming(int jobs) {
  jobs_left_ = jobs;
  microseconds_left_ = kBudgetMicroseconds;
}

absl::StatusOr<int> KernelChoices::Choose(const KernelJob& job, const Candidates& candidates) {
  const int sharers = std::exchange(jobs_left_, std::max(jobs_left_ - 1, 0));
  const std::vector<std::string>& names = candidates.names;
  const auto known = choices_.find(Key(job));
  const auto named =
      known == choices_.end() ? names.end() : std::ranges::find(names, known->second.kernel);
  if (named == names.begin() || (named == names.end() && sharers == 0)) return 0;
  ASSIGN_OR_RETURN(const uint64_t baseline_digest, candidates.digest(0));
  if (named != names.end()) {
    const auto candidate = static_cast<int>(named - names.begin());
    ASSIGN_OR_RETURN(const bool fit,
                     MayReplaceBaseline(job, candidates, candidate, baseline_digest));
    if (fit) return candidate;
  }
  if (sharers == 0) return 0;
  return FindFastest(job, candidates, baseline_digest, microseconds_left_ / sharers);
}

absl::StatusOr<bool> KernelChoices::MayReplaceBaseline(const KernelJob& job,
                                                       const Candidates& candidates, int candidate,
                                                       uint64_t baseline_digest) const {
  const std::string& name = candidates.names[candidate];
  const absl::StatusOr<uint64_t> digest = candidates.digest(candidate);
  if (absl::IsUnimplemented(digest.status())) {
    spdlog::debug("{}: {} cannot run: {}", Key(job), name, std::string(digest.status().message()));
    return false;
  }
  RETURN_IF_ERROR(WithContext(digest.status(), Cat(Key(job), ": ", name)));
  if (fast_matmul_ || *digest == baseline_digest) return true;
  spdlog::debug("{}: {} is rejected, because its bits differ from the baseline's", Key(job), name);
  return false;
}

absl::StatusOr<int> KernelChoices::FindFastest(const KernelJob& job, const Candidates& candidates,
                                               uint64_t baseline_digest,
                                               double allowed_microseconds) {
  if (!std::exchange(has_unsaved_choices_, true)) {
    spdlog::info("timing kernels on this card, to choose the fastest");
  }
  const double stop_at = microseconds_left_ - allowed_microseconds;
  const auto has_time = [&] { return microseconds_left_ > stop_at; };
  const auto time = [&](int candidate) -> absl::StatusOr<double> {
    ASSIGN_OR_RETURN(const double microseconds, candidates.microseconds(candidate));
    microseconds_left_ -= microseconds * candidates.runs_per_timing;
    return microseconds;
  };

  ASSIGN_OR_RETURN(const double baseline_microseconds, time(0));
  std::vector<Timing> timings = {{baseline_microseconds, 0}};
  microseconds_left_ -= baseline_microseconds;  // For the run of its digest.
  // The likeliest rival is tried however short time is: a wide step's baseline can be very slow.
  for (int candidate = 1; candidate < std::ssize(candidates.names); ++candidate) {
    if (candidate > 1 && !has_time()) break;
    microseconds_left_ -= baseline_microseconds;  // An estimate for the digest's run.
    ASSIGN_OR_RETURN(const bool fit,
                     MayReplaceBaseline(job, candidates, candidate, baseline_digest));
    if (!fit) continue;
    ASSIGN_OR_RETURN(const double microseconds, time(candidate));
    spdlog::debug("{}: {} takes {:.1f} us", Key(job), candidates.names[candidate], microseconds);
    timings.push_back({microseconds, candidate});
  }

  std::ranges::sort(timings);
  timings.resize(std::min(timings.size(), kFinalists));
  const double cutoff = kFinalistMargin * timings[0].microseconds;
  std::erase_if(timings, [&](const Timing& timing) { return timing.microseconds > cutoff; });
  for (int round = 1; round <= kFinalRounds && timings.size() > 1 && has_time(); ++round) {
    for (Timing& timing : timings) {
      ASSIGN_OR_RETURN(const double microseconds, time(timing.candidate));
      timing.microseconds += (microseconds - timing.microseconds) / round;  // The rounds' mean.
    }
  }
  const Timing best = std::ranges::min(timings);
  choices_[Key(job)] = {candidates.names[best.candidate], best.microseconds,
                        best.candidate == 0 ? best.microseconds : baseline_microseconds,
                        candidates.work};
  return best.candidate;
}

void KernelChoices::Save(const CardLimits& limits) {
  has_unsaved_choices_ = false;
  limits_ = limits;
  if (file_.empty()) return;
  const nlohmann::json saved = {{"platform", platform_}, {"limits", limits}, {"choices", choices_}};
  if (const std::error_code error = ReplaceFile(file_, saved.dump(1))) {
    spdlog::warn("cannot write {} ({}), so the next start will time its kernels again",
                 file_.string(), error.message());
  }
}

KernelReport KernelChoices::Report(std::span<const KernelJob> jobs) const {
  KernelReport report = {.limits = limits_};
  for (const KernelJob& job : jobs) {
    KernelReport::Entry& entry = report.entries.emplace_back(job);
    if (Knows(job)) entry.choice = choices_.at(Key(job));
  }
  return report;
}

}  // namespace reprise
