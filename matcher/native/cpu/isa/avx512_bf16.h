// What AVX512-BF16 and AMX have in common.
#pragma once

#include "cpu/isa/avx512.h"

namespace fusematch {
namespace {

// The elements of both vectors in order, rounded to the nearest. Denormals become 0.
inline Vec bfloat16_pairs(Vec first, Vec second) { return (Vec)_mm512_cvtne2ps_pbh(second, first); }

}  // namespace
}  // namespace fusematch
