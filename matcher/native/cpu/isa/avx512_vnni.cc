// AVX512-VNNI has dot products of bytes and of int16. All else is plain AVX-512.
#include "cpu/isa/avx512.h"

#include "cpu/kernels/dot_products.h"

namespace fusematch {
namespace {

inline Ints dot(Ints sum, Ints a, Ints b) {
  return (Ints)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
}

inline Ints pair_dot(Ints sum, Ints a, Ints b) {
  FUSEMATCH_IN_PLACE("vpdpwssd %3, %2, %0", _mm512_dpwssd_epi32((__m512i)sum, (__m512i)a, (__m512i)b));
}

}  // namespace

const Extension kAvx512Vnni = DotProducts<MixedDot, dot, pair_dot>::kExtension;

}  // namespace fusematch
