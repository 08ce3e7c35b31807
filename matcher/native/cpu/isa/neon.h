// 64-bit Arm: a tile of 5 x 16 takes 20 of the 32 registers, and leaves room for a step's operands.
#pragma once

#include <arm_neon.h>

#include "cpu/isa/four_lanes.h"

namespace fusematch {
namespace {

constexpr int kRegisters = 32, kTileRows = 5;
constexpr int tile_panels(int rows) { return rows <= 2 ? 2 : 1; }

inline Vec fused(Vec a, Vec b, Vec c) {
  return (Vec)vfmaq_f32((float32x4_t)c, (float32x4_t)b, (float32x4_t)a);
}
inline Vec root(Vec x) { return (Vec)vsqrtq_f32((float32x4_t)x); }

inline Vec load_halves(const uint16_t* from) {
  return (Vec)vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
}
inline void store_halves(uint16_t* to, Vec x) {
  vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32((float32x4_t)x)));
}

inline Ints multiply_pairs(Ints a, Ints b) {
  const int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
  return (Ints)vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
}

}  // namespace
}  // namespace fusematch
