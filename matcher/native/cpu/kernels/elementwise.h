// The functions of elementwise.def, and the loop that applies one to a block.
#pragma once

#include "cpu/kernels/math.h"

namespace fusematch {
namespace {
namespace ops {

#define FUSEMATCH_OPERANDS_1 Vec x
#define FUSEMATCH_OPERANDS_2 Vec x, Vec y
#define FUSEMATCH_OPERANDS_3 Vec x, Vec y, Vec z
#define FUSEMATCH_MAP(name, operands, ...) \
  FUSEMATCH_INLINE Vec name(FUSEMATCH_OPERANDS_##operands) { return __VA_ARGS__; }
#include "cpu/kernels/elementwise.def"
#undef FUSEMATCH_MAP

}  // namespace ops

template <int kOperands, auto kFunction>
FUSEMATCH_INLINE Vec apply(const Vec* x) {
  if constexpr (kOperands == 1) return kFunction(x[0]);
  if constexpr (kOperands == 2) return kFunction(x[0], x[1]);
  if constexpr (kOperands == 3) return kFunction(x[0], x[1], x[2]);
}

template <int kOperands, auto kFunction>
void map(const Tile* operands, const Target& out) {
  Index rows = out.rows, cols = out.cols;
  Tile in[kOperands];
  Index steps[kOperands];
  bool one_row = out.stride == cols;
  FUSEMATCH_UNROLL for (int i = 0; i < kOperands; ++i) {
    in[i] = operands[i];
    steps[i] = in[i].uniform ? 0 : kLanes;
    one_row &= in[i].stride == (in[i].uniform ? 0 : cols);
  }
  if (one_row) cols *= rows, rows = 1;

  float* const first = out.data;
  for (Index row = 0, stride = out.stride; row < rows; ++row) {
    // A uniform operand is read again and again from one vector, so one loop serves every mix.
    Vec repeated[kOperands], x[kOperands];
    const float* from[kOperands];
    FUSEMATCH_UNROLL for (int i = 0; i < kOperands; ++i) {
      from[i] = in[i].data + row * in[i].stride;
      if (in[i].uniform)
        repeated[i] = splat(*from[i]), from[i] = reinterpret_cast<const float*>(&repeated[i]);
    }
    float* to = first + row * stride;
    for (const float* end = to + (cols & -kLanes); to != end; to += kLanes) {
      FUSEMATCH_UNROLL for (int i = 0; i < kOperands; ++i) x[i] = load(from[i]), from[i] += steps[i];
      store(to, apply<kOperands, kFunction>(x));
    }
    if (const Index rest = cols & (kLanes - 1)) {
      FUSEMATCH_UNROLL for (int i = 0; i < kOperands; ++i) x[i] = load_first(from[i], rest);
      store_first(to, apply<kOperands, kFunction>(x), rest);
    }
  }
}

}  // namespace
}  // namespace fusematch
