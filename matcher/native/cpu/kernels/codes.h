// Between floats and the bytes of a quantized tensor.
#pragma once

#include "cpu/kernels/quantize.h"

namespace fusematch {
namespace {

void from_codes(const uint8_t* from, Index stride, bool is_signed, const Target& target) {
  const Target to = target;  // no store can change a copy
  const int sign = is_signed ? 128 : 0;
  for (Index row = 0; row < to.rows; ++row, from += stride) {
    float* const out = to.data + row * to.stride;
    Index col = 0;
    for (; col + kLanes <= to.cols; col += kLanes)
      store(out + col, floats_of((load_bytes(from + col) ^ sign) - sign));
    for (; col < to.cols; ++col) out[col] = float((from[col] ^ sign) - sign);
  }
}

// What is out of range saturates, and NaN gives the lowest code.
void to_codes(const Tile& tile, Index rows, Index cols, bool is_signed, uint8_t* to, Index stride) {
  const Tile from = tile;
  const int sign = is_signed ? 128 : 0;
  const Vec low = splat(float(-sign)), high = splat(float(255 - sign));
  for (Index row = 0; row < rows; ++row, to += stride) {
    const float* const in = from.data + row * from.stride;
    char* const out = reinterpret_cast<char*>(to);
    Index col = from.uniform ? 0 : encode_quickly(in, cols, sign, out, [=](Vec x) { return smaller(high, x); });
    if (is_signed) flip_bytes(out, col, 128);
    for (; col < cols; col += kPanel) {
      Ints codes[kPanelVectors];
      FUSEMATCH_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
        const Vec x = from.uniform ? splat(*in) : load_within(in, col + v * kLanes, cols);
        codes[v] = (nearest_integers(smaller(larger(x, low), high)) & 255);
      }
      char bytes[kPanel];
      store_codes<4, 1, false>(col + kPanel <= cols ? out + col : bytes, codes);
      if (col + kPanel > cols) memcpy(out + col, bytes, size_t(cols - col));
    }
  }
}

}  // namespace
}  // namespace fusematch
