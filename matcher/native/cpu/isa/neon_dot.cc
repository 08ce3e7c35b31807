// Armv8.2 has a dot product of bytes. All else is plain NEON.
#include "cpu/isa/neon.h"

#include "cpu/kernels/dot_products.h"

namespace fusematch {
namespace {

inline Ints dot(Ints sum, Ints a, Ints b) {
  return (Ints)vdotq_s32((int32x4_t)sum, (int8x16_t)a, (int8x16_t)b);
}

}  // namespace

const Extension kNeonDot = DotProducts<SignedDot, dot>::kExtension;

}  // namespace fusematch
