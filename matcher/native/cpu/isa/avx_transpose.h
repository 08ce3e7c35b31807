// The 8 x 8 transpose of both AVX2 and AVX-512.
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

}  // namespace
}  // namespace fusematch
