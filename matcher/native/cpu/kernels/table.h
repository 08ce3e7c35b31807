// The remaining small kernels, and the table of them all. An instruction set includes this last.
#pragma once

#include "cpu/kernels/decoding.h"
#include "cpu/kernels/integer.h"
#include "cpu/kernels/rounding.h"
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

void reach(const Tile& in, Index rows, Index cols, float* out) {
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
          multiply<WeightReader>,
          score_keys<>,
          fold_scores,
          rotate,
          copy_past_cache,
          finish_copies,
          reach,
          from_halves,
          to_halves,
          {measure_rows, measure_columns, pair_up, weigh_in_pairs, scale_results},
          {WidenedReader::kPasses, round_row, multiply<WidenedReader>},
          {{},
           {},
           {},
           widening_kernels<Halves>(),
           widening_kernels<SignedBytes>(),
           widening_kernels<Fields<8>>(),
           widening_kernels<Fields<4>>()},
          {{integer_kernels<WindowDot>(), integer_kernels<StepDot>(), integer_kernels<RunDot>()},
           kLongChannels,
           integer_kernels<PairDot<Format::kInt8Blocks>>(),
           integer_kernels<NibbleDot>(),
           integer_kernels<PairDot<Format::kInt8Blocks>>(),
           multiply<Int16Reader<add_pairs>>}};
}

}  // namespace
}  // namespace fusematch
