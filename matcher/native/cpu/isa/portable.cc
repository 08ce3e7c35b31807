// Any CPU: the compiler maps four lanes to what its baseline has.
#include <math.h>

#include "cpu/isa/four_lanes.h"

namespace fusematch {
namespace {

constexpr int kRegisters = 16, kTileRows = 2;
constexpr int tile_panels(int) { return 1; }

inline Vec fused(Vec a, Vec b, Vec c) { return a * b + c; }
inline Vec root(Vec x) { return Vec{sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])}; }

typedef uint32_t Words __attribute__((vector_size(16)));

// With its bits moved up, a float16 reads as a float32 that is 2^112 times too small.
inline Vec load_halves(const uint16_t* from) {
  const Words bits = {from[0], from[1], from[2], from[3]}, size = (bits & 0x7fffu) << 13;
  const Words finite = (Words)((Vec)size * 0x1p112f);
  return (Vec)((size >= 0x0f800000u ? size | 0x7f800000u : finite) | (bits & 0x8000u) << 16);
}

// For numbers that float16 holds exactly.
inline void store_halves(uint16_t* to, Vec x) {
  const Words size = (Words)x & 0x7fffffffu,
              special = size > 0x7f800000u ? Words{} + 0x7e00u : Words{} + 0x7c00u;
  const Words bits =
      (size >= 0x7f800000u ? special : (Words)((Vec)size * 0x1p-112f) >> 13) | (Words)x >> 31 << 15;
  for (int lane = 0; lane < kLanes; ++lane) to[lane] = static_cast<uint16_t>(bits[lane]);
}

inline Ints multiply_pairs(Ints a, Ints b) {
  auto low = [](Ints x) { return (Ints)((Words)x << 16) >> 16; };
  return low(a) * low(b) + (a >> 16) * (b >> 16);
}

}  // namespace
}  // namespace fusematch

#include "cpu/kernels/table.h"

const fusematch::Kernels fusematch::kPortable = make_kernels();
