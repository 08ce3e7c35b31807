// The AMX kernels on tiles in software, so that a CPU with AVX2 can test them. They are slow.
#include "cpu/isa/avx2.h"

#include "cpu/isa/modelled_tiles.h"

namespace fusematch {
namespace {

// As AVX512-BF16 does it.
inline Vec bfloat16_pairs(Vec first, Vec second) {
  auto halves = [](Vec x) { return (__m256i)(bits_of(nearest_bfloat16(flushed(x))) >> 16); };
  return (Vec)_mm256_permute4x64_epi64(_mm256_packus_epi32(halves(first), halves(second)), 0xd8);
}

}  // namespace
}  // namespace fusematch

#include "cpu/kernels/tiles/table.h"

const fusematch::Extension fusematch::kAmxModel = kTileExtension;
