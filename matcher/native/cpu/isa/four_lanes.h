// What the instruction sets with 128-bit vectors have in common.
#pragma once

#include <string.h>

#include "cpu/kernels/kernels.h"

namespace fusematch {
namespace {

constexpr int kLanes = 4;
typedef float Vec __attribute__((vector_size(16)));
typedef int32_t Ints __attribute__((vector_size(16)));

inline Vec larger(Vec a, Vec b) { return a > b ? a : b; }
inline Vec smaller(Vec a, Vec b) { return a < b ? a : b; }

template <int kDistance>
inline Vec swap_lanes(Vec x) {
  return kDistance == 1 ? Vec{x[1], x[0], x[3], x[2]} : Vec{x[2], x[3], x[0], x[1]};
}

inline Vec load_first(const float* from, Index count) {
  return Vec{from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}

inline void store_first(float* to, Vec x, Index count) {
  to[0] = x[0];
  if (count > 1) to[1] = x[1];
  if (count > 2) to[2] = x[2];
}

constexpr Index kSquare = 4;
inline void transpose_square(const float* in, Index in_stride, float* out, Index out_stride) {
  Vec rows[4];
  for (int i = 0; i < 4; ++i) memcpy(&rows[i], in + i * in_stride, sizeof(Vec));
  for (int i = 0; i < 4; ++i) {
    Vec column = {rows[0][i], rows[1][i], rows[2][i], rows[3][i]};
    memcpy(out + i * out_stride, &column, sizeof column);
  }
}

inline Ints load_bytes(const uint8_t* from) { return Ints{from[0], from[1], from[2], from[3]}; }

// Sixteen integers go to memory in the order of dots.h, as int16 or as bytes.
template <int kElements, int kPasses, bool kWide>
inline void store_codes(char* to, const Ints* codes) {
  _Pragma("GCC unroll 16") for (int slot = 0; slot < 16; ++slot) {
    const int each = kElements / kPasses, within = slot % kElements;
    const int element = slot - within + within % each * kPasses + within / each;
    const int16_t code = static_cast<int16_t>(codes[element / kLanes][element % kLanes]);
    if constexpr (kWide) memcpy(to + 2 * slot, &code, 2);
    if constexpr (!kWide) to[slot] = static_cast<char>(code);
  }
}

}  // namespace
}  // namespace fusematch
