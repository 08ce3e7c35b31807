// The vector loops of attention over a cache.
#pragma once

#include "cpu/kernels/rows.h"

namespace fusematch {
namespace {

constexpr float kLowest = -3.40282347e38f;

// The row's memory reaches to a whole vector.
void fold_scores(const Scores& scores, Running& running, float* sums, Index depth) {
  float* const row = scores.data;
  const Index count = scores.count, first = scores.first_visible, end = scores.end_visible;
  const float scale = scores.cap ? scores.scale / scores.cap : scores.scale;
  const Vec hidden = splat(-kInfinity);
  Vec peaks = splat(running.peak);
  for (Index i = 0; i < count; i += kLanes) {
    Vec x = load(row + i) * scale;
    if (scores.cap) x = hyperbolic_tangent(x) * scores.cap;
    if (scores.bias) x += load_within(scores.bias, i, count);
    if (i < first) x = first_lanes(splat(1), first - i, 0) != 0.f ? hidden : x;
    if (i + kLanes > end) x = first_lanes(x, end - i, -kInfinity);
    store(row + i, x);
    peaks = larger(x, peaks);
  }
  // While all is hidden, the weights are 0 and not NaN.
  const float peak = highest(peaks), origin = peak > kLowest ? peak : kLowest;
  Vec weights = {};
  for (Index i = 0; i < count; i += kLanes) {
    const Vec weight = decay(load(row + i) - origin);
    store(row + i, weight);
    weights += weight;
  }
  const Vec shrink = decay(splat(running.peak - origin));
  if (peak != running.peak) map_row(sums, sums, depth, [=](Vec x) { return x * shrink; });
  running = {peak, running.total * shrink[0] + total(weights)};
}

void rotate(const float* x, const float* cos, const float* sin, Index width, bool interleaved, bool halved,
            float* out) {
  const Index half = width / 2;
  if (interleaved) {
    for (Index i = 0; i < width; i += 2) {
      const Index own = halved ? i / 2 : i, next = halved ? own : i + 1;
      const float real = x[i], imaginary = x[i + 1];
      out[i] = real * cos[own] - imaginary * sin[own];
      out[i + 1] = imaginary * cos[next] + real * sin[next];
    }
    return;
  }
  const Index second = halved ? 0 : half;
  for (Index i = 0; i < half; i += kLanes) {
    auto part = [&](const float* from) { return load_within(from, i, half); };
    auto put = [&](float* to, Vec y) {
      i + kLanes <= half ? store(to + i, y) : store_first(to + i, y, half - i);
    };
    const Vec real = part(x), imaginary = part(x + half);
    put(out, real * part(cos) - imaginary * part(sin));
    put(out + half, imaginary * part(cos + second) + real * part(sin + second));
  }
}

void copy_past_cache(const float* from, float* to, Index count) {
#ifdef FUSEMATCH_HAS_STREAMING
  if (reinterpret_cast<uintptr_t>(to) % kLine == 0 && count % kPanel == 0) {
    for (Index i = 0; i < count; i += kLanes) stream(to + i, load(from + i));
    return;
  }
#endif
  memcpy(to, from, size_t(count) * sizeof(float));
}

void finish_copies() {
#ifdef FUSEMATCH_HAS_STREAMING
  finish_streaming();
#endif
}

}  // namespace
}  // namespace fusematch
