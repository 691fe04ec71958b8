// Kernels over one row, or one head of it.
#pragma once

#include <cstdint>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd.h"

namespace reprise::cpu::REPRISE_CPU_PATH {

// A view of `width` values with an RMS norm applied, read a vector at a time.
class NormalizedView {
 public:
  NormalizedView(const float* x, int64_t width, Norm norm)
      : x_(x), weight_(norm.weight), width_(width) {
    if (weight_ == nullptr) return;
    Vec squares = {};
    for (int64_t i = 0; i < width; i += kLanes) {
      const Vec values = LoadUpTo(x + i, width - i);
      squares = MulAdd(values, values, squares);
    }
    scale_ = 1 / __builtin_sqrtf(SumOfLanes(squares) / width + norm.epsilon);
  }

  // The normalised values from index i on, padded with zeros past the end.
  Vec At(int64_t i) const {
    const Vec values = LoadUpTo(x_ + i, width_ - i);
    return weight_ == nullptr ? values : values * scale_ * LoadUpTo(weight_ + i, width_ - i);
  }

 private:
  const float* x_;
  const float* weight_;
  int64_t width_;
  float scale_ = 1;
};

inline void Normalize(const float* x, int64_t width, Norm norm, float* out) {
  const NormalizedView run(x, width, norm);
  for (int64_t i = 0; i < width; i += kLanes) StoreUpTo(run.At(i), out + i, width - i);
}

// `width` is a multiple of kLanes.
[[gnu::always_inline]] inline void Clear(float* out, int64_t width) {
  for (int64_t i = 0; i < width; i += kLanes) {
    Store(Vec{}, out + i);
    asm("");  // Keeps the loop from becoming a memset, which is slow to start.
  }
}

inline void Copy(const float* x, int64_t width, float* out) {
  for (int64_t i = 0; i < width; i += kLanes)
    StoreUpTo(LoadUpTo(x + i, width - i), out + i, width - i);
}

inline void Add(const float* a, const float* b, int64_t width, float* out) {
  for (int64_t i = 0; i < width; i += kLanes) {
    StoreUpTo(LoadUpTo(a + i, width - i) + LoadUpTo(b + i, width - i), out + i, width - i);
  }
}

inline void MultiplyEach(const float* a, const float* b, int64_t width, float* out) {
  for (int64_t i = 0; i < width; i += kLanes) {
    StoreUpTo(LoadUpTo(a + i, width - i) * LoadUpTo(b + i, width - i), out + i, width - i);
  }
}

inline void Scale(const float* x, float factor, int64_t width, float* out) {
  for (int64_t i = 0; i < width; i += kLanes) {
    StoreUpTo(LoadUpTo(x + i, width - i) * factor, out + i, width - i);
  }
}

inline void AddScaled(const float* x, float factor, int64_t width, float* sums) {
  for (int64_t i = 0; i < width; i += kLanes) {
    const int64_t left = width - i;
    StoreUpTo(LoadUpTo(sums + i, left) + LoadUpTo(x + i, left) * factor, sums + i, left);
  }
}

inline void Gate(const float* gate, const float* up, const Gating& gating, int64_t width,
                 float* out) {
  const Vec limit = Splat(gating.limit);
  for (int64_t i = 0; i < width; i += kLanes) {
    const int64_t left = width - i;
    const Vec g = Min(limit, LoadUpTo(gate + i, left));
    const Vec u = Max(-limit, Min(limit, LoadUpTo(up + i, left)));
    const Vec logit = g * (gating.slope + gating.cubic * g * g);
    const Vec decay = Exp(Min(logit, -logit));
    StoreUpTo((g < 0 ? g * decay : g) / (1 + decay) * (u + gating.up_offset), out + i, left);
  }
}

inline Vec Sigmoid(Vec x) {
  const Vec decay = Exp(Min(x, -x));
  return (x < 0 ? decay : Splat(1)) / (1 + decay);
}

inline void SigmoidGate(const float* gates, int64_t gate_count, const float* x, int64_t width,
                        float* out) {
  for (int64_t i = 0; i < width; i += kLanes) {
    const int64_t left = width - i;
    const Vec gate = gate_count == 1 ? Splat(gates[0]) : LoadUpTo(gates + i, left);
    StoreUpTo(Sigmoid(gate) * LoadUpTo(x + i, left), out + i, left);
  }
}

inline void SoftCap(const float* x, float cap, int64_t width, float* out) {
  for (int64_t i = 0; i < width; i += kLanes) {
    const Vec doubled = LoadUpTo(x + i, width - i) * (2 / cap);
    const Vec decay = Exp(Min(doubled, -doubled));
    const Vec magnitude = (1 - decay) / (1 + decay) * cap;
    StoreUpTo(doubled < 0 ? -magnitude : magnitude, out + i, width - i);
  }
}

inline void Rotate(const float* x, const float* cos_sin, int64_t half, float* out) {
  for (int64_t i = 0; i < half; i += kLanes) {
    const int64_t left = half - i;
    const Vec a = LoadUpTo(x + i, left);
    const Vec b = LoadUpTo(x + half + i, left);
    const Vec cosine = LoadUpTo(cos_sin + i, left);
    const Vec sine = LoadUpTo(cos_sin + half + i, left);
    StoreUpTo(a * cosine - b * sine, out + i, left);
    StoreUpTo(b * cosine + a * sine, out + half + i, left);
  }
}

}  // namespace reprise::cpu::REPRISE_CPU_PATH
