#include "engine/loader/kernel_table.h"

#include <algorithm>
#include <deque>

#include "absl/strings/str_format.h"
#include "engine/base/status.h"

namespace reprise {
namespace {

KernelReport ReportFor(const Backend& backend, const RecordedModel& model, const MemoryPlan& plan) {
  std::deque<Buffer> matrices;  // Descriptions, with no memory behind them.
  Program program = {.graphs = plan.arena.graphs, .limits = plan.limits};
  for (const RecordedModel::Part& part : model.parts) {
    const Graph& graph = program.graphs[part.graph];
    Bindings bindings(graph);
    for (const SlotId id : graph.SlotsOf(SlotKind::kMatrix)) {
      const WeightSource& source = model.WeightOf(part, id).source;
      bindings[id] = {&matrices.emplace_back(Buffer::Description{
          .kind = Buffer::Kind::kMatrix, .shape = source.shape, .encoding = source.encoding})};
    }
    program.replays.push_back({part.graph, std::move(bindings)});
  }
  return backend.SavedKernels(program);
}

std::string RowText(const KernelReport::Entry& entry, const CardLimits& limits) {
  if (!entry.choice) return absl::StrFormat("  %6d  not timed\n", entry.job.rows);
  const KernelChoice& choice = *entry.choice;
  return absl::StrFormat("  %6d  %9.1f  %9.1f  %7.0f%%  %s\n", entry.job.rows, choice.microseconds,
                         choice.baseline_microseconds,
                         100 * limits.LeastMicroseconds(choice.work) / choice.microseconds,
                         choice.kernel);
}

}  // namespace

std::string KernelTable(const Backend& backend, const RecordedModel& model,
                        const MemoryPlan& plan) {
  KernelReport report = ReportFor(backend, model, plan);
  if (report.entries.empty()) return "";
  const auto is_timed = [](const KernelReport::Entry& entry) { return entry.choice.has_value(); };
  if (std::ranges::none_of(report.entries, is_timed)) {
    return "\nKernels: none has been timed for this model on this card. The first `serve` or "
           "`bench` with the same flags does that, unless the model fits in the card's L2 cache.\n";
  }
  const bool has_limits = report.limits.bytes_per_microsecond > 0;
  std::string text =
      has_limits ? "" : "\nThe card had no room to measure its limits, so they show as 0.";
  text += absl::StrFormat(
      "\nKernels, on a card that copies %.0f GB/s and multiplies at %.0f TFLOP/s:\n"
      "  %6s  %9s  %9s  %8s  %s\n",
      report.limits.bytes_per_microsecond / 1e3, report.limits.operations_per_microsecond / 1e6,
      "rows", "time, us", "baseline", "of limit", "kernel");
  std::ranges::sort(report.entries, {}, &KernelReport::Entry::job);
  std::string_view op;
  for (const KernelReport::Entry& entry : report.entries) {
    if (entry.job.op != op) text += Cat("  ", entry.job.op, "\n");
    op = entry.job.op;
    text += RowText(entry, report.limits);
  }
  return text;
}

}  // namespace reprise
