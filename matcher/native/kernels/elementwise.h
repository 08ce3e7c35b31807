// The elementwise ops, and the loop that applies one to a block. Truth values are 0 and 1.
#pragma once

#include <math.h>

#include "kernels/math.h"

namespace fusematch {
namespace {
namespace ops {

__attribute__((noinline)) Vec by_lane(float (*function)(float), Vec x) {
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = function(x[lane]);
  return x;
}

__attribute__((noinline)) Vec by_lane(float (*function)(float, float), Vec x, Vec y) {
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = function(x[lane], y[lane]);
  return x;
}

FUSEMATCH_INLINE Vec identity(Vec x) { return x; }
FUSEMATCH_INLINE Vec neg(Vec x) { return -x; }
FUSEMATCH_INLINE Vec abs(Vec x) { return magnitude(x); }
FUSEMATCH_INLINE Vec sign(Vec x) { return magnitude(x) > 0.f ? with_sign(splat(1), x) : magnitude(x); }
FUSEMATCH_INLINE Vec sqrt(Vec x) { return root(x); }
FUSEMATCH_INLINE Vec relu(Vec x) { return larger(Vec{}, x); }

FUSEMATCH_INLINE Vec round(Vec x) {
  constexpr float kWhole = 8388608.f;  // from here on, floats have no fraction
  return magnitude(x) < kWhole ? with_sign(magnitude(x) + kWhole - kWhole, x) : x;
}

FUSEMATCH_INLINE Vec floor(Vec x) { return round(x) > x ? round(x) - 1.f : round(x); }
FUSEMATCH_INLINE Vec ceil(Vec x) { return -floor(-x); }

FUSEMATCH_INLINE Vec exp(Vec x) { return exponential(x); }
FUSEMATCH_INLINE Vec expm1(Vec x) { return x < 20.f ? exponential_excess(x) : exponential(x); }
FUSEMATCH_INLINE Vec log(Vec x) { return logarithm(x); }

FUSEMATCH_INLINE Vec log1p(Vec x) {
  Vec sum = x + 1.f;
  Vec correction = x < 1e8f ? x / (sum - 1.f) : splat(1);  // for what the sum rounded away
  return sum == 1.f ? x : logarithm(sum) * correction;
}

FUSEMATCH_INLINE Vec softplus(Vec x) { return relu(x) + log1p(decay(-magnitude(x))); }

FUSEMATCH_INLINE Vec sigmoid(Vec x) {
  Vec e = decay(-magnitude(x));
  return (x < 0.f ? e : splat(1)) / (e + 1.f);
}

FUSEMATCH_INLINE Vec tanh(Vec x) {
  Vec e = exponential_excess(smaller(splat(20.f), magnitude(x) * 2.f));
  return with_sign(e / (e + 2.f), x);
}

FUSEMATCH_INLINE Vec erf(Vec x) {
  Vec series = polynomial(x * x, -1.f / 1320, 1.f / 216, -1.f / 42, 1.f / 10, -1.f / 3, 1.f);
  Vec far = fused(normal_tail(magnitude(x) * 1.41421356f), splat(-2.f), splat(1));
  return magnitude(x) < 0.5f ? x * series * 1.12837917f : with_sign(far, x);
}

FUSEMATCH_INLINE Vec gelu_erf(Vec x) {
  Vec tail = normal_tail(magnitude(x));
  return x * (x < 0.f ? tail : 1.f - tail);
}

FUSEMATCH_INLINE Vec gelu_tanh(Vec x) {
  return x * sigmoid(x * polynomial(x * x, 0.0713548163f, 1.59576912f));
}
FUSEMATCH_INLINE Vec swish(Vec x, Vec slope) { return x * sigmoid(x * slope); }

FUSEMATCH_INLINE bool in_sine_range(Vec x) { return highest(larger(magnitude(x), Vec{})) <= kSineRange; }
FUSEMATCH_INLINE Vec sin(Vec x) { return in_sine_range(x) ? shifted_sine(x, 0) : by_lane(sinf, x); }
FUSEMATCH_INLINE Vec cos(Vec x) { return in_sine_range(x) ? shifted_sine(x, 1) : by_lane(cosf, x); }
FUSEMATCH_INLINE Vec tan(Vec x) { return by_lane(tanf, x); }
FUSEMATCH_INLINE Vec asin(Vec x) { return by_lane(asinf, x); }
FUSEMATCH_INLINE Vec acos(Vec x) { return by_lane(acosf, x); }
FUSEMATCH_INLINE Vec atan(Vec x) { return by_lane(atanf, x); }
FUSEMATCH_INLINE Vec sinh(Vec x) { return by_lane(sinhf, x); }
FUSEMATCH_INLINE Vec cosh(Vec x) { return by_lane(coshf, x); }
FUSEMATCH_INLINE Vec asinh(Vec x) { return by_lane(asinhf, x); }
FUSEMATCH_INLINE Vec acosh(Vec x) { return by_lane(acoshf, x); }
FUSEMATCH_INLINE Vec atanh(Vec x) { return by_lane(atanhf, x); }
FUSEMATCH_INLINE Vec pow(Vec x, Vec y) { return by_lane(powf, x, y); }
FUSEMATCH_INLINE Vec fmod(Vec x, Vec y) { return by_lane(fmodf, x, y); }

FUSEMATCH_INLINE Vec round_bfloat16(Vec x) { return nearest_bfloat16(x); }

FUSEMATCH_INLINE Vec round_float16(Vec x) {
  // Adding a number 2^13 times as large pushes out the 13 digits that float16 lacks.
  Vec leading = from_bits(bits_of(x) & 0x7f800000u);
  Vec rounder = smaller(larger(leading, splat(1.f / 16384)), splat(65536.f)) * 8192.f;
  Vec size = magnitude(x) + rounder - rounder;
  return with_sign(size > 65504.f ? splat(kInfinity) : size, x);
}

FUSEMATCH_INLINE Vec add(Vec x, Vec y) { return x + y; }
FUSEMATCH_INLINE Vec sub(Vec x, Vec y) { return x - y; }
FUSEMATCH_INLINE Vec mul(Vec x, Vec y) { return x * y; }
FUSEMATCH_INLINE Vec div(Vec x, Vec y) { return x / y; }
FUSEMATCH_INLINE Vec min(Vec x, Vec y) { return x == x ? smaller(x, y) : x; }
FUSEMATCH_INLINE Vec max(Vec x, Vec y) { return x == x ? larger(x, y) : x; }
FUSEMATCH_INLINE Vec equal(Vec x, Vec y) { return x == y ? splat(1) : Vec{}; }
FUSEMATCH_INLINE Vec unequal(Vec x, Vec y) { return x != y ? splat(1) : Vec{}; }
FUSEMATCH_INLINE Vec less(Vec x, Vec y) { return x < y ? splat(1) : Vec{}; }
FUSEMATCH_INLINE Vec less_equal(Vec x, Vec y) { return x <= y ? splat(1) : Vec{}; }
FUSEMATCH_INLINE Vec where(Vec condition, Vec x, Vec y) { return condition != 0.f ? x : y; }
// Rounds twice, like the two ops that it stands for.
FUSEMATCH_INLINE Vec mul_add(Vec x, Vec y, Vec z) { return x * y + z; }

}  // namespace ops

template <int kOperands, auto kFunction>
FUSEMATCH_INLINE Vec apply(const Vec* x) {
  if constexpr (kOperands == 1) return kFunction(x[0]);
  if constexpr (kOperands == 2) return kFunction(x[0], x[1]);
  if constexpr (kOperands == 3) return kFunction(x[0], x[1], x[2]);
}

template <int kOperands, auto kFunction>
void map(const Tile* operands, const Target& out) {
  Index rows = out.rows, cols = out.cols;
  Tile in[kOperands];
  Index steps[kOperands];
  bool one_row = out.stride == cols;
  FUSEMATCH_UNROLL for (int i = 0; i < kOperands; ++i) {
    in[i] = operands[i];
    steps[i] = in[i].uniform ? 0 : kLanes;
    one_row &= in[i].stride == (in[i].uniform ? 0 : cols);
  }
  if (one_row) cols *= rows, rows = 1;

  float* const first = out.data;
  for (Index row = 0, stride = out.stride; row < rows; ++row) {
    // A uniform operand is read again and again from one vector, so one loop serves every mix.
    Vec repeated[kOperands], x[kOperands];
    const float* from[kOperands];
    FUSEMATCH_UNROLL for (int i = 0; i < kOperands; ++i) {
      from[i] = in[i].data + row * in[i].stride;
      if (in[i].uniform)
        repeated[i] = splat(*from[i]), from[i] = reinterpret_cast<const float*>(&repeated[i]);
    }
    float* to = first + row * stride;
    for (const float* end = to + (cols & -kLanes); to != end; to += kLanes) {
      FUSEMATCH_UNROLL for (int i = 0; i < kOperands; ++i) x[i] = load(from[i]), from[i] += steps[i];
      store(to, apply<kOperands, kFunction>(x));
    }
    if (const Index rest = cols & (kLanes - 1)) {
      FUSEMATCH_UNROLL for (int i = 0; i < kOperands; ++i) x[i] = load_first(from[i], rest);
      store_first(to, apply<kOperands, kFunction>(x), rest);
    }
  }
}

}  // namespace
}  // namespace fusematch
