// AVX512-BF16 multiplies pairs of bfloat16 in one instruction. All else is plain AVX-512.
#include "cpu/isa/avx512.h"

#include "cpu/kernels/multiply.h"

namespace fusematch {
namespace {

struct PairReader : Float32Reader {
  static FUSEMATCH_INLINE Vec accumulate(Vec sum, const float* a, Vec b) {
    int32_t pair;
    memcpy(&pair, a, sizeof pair);
    return _mm512_dpbf16_ps(sum, (__m512bh)b, (__m512bh)_mm512_set1_epi32(pair));
  }
};

bool pair_row(const float* row, Index count, Index, float* out) {
  for (Index i = 0; i < count; i += 2 * kLanes) {
    Vec pairs = (Vec)_mm512_cvtne2ps_pbh(load_within(row, i + kLanes, count), load_within(row, i, count));
    if (i + 2 * kLanes <= count) {
      store(out + i / 2, pairs);
    } else {
      store_first(out + i / 2, pairs, (count - i + 1) / 2);
    }
  }
  return true;
}

constexpr ProductKernel kProducts[] = {bfloat16_kernel<PairReader>("bfloat16 dots", pair_row)};

}  // namespace

const Extension kAvx512Bfloat16 = {listed(kProducts)};

}  // namespace fusematch
