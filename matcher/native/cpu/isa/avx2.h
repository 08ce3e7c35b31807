// AVX2 with FMA: a tile of 6 x 16 takes 12 of the 16 registers.
#pragma once

#include "cpu/isa/avx.h"

namespace fusematch {
namespace {

constexpr int kLanes = 8;
typedef float Vec __attribute__((vector_size(32)));
typedef int32_t Ints __attribute__((vector_size(32)));

constexpr int kRegisters = 16, kTileRows = 6;
constexpr int tile_panels(int rows) { return rows == 1 ? 4 : rows == 2 ? 2 : 1; }

inline Vec fused(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
inline Vec root(Vec x) { return _mm256_sqrt_ps(x); }
// Both give b if either is NaN, on every instruction set.
inline Vec larger(Vec a, Vec b) { return _mm256_max_ps(a, b); }
inline Vec smaller(Vec a, Vec b) { return _mm256_min_ps(a, b); }

template <int kDistance>
inline Vec swap_lanes(Vec x) {
  if constexpr (kDistance == 4) return _mm256_permute2f128_ps(x, x, 1);
  return _mm256_permute_ps(x, kDistance == 2 ? 0x4e : 0xb1);
}

// For 0 < count < kLanes. The other lanes are zero, and their memory is not touched.
inline Vec load_first(const float* from, Index count) {
  __m256i lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
  return _mm256_maskload_ps(from, _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)), lanes));
}

// In pieces, because a masked store is microcoded on AMD.
inline void store_first(float* to, Vec x, Index count) {
  __m128 part = _mm256_castps256_ps128(x);
  if (count & 4) _mm_storeu_ps(to, part), to += 4, part = _mm256_extractf128_ps(x, 1);
  if (count & 2) to[0] = part[0], to[1] = part[1], to += 2, part = _mm_movehl_ps(part, part);
  if (count & 1) to[0] = part[0];
}

inline void stream(float* to, Vec x) { _mm256_stream_ps(to, x); }

inline Vec load_halves(const uint16_t* from) {
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
}
inline void store_halves(uint16_t* to, Vec x) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_cvtps_ph(x, 0));
}
inline Ints load_bytes(const uint8_t* from) {
  return (Ints)_mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from)));
}

inline Ints multiply_pairs(Ints a, Ints b) { return (Ints)_mm256_madd_epi16((__m256i)a, (__m256i)b); }
inline Ints multiply_byte_pairs(Ints a, Ints b) { return (Ints)_mm256_maddubs_epi16((__m256i)a, (__m256i)b); }

inline unsigned nonzero_lanes(Ints x) { return unsigned(_mm256_movemask_ps((__m256)(x != 0))); }

// Four vectors are rounded, shifted and saturated to bytes. They must be below 2^31; NaN gives 0.
inline void store_saturated(char* to, const Vec* x, int shift) {
  auto shorts = [&](int i) {
    return _mm256_adds_epi16(_mm256_packs_epi32(_mm256_cvtps_epi32(x[i]), _mm256_cvtps_epi32(x[i + 1])),
                             _mm256_set1_epi16(short(shift)));
  };
  const Ints order = {0, 4, 1, 5, 2, 6, 3, 7};
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                      _mm256_permutevar8x32_epi32(_mm256_packus_epi16(shorts(0), shorts(2)), (__m256i)order));
}

template <int kElements, int kPasses, bool kWide>
inline void store_codes(char* to, const Ints* codes) {
  store_shorts<kElements, kPasses, kWide>(
      to, _mm256_permute4x64_epi64(_mm256_packs_epi32((__m256i)codes[0], (__m256i)codes[1]), 0xd8));
}

}  // namespace
}  // namespace fusematch
