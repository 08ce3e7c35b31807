// Between floats and the bytes of a quantized tensor.
#pragma once

#include "cpu/kernels/quantize.h"

namespace fusematch {
namespace {

void from_codes(const Codes& codes, const Target& target) {
  const Codes from = codes;  // no store can change a copy
  const Target to = target;
  const int sign = from.is_signed ? 128 : 0;
  const float zero = from.zero + float(sign);
  for (Index row = 0; row < to.rows; ++row) {
    const uint8_t* const in = from.data + row * from.stride;
    float* const out = to.data + row * to.stride;
    Index col = 0;
    for (; col + kLanes <= to.cols; col += kLanes)
      store(out + col, (floats_of(load_bytes(in + col) ^ sign) - zero) * from.scale);
    for (; col < to.cols; ++col) out[col] = (float(in[col] ^ sign) - zero) * from.scale;
  }
}

// What is out of range saturates, and NaN gives the lowest code.
void to_codes(const Tile& tile, Index rows, Index cols, const Codes& codes) {
  const Tile from = tile;
  const Codes to = codes;
  const int sign = to.is_signed ? 128 : 0;
  const Vec zero = smaller(larger(splat(to.zero + float(sign)), Vec{}), splat(255)), high = 255.f - zero;
  const int shift = int(zero[0]);
  auto steps_of = [=](Vec x) { return smaller(high, x / to.scale); };
  for (Index row = 0; row < rows; ++row) {
    const float* const in = from.data + row * from.stride;
    char* const out = reinterpret_cast<char*>(to.data + row * to.stride);
    Index col = from.uniform ? 0 : encode_quickly(in, cols, shift, out, steps_of);
    if (sign) flip_bytes(out, col, 128);
    for (; col < cols; col += kPanel) {
      Ints numbers[kPanelVectors];
      FUSEMATCH_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
        const Vec x = from.uniform ? splat(*in) : load_within(in, col + v * kLanes, cols);
        numbers[v] = (nearest_integers(larger(steps_of(x), -zero)) + shift) ^ sign;
      }
      char bytes[kPanel];
      store_codes<4, 1, false>(col + kPanel <= cols ? out + col : bytes, numbers);
      if (col + kPanel > cols) memcpy(out + col, bytes, size_t(cols - col));
    }
  }
}

}  // namespace
}  // namespace fusematch
