// The remaining small kernels, and the table of them all. An instruction set includes this last.
#pragma once

#include "cpu/kernels/multiply.h"
#include "cpu/kernels/rows.h"

namespace fusematch {
namespace {

void transpose(const float* in, Index stride, const Target& out) {
  const Index rows = out.rows - out.rows % kSquare, cols = out.cols - out.cols % kSquare;
  for (Index col = 0; col < cols; col += kSquare) {
    for (Index row = 0; row < rows; row += kSquare) {
      transpose_square(in + col * stride + row, stride, out.data + row * out.stride + col, out.stride);
    }
  }
  for (Index col = rows == out.rows ? cols : 0; col < out.cols; ++col) {
    for (Index row = col < cols ? rows : 0; row < out.rows; ++row) {
      out.data[row * out.stride + col] = in[col * stride + row];
    }
  }
}

void dots(const float* vector, const Tile& rows, Index depth, Index count, float* out) {
  for (Index i = 0; i < count; ++i) {
    const float* row = rows.data + i * rows.stride;
    Vec even = {}, odd = {};
    Index k = 0;
    for (; k + 2 * kLanes <= depth; k += 2 * kLanes) {
      even = fused(load(vector + k), load(row + k), even);
      odd = fused(load(vector + k + kLanes), load(row + k + kLanes), odd);
    }
    if (k + kLanes <= depth) even = fused(load(vector + k), load(row + k), even), k += kLanes;
    if (k < depth) odd = fused(load_first(vector + k, depth - k), load_first(row + k, depth - k), odd);
    out[i] = total(even + odd);
  }
}

void round_row(const float* row, Index count, float* out) {
  map_row(row, out, count, Call<nearest_bfloat16>());
  if (count % 2) out[count] = 0;
}

constexpr Kernels make_kernels() {
#define FUSEMATCH_MAP(name, operands, ...) map<operands, ops::name>,
#define FUSEMATCH_ROW(name, reduces) ops::name,
  return {{
#include "cpu/kernels/elementwise.def"
          },
          {FUSEMATCH_ROW_OPS(FUSEMATCH_ROW)},
          exponentials,
          largest_magnitude,
          trimmed_length,
          transpose,
          dots,
          multiply_floats,
          multiply<WeightFormat>,
          {WidenedFormat::kPasses, round_row, multiply<WidenedFormat>}};
}

}  // namespace
}  // namespace fusematch
