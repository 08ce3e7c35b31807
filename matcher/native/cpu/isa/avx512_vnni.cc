// AVX512-VNNI has a dot product of bytes. All else is plain AVX-512.
#include "cpu/isa/avx512.h"

#include "cpu/kernels/integer.h"

namespace fusematch {
namespace {

inline Ints dot(Ints sum, Ints a, Ints b) {
  return (Ints)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
}

}  // namespace

const IntegerTable kAvx512Vnni = integer_table<MixedDot, dot>();

}  // namespace fusematch
