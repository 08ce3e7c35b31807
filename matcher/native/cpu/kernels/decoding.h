// The vector loops of attention over a cache.
#pragma once

#include "cpu/kernels/rows.h"

namespace fusematch {
namespace {

// Adds the lanes that are kDistance apart. Those of a go to the lower lane of each pair, and b's to the
// upper.
template <int kDistance>
FUSEMATCH_INLINE Vec fold_both(Vec a, Vec b) {
  Ints upper;
  FUSEMATCH_UNROLL for (int lane = 0; lane < kLanes; ++lane) upper[lane] = lane & kDistance;
  return (upper != 0 ? b : a) + swap_lanes<kDistance>(upper != 0 ? a : b);
}

// Lane i of a result belongs to key i modulo kKeys. Keys past the last repeat it.
template <int kRows, int kKeys>
FUSEMATCH_INLINE void score_some(const float* queries, const float* keys, Index head_size, Index first,
                                 Index count, Vec (&scores)[kRows]) {
  if constexpr (kKeys > 4) {
    Vec later[kRows];
    score_some<kRows, kKeys / 2>(queries, keys, head_size, first, count, scores);
    score_some<kRows, kKeys / 2>(queries, keys, head_size, first + kKeys / 2, count, later);
    FUSEMATCH_UNROLL for (int r = 0; r < kRows; ++r) scores[r] = fold_both<kKeys / 2>(scores[r], later[r]);
  } else {
    Vec sums[kRows][4] = {};
    auto add = [&](auto read) __attribute__((always_inline)) {
      FUSEMATCH_UNROLL for (int k = 0; k < 4; ++k) {
        const Vec key = read(keys + least(first + k, count - 1) * head_size);
        FUSEMATCH_UNROLL for (int r = 0; r < kRows; ++r) sums[r][k] =
            fused(read(queries + r * head_size), key, sums[r][k]);
      }
    };
    Index i = 0;
    for (; i + kLanes <= head_size; i += kLanes) add([&](const float* row) { return load(row + i); });
    if (i < head_size) add([&](const float* row) { return load_first(row + i, head_size - i); });
    FUSEMATCH_UNROLL for (int r = 0; r < kRows; ++r) scores[r] =
        fold_both<2>(fold_both<1>(sums[r][0], sums[r][1]), fold_both<1>(sums[r][2], sums[r][3]));
  }
}

template <int kRows = 3>
void score_keys(const float* queries, const float* keys, Index head_size, const Target& out) {
  Index row = 0;
  for (; row + kRows <= out.rows; row += kRows) {
    for (Index key = 0; key < out.cols; key += kLanes) {
      Vec scores[kRows];
      score_some<kRows, kLanes>(queries + row * head_size, keys, head_size, key, out.cols, scores);
      FUSEMATCH_UNROLL for (int r = 0; r < kRows; ++r)
          store(out.data + (row + r) * out.stride + key, scores[r]);
    }
  }
  if constexpr (kRows > 1) {
    if (row < out.rows)
      score_keys<1>(queries + row * head_size, keys, head_size,
                    {out.data + row * out.stride, out.stride, out.rows - row, out.cols});
  }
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
