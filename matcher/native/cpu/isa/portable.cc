// Any CPU: the compiler maps four lanes to what its baseline has.
#include <math.h>

#include "cpu/isa/four_lanes.h"

namespace fusematch {
namespace {

constexpr int kTileRows = 2;
constexpr int tile_panels(int) { return 1; }

inline Vec fused(Vec a, Vec b, Vec c) { return a * b + c; }
inline Vec root(Vec x) { return Vec{sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])}; }

}  // namespace
}  // namespace fusematch

#include "cpu/kernels/table.h"

const fusematch::Kernels fusematch::kPortable = make_kernels();
