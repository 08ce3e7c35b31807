// 64-bit Arm: a tile of 5 x 16 takes 20 of the 32 registers, and leaves room for a step's operands.
#include <arm_neon.h>

#include "cpu/isa/four_lanes.h"

namespace fusematch {
namespace {

constexpr int kTileRows = 5;
constexpr int tile_panels(int rows) { return rows <= 2 ? 2 : 1; }

inline Vec fused(Vec a, Vec b, Vec c) {
  return (Vec)vfmaq_f32((float32x4_t)c, (float32x4_t)b, (float32x4_t)a);
}
inline Vec root(Vec x) { return (Vec)vsqrtq_f32((float32x4_t)x); }

}  // namespace
}  // namespace fusematch

#include "cpu/kernels/table.h"

const fusematch::Kernels fusematch::kNeon = make_kernels();
