// The three transforms of each Toom-Cook scheme. Their matrices are worked out by the compiler.
#pragma once

#include "cpu/kernels/pooling.h"

namespace fusematch {
namespace {

// A row for each point: the pairs, then 0 if it is one, then infinity. A pair's second row is its first
// with the odd entries negated, so only the first is filled in.
struct SchemeMatrices {
  float inputs[kMaxSchemePoints][kMaxSchemePoints] = {};
  float weights[kMaxSchemePoints][kMaxSchemePoints] = {};
  float results[kMaxSchemePoints][kMaxSchemePoints] = {};
};

constexpr int paired_points(const Scheme& scheme) { return (scheme.points() - 1) / 2 * 2; }

// A point's inputs are weighted by the polynomial that vanishes at the other finite points.
constexpr SchemeMatrices matrices_of(const Scheme& scheme) {
  const int finite = scheme.points() - 1, paired = paired_points(scheme);
  double points[kMaxSchemePoints] = {};
  for (int p = 0; p < paired; ++p) points[p] = scheme.pairs[p / 2] * (p % 2 ? -1 : 1);
  SchemeMatrices matrices;
  for (int p = 0; p <= finite; p += p < paired ? 2 : 1) {
    double polynomial[kMaxSchemePoints] = {1}, at_point = 1, power = 1;
    for (int other = 0; other < finite; ++other) {
      if (other == p) continue;
      for (int i = finite; i >= 0; --i)
        polynomial[i] = (i ? polynomial[i - 1] : 0) - points[other] * polynomial[i];
      at_point *= points[p] - points[other];
    }
    for (int i = 0; i <= finite; ++i, power *= points[p]) {
      matrices.inputs[p][i] = float(polynomial[i]);
      matrices.weights[p][i] = p < finite ? float(power / at_point) : float(i == scheme.taps - 1);
      matrices.results[p][i] = p < finite ? float(power) : float(i == scheme.outputs - 1);
    }
  }
  return matrices;
}

// Adds terms whose factors are known when compiling, and spends nothing on those of 0 and 1.
struct KnownSum {
  Vec value = {};
  bool started = false;

  FUSEMATCH_INLINE void add(float factor, Vec x) {
    if (factor == 0) return;
    value = !started ? x * factor : factor == 1 ? value + x : fused(splat(factor), x, value);
    started = true;
  }
};

// The last vector of a line overlaps the one before it.
template <class Apply>
FUSEMATCH_INLINE void along_lines(const Lines& lines, Apply apply) {
  for (Index repeat = 0; repeat < lines.repeats; ++repeat) {
    for (Index next = 0; next < lines.width; next += kLanes) {
      const Index at = least(next, lines.width - kLanes);
      apply(lines.from + repeat * lines.from_next + at, lines.to + repeat * lines.to_next + at, at);
    }
  }
}

template <int kNumber, bool kWeights>
void to_points(const Lines& given) {
  static constexpr Scheme kScheme = kSchemes[kNumber];
  static constexpr SchemeMatrices kMatrices = matrices_of(kScheme);
  constexpr int kPoints = kScheme.points(), kPaired = paired_points(kScheme);
  constexpr int kCount = kWeights ? kScheme.taps : kPoints;
  const Lines lines = given;  // no store can change a copy
  along_lines(lines, [&](const float* from, float* to, Index) __attribute__((always_inline)) {
    Vec x[kCount];
    FUSEMATCH_UNROLL for (int i = 0; i < kCount; ++i) x[i] =
        !kWeights || i < lines.given ? load(from + i * lines.from_step) : Vec{};
    FUSEMATCH_UNROLL for (int p = 0; p < kPoints; ++p) {
      if (p < kPaired && p % 2) continue;
      KnownSum even, odd;
      FUSEMATCH_UNROLL for (int i = kCount - 1; i >= 0; --i) {
        const float factor = kWeights ? kMatrices.weights[p][i] : kMatrices.inputs[p][i];
        p < kPaired&& i % 2 ? odd.add(factor, x[i]) : even.add(factor, x[i]);
      }
      store(to + p * lines.to_step, p < kPaired ? even.value + odd.value : even.value);
      if (p < kPaired) store(to + (p + 1) * lines.to_step, even.value - odd.value);
    }
  });
}

template <int kNumber>
bool from_points(const Lines& given) {
  static constexpr Scheme kScheme = kSchemes[kNumber];
  static constexpr SchemeMatrices kMatrices = matrices_of(kScheme);
  constexpr int kPoints = kScheme.points(), kPaired = paired_points(kScheme), kOutputs = kScheme.outputs;
  const Lines lines = given;
  Vec not_finite = {};
  along_lines(lines, [&](const float* from, float* to, Index at) __attribute__((always_inline)) {
    Vec x[kPoints], ends = {};
    FUSEMATCH_UNROLL for (int p = 0; p < kPoints; ++p) x[p] = load(from + p * lines.from_step);
    FUSEMATCH_UNROLL for (int p = 0; p < kPaired; p += 2) {
      const Vec difference = x[p] - x[p + 1];
      x[p] += x[p + 1], x[p + 1] = difference;
    }
    const Vec bias = lines.bias ? load(lines.bias + at) : Vec{};
    FUSEMATCH_UNROLL for (int i = 0; i < kOutputs; ++i) {
      KnownSum sum{bias, true};
      FUSEMATCH_UNROLL for (int p = 0; p < kPoints; ++p) {
        if (p >= kPaired) sum.add(kMatrices.results[p][i], x[p]);
        if (p < kPaired && p % 2 == i % 2) sum.add(kMatrices.results[p - p % 2][i], x[p]);
      }
      store(to + i * lines.to_step, sum.value);
      // Between them, the first and the last result depend on every point.
      if (i == 0) ends = sum.value;
      if (i == kOutputs - 1) not_finite = fused(ends + sum.value, Vec{}, not_finite);
    }
  });
  return total(not_finite) == 0;
}

template <int kNumber = 0>
constexpr WindowKernels window_kernels(WindowKernels kernels = {
                                           {pool<Pooling::kMax>, pool<Pooling::kSum>,
                                            pool<Pooling::kWeightedSum>, pool<Pooling::kSquaredDeviations>},
                                           {}}) {
  kernels.schemes[kNumber] = {to_points<kNumber, false>, to_points<kNumber, true>, from_points<kNumber>};
  if constexpr (kNumber + 1 < kSchemeCount) return window_kernels<kNumber + 1>(kernels);
  return kernels;
}

}  // namespace
}  // namespace fusematch
