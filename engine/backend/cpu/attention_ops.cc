// Launches of RoPE, of writes to the KV cache, and of attention.
#include <algorithm>
#include <cmath>

#include "engine/backend/cpu/plan.h"

namespace reprise::cpu {
namespace {

static_assert(kKvPageTokens == kPageTokens);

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

// Up to this many rows, each chunk is a task of its own, and a second job folds the partials. A few
// rows would otherwise keep no more threads busy than there are KV heads.
constexpr int kMaxSplitRows = 4;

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
        scratch_(context.scratch) {}

  void operator()(const Step& step) {
    ListBlocks(step.batch);
    if (step.batch.rows() <= kMaxSplitRows) return AttendByChunks(step.pool);
    step.pool.Run(std::ssize(blocks_), [&](int64_t task, int thread) {
      kernels_->attend(blocks_[task].block, scratch_.Of(thread));
    });
  }

 private:
  struct Entry {
    QueryBlock block;
    int64_t first_chunk;  // The index of the block's first chunk among those of all blocks.
    float* partials;      // Where the block's partials start.
  };

  // Lists blocks KV head by KV head, so that each thread's share has both short and long sequences.
  void ListBlocks(const StepBatch& batch) {
    const KvLayout layout = pool_.layout;
    const int64_t heads = query_.width / (layout.heads * layout.head_size);
    blocks_.clear();
    for (int64_t head = 0; head < layout.heads; ++head) {
      const int64_t column = head * heads * layout.head_size;
      for (const StepBatch::Span& span : batch.spans) {
        const int64_t queries = span.rows * heads;
        for (int64_t first = 0; first < queries; first += QueryBlock::kMaxQueries) {
          const int64_t count = std::min<int64_t>(QueryBlock::kMaxQueries, queries - first);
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

  void AttendByChunks(ThreadPool& pool) {
    int64_t chunks = 0;
    float* partials = scratch_.shared;
    for (Entry& entry : blocks_) {
      const QueryBlock& block = entry.block;
      entry.first_chunk = chunks;
      entry.partials = partials;
      chunks += block.chunks().count;
      partials +=
          block.chunks().count * block.queries.count * PartialFloats(block.layout.head_size);
    }
    pool.Run(chunks, [&](int64_t task, int thread) {
      const Entry& entry = *--std::ranges::upper_bound(blocks_, task, {}, &Entry::first_chunk);
      kernels_->attend_chunk(entry.block, task - entry.first_chunk, scratch_.Of(thread),
                             entry.partials);
    });
    pool.Run(std::ssize(blocks_), [&](int64_t task, int thread) {
      kernels_->fold_chunks(blocks_[task].block, blocks_[task].partials, scratch_.Of(thread));
    });
  }

  const Kernels* kernels_;
  KvPool pool_;
  Rows query_, out_;
  float scale_;
  int first_seen_;
  const float* sinks_;
  Scratch scratch_;
  std::vector<Entry> blocks_;  // Reused for every step, to avoid allocating.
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
    step.ForEachRow(key.extent, key.width, [&](int64_t row, int) {
      for (int64_t head = 0; head < pool.layout.heads; ++head) {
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
    step.ForEachRow(out.extent, query.width + 2 * key.width, [&](int64_t row, int thread) {
      float* cos_sin = scratch.Of(thread);
      float* rotated_key = cos_sin + size;
      ComputeCosSin(step.places[row].position, frequencies, cos_sin);
      const auto normalize_and_rotate = [&](const float* head, Norm norm, float* rotated) {
        kernels->normalize(head, size, norm, rotated);
        kernels->rotate(rotated, cos_sin, size / 2, rotated);
      };
      for (int64_t i = 0; i < out.width; i += size)
        normalize_and_rotate(query[row] + i, query_norm, out[row] + i);
      for (int64_t head = 0; head < pool.layout.heads; ++head) {
        normalize_and_rotate(key[row] + head * size, key_norm, rotated_key);
        pool.Store(*kernels, step, row, head, rotated_key, value[row] + head * size);
      }
    });
  };
}

Workspace WorkspaceOf(const op::Attention& op, const WorkspaceInputs& inputs) {
  const int64_t size = inputs.graph.width(op.pool);
  const int64_t split_queries =
      std::min(kMaxSplitRows, inputs.limits.rows) * inputs.graph.width(op.query) / size;
  return {.thread_floats = AttentionScratchFloats(size),
          .shared_floats = CeilDiv(inputs.limits.context, kChunkPositions) * split_queries *
                           PartialFloats(size)};
}

Launch Resolve(const op::Attention& op, const OpContext& context) {
  return AttentionLaunch(op, context);
}

}  // namespace reprise::cpu
