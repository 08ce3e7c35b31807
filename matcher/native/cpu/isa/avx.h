// What AVX2 and AVX-512 have in common.
#pragma once

#include <immintrin.h>

#include "cpu/kernels/kernels.h"

namespace fusematch {
namespace {

constexpr Index kSquare = 8;
inline void transpose_square(const float* in, Index in_stride, float* out, Index out_stride) {
  for (int half = 0; half < 2; ++half, in += 4, out += 4 * out_stride) {
    auto rows = [&](int i) {
      return _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(in + i * in_stride)),
                                  _mm_loadu_ps(in + (i + 4) * in_stride), 1);
    };
    __m256 a = rows(0), b = rows(1), c = rows(2), d = rows(3);
    __m256 ab_low = _mm256_unpacklo_ps(a, b), ab_high = _mm256_unpackhi_ps(a, b);
    __m256 cd_low = _mm256_unpacklo_ps(c, d), cd_high = _mm256_unpackhi_ps(c, d);
    _mm256_storeu_ps(out, _mm256_shuffle_ps(ab_low, cd_low, 0x44));
    _mm256_storeu_ps(out + out_stride, _mm256_shuffle_ps(ab_low, cd_low, 0xee));
    _mm256_storeu_ps(out + 2 * out_stride, _mm256_shuffle_ps(ab_high, cd_high, 0x44));
    _mm256_storeu_ps(out + 3 * out_stride, _mm256_shuffle_ps(ab_high, cd_high, 0xee));
  }
}

// Sixteen int16 go to memory in the order of dots.h, as they are or as bytes.
template <int kElements, int kPasses, bool kWide>
inline void store_shorts(char* to, __m256i shorts) {
  struct Order {
    char bytes[32];
  };
  static constexpr Order kOrder = [] {
    Order order = {};
    for (int i = 0; i < 32; ++i) {
      const int slot = kWide ? i % 16 / 2 : i % 8, each = kElements / kPasses, within = slot % kElements;
      order.bytes[i] =
          char(2 * (slot - within + within % each * kPasses + within / each) + (kWide ? i % 2 : 0));
    }
    return order;
  }();
  const __m256i ordered =
      _mm256_shuffle_epi8(shorts, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(&kOrder)));
  if constexpr (kWide) return _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), ordered);
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                   _mm256_castsi256_si128(_mm256_permute4x64_epi64(ordered, 0x08)));
}

#define FUSEMATCH_HAS_BYTE_PAIRS
#define FUSEMATCH_HAS_STREAMING
inline void finish_streaming() { _mm_sfence(); }

}  // namespace
}  // namespace fusematch
