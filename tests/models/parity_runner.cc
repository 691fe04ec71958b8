#include "tests/models/parity_runner.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "engine/base/check.h"
#include "engine/base/status.h"

namespace reprise {
namespace {

// How many times the RMS error of rounding to BF16 it costs to round a run of normally distributed
// activations to integers: about 3.6 for runs of 32 in 8 bits. The largest of n is at most about
// sqrt(2 ln n) times their RMS, and sets the step. Rounding is off by step / sqrt(12).
double IntegersOverBf16(const Rounding& rounding) {
  constexpr double kBf16Error = 0.425 * 0x1p-8;  // Relative, and averaged over the mantissas.
  const double step = std::sqrt(2 * std::log(rounding.integer_run)) /
                      (std::ldexp(1, rounding.with_quantized - 1) - 1);
  return step / std::sqrt(12) / kBf16Error;
}

// The relative RMS error that a back end may have in a case's logits, given the error that
// transformers has in the same logits when it runs in BF16.
//
// To first order, the error in the logits is proportional to the size of the roundings, and
// `bf16_error` measures the constant for this model and input: it comes from rounding every
// activation to 8 significant bits. Rounding all of them to b bits gives bf16_error * 2^(8 - b).
// Three things add up:
//   - The back end rounds some of the activations, to no fewer bits than its Rounding states.
//   - Both the back end and the FP32 run of transformers add up matmuls in FP32, in different
//     orders. A running sum of n terms has about sqrt(n / 2) times the error of one rounding to 24
//     bits, and two independent sums differ by sqrt(n) times that rounding.
//   - The expected files keep 7 significant digits, so each logit may be off by 5e-7 of itself.
// No back end may be worse than transformers in BF16, unless it rounds activations to integers.
double AllowedError(const Rounding& rounding, const ParityCase& parity_case, double bf16_error) {
  constexpr int kBf16Bits = 8;
  constexpr int kF32Bits = 24;
  constexpr double kFileError = 5e-7;
  int fewest_bits = rounding.attention;
  int64_t longest_sum = 0;
  for (const auto& [name, weight] : parity_case.model.weights) {
    if (weight.kind != SlotKind::kMatrix) continue;
    if (parity_case.allows_for_integers && rounding.RoundsToIntegers(weight.source.encoding)) {
      return bf16_error * IntegersOverBf16(rounding);
    }
    fewest_bits = std::min(fewest_bits, rounding.BitsWith(weight.source.encoding));
    longest_sum = std::max(longest_sum, weight.source.shape.width);
  }
  const auto error_with = [&](int bits) { return std::ldexp(bf16_error, kBf16Bits - bits); };
  return std::min(bf16_error, error_with(fewest_bits) +
                                  std::sqrt(longest_sum) * error_with(kF32Bits) + kFileError);
}

}  // namespace

absl::StatusOr<ParityRunner> ParityRunner::Create(const BackendUnderTest& backend, bool eager,
                                                  const ParityCase& parity_case) {
  const bool is_long = parity_case.expected.sequences.at(0).tokens.size() > 150;
  const ModelOptions options = {.max_context = is_long ? 2064 : 160,
                                .max_sequences = parity_case.model.adapters > 1 ? 32 : 16,
                                .max_batch_tokens = 160,
                                .kv_cache_tokens = is_long ? 2064 : 1024};
  ParityRunner runner(parity_case);
  ASSIGN_OR_RETURN(runner.backend_, backend.create({.threads = 2, .eager = eager}));
  ASSIGN_OR_RETURN(runner.model_, Model::Load(*runner.backend_, parity_case.model, options));
  if (parity_case.model.drafting_layer) {
    ASSIGN_OR_RETURN(runner.drafting_layer_,
                     Model::LoadDraftingLayer(*runner.backend_, parity_case.model, *runner.model_));
  }
  runner.free_pages_.resize(runner.model_->pages());
  std::iota(runner.free_pages_.begin(), runner.free_pages_.end(), 0);
  std::ranges::shuffle(runner.free_pages_, std::mt19937(1));
  runner.Restart();
  return runner;
}

void ParityRunner::Restart() {
  sequences_.assign(case_->expected.sequences.size(), {});
  logits_.clear();
}

absl::Status ParityRunner::Run(const std::vector<Step>& steps,
                               const std::function<void(StepBatch&)>& edit) {
  for (const Step& step : steps) RETURN_IF_ERROR(RunStep(*model_, step, edit));
  return absl::OkStatus();
}

void ParityRunner::Append(Chunk chunk, StepBatch& batch, std::vector<std::pair<int, int>>& probes) {
  const ExpectedLogits::Sequence& expected = case_->expected.sequences[chunk.sequence];
  auto& [position, pages, unapplied] = sequences_[chunk.sequence];
  batch.spans.push_back({.first_row = batch.rows(),
                         .rows = chunk.rows + chunk.rejected,
                         .first_position = position,
                         .first_page = static_cast<int32_t>(batch.pages.size()),
                         .adapter = expected.adapter});
  batch.state_uses.push_back({.source = position > 0 ? chunk.sequence : StateUse::kNone,
                              .replayed = std::exchange(unapplied, chunk.accepted),
                              .target = chunk.sequence,
                              .logged = chunk.accepted + chunk.rejected});
  while (std::ssize(pages) * kPageTokens < position + chunk.rows + chunk.rejected) {
    REPRISE_CHECK(!free_pages_.empty());
    pages.push_back(free_pages_.back());
    free_pages_.pop_back();
  }
  for (int i = 0; i < chunk.rows; ++i, ++position) {
    if (expected.probes.contains(position)) {
      batch.outputs.push_back({.row = batch.rows(), .position = position});
      probes.emplace_back(chunk.sequence, position);
    }
    batch.tokens.push_back(expected.tokens.at(position));
  }
  batch.tokens.insert(batch.tokens.end(), chunk.rejected, case_->vocabulary - 1);
  batch.pages.insert(batch.pages.end(), pages.begin(), pages.end());
}

std::vector<Buffer*> ParityRunner::StatePools() const {
  std::vector<Buffer*> pools;
  const Program& program = model_->program();
  for (const auto& [graph, bindings] : program.replays) {
    for (const SlotId id : program.graphs[graph].SlotsOf(SlotKind::kStates))
      pools.push_back(bindings[id].buffer);
  }
  return pools;
}

absl::StatusOr<ParityRunner::States> ParityRunner::ReadStates() {
  States pools;
  for (Buffer* buffer : StatePools()) {
    std::vector<float>& pool = pools.emplace_back(buffer->description().bytes / sizeof(float));
    RETURN_IF_ERROR(backend_->Read({buffer}, std::as_writable_bytes(std::span(pool))));
  }
  return pools;
}

absl::Status ParityRunner::WriteStates(const States& pools) {
  auto pool = pools.begin();
  for (Buffer* buffer : StatePools())
    RETURN_IF_ERROR(backend_->Write({buffer}, std::as_bytes(std::span(*pool++))));
  return absl::OkStatus();
}

absl::Status ParityRunner::FillBuffersWithNan() {
  const Program& program = model_->program();
  const auto& [graph, bindings] = program.replays[1];
  std::set<Buffer*> buffers = {program.workspace.buffer};
  for (const SlotId id : program.graphs[graph].SlotsOf(SlotKind::kHidden)) {
    buffers.insert(bindings[id].buffer);
  }
  for (Buffer* buffer : buffers) {
    // All ones is a NaN in every float type.
    const std::vector<std::byte> ones(buffer->description().bytes, std::byte{0xff});
    RETURN_IF_ERROR(backend_->Write({buffer}, ones));
  }
  return absl::OkStatus();
}

absl::Status ParityRunner::RunStep(Model& model, const Step& step,
                                   const std::function<void(StepBatch&)>& edit) {
  StepBatch batch;
  std::vector<std::pair<int, int>> probes;
  for (const Chunk chunk : step) Append(chunk, batch, probes);
  if (edit) edit(batch);
  REPRISE_CHECK(batch.rows() <= model.limits().rows);
  REPRISE_CHECK(std::ssize(probes) <= model.limits().outputs);
  RETURN_IF_ERROR(FillBuffersWithNan());
  RETURN_IF_ERROR(model.Submit(batch));
  ASSIGN_OR_RETURN(const std::vector<SampledToken> samples, model.Wait());

  const size_t width = case_->model.config.embedding_rows;
  std::vector<float> logits(probes.size() * width);
  RETURN_IF_ERROR(backend_->Read(model.logits(), std::as_writable_bytes(std::span(logits))));
  for (size_t i = 0; i < probes.size(); ++i) {
    const std::span<const float> row = std::span(logits).subspan(i * width, width);
    const int64_t likeliest = std::ranges::max_element(row.first(case_->vocabulary)) - row.begin();
    if (samples.at(i).token != likeliest) {
      return absl::InternalError(Cat("sequence ", probes[i].first, ", position ", probes[i].second,
                                     ": sampled ", samples[i].token, ", not ", likeliest));
    }
    logits_[probes[i]].assign(row.begin(), row.end());
  }
  return absl::OkStatus();
}

ParityErrors ParityRunner::errors() const {
  double squares = 0;
  double squared_errors = 0;
  double bf16_squared_errors = 0;
  for (const auto& [place, row] : logits_) {
    const auto& probe = case_->expected.sequences[place.first].probes.at(place.second);
    bf16_squared_errors += probe.bf16_squared_error;
    for (size_t i = 0; i < probe.logits.size(); ++i) {
      squares += std::pow(probe.logits[i], 2);
      squared_errors += std::pow(row.at(i * case_->expected.stride) - probe.logits[i], 2);
    }
  }
  return {.found = std::sqrt(squared_errors / squares),
          .allowed = AllowedError(backend_->info().rounding, *case_,
                                  std::sqrt(bf16_squared_errors / squares))};
}

}  // namespace reprise
