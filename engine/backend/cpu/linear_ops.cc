// Launches of matmuls: one pass prepares the rows, and a second multiplies.
#include <algorithm>

#include "engine/backend/cpu/plan.h"

namespace reprise::cpu {
namespace {

int64_t PreparedFloats(const Graph& graph, const StepLimits& limits, SlotId x) {
  return limits.RowsOf(graph[x]) * PreparedStride(graph.width(x));
}

class LinearLaunch {
 public:
  LinearLaunch(const op::FusedLinear& op, const Site& site)
      : x_(site.RowsOf(op.input())), norm_(site.NormOf(op.norm)) {
    for (const op::Linear& linear : op.linears) AddPart(linear, site);
    Product& last = parts_.back().product;
    if (op.gate) {
      // The gate's results wait in `out` for the second product of the same task.
      last.other = last.out = parts_.front().product.out = site.FloatsOf(op.gate->out);
      last.epilogue = Product::Epilogue::kGate;
      groups_ = last.layout.groups();
    } else if (op.residual) {
      last.out = site.FloatsOf(op.residual->out);
      last.other = site.FloatsOf(op.residual->a);
      last.epilogue = Product::Epilogue::kAdd;
    } else {
      for (size_t i = 0; i < parts_.size(); ++i) {
        parts_[i].product.out = site.FloatsOf(op.linears[i].out);
      }
    }
  }

  void operator()(const Step& step) const {
    const int64_t rows = step.RowsOf(x_.extent);
    step.ForEachRow(x_.extent, x_.width, [&](int64_t row, int) {
      for (const Form& form : forms_) form.prepare(x_[row], x_.width, norm_, form.rows[row]);
    });
    const int64_t blocks = RowBlocks(rows, step.pool.threads());
    step.pool.Run(blocks * groups_, [&](int64_t task, int) {
      const int64_t block = task / groups_;
      const int64_t first = rows * block / blocks;
      Multiply({first, rows * (block + 1) / blocks - first}, task % groups_);
    });
  }

 private:
  // The rows as one kind of matmul reads them. Weights of different encodings may share one.
  struct Form {
    decltype(MatmulKernels::prepare) prepare;
    Rows rows;
  };
  struct Part {
    decltype(MatmulKernels::multiply) multiply;
    Product product;
  };

  void AddPart(const op::Linear& linear, const Site& site) {
    const PanelLayout layout = site.LayoutOf(linear.weight);
    const MatmulKernels matmul = site.kernels->matmul(layout);
    auto form = std::ranges::find(forms_, matmul.prepare, &Form::prepare);
    if (form == forms_.end()) {
      const int64_t taken = std::ssize(forms_) * PreparedFloats(site.graph, site.limits, linear.x);
      const Rows rows = {site.scratch.shared + taken, PreparedStride(x_.width)};
      form = forms_.insert(form, {matmul.prepare, rows});
    }
    parts_.push_back({matmul.multiply,
                      {.weight = site.BytesOf(linear.weight),
                       .layout = layout,
                       .x = form->rows.data,
                       .x_stride = form->rows.width,
                       .bias = linear.bias ? site.FloatsOf(*linear.bias) : nullptr}});
    groups_ += layout.groups();
  }

  // Every block reads all the weights, so rows are cut only to keep a block in the last-level
  // cache, or to give each thread work.
  int64_t RowBlocks(int64_t rows, int threads) const {
    constexpr int64_t kBlockValues = int64_t{1} << 20;
    constexpr int64_t kLeastRows = 32;
    const int64_t wanted =
        std::max(CeilDiv(rows * x_.width, kBlockValues), CeilDiv(4 * threads, groups_));
    return std::min(wanted, CeilDiv(rows, kLeastRows));
  }

  // The parts' groups are numbered in a row, except that a gated pair shares its numbers.
  void Multiply(Range rows, int64_t group) const {
    const bool gated = parts_.back().product.epilogue == Product::Epilogue::kGate;
    for (const auto& [multiply, product] : parts_) {
      if (group >= 0 && group < product.layout.groups()) multiply(product, rows, group);
      if (!gated) group -= product.layout.groups();
    }
  }

  Rows x_;
  Norm norm_;
  std::vector<Form> forms_;
  std::vector<Part> parts_;
  int64_t groups_ = 0;
};

}  // namespace

// Encodings are not known yet, so each linear gets room for a form of its own.
Workspace WorkspaceOf(const op::FusedLinear& op, const Sizes& sizes) {
  return {.shared_floats =
              std::ssize(op.linears) * PreparedFloats(sizes.graph, sizes.limits, op.input())};
}

Launch Resolve(const op::FusedLinear& op, const Site& site) { return LinearLaunch(op, site); }

Workspace WorkspaceOf(const op::Linear& op, const Sizes& sizes) {
  return WorkspaceOf(op::FusedLinear{.linears = {op}}, sizes);
}

Launch Resolve(const op::Linear& op, const Site& site) {
  return Resolve(op::FusedLinear{.linears = {op}}, site);
}

}  // namespace reprise::cpu
