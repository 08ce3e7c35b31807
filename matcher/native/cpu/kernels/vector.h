// What every instruction set gets from the compiler's vector extensions, given `kLanes`, `Vec` and `Ints`.
//
// Like all of kernels/, this has internal linkage and uses nothing from the C++ library.
#pragma once

#include <string.h>

#include "cpu/kernels/kernels.h"

#ifdef FUSEMATCH_CHECKED  // the tests' unoptimized builds take far longer with all of it inlined
#define FUSEMATCH_INLINE inline
#else
#define FUSEMATCH_INLINE inline __attribute__((always_inline))
#endif
#define FUSEMATCH_UNROLL _Pragma("GCC unroll 16")

namespace fusematch {
namespace {

typedef uint32_t Bits __attribute__((vector_size(sizeof(Vec))));

constexpr float kNan = __builtin_nanf("");

FUSEMATCH_INLINE Index least(Index a, Index b) { return a < b ? a : b; }
constexpr Index whole_panels(Index count) { return (count + kPanel - 1) / kPanel * kPanel; }
FUSEMATCH_INLINE Vec splat(float x) { return x - Vec{}; }
FUSEMATCH_INLINE Bits bits_of(Vec x) { return (Bits)x; }
FUSEMATCH_INLINE Vec from_bits(Bits x) { return (Vec)x; }
FUSEMATCH_INLINE Vec floats_of(Ints x) { return __builtin_convertvector(x, Vec); }
FUSEMATCH_INLINE Vec magnitude(Vec x) { return from_bits(bits_of(x) & 0x7fffffffu); }
FUSEMATCH_INLINE Vec with_sign(Vec size, Vec x) {
  return from_bits(bits_of(size) | (bits_of(x) & 0x80000000u));
}

// Beyond these, a magnitude's reciprocal or its product with another may leave the range of floats.
FUSEMATCH_INLINE bool is_extreme(float size) { return size < 1e-20f || size > 1e20f; }

FUSEMATCH_INLINE Vec load(const float* from) {
  Vec x;
  memcpy(&x, from, sizeof x);
  return x;
}

FUSEMATCH_INLINE void store(float* to, Vec x) {
  typedef float Unaligned __attribute__((vector_size(sizeof(Vec)), aligned(4)));
  *reinterpret_cast<Unaligned*>(to) = x;
}

// Zeros past the end of the row.
FUSEMATCH_INLINE Vec load_within(const float* row, Index at, Index count) {
  return at + kLanes <= count ? load(row + at) : at < count ? load_first(row + at, count - at) : Vec{};
}

// The first `count` lanes of x, and `rest` in the others.
FUSEMATCH_INLINE Vec first_lanes(Vec x, Index count, float rest) {
  static constexpr float kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load(kNumbers) < splat(static_cast<float>(count)) ? x : splat(rest);
}

// Combines all lanes, as a tree. Each lane gets the result.
template <class Combine>
FUSEMATCH_INLINE Vec fold_lanes(Vec x, Combine combine) {
  if constexpr (kLanes > 8) x = combine(x, swap_lanes<8>(x));
  if constexpr (kLanes > 4) x = combine(x, swap_lanes<4>(x));
  x = combine(x, swap_lanes<2>(x));
  return combine(x, swap_lanes<1>(x));
}

template <class Combine>
FUSEMATCH_INLINE float fold(Vec x, Combine combine) {
  return fold_lanes(x, combine)[0];
}

FUSEMATCH_INLINE float total(Vec x) {
  return fold(x, [](Vec a, Vec b) { return a + b; });
}

FUSEMATCH_INLINE float highest(Vec x) {
  return fold(x, [](Vec a, Vec b) { return larger(a, b); });
}

// These three round to the nearest, and ties to even.
FUSEMATCH_INLINE Vec nearest_whole(Vec x) {
  constexpr float kWhole = 8388608.f;  // from here on, floats have no fraction
  return magnitude(x) < kWhole ? with_sign(magnitude(x) + kWhole - kWhole, x) : x;
}

FUSEMATCH_INLINE Vec nearest_float16(Vec x) {
  // Adding a number 2^13 times as large pushes out the 13 digits that float16 lacks.
  Vec leading = from_bits(bits_of(x) & 0x7f800000u);
  Vec rounder = smaller(larger(leading, splat(1.f / 16384)), splat(65536.f)) * 8192.f;
  Vec size = magnitude(x) + rounder - rounder;
  return with_sign(size > 65504.f ? splat(kInfinity) : size, x);
}

FUSEMATCH_INLINE Vec nearest_bfloat16(Vec x) {
  Bits rounded = (bits_of(x) + 0x7fffu + ((bits_of(x) >> 16) & 1u)) & 0xffff0000u;
  return x == x ? from_bits(rounded) : splat(kNan);
}

}  // namespace
}  // namespace fusematch
