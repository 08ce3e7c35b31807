// AVX512-BF16 multiplies pairs of bfloat16 in one instruction. All else is plain AVX-512.
#include "cpu/isa/avx512_bf16.h"

#include "cpu/kernels/multiply.h"
#include "cpu/kernels/pairs.h"

namespace fusematch {
namespace {

struct PairReader : Float32Reader {
  static FUSEMATCH_INLINE Vec accumulate(Vec sum, const float* a, Vec b) {
    int32_t pair;
    memcpy(&pair, a, sizeof pair);
    return _mm512_dpbf16_ps(sum, (__m512bh)b, (__m512bh)_mm512_set1_epi32(pair));
  }
};

constexpr ProductKernel dots_kernel() {
  ProductKernel kernel = bfloat16_kernel<PairReader>("bfloat16 dots", pair_row);
  kernel.speed = 1.5;
  return kernel;
}

constexpr ProductKernel kProducts[] = {dots_kernel()};

}  // namespace

const Extension kAvx512Bfloat16 = {listed(kProducts)};

}  // namespace fusematch
