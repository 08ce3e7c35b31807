// Floats become pairs of bfloat16. The instruction set gives bfloat16_pairs.
#pragma once

#include "cpu/kernels/vector.h"

namespace fusematch {
namespace {

// Zeros fill the last line.
inline bool pair_row(const float* row, Index count, Index, float* out) {
  Index i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes)
    store(out + i / 2, bfloat16_pairs(load(row + i), load(row + i + kLanes)));
  for (; i < count || i % (2 * kPanel); i += 2 * kLanes)
    store(out + i / 2, bfloat16_pairs(load_within(row, i, count), load_within(row, i + kLanes, count)));
  return true;
}

inline void pair_along_rows(const Tile& in, Index rows, Index cols, float* out, Index stride) {
  for (Index row = 0; row < rows; ++row) pair_row(in.data + row * in.stride, cols, 0, out + row * stride);
}

inline void pair_across_rows(const Tile& in, Index rows, Index cols, float* panels, Index steps) {
  for (Index step = 0; step < steps; ++step) {
    for (Index col = 0; col < whole_panels(cols); col += kLanes) {
      auto rounded = [&](Index row) {
        return row < rows ? bits_of(nearest_bfloat16(load_within(in.data + row * in.stride, col, cols)))
                          : Bits{};
      };
      store(panels + (col / kPanel * steps + step) * kPanel + col % kPanel,
            from_bits(rounded(2 * step) >> 16 | rounded(2 * step + 1)));
    }
  }
}

}  // namespace
}  // namespace fusematch
