// Paged attention. AttendTile turns a chunk of positions into a partial result from a fresh state,
// and Fold combines partial results from left to right. Prompt rows and generated rows both go
// through only these two functions, so a query's bits do not depend on the rest of the batch.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "kernels/cpu/float_decoders.h"
#include "kernels/cpu/fp8.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/tile.h"

namespace reprise::cpu::REPRISE_CPU_PATH {

inline constexpr int kChunkPages = kChunkPositions / kKvPageTokens;

// The decoder of an FP8 cache. Each code is multiplied by its token's scale before it is used, so
// the arithmetic is that of an F16 cache, whose decoder is F16Decoder.
struct Fp8CacheDecoder {
  using Activations = F32Activations;
  static constexpr Unit kUnit = {1, 1};
  static constexpr int kTerms = 1;

  static Vec Decode(const std::byte* units, int /*term*/) { return LoadE4m3(units); }
};

// Tile::Add's `scaled` for the keys of kPages pages, of which each lane is a token.
template <int kPages>
[[gnu::always_inline]] inline auto KeyScales(const std::byte* const* pages,
                                             const KvLayout& layout) {
  std::array<Vec, kPages * kPanelVectors> scales;
  REPRISE_UNROLL
  for (int v = 0; v < kPages * kPanelVectors; ++v) {
    const int64_t at = layout.key_scales_at() + v % kPanelVectors * kLanes * kKvScaleBytes;
    scales[v] = LoadF16(pages[v / kPanelVectors] + at) * kLoadedE4m3Factor;
  }
  return [=](Vec keys, int v, int64_t /*unit*/) { return keys * scales[v]; };
}

// Widens the scales of a page's values.
[[gnu::always_inline]] inline void LoadValueScales(const std::byte* page, const KvLayout& layout,
                                                   float* scales) {
  REPRISE_UNROLL
  for (int i = 0; i < kKvPageTokens; i += kLanes) {
    Store(LoadF16(page + layout.value_scales_at() + i * kKvScaleBytes) * kLoadedE4m3Factor,
          scales + i);
  }
}

// A partial is one query's attention over some positions, in PartialFloats floats. It starts with
// the sum of exp(score - max) * value, and ends with the max and the sum of exp(score - max).
inline int64_t MaxIndex(int64_t floats) { return floats - 2; }
inline int64_t SumIndex(int64_t floats) { return floats - 1; }

// The addresses of one KV head in the pages of a chunk.
struct Chunk {
  Chunk(const QueryBlock& block, int64_t index)
      : layout(block.layout), first_position(index * kChunkPositions) {
    const QueryBlock* owner = &block;
    int64_t page = index * kChunkPages;
    for (const std::byte*& address : pages) {
      if (page > LastPage(*owner)) {
        if (owner->next != nullptr) owner = owner->next;
        page = owner->chunks().first * kChunkPages;
      }
      address = owner->pool + owner->pages[page++] * layout.page_bytes();
      if (layout.is_fp8()) __builtin_prefetch(address + layout.key_scales_at());
    }
  }

  static int64_t LastPage(const QueryBlock& block) {
    return (block.End(block.queries.end() - 1) - 1) / kKvPageTokens;
  }

