// AVX-VNNI has dot products of bytes and of int16. All else is plain AVX2.
#include "cpu/isa/avx2.h"

#include "cpu/kernels/dot_products.h"

namespace fusematch {
namespace {

inline Ints dot(Ints sum, Ints a, Ints b) {
  return (Ints)_mm256_dpbusd_avx_epi32((__m256i)sum, (__m256i)a, (__m256i)b);
}

inline Ints pair_dot(Ints sum, Ints a, Ints b) {
  FUSEMATCH_IN_PLACE("%{vex%} vpdpwssd %3, %2, %0",
                     _mm256_dpwssd_avx_epi32((__m256i)sum, (__m256i)a, (__m256i)b));
}

}  // namespace

const Extension kAvxVnni = DotProducts<MixedDot, dot, pair_dot>::kExtension;

}  // namespace fusematch
