// The vector loops of attention in int16.
#pragma once

#include "cpu/kernels/quantize.h"
#include "cpu/kernels/rows.h"

namespace fusematch {
namespace {

// Further out, a mask has hidden the whole row, or a float's digits are too few for the differences.
constexpr float kMaxPeak = 800;

// Of a row's total. Beside one large weight, very many small ones would vanish.
constexpr float kMaxLoss = 0.01f;

float size_of_block(const Tile& in, Index rows, Index cols) {
  Vec even = {}, odd = {};
  for (Index row = 0; row < rows; ++row) {
    for (Index col = 0; col < cols; col += 2 * kLanes) {
      even = wider(even, magnitude(load_within(in.data + row * in.stride, col, cols)));
      odd = wider(odd, magnitude(load_within(in.data + row * in.stride, col + kLanes, cols)));
    }
  }
  return fold(wider(even, odd), Call<wider>());
}

// Of two numbers that have had kRounder added.
FUSEMATCH_INLINE Vec paired(Vec low, Vec high) {
  return from_bits((bits_of(low) & 0xffffu) | bits_of(high) << 16);
}

void pair_up(const Tile& in, Index distance, float factor, const Target& out) {
  const Vec low = splat(factor), high = splat(distance ? factor : 0), rounder = splat(kRounder);
  const Index rows = out.rows, cols = out.cols;
  for (Index row = 0; row < rows; ++row) {
    const float* from = in.data + row * in.stride;
    float* to = out.data + row * out.stride;
    for (Index col = 0; col < cols; col += kLanes) {
      const Vec words = paired(fused(load_within(from, col, cols), low, rounder),
                               fused(load_within(from + distance, col, cols), high, rounder));
      col + kLanes <= cols ? store(to + col, words) : store_first(to + col, words, cols - col);
    }
  }
}

// 2^x for x <= kWeightBits, within 0.2%.
FUSEMATCH_INLINE Vec rough_power(Vec x) {
  x = larger(splat(-20.f), x);  // denormals would be slow
#ifdef FUSEMATCH_HAS_SCALING
  return times_power(polynomial(fraction_of(x), 0.33718944f, 0.65763628f, 1.0017248f), x);
#else
  const Vec biased = x + (kRounder + 127);
  return polynomial(x - (biased - (kRounder + 127)), 0.23842894f, 0.70344801f, 1.0004431f) *
         from_bits(bits_of(biased) << 23);
#endif
}

void weigh_in_pairs(const Target& scores, float* factors) {
  const Index cols = scores.cols;
  for (Index row = 0; row < scores.rows; ++row)
    factors[row] = row_peak(scores.data + row * scores.stride, cols);
  for (Index row = 0; row < scores.rows; ++row) {
    float* const data = scores.data + row * scores.stride;
    const float peak = factors[row];
    const Vec offset = splat(kWeightBits - peak * kLog2E);
    Vec sums[2] = {};
    Ints kept = {};
    auto put = [&](Index at, Vec pairs) __attribute__((always_inline)) {
      store(data + at, pairs);
      kept = add_pairs(kept, (Ints)pairs, Ints{} + 0x00010001);
    };
    auto weight = [&](Index col, int half) __attribute__((always_inline)) {
      const Vec power = rough_power(fused(load(data + col), splat(kLog2E), offset));
      sums[half] += power;
      return power + kRounder;
    };
    Index col = 0;
    for (; col + 2 * kPanel <= cols; col += 2 * kPanel) {
      FUSEMATCH_UNROLL for (int i = 0; i < kPanel; i += kLanes)
          put(col / 2 + i, paired(weight(col + i, 0), weight(col + kPanel + i, 1)));
    }
    for (Index i = 0; col + i < cols; i += kLanes) put(col / 2 + i, paired(weight(col + i, 0), Vec{}));
    const float rounded = total(floats_of(kept)), lost = total(sums[0] + sums[1]) - rounded;
    const bool holds = fabsf(peak) < kMaxPeak && fabsf(lost) < kMaxLoss * rounded;
    factors[row] = holds ? 1 / rounded : kNan;
  }
}

}  // namespace
}  // namespace fusematch
