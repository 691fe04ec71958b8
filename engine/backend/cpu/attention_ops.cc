// Launches of RoPE, of writes to the KV cache, and of attention.
#include <algorithm>
#include <cmath>

#include "engine/backend/cpu/plan.h"

namespace reprise::cpu {
namespace {

static_assert(kKvPageTokens == kPageTokens);

// Each number of a key goes to another cache line, so storing one counts as this many values of
// work.
constexpr int kWorkPerKey = 16;

struct KvPool {
  KvPool(const OpContext& context, SlotId id, int window)
      : data(context.BytesOf(id)),
        layout{context.graph[id].shape.rows, context.graph.width(id), context.kv_cache_type},
        window(window) {}

  // Stores one head of a row.
  void Store(const Kernels& kernels, const Step& step, int64_t row, int64_t head, const float* key,
             const float* value) const {
    const RowPlace place = step.places[row];
    std::byte* page = data + step.batch.PagesFor(window)[place.page_entry] * layout.page_bytes();
    kernels.store_kv(key, value, layout, place.position % kPageTokens,
                     page + head * layout.head_bytes());
  }

  std::byte* data;
  KvLayout layout;
  int window;
};

// Writes a position's cosines and then its sines.
void ComputeCosSin(int32_t position, Rows frequencies, float* cos_sin) {
  for (int64_t i = 0; i < frequencies.width; ++i) {
    const float angle = static_cast<float>(position) * frequencies.data[i];
    cos_sin[i] = std::cos(angle);
    cos_sin[frequencies.width + i] = std::sin(angle);
  }
}

// A block of queries that would hold up the other threads is split: each of its chunks is a task,
// and a second job folds their partials. The workspace has the partials of this many rows at the
// longest context, and blocks that no longer fit stay whole.
constexpr int kMaxSplitRows = 4;

int64_t RoomForPartials(const op::Attention& op, const Graph& graph, const StepLimits& limits) {
  const int64_t size = graph.width(op.pool);
  const int64_t queries = std::min(kMaxSplitRows, limits.rows) * graph.width(op.query) / size;
  return CeilDiv(limits.context, kChunkPositions) * queries * PartialFloats(size);
}

class AttentionLaunch {
 public:
  AttentionLaunch(const op::Attention& op, const OpContext& context)
      : kernels_(context.kernels),
        pool_(context, op.pool, op.window),
        query_(context.RowsOf(op.query)),
        out_(context.RowsOf(op.out)),
        scale_(op.scale),
        first_seen_(op.first_position),
        sinks_(context.FloatsOrNull(op.sinks)),
        scratch_(context.scratch),
        room_for_partials_(RoomForPartials(op, context.graph, context.limits)) {}

  void operator()(const Step& step) {
    ListBlocks(step.batch, step.pool.threads());
    step.pool.Run(PlanTasks(step.pool.threads()), [&](int64_t task, int thread) {
      const Entry& entry = *--std::ranges::upper_bound(blocks_, task, {}, &Entry::first_task);
      if (entry.partials == nullptr) return kernels_->attend(entry.block, scratch_.Of(thread));
      kernels_->attend_chunk(entry.block, task - entry.first_task, scratch_.Of(thread),
                             entry.partials);
    });
    step.pool.Run(std::ssize(split_), [&](int64_t task, int thread) {
      kernels_->fold_chunks(split_[task]->block, split_[task]->partials, scratch_.Of(thread));
    });
  }

 private:
  static constexpr int kTasksPerThread = 4;  // Enough for them to even out.
  // Blocks have a multiple of this many queries, or all of a row's, since each reads its keys anew.
  static constexpr int64_t kQueryStep = 12;

  struct Entry {
    QueryBlock block;
    int64_t first_task;
    float* partials;  // Where the block's partials start, or null if it stays whole.
  };

  // Lists blocks KV head by KV head, so that each thread's share has both short and long sequences.
  void ListBlocks(const StepBatch& batch, int threads) {
    const KvLayout layout = pool_.layout;
    const int64_t heads = query_.width / (layout.heads * layout.head_size);
    const int64_t fair_queries = batch.rows() * heads * layout.heads / kTasksPerThread / threads;
    const int64_t most =
        std::min<int64_t>(QueryBlock::kMaxQueries,
                          std::max({fair_queries / kQueryStep * kQueryStep, kQueryStep, heads}));
    blocks_.clear();
    for (int64_t head = 0; head < layout.heads; ++head) {
      const int64_t column = head * heads * layout.head_size;
      for (const StepBatch::Span& span : batch.spans) {
        const int64_t queries = span.rows * heads;
        for (int64_t first = 0; first < queries; first += most) {
          const int64_t count = std::min(most, queries - first);
          blocks_.push_back({{.layout = layout,
                              .pool = pool_.data + head * layout.head_bytes(),
                              .pages = batch.PagesFor(pool_.window).data() + span.first_page,
                              .first_position = span.first_position,
                              .heads = heads,
                              .queries = {first, count},
                              .query = query_[span.first_row] + column,
                              .out = out_[span.first_row] + column,
                              .scale = scale_,
                              .window = pool_.window,
                              .first_seen = first_seen_,
                              .sinks = sinks_ != nullptr ? sinks_ + head * heads : nullptr}});
        }
      }
    }
    for (size_t i = 1; i < blocks_.size(); ++i) blocks_[i - 1].block.next = &blocks_[i].block;
  }

