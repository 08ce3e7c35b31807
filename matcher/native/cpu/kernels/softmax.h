// The softmax: of whole rows, short of its division, and block by block. All take exponentiate_row.
#pragma once

#include "cpu/kernels/rows.h"

namespace fusematch {
namespace {

constexpr float kLowest = -3.40282347e38f;

// Writes exp(x - peak), and returns its sum.
FUSEMATCH_INLINE float exponentiate_row(const float* from, float* to, Index count, float peak) {
  Vec sum = {};
  Index i = 0;
  while (i + kLanes <= count) {
    Vec part = {};
    Index end = least(count, i + kLongRow) - kLanes;
    _Pragma("GCC unroll 2") for (; i <= end; i += kLanes) {
      Vec e = nonpositive_exp(load(from + i) - peak);
      store(to + i, e);
      part += e;
    }
    sum += part;
  }
  if (i < count) {
    Vec e = first_lanes(nonpositive_exp(load_first(from + i, count - i) - peak), count - i, 0);
    store_first(to + i, e, count - i);
    sum += e;
  }
  return total(sum);
}

void exponentials(RowOp softmax, float floor, const Tile& in, const Target& out, float* peaks,
                  float* factors) {
  for (Index row = 0; row < out.rows; ++row) peaks[row] = row_peak(in.data + row * in.stride, out.cols);
  for (Index row = 0; row < out.rows; ++row) {
    const float* from = in.data + row * in.stride;
    float* to = out.data + row * out.stride;
    bool zero = softmax == RowOp::softmax_above && peaks[row] <= floor &&
                largest_magnitude(from, out.cols) >= 0;  // no NaN
    float sum = exponentiate_row(from, to, out.cols, peaks[row]);
    if (zero || (softmax == RowOp::softmax_or_zero && sum != sum)) {
      memset(to, 0, static_cast<size_t>(out.cols) * sizeof(float));
      sum = 1;
    }
    factors[row] = 1 / sum;
  }
}

void probabilities(RowOp softmax, const Tile& rows, const Target& results, float floor) {
  in_row_groups(rows, results, [=](Tile in, Target out) {
    float peaks[kRowsAtOnce], factors[kRowsAtOnce];
    exponentials(softmax, floor, in, out, peaks, factors);
    Tile operands[] = {{out.data, out.stride, false}, {factors, 1, true}};
    map<2, ops::mul>(operands, out);
  });
}

// The row's memory reaches to a whole vector.
void online_softmax(const Scores& scores, OnlineSoftmax& running, float* sums, Index head_size) {
  float* const row = scores.data;
  const Index count = scores.count, first = scores.first_visible, end = scores.end_visible;
  const float scale = scores.cap ? scores.scale / scores.cap : scores.scale;
  const Vec hidden = splat(-kInfinity);
  Vec peaks = splat(running.peak);
  for (Index i = 0; i < count; i += kLanes) {
    Vec x = load(row + i) * scale;
    if (scores.cap) x = hyperbolic_tangent(x) * scores.cap;
    if (scores.bias) x += load_within(scores.bias, i, count);
    if (i < first) x = first_lanes(splat(1), first - i, 0) != 0.f ? hidden : x;
    if (i + kLanes > end) x = first_lanes(x, end - i, -kInfinity);
    store(row + i, x);
    peaks = larger(x, peaks);
  }
  // While all is hidden, the weights are 0 and not NaN.
  const float peak = highest(peaks), origin = peak > kLowest ? peak : kLowest;
  const float sum = exponentiate_row(row, row, (count + kLanes - 1) / kLanes * kLanes, origin);
  const Vec shrink = nonpositive_exp(splat(running.peak - origin));
  if (peak != running.peak) map_row(sums, sums, head_size, [=](Vec x) { return x * shrink; });
  running = {peak, running.total * shrink[0] + sum};
}

namespace ops {

void softmax(const Tile& in, const Target& out, float) { probabilities(RowOp::softmax, in, out, 0); }

// Zeros where a softmax gives NaN.
void softmax_or_zero(const Tile& in, const Target& out, float) {
  probabilities(RowOp::softmax_or_zero, in, out, 0);
}

// Zeros for a row in which nothing exceeds `floor`.
void softmax_above(const Tile& in, const Target& out, float floor) {
  probabilities(RowOp::softmax_above, in, out, floor);
}

void log_softmax(const Tile& in, const Target& out, float) {
  for (Index row = 0; row < out.rows; ++row) {
    const float* from = in.data + row * in.stride;
    float peak = row_peak(from, out.cols);
    float shift = logf(sum_row(from, out.cols, [peak](Vec x) { return nonpositive_exp(x - peak); }));
    map_row(from, out.data + row * out.stride, out.cols, [=](Vec x) { return x - peak - shift; });
  }
}

}  // namespace ops
}  // namespace
}  // namespace fusematch
