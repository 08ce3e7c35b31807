// Stands in for the compiler's header, so that the AVX-512 sources run on any CPU.
// SIMDe emulates most intrinsics; those that older releases lack follow Intel's pseudocode.
#pragma once

#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_NATIVE
#include <simde/x86/avx512/adds.h>
#include <simde/x86/avx512/dpbf16.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/dpwssd.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/loadu.h>
#include <simde/x86/avx512/madd.h>
#include <simde/x86/avx512/maddubs.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/min.h>
#include <simde/x86/avx512/packs.h>
#include <simde/x86/avx512/packus.h>
#include <simde/x86/avx512/permutexvar.h>
#include <simde/x86/avx512/set1.h>
#include <simde/x86/avx512/shuffle.h>
#include <simde/x86/avx512/sqrt.h>
#include <simde/x86/avx512/storeu.h>
#include <simde/x86/avx512/test.h>
#include <simde/x86/f16c.h>

#include <math.h>
#include <stdint.h>
#include <string.h>

#define __mmask16 uint16_t
#define __m512bh simde__m512bh

#ifndef _mm512_maskz_loadu_ps
static inline simde__m512 _mm512_maskz_loadu_ps(uint16_t mask, const float* from) {
  simde__m512 x = {};
  for (int i = 0; i < 16; ++i) x[i] = mask >> i & 1 ? from[i] : 0;
  return x;
}
#endif

#ifndef _mm512_mask_storeu_ps
static inline void _mm512_mask_storeu_ps(float* to, uint16_t mask, simde__m512 x) {
  for (int i = 0; i < 16; ++i) {
    if (mask >> i & 1) to[i] = x[i];
  }
}
#endif

// Each of these three only in the mode that the kernels use.
#undef _mm512_reduce_ps
static inline simde__m512 _mm512_reduce_ps(simde__m512 x, int) {
  for (int i = 0; i < 16; ++i) x[i] = isinf(x[i]) ? 0 : x[i] - floorf(x[i]);
  return x;
}

#undef _mm512_cmp_ps_mask
#define _mm512_cmp_ps_mask(a, b, mode) not_less(a, b)
static inline uint16_t not_less(simde__m512 a, simde__m512 b) {
  uint16_t mask = 0;
  for (int i = 0; i < 16; ++i) mask |= !(a[i] < b[i]) << i;
  return mask;
}

#undef _mm512_maskz_scalef_ps
static inline simde__m512 _mm512_maskz_scalef_ps(uint16_t mask, simde__m512 x, simde__m512 power) {
  for (int i = 0; i < 16; ++i) x[i] = mask >> i & 1 ? x[i] * exp2f(floorf(power[i])) : 0;
  return x;
}

#undef _mm512_scalef_ps
#define _mm512_scalef_ps(x, power) _mm512_maskz_scalef_ps(0xffff, x, power)

#undef _mm512_cvtps_epi32
static inline simde__m512i _mm512_cvtps_epi32(simde__m512 x) {
  int32_t lanes[16];
  for (int i = 0; i < 16; ++i) lanes[i] = fabsf(x[i]) < 0x1p31f ? int32_t(nearbyintf(x[i])) : INT32_MIN;
  return simde_mm512_loadu_si512(lanes);
}

#ifndef _mm512_shuffle_f32x4
#define _mm512_shuffle_f32x4 simde_mm512_shuffle_f32x4
#endif

#ifndef _mm512_shuffle_ps
static inline simde__m512 _mm512_shuffle_ps(simde__m512 a, simde__m512 b, int order) {
  simde__m512 x = {};
  for (int i = 0; i < 16; ++i) x[i] = (i % 4 < 2 ? a : b)[i / 4 * 4 + (order >> i % 4 * 2 & 3)];
  return x;
}
#endif

#ifndef _mm512_cvtne2ps_pbh
static inline simde__m512bh _mm512_cvtne2ps_pbh(simde__m512 high, simde__m512 low) {
  uint16_t halves[32];
  for (int i = 0; i < 32; ++i) {
    const float x = i < 16 ? low[i] : high[i - 16];
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    if (!(bits & 0x7f800000u)) bits &= 0x80000000u;
    halves[i] = uint16_t(x != x ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
  }
  simde__m512bh pairs;
  memcpy(&pairs, halves, sizeof pairs);
  return pairs;
}
#endif

#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm256_dpwssd_avx_epi32 simde_mm256_dpwssd_epi32

// These work on each half, or on each lane.
#undef _mm512_cvtph_ps
static inline simde__m512 _mm512_cvtph_ps(simde__m256i halves) {
  const simde__m256 parts[] = {simde_mm256_cvtph_ps(simde_mm256_extracti128_si256(halves, 0)),
                               simde_mm256_cvtph_ps(simde_mm256_extracti128_si256(halves, 1))};
  simde__m512 x;
  memcpy(&x, parts, sizeof x);
  return x;
}

#undef _mm512_cvtps_ph
static inline simde__m256i _mm512_cvtps_ph(simde__m512 x, int) {
  simde__m256 parts[2];
  memcpy(parts, &x, sizeof x);
  return simde_mm256_set_m128i(simde_mm256_cvtps_ph(parts[1], 0), simde_mm256_cvtps_ph(parts[0], 0));
}

template <class To, class ToLane, class FromLane, class From>
static inline To converted(From x) {
  FromLane from[16];
  ToLane to[16];
  memcpy(from, &x, sizeof from);
  for (int i = 0; i < 16; ++i) to[i] = ToLane(from[i]);
  To result;
  memcpy(&result, to, sizeof result);
  return result;
}

#undef _mm512_cvtepu8_epi32
#define _mm512_cvtepu8_epi32 converted<simde__m512i, int32_t, uint8_t>
#undef _mm512_cvtepi32_epi16
#define _mm512_cvtepi32_epi16 converted<simde__m256i, int16_t, int32_t>
#undef _mm512_stream_ps
static inline void _mm512_stream_ps(float* to, simde__m512 x) { memcpy(to, &x, sizeof x); }

// SIMDe's reads the masked lanes too.
#undef _mm256_maskload_ps
static inline simde__m256 _mm256_maskload_ps(const float* from, simde__m256i mask) {
  int32_t lanes[8];
  memcpy(lanes, &mask, sizeof lanes);
  simde__m256 x = {};
  for (int i = 0; i < 8; ++i) x[i] = lanes[i] < 0 ? from[i] : 0;
  return x;
}
