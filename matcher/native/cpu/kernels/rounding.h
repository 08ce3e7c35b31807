// The vector loops of attention in int16.
#pragma once

#include "cpu/kernels/quantize.h"
#include "cpu/kernels/rows.h"

namespace fusematch {
namespace {

// Further out, a mask has hidden the whole row, or a float's digits are too few for the differences.
constexpr float kMaxPeak = 800;

constexpr float kWeightBits = 14.99f;  // of a row's largest weight, which must fit int16

RowSizes measure_rows(const Tile& in, Index rows, Index cols) {
  Vec largest = {}, energies = {};
  for (Index row = 0; row < rows; ++row) {
    Vec own = {}, squares = {};
    for (Index col = 0; col < cols; col += kLanes) {
      const Vec x = load_within(in.data + row * in.stride, col, cols);
      own = wider(own, magnitude(x)), squares = fused(x, x, squares);
    }
    largest = wider(largest, own), energies = larger(energies, squares);
  }
  return {fold(largest, Call<wider>()), total(energies)};
}

void measure_columns(const Tile& in, Index rows, Index cols, float* largest, float* energies) {
  for (Index col = 0; col < cols; col += kPanel) {
    Vec own[kPanelVectors] = {}, squares[kPanelVectors] = {};
    for (Index row = 0; row < rows; ++row) {
      FUSEMATCH_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
        const Vec x = load_within(in.data + row * in.stride, col + v * kLanes, cols);
        own[v] = wider(own[v], magnitude(x)), squares[v] += x * x;
      }
    }
    for (int v = 0; v < kPanelVectors; ++v)
      store(largest + col + v * kLanes, own[v]), store(energies + col + v * kLanes, squares[v]);
  }
}

// Of two numbers that have had kRounder added.
FUSEMATCH_INLINE Vec paired(Vec low, Vec high) {
  return from_bits((bits_of(low) & 0xffffu) | bits_of(high) << 16);
}

void pair_up(const Tile& in, Index distance, const Tile& factors, const Target& out) {
  const Vec rounder = splat(kRounder), partner = splat(distance ? 1 : 0), common = splat(*factors.data);
  const float* const own = factors.uniform ? nullptr : factors.data;
  const Index rows = out.rows, cols = out.cols;
  for (Index row = 0; row < rows; ++row) {
    const float* from = in.data + row * in.stride;
    float* to = out.data + row * out.stride;
    for (Index col = 0; col < cols; col += kLanes) {
      const Vec low = own ? load(own + col) : common, high = low * partner;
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

void softmax_in_pairs(const Target& scores, float* factors, float* losses) {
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
    // A row with many large weights can spare their last bits.
    float exact = total(sums[0] + sums[1]);
    int shift = 0;
    for (; exact + float(cols) > kMaxWeightTotal && shift < 15; ++shift) exact /= 2;
    if (shift) {
      typedef uint16_t Weights __attribute__((vector_size(sizeof(Vec))));
      kept = Ints{};
      for (Index at = 0; at < (cols + kPanel) / (2 * kPanel) * kPanel; at += kLanes)
        put(at, (Vec)(((Weights)load(data + at) + uint16_t(1 << (shift - 1))) >> shift));
    }
    const float rounded = total(floats_of(kept));
    losses[row] = exact - rounded;
    factors[row] = fabsf(peak) < kMaxPeak && shift < 15 ? 1 / rounded : kNan;
  }
}

void scale_results(const Target& sums, const float* steps, const float* factors, float* row_energies,
                   float* column_energies) {
  for (Index row = 0; row < sums.rows; ++row) {
    float* const data = sums.data + row * sums.stride;
    Vec squares = {};
    for (Index col = 0; col < sums.cols; col += kLanes) {
      const Vec sum = load(data + col) * load(steps + col), result = sum * factors[row];
      store(data + col, sum);
      store(column_energies + col, fused(result, result, load(column_energies + col)));
      squares = fused(result, result, squares);
    }
    row_energies[row] = total(squares);
  }
}

}  // namespace
}  // namespace fusematch
