// AVX-512: a tile of 6 x 64 takes 24 of the 32 registers.
#pragma once

#include "cpu/isa/avx.h"

namespace fusematch {
namespace {

constexpr int kLanes = 16;
typedef float Vec __attribute__((vector_size(64)));
typedef int32_t Ints __attribute__((vector_size(64)));

constexpr int kRegisters = 32, kTileRows = 6;
constexpr int tile_panels(int) { return 4; }

inline Vec fused(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
inline Vec root(Vec x) { return _mm512_sqrt_ps(x); }
inline Vec larger(Vec a, Vec b) { return _mm512_max_ps(a, b); }
inline Vec smaller(Vec a, Vec b) { return _mm512_min_ps(a, b); }

// x - floor(x), and factor * 2^floor(x). The last is 0 where it would be denormal.
#define FUSEMATCH_HAS_SCALING
inline Vec fraction_of(Vec x) { return _mm512_reduce_ps(x, 9); }
inline Vec times_power(Vec factor, Vec x) { return _mm512_scalef_ps(factor, x); }
inline Vec scaled_by(Vec factor, Vec x) {
  return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x, _mm512_set1_ps(-126), _CMP_NLT_UQ), factor, x);
}

template <int kDistance>
inline Vec swap_lanes(Vec x) {
  if constexpr (kDistance >= 4) return _mm512_shuffle_f32x4(x, x, (kDistance == 8 ? 0x4e : 0xb1));
  return _mm512_shuffle_ps(x, x, (kDistance == 2 ? 0x4e : 0xb1));
}

inline __mmask16 first_mask(Index count) { return static_cast<__mmask16>((1u << count) - 1); }
inline Vec load_first(const float* from, Index count) {
  return _mm512_maskz_loadu_ps(first_mask(count), from);
}
inline void store_first(float* to, Vec x, Index count) { _mm512_mask_storeu_ps(to, first_mask(count), x); }

inline void stream(float* to, Vec x) { _mm512_stream_ps(to, x); }

inline Vec load_halves(const uint16_t* from) {
  return _mm512_cvtph_ps(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
}
inline void store_halves(uint16_t* to, Vec x) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm512_cvtps_ph(x, 0));
}
inline Ints load_bytes(const uint8_t* from) {
  return (Ints)_mm512_cvtepu8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
}

inline Ints multiply_pairs(Ints a, Ints b) { return (Ints)_mm512_madd_epi16((__m512i)a, (__m512i)b); }
inline Ints multiply_byte_pairs(Ints a, Ints b) { return (Ints)_mm512_maddubs_epi16((__m512i)a, (__m512i)b); }

inline unsigned nonzero_lanes(Ints x) { return _mm512_test_epi32_mask((__m512i)x, (__m512i)x); }

// Four vectors are rounded, shifted and saturated to bytes. They must be below 2^31; NaN gives 0.
inline void store_saturated(char* to, const Vec* x, int shift) {
  auto shorts = [&](int i) {
    return _mm512_adds_epi16(_mm512_packs_epi32(_mm512_cvtps_epi32(x[i]), _mm512_cvtps_epi32(x[i + 1])),
                             _mm512_set1_epi16(short(shift)));
  };
  const Ints order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  _mm512_storeu_si512(to,
                      _mm512_permutexvar_epi32((__m512i)order, _mm512_packus_epi16(shorts(0), shorts(2))));
}

template <int kElements, int kPasses, bool kWide>
inline void store_codes(char* to, const Ints* codes) {
  store_shorts<kElements, kPasses, kWide>(to, _mm512_cvtepi32_epi16((__m512i)codes[0]));
}

}  // namespace
}  // namespace fusematch
