// The AMX instructions. They are spelled out because GCC 12's intrinsics do not say that a tile load reads
// memory, and say that a configuration has 8 bytes, so the compiler may drop the stores that fill either.
#pragma once

#include "cpu/kernels/matrix_unit.h"

namespace fusematch {
namespace {

inline void load_tile_config(const TileConfig& config) { asm volatile("ldtilecfg %0" ::"m"(config)); }
inline void store_tile_config(TileConfig& config) { asm volatile("sttilecfg %0" : "=m"(config)); }

template <int kTile>
inline void zero_tile() {
  asm volatile("tilezero %%tmm%c0" ::"i"(kTile));
}

template <int kTile>
inline void load_tile(const void* from, Index stride) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(stride), "i"(kTile) : "memory");
}

template <int kTile>
inline void store_tile(void* to, Index stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(to), "r"(stride), "i"(kTile) : "memory");
}

// sums += left @ right. This syntax names the operands in the reverse of Intel's order.
template <TileDot kDot, int kSums, int kLeft, int kRight>
inline void multiply_tiles() {
#define FUSEMATCH_TILE_DOT(dot, instruction) \
  if constexpr (kDot == TileDot::dot)        \
  asm volatile(instruction " %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kSums), "i"(kLeft), "i"(kRight))
  FUSEMATCH_TILE_DOT(kUnsignedBySigned, "tdpbusd");
  FUSEMATCH_TILE_DOT(kSignedByUnsigned, "tdpbsud");
  FUSEMATCH_TILE_DOT(kSignedBySigned, "tdpbssd");
  FUSEMATCH_TILE_DOT(kBfloat16, "tdpbf16ps");
#undef FUSEMATCH_TILE_DOT
}

}  // namespace
}  // namespace fusematch
