// Pools and depthwise convolutions: each channel of a window is combined on its own.
#pragma once

#include "cpu/kernels/elementwise.h"
#include "cpu/kernels/multiply.h"

namespace fusematch {
namespace {

template <Pooling kPooling>
FUSEMATCH_INLINE Vec with_tap(Vec known, Vec x, Vec weight) {
  if constexpr (kPooling == Pooling::kMax) return larger(x, known);
  if constexpr (kPooling == Pooling::kSum) return known + x;
  if constexpr (kPooling == Pooling::kWeightedSum) return fused(x, weight, known);
  if constexpr (kPooling == Pooling::kSquaredDeviations) return fused(x - weight, x - weight, known);
}

// Without kVectors, it takes the columns that fill no vector.
// With kSlide, a weighted sum has that many taps in a run, and each window starts one tap after the last.
template <Pooling kPooling, int kRows, int kVectors, int kSlide>
FUSEMATCH_INLINE void pool_tile(const Taps& taps, const Target& out, Index row, Index col) {
  constexpr int kCount = kVectors ? kVectors : 1;
  constexpr bool kWeighs = kPooling == Pooling::kWeightedSum || kPooling == Pooling::kSquaredDeviations;
  auto read = [&](const float* at) { return kVectors ? load(at) : load_first(at, out.cols - col); };
  Vec known[kRows][kCount];
  FUSEMATCH_UNROLL for (int r = 0; r < kRows; ++r) {
    FUSEMATCH_UNROLL for (int v = 0; v < kCount; ++v) known[r][v] =
        kPooling == Pooling::kWeightedSum && taps.bias ? read(taps.bias + col + v * kLanes)
                                                       : splat(kPooling == Pooling::kMax ? -__FLT_MAX__ : 0);
  }
  for (Index i = 0; i < taps.outer.count; ++i) {
    Index from = row * taps.next + i * taps.outer.step + col, weights = i * taps.outer.weight_step + col;
    FUSEMATCH_UNROLL for (int v = 0; v < (kSlide ? kCount : 0); ++v) {
      Vec own[kSlide + 1];
      const float *x = taps.from + from + v * kLanes, *weight = taps.weights + weights + v * kLanes;
      FUSEMATCH_UNROLL for (int j = 0; j < kSlide; ++j) own[j] = read(weight + j * taps.inner.weight_step);
      FUSEMATCH_UNROLL for (int pixel = 0; pixel < kRows + kSlide - 1; ++pixel) {
        const Vec shared = read(x);
        opaque(x += taps.next);
        FUSEMATCH_UNROLL for (int j = 0; j < kSlide; ++j) {
          if (const int r = pixel - j; r >= 0 && r < kRows) known[r][v] = fused(shared, own[j], known[r][v]);
        }
      }
    }
    for (Index j = 0; !kSlide && j < taps.inner.count;
         ++j, from += taps.inner.step, weights += taps.inner.weight_step) {
      FUSEMATCH_UNROLL for (int v = 0; v < kCount; ++v) {
        const Vec weight = kWeighs ? read(taps.weights + weights + v * kLanes) : Vec{};
        FUSEMATCH_UNROLL for (int r = 0; r < kRows; ++r) known[r][v] =
            with_tap<kPooling>(known[r][v], read(taps.from + from + r * taps.next + v * kLanes), weight);
      }
    }
  }
  FUSEMATCH_UNROLL for (int r = 0; r < kRows; ++r) {
    FUSEMATCH_UNROLL for (int v = 0; v < kCount; ++v) {
      float* const to = out.data + (row + r) * out.stride + col + v * kLanes;
      Vec result = kPooling == Pooling::kSum ? known[r][v] * taps.factor : known[r][v];
      if (kPooling == Pooling::kWeightedSum)
        result = smaller(splat(taps.clamp.high), larger(splat(taps.clamp.low), result));
      kVectors ? store(to, result) : store_first(to, result, out.cols - col);
    }
  }
}

template <Pooling kPooling, int kRows, int kVectors, int kSlide = 0>
FUSEMATCH_INLINE void pool_band(const Taps& taps, const Target& out, Index row) {
  Index col = 0;
  for (; col + kVectors * kLanes <= out.cols; col += kVectors * kLanes)
    pool_tile<kPooling, kRows, kVectors, kSlide>(taps, out, row, col);
  for (; col + kLanes <= out.cols; col += kLanes) pool_tile<kPooling, kRows, 1, kSlide>(taps, out, row, col);
  if (col < out.cols) pool_tile<kPooling, kRows, 0, kSlide>(taps, out, row, col);
}

template <Pooling kPooling>
void pool(const Taps& given, const Target& target) {
  const Taps taps = given;  // no store can change a copy
  const Target out = target;
  Index row = 0;
  if constexpr (kPooling == Pooling::kWeightedSum) {
    const Index sliding = taps.inner.step == taps.next ? taps.inner.count : 0;
    for (; sliding == 3 && row + 4 <= out.rows; row += 4) pool_band<kPooling, 4, 2, 3>(taps, out, row);
    for (; sliding == 5 && row + 4 <= out.rows; row += 4) pool_band<kPooling, 4, 2, 5>(taps, out, row);
    for (; sliding == 7 && row + 4 <= out.rows; row += 4) pool_band<kPooling, 4, 2, 7>(taps, out, row);
  }
  for (; row + 4 <= out.rows; row += 4) pool_band<kPooling, 4, 2>(taps, out, row);
  for (; row + 2 <= out.rows; row += 2) pool_band<kPooling, 2, 4>(taps, out, row);
  for (; row < out.rows; ++row) pool_band<kPooling, 1, 4>(taps, out, row);
}

}  // namespace
}  // namespace fusematch