  // Chooses the blocks to split, and returns the number of tasks.
  int64_t PlanTasks(int threads) {
    const auto partials_of = [](const QueryBlock& block) {
      return block.chunks().count * block.queries.count;
    };
    int64_t total = 0;
    for (const Entry& entry : blocks_) total += partials_of(entry.block);
    int64_t tasks = 0, taken = 0;
    split_.clear();
    for (Entry& entry : blocks_) {
      const int64_t chunks = entry.block.chunks().count, partials = partials_of(entry.block);
      const int64_t floats = partials * PartialFloats(pool_.layout.head_size);
      entry.first_task = tasks;
      if (chunks == 1 || partials * kTasksPerThread * threads <= total ||
          taken + floats > room_for_partials_) {
        ++tasks;
        continue;
      }
      entry.partials = scratch_.shared + taken;
      split_.push_back(&entry);
      taken += floats;
      tasks += chunks;
    }
    return tasks;
  }

  const Kernels* kernels_;
  KvPool pool_;
  Rows query_, out_;
  float scale_;
  int first_seen_;
  const float* sinks_;
  Scratch scratch_;
  int64_t room_for_partials_;
  // Reused for every step, to avoid allocating.
  std::vector<Entry> blocks_;
  std::vector<const Entry*> split_;
};

}  // namespace

Workspace WorkspaceOf(const op::Rope& op, const WorkspaceInputs& inputs) {
  return {.thread_floats = 2 * inputs.graph.width(op.frequencies)};
}

Launch Resolve(const op::Rope& op, const OpContext& context) {
  return
      [rotate = context.kernels->rotate, x = context.RowsOf(op.x), out = context.RowsOf(op.out),
       frequencies = context.RowsOf(op.frequencies), scratch = context.scratch](const Step& step) {
        step.ForEachRow(out.extent, out.width, [&](int64_t row, int thread) {
          float* cos_sin = scratch.Of(thread);
          ComputeCosSin(step.places[row].position, frequencies, cos_sin);
          for (int64_t i = 0; i < out.width; i += 2 * frequencies.width) {
            rotate(x[row] + i, cos_sin, frequencies.width, out[row] + i);
          }
        });
      };
}

Launch Resolve(const op::KvWrite& op, const OpContext& context) {
  return [kernels = context.kernels, key = context.RowsOf(op.key), value = context.RowsOf(op.value),
          pool = KvPool(context, op.pool, op.window)](const Step& step) {
    step.ForEachPieceOfRow(key.extent, kWorkPerKey * key.width, pool.layout.heads,
                           [&](int64_t row, Range heads, int) {
                             for (int64_t head = heads.first; head < heads.end(); ++head) {
                               const int64_t i = head * pool.layout.head_size;
                               pool.Store(*kernels, step, row, head, key[row] + i, value[row] + i);
                             }
                           });
  };
}

// Each thread holds the cosines and sines, and one rotated head of the key.
Workspace WorkspaceOf(const op::FusedRopeKvWrite& op, const WorkspaceInputs& inputs) {
  return {.thread_floats = 2 * inputs.graph.width(op.write.pool)};
}

Launch Resolve(const op::FusedRopeKvWrite& op, const OpContext& context) {
  return [kernels = context.kernels, query = context.RowsOf(op.query()),
          key = context.RowsOf(op.key()), value = context.RowsOf(op.write.value),
          query_norm = context.NormOf(op.query_norm), key_norm = context.NormOf(op.key_norm),
          frequencies = context.RowsOf(op.key_rope.frequencies),
          out = context.RowsOf(op.query_rope.out),
          pool = KvPool(context, op.write.pool, op.write.window),
          scratch = context.scratch](const Step& step) {
    const int64_t size = pool.layout.head_size;
    const int64_t group_width = out.width / pool.layout.heads;  // Of one KV head's queries.
    step.ForEachPieceOfRow(
        out.extent, query.width + kWorkPerKey * key.width, pool.layout.heads,
        [&](int64_t row, Range heads, int thread) {
          float* cos_sin = scratch.Of(thread);
          float* rotated_key = cos_sin + size;
          ComputeCosSin(step.places[row].position, frequencies, cos_sin);
          const auto normalize_and_rotate = [&](const float* head, Norm norm, float* rotated) {
            kernels->normalize(head, size, norm, rotated);
            kernels->rotate(rotated, cos_sin, size / 2, rotated);
          };
          for (int64_t i = heads.first * group_width; i < heads.end() * group_width; i += size)
            normalize_and_rotate(query[row] + i, query_norm, out[row] + i);
          for (int64_t head = heads.first; head < heads.end(); ++head) {
            normalize_and_rotate(key[row] + head * size, key_norm, rotated_key);
            pool.Store(*kernels, step, row, head, rotated_key, value[row] + head * size);
          }
        });
  };
}

Workspace WorkspaceOf(const op::Attention& op, const WorkspaceInputs& inputs) {
  return {.thread_floats = AttentionScratchFloats(inputs.graph.width(op.pool)),
          .shared_floats = RoomForPartials(op, inputs.graph, inputs.limits)};
}

Launch Resolve(const op::Attention& op, const OpContext& context) {
  return AttentionLaunch(op, context);
}

}  // namespace reprise::cpu
