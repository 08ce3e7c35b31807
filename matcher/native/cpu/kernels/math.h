// Vector exp, log, erf and their kin. docs/kernels.md states the error bounds, and tests hold them.
#pragma once

#include <math.h>

#include "cpu/kernels/vector.h"

namespace fusematch {
namespace {

constexpr float kLn2 = 0.693147181f;
constexpr float kLn2High = 0.693359375f;  // few digits, so that its multiples are exact
constexpr float kLn2Low = -2.12194440e-4f;
constexpr float kRounder = 12582912.f;  // 1.5 * 2^23: adding it leaves an integer in the low bits

// Coefficients come highest power first.
template <class... Rest>
FUSEMATCH_INLINE Vec polynomial(Vec x, float first, Rest... rest) {
  Vec sum = splat(first);
  ((sum = fused(sum, x, splat(rest))), ...);
  return sum;
}

FUSEMATCH_INLINE Vec power_of_two(Ints exponent) { return from_bits((Bits)(exponent + 127) << 23); }

// exp(x) for x <= 0. Exactly 0 below -87.7, so that no later product slows down on denormals.
FUSEMATCH_INLINE Vec nonpositive_exp(Vec x) {
  x = larger(splat(-88.f), x);
  Vec biased = fused(x, splat(kLog2E), splat(kRounder + 127));
  Vec r = fused(biased - (kRounder + 127), splat(-kLn2), x);
  Vec fraction = polynomial(r, 0.00829031764f, 0.0418979875f, 0.166676365f, 0.499991491f, 0.999999707f, 1.f);
  return fraction * from_bits(bits_of(biased) << 23);
}

// 2^x, for x from -126 to 127.5. It is exactly 0 below -126.5, and infinite from 128 on.
FUSEMATCH_INLINE Vec binary_exponential(Vec x) {
#ifdef FUSEMATCH_HAS_SCALING
  return scaled_by(polynomial(fraction_of(x), 0.00186714453f, 0.0090169997f, 0.055799935f, 0.240164444f,
                              0.693151312f, 1.f),
                   x);
#else
  x = smaller(splat(128.f), larger(splat(-127.f), x));
  Vec biased = x + (kRounder + 127);
  Vec r = x - (biased - (kRounder + 127));
  return polynomial(r, 0.00132647352f, 0.00967151754f, 0.0555073377f, 0.24022242f, 0.693146978f, 1.f) *
         from_bits(bits_of(biased) << 23);
#endif
}

// exp(x) = 2^exponent * (1 + excess)
struct Exponential {
  Ints exponent;
  Vec excess;
};

FUSEMATCH_INLINE Exponential split_exponential(Vec x) {
  Vec shifted = fused(x, splat(kLog2E), splat(kRounder));
  Vec n = shifted - kRounder;
  Vec r = fused(n, splat(-kLn2Low), fused(n, splat(-kLn2High), x));
  Vec higher = polynomial(r, 1.f / 5040, 1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f);
  return {(Ints)(bits_of(shifted) << 16) >> 16, fused(higher, r * r, r)};
}

FUSEMATCH_INLINE Vec exponential(Vec x) {
  Exponential e = split_exponential(smaller(splat(89.f), larger(splat(-105.f), x)));
  Ints half = e.exponent >> 1;  // two factors reach both the denormals and infinity
  return (e.excess + 1.f) * power_of_two(half) * power_of_two(e.exponent - half);
}

// exp(x) - 1, for x <= 88.
FUSEMATCH_INLINE Vec exponential_excess(Vec x) {
  Exponential e = split_exponential(larger(splat(-20.f), x));
  Vec scale = power_of_two(e.exponent);
  return fused(e.excess, scale, scale - 1.f);
}

FUSEMATCH_INLINE Vec logarithm(Vec x) {
  Vec normal = x < 1e-30f ? x * 16777216.f : x;
  Ints exponent = (Ints)(bits_of(normal) - 0x3f3504f3u) >> 23;  // leaves a factor within sqrt(2) of 1
  Vec f = from_bits(bits_of(normal) - ((Bits)exponent << 23)) - 1.f;
  Vec n = __builtin_convertvector(exponent, Vec) - (x < 1e-30f ? splat(24.f) : Vec{});
  Vec s = f / (f + 2.f);  // log(1 + f) = 2 atanh(s), and 2 s = f - s f
  Vec tail = s * s * polynomial(s * s, 2.f / 9, 2.f / 7, 2.f / 5, 2.f / 3);
  Vec result = fused(n, splat(kLn2High), f + fused(s, tail - f, n * kLn2Low));
  result = x < kInfinity ? result : x;
  result = x == 0.f ? splat(-kInfinity) : result;
  return x < 0.f ? splat(kNan) : result;
}

// The probability that a standard normal variable exceeds x >= 0. The polynomial is a minimax fit
// of its binary logarithm on [0, 6], and falls without bound after that.
FUSEMATCH_INLINE Vec normal_tail(Vec x) {
  return binary_exponential(polynomial(x, -1.71657589e-06f, 2.67623538e-05f, -0.000130392908f,
                                       -0.000260305825f, 0.00720751227f, -0.0525822313f, -0.45918504f,
                                       -1.1511072f, -1.f));
}

FUSEMATCH_INLINE Vec normal_distribution(Vec x) {
  Vec tail = normal_tail(magnitude(x));
  return x < 0.f ? tail : 1.f - tail;
}

FUSEMATCH_INLINE Vec error_function(Vec x) {
  Vec series = polynomial(x * x, -1.f / 1320, 1.f / 216, -1.f / 42, 1.f / 10, -1.f / 3, 1.f);
  Vec far = fused(normal_tail(magnitude(x) * 1.41421356f), splat(-2.f), splat(1));
  return magnitude(x) < 0.5f ? x * series * 1.12837917f : with_sign(far, x);
}

FUSEMATCH_INLINE Vec logarithm_of_successor(Vec x) {
  Vec sum = x + 1.f;
  Vec correction = x < 1e8f ? x / (sum - 1.f) : splat(1);  // for what the sum rounded away
  return sum == 1.f ? x : logarithm(sum) * correction;
}

FUSEMATCH_INLINE Vec logistic(Vec x) {
  Vec e = nonpositive_exp(-magnitude(x));
  return (x < 0.f ? e : splat(1)) / (e + 1.f);
}

FUSEMATCH_INLINE Vec hyperbolic_tangent(Vec x) {
  Vec e = exponential_excess(smaller(splat(20.f), magnitude(x) * 2.f));
  return with_sign(e / (e + 2.f), x);
}

// For the rare functions, which the C library computes.
inline __attribute__((noinline)) Vec by_lane(float (*function)(float), Vec x) {
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = function(x[lane]);
  return x;
}

inline __attribute__((noinline)) Vec by_lane(float (*function)(float, float), Vec x, Vec y) {
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = function(x[lane], y[lane]);
  return x;
}

FUSEMATCH_INLINE Vec squared(Vec x) { return x * x; }

// sin(r) for |r| <= pi / 2, negated where the lowest bit of `turns` is set.
FUSEMATCH_INLINE Vec signed_sine(Vec r, Bits turns) {
  const Vec tail = polynomial(r * r, 2.60578064e-6f, -1.98096029e-4f, 8.33306625e-3f, -0.166666596f);
  return from_bits(bits_of(fused(r, r * r * tail, r)) ^ (turns << 31));
}

// Takes the multiples of pi off in doubles, which keeps every digit up to 2^28.
template <bool kCosine>
__attribute__((noinline)) Vec far_sine(Vec x) {
  if (!(highest(larger(magnitude(x), Vec{})) <= 0x1p28f)) return by_lane(kCosine ? cosf : sinf, x);
  typedef double Doubles __attribute__((vector_size(2 * sizeof(Vec))));
  constexpr double kHalf = kCosine ? 0.5 : 0, kWhole = 0x1.8p52;
  const Doubles wide = __builtin_convertvector(x == x ? x : Vec{}, Doubles);
  const Doubles turns = wide * 0.31830988618379067 + kHalf + kWhole - kWhole, n = turns - kHalf;
  const Vec r = __builtin_convertvector(wide - n * 0x1.921fb5p1 - n * 3.1786509547056392e-8, Vec);
  return signed_sine(x == x ? r : x, (Bits) __builtin_convertvector(turns, Ints));
}

template <bool kCosine>
FUSEMATCH_INLINE Vec sine(Vec x) {
  if (highest(larger(magnitude(x), Vec{})) > 8192.f) return far_sine<kCosine>(x);
  const Vec turns = kCosine ? fused(x, splat(0.318309886f), splat(0.5f)) + kRounder
                            : fused(x, splat(0.318309886f), splat(kRounder));
  const Vec n = kCosine ? turns - kRounder - 0.5f : turns - kRounder;
  const Vec r = fused(n, splat(-3.140625f), x);  // pi in three parts
  return signed_sine(fused(n, splat(-1.50995799e-7f), fused(n, splat(-9.67502594e-4f), r)), bits_of(turns));
}

}  // namespace
}  // namespace fusematch