  KvLayout layout;
  int64_t first_position;
  // This chunk's pages, followed by the next chunk's for prefetching. Past the end of the sequence,
  // the list goes on with the pages of QueryBlock::next.
  const std::byte* pages[2 * kChunkPages];
};

// Writes scores, [kRows, kChunkPositions], for whole pages that cover `positions` of the chunk.
template <typename Decoder, int kRows>
[[gnu::noinline]] void ScoreKeys(const Chunk& chunk, const float* queries, int64_t stride,
                                 Range positions, float* scores) {
  using KeyTile = Tile<Decoder, kRows>;
  const Prefetch values = {chunk.layout.values_at(), KeyTile::kStepBytes};
  const int64_t first = positions.first / (KeyTile::kPanels * kKvPageTokens) * KeyTile::kPanels;
  for (int64_t page = first; page * kKvPageTokens < positions.end(); page += KeyTile::kPanels) {
    KeyTile tile;
    const auto panel_at = [&](int p) { return chunk.pages[page + p]; };
    if constexpr (std::is_same_v<Decoder, Fp8CacheDecoder>) {
      tile.Add(queries, stride, panel_at, chunk.layout.head_size, values,
               KeyScales<KeyTile::kPanels>(chunk.pages + page, chunk.layout));
    } else {
      tile.Add(queries, stride, panel_at, chunk.layout.head_size, values);
    }
    tile.StoreSums(scores + page * kKvPageTokens, kChunkPositions);
  }
}

// The largest of the scores in `seen`. Other scores in the same vectors may come from cache slots
// that were never written, so they are overwritten without being read.
[[gnu::always_inline]] inline float LargestScore(float* scores, Range seen) {
  const int64_t first = seen.first / kLanes * kLanes;
  for (int64_t i = first; i < seen.first; ++i) scores[i] = -kInfinity;
  for (int64_t i = seen.end(); i % kLanes != 0; ++i) scores[i] = -kInfinity;
  Vec maxima = Splat(-kInfinity);
  for (int64_t i = first; i < seen.end(); i += kLanes) maxima = Max(maxima, Load(scores + i));
  return MaxOfLanes(maxima);
}

// Turns the scores in `seen` into exp(score - max), and returns their sum.
[[gnu::always_inline]] inline float WeighScores(float* scores, Range seen, float max) {
  Vec sums = {};
  for (int64_t i = seen.first / kLanes * kLanes; i < seen.end(); i += kLanes) {
    const Vec weights = Exp(Load(scores + i) - max);
    Store(weights, scores + i);
    sums += weights;
  }
  return SumOfLanes(sums);
}

// Weighs the scores of a tile's rows, and stores each row's max and sum in its partial. All maxima
// come first, so that their latencies overlap.
[[gnu::noinline]] inline void WeighTile(float* scores, const Range* seen, int rows, float* partials,
                                        int64_t floats) {
  for (int r = 0; r < rows; ++r) {
    partials[r * floats + MaxIndex(floats)] = LargestScore(scores + r * kChunkPositions, seen[r]);
  }
  for (int r = 0; r < rows; ++r) {
    float* partial = partials + r * floats;
    partial[SumIndex(floats)] =
        WeighScores(scores + r * kChunkPositions, seen[r], partial[MaxIndex(floats)]);
  }
}

// Adds the weighted values at `positions` of the chunk to kRows partials, or to zeros if `fresh`.
template <typename Decoder, int kRows>
[[gnu::noinline]] void MixValues(const Chunk& chunk, const float* weights, Range positions,
                                 bool fresh, float* partials, int64_t floats) {
  using ValueTile = Tile<Decoder, kRows>;
  constexpr int64_t kStepBytes = ValueTile::kStepBytes;
  const int64_t panels = chunk.layout.value_panels();
  const int64_t values_at = chunk.layout.values_at();
  for (int64_t first = 0; first < panels; first += ValueTile::kPanels) {
    ValueTile tile;
    if (!fresh) tile.LoadSums(partials + first * kPanelRows, floats);
    for (int64_t at = positions.first; at < positions.end();) {
      const int64_t page = at / kKvPageTokens;
      const int64_t end = std::min((page + 1) * kKvPageTokens, positions.end());
      const std::byte* values = chunk.pages[page] + values_at + at % kKvPageTokens * kStepBytes;
      const auto panel_at = [&](int p) {
        return values + std::min(first + p, panels - 1) * kKvPageTokens * kStepBytes;
      };
      const Prefetch next_keys = {chunk.pages[page + kChunkPages] - values, kStepBytes};
      if constexpr (std::is_same_v<Decoder, Fp8CacheDecoder>) {
        alignas(64) float scales[kKvPageTokens];
        LoadValueScales(chunk.pages[page], chunk.layout, scales);
        tile.Add(weights + at, kChunkPositions, panel_at, end - at, next_keys,
                 [of_tokens = scales + at % kKvPageTokens](Vec codes, int /*v*/, int64_t token) {
                   return codes * of_tokens[token];
                 });
      } else {
        tile.Add(weights + at, kChunkPositions, panel_at, end - at, next_keys);
      }
      at = end;
    }
    tile.StoreSums(partials + first * kPanelRows, floats);
  }
}

// The positions of the chunk, counted from its start, that query i sees.
inline Range Seen(const QueryBlock& block, const Chunk& chunk, int64_t i) {
  const int64_t first = std::max<int64_t>(0, block.Start(i) - chunk.first_position);
  return {first, std::min<int64_t>(kChunkPositions, block.End(i) - chunk.first_position) - first};
}

// Writes a partial for each query of `tile`. Every query must see some of the chunk.
template <typename Decoder>
void AttendTile(const QueryBlock& block, const Chunk& chunk, Range tile, const float* queries,
                float* partials) {
  const int64_t floats = PartialFloats(block.layout.head_size);
  Range seen[kMaxTileRows];  // Neither end decreases from one query to the next.
  for (int64_t r = 0; r < tile.count; ++r) seen[r] = Seen(block, chunk, tile.first + r);
  const Range last = seen[tile.count - 1];
  // If all queries start at the same position, they share one matmul over the positions that the
  // first query sees.
  const int64_t together = seen[0].first == last.first ? seen[0].count : 0;
  alignas(64) float scores[kMaxTileRows * kChunkPositions];
  WithConstantRows(tile.count, [&]<int kRows>() {
    ScoreKeys<Decoder, kRows>(chunk, queries, floats, {seen[0].first, last.end() - seen[0].first},
                              scores);
    WeighTile(scores, seen, kRows, partials, floats);
    MixValues<Decoder, kRows>(chunk, scores, {seen[0].first, together}, /*fresh=*/true, partials,
                              floats);
  });
  // Each query does its remaining positions alone. Masking with a weight of zero would not work,
  // because a NaN among the masked values would still reach the sum.
  for (int64_t r = 0; r < tile.count; ++r) {
    if (seen[r].count == together) continue;
    MixValues<Decoder, 1>(chunk, scores + r * kChunkPositions,
                          {seen[r].first + together, seen[r].count - together}, /*fresh=*/false,
                          partials + r * floats, floats);
  }
}

// The block's queries that see chunk `index`, which is one of the block's chunks.
inline Range QueriesSeeing(const QueryBlock& block, int64_t index) {
  const int64_t first_row = index * kChunkPositions - block.first_position;
  const int64_t first = std::max(block.queries.first, first_row * block.heads);
  int64_t end = block.queries.end();
  if (block.window > 0) {
    end = std::min(end, (first_row + kChunkPositions - 1 + block.window) * block.heads);
  }
  return {first, end - first};
}

// Copies the block's queries, scaled, to consecutive rows.
inline void GatherQueries(const QueryBlock& block, float* queries) {
  const int64_t size = block.layout.head_size;
  for (int64_t q = 0; q < block.queries.count; ++q) {
    const float* from = block.query + block.Offset(block.queries.first + q);
    for (int64_t i = 0; i < size; i += kLanes) {
      Store(LoadUpTo(from + i, size - i) * block.scale, queries + q * PartialFloats(size) + i);
    }
  }
}

// Combines a chunk's partial into `state`, the partial of all earlier chunks. If `is_first`, there
// are none.
inline void Fold(const float* partial, bool is_first, int64_t head_size, float* state) {
  const int64_t floats = PartialFloats(head_size);
  if (is_first) {
    std::memcpy(state, partial, floats * sizeof(float));
    return;
  }
  const float old_max = state[MaxIndex(floats)];
  const float new_max = partial[MaxIndex(floats)];
  const float decay = Exp(Splat(-__builtin_fabsf(old_max - new_max)))[0];
  const float* larger = old_max < new_max ? partial : state;
  const float* smaller = old_max < new_max ? state : partial;
  for (int64_t i = 0; i < head_size; i += kLanes) {
    Store(MulAdd(Load(smaller + i), Splat(decay), Load(larger + i)), state + i);
  }
  state[SumIndex(floats)] = smaller[SumIndex(floats)] * decay + larger[SumIndex(floats)];
  state[MaxIndex(floats)] = larger[MaxIndex(floats)];
}

inline void WriteResults(const QueryBlock& block, const float* states) {
  const int64_t size = block.layout.head_size;
  const int64_t floats = PartialFloats(size);
  for (int64_t q = 0; q < block.queries.count; ++q) {
    const float* state = states + q * floats;
    float* out = block.out + block.Offset(block.queries.first + q);
    float sum = state[SumIndex(floats)];
    if (block.sinks != nullptr) {
      const float sink = block.sinks[(block.queries.first + q) % block.heads];
      sum += __builtin_expf(sink - state[MaxIndex(floats)]);
    }
    for (int64_t i = 0; i < size; i += kLanes) StoreUpTo(Load(state + i) / sum, out + i, size - i);
  }
}

// Prefetches the results of the block's queries in `tile`, and as many of the next block's queries.
// Both are likely to be in other cores' caches.
[[gnu::always_inline]] inline void PrefetchResultsAndNextQueries(const QueryBlock& block,
                                                                 Range tile) {
  for (int64_t q = tile.first; q < tile.end(); ++q) {
    const float* out = block.out + block.Offset(q);
    for (int64_t i = 0; i < block.layout.head_size; i += 16) __builtin_prefetch(out + i, /*rw=*/1);
    if (block.next == nullptr || q - block.queries.first >= block.next->queries.count) continue;
    const float* query =
        block.next->query + block.next->Offset(block.next->queries.first + q - block.queries.first);
    for (int64_t i = 0; i < block.layout.head_size; i += 16) __builtin_prefetch(query + i);
  }
}

// Writes the partials of chunk `index`. Here and below, `queries`, `partials` and `states` have a
// row of PartialFloats for each query of the block.
inline void AttendGathered(const QueryBlock& block, int64_t index, const float* queries,
                           float* partials) {
  const Chunk chunk(block, index);
  ForEachTile(QueriesSeeing(block, index), [&](Range tile, int64_t /*index*/) {
    const int64_t at = (tile.first - block.queries.first) * PartialFloats(block.layout.head_size);
    if (index == block.chunks().first) PrefetchResultsAndNextQueries(block, tile);
    if (block.layout.is_fp8()) {
      AttendTile<Fp8CacheDecoder>(block, chunk, tile, queries + at, partials + at);
    } else {
      AttendTile<F16Decoder>(block, chunk, tile, queries + at, partials + at);
    }
  });
}

inline void FoldChunk(const QueryBlock& block, int64_t index, const float* partials,
                      float* states) {
  const Range seeing = QueriesSeeing(block, index);
  for (int64_t q = seeing.first; q < seeing.end(); ++q) {
    const int64_t at = (q - block.queries.first) * PartialFloats(block.layout.head_size);
    const bool is_first = block.Start(q) >= index * kChunkPositions;
    Fold(partials + at, is_first, block.layout.head_size, states + at);
  }
}

inline int64_t BlockFloats(const QueryBlock& block) {
  return block.queries.count * PartialFloats(block.layout.head_size);
}

inline void Attend(const QueryBlock& block, float* scratch) {
  float* queries = scratch;
  float* partials = queries + BlockFloats(block);
  float* states = partials + BlockFloats(block);
  GatherQueries(block, queries);
  const Range chunks = block.chunks();
  for (int64_t index = chunks.first; index < chunks.end(); ++index) {
    AttendGathered(block, index, queries, partials);
    FoldChunk(block, index, partials, states);
  }
  WriteResults(block, states);
}

inline void AttendChunk(const QueryBlock& block, int64_t chunk, float* scratch, float* partials) {
  GatherQueries(block, scratch);
  AttendGathered(block, block.chunks().first + chunk, scratch,
                 partials + chunk * BlockFloats(block));
}

inline void FoldChunks(const QueryBlock& block, const float* partials, float* scratch) {
  const Range chunks = block.chunks();
  for (int64_t chunk = 0; chunk < chunks.count; ++chunk) {
    FoldChunk(block, chunks.first + chunk, partials + chunk * BlockFloats(block), scratch);
  }
  WriteResults(block, scratch);
}

}  // namespace reprise::cpu::REPRISE_CPU_PATH
