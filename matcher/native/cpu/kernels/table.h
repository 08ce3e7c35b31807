// The remaining small kernels, and the table of them all. An instruction set includes this last.
#pragma once

#include "cpu/kernels/codes.h"
#include "cpu/kernels/decoding.h"
#include "cpu/kernels/digits.h"
#include "cpu/kernels/measured_runs.h"
#include "cpu/kernels/rounding.h"
#include "cpu/kernels/softmax.h"
#include "cpu/kernels/toom_cook.h"
#include "cpu/kernels/widening.h"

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

void dots(const float* vector, const Tile& rows, Index head_size, Index count, float* out) {
  for (Index i = 0; i < count; ++i) {
    const float* row = rows.data + i * rows.stride;
    Vec even = {}, odd = {};
    Index k = 0;
    for (; k + 2 * kLanes <= head_size; k += 2 * kLanes) {
      even = fused(load(vector + k), load(row + k), even);
      odd = fused(load(vector + k + kLanes), load(row + k + kLanes), odd);
    }
    if (k + kLanes <= head_size) even = fused(load(vector + k), load(row + k), even), k += kLanes;
    if (k < head_size)
      odd = fused(load_first(vector + k, head_size - k), load_first(row + k, head_size - k), odd);
    out[i] = total(even + odd);
  }
}

bool round_row(const float* row, Index count, Index, float* out) {
  map_row(row, out, count, Call<nearest_bfloat16>());
  if (count % 2) out[count] = 0;
  return true;
}

void range(const Tile& in, Index rows, Index cols, float* out) {
  Vec low[2] = {}, high[2] = {};
  for (Index row = 0; row < rows; ++row) {
    for (Index col = 0; col < cols; col += 2 * kLanes) {
      FUSEMATCH_UNROLL for (int i = 0; i < 2; ++i) {
        const Vec x = load_within(in.data + row * in.stride, col + i * kLanes, cols);
        low[i] = smaller(x, low[i]), high[i] = larger(x, high[i]);
      }
    }
  }
  out[0] = highest(magnitude(smaller(low[0], low[1])));
  out[1] = highest(magnitude(larger(high[0], high[1])));
}

void from_halves(const uint16_t* from, float* to, Index count) {
  for (; count >= kLanes; count -= kLanes, from += kLanes, to += kLanes) store(to, load_halves(from));
  if (!count) return;
  uint16_t rest[kLanes] = {};
  memcpy(rest, from, size_t(count) * sizeof *rest);
  store_first(to, load_halves(rest), count);
}

void to_halves(const float* from, uint16_t* to, Index count) {
  for (; count >= kLanes; count -= kLanes, from += kLanes, to += kLanes)
    store_halves(to, nearest_float16(load(from)));
  if (!count) return;
  uint16_t rest[kLanes];
  store_halves(rest, nearest_float16(load_first(from, count)));
  memcpy(to, rest, size_t(count) * sizeof *rest);
}

// A product takes the first that suits it.
constexpr ProductKernel kProducts[] = {
    float_kernel("floats", Format::kComputed, multiply<CachedReader>),
    float_kernel("floats", Format::kFloat32, multiply_floats),
    bfloat16_kernel<WidenedReader>("floats", round_row),
    digit_kernel<RunDot, Bound::kRun, StepDot>(),
    digit_kernel<StepDot, Bound::kStep>(),
    digit_kernel<WindowDot>(),
    few_rows_kernel<Halves>(Format::kFloat16),
    few_rows_kernel<SignedBytes>(Format::kInt8),
    few_rows_kernel<Fields<8>>(Format::kInt8Blocks),
    few_rows_kernel<Fields<4>>(Format::kInt4Blocks),
    widening_kernel<Halves>(Format::kFloat16),
    widening_kernel<SignedBytes>(Format::kInt8),
    widening_kernel<Fields<8>>(Format::kInt8Blocks),
    widening_kernel<Fields<4>>(Format::kInt4Blocks),
    channel_kernel<RunDot, Bound::kRun, StepDot>("bounded runs"),
#ifdef FUSEMATCH_HAS_BYTE_PAIRS
    measured_runs_kernel(),
#endif
    channel_kernel<StepDot, Bound::kStep>("bounded steps"),
    channel_kernel<WindowDot>("full range"),
    channel_kernel<PairDot<Format::kInt8>>("int16 pairs"),
    long_rows_kernel(),
    block_kernel<PairDot<Format::kInt8Blocks>>("int16 pairs"),
    block_kernel<PairDot<Format::kInt8Blocks>, Activation::kInt16Blocks>("int16 pairs"),
    block_kernel<NibbleDot>("nibbles"),
};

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
          kTileRows,
          multiply_floats,
          multiply<ExponentialReader>,
          multiply<Int16Reader<add_pairs>>,
          score_keys<>,
          online_softmax,
          rotate,
          copy_past_cache,
          finish_copies,
          range,
          from_halves,
          to_halves,
          from_codes,
          to_codes,
          {measure_rows, measure_columns, pair_up, softmax_in_pairs, scale_results},
          window_kernels(),
          {nullptr, widen<Floats>, widen<Bfloat16s>, widen<Halves>, widen<SignedBytes>, widen<Fields<8>>,
           widen<Fields<4>>},
          listed(kProducts)};
}

}  // namespace
}  // namespace fusematch
