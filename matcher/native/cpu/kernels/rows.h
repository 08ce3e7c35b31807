// Ops on whole rows: reductions and norms.
//
// Each pass covers several rows before the next begins, so that the CPU overlaps their lane folds.
#pragma once

#include "cpu/kernels/elementwise.h"

namespace fusematch {
namespace {

constexpr Index kRowsAtOnce = 16;

// Combines term(x) over a row, lane by lane.
template <class Term, class Combine>
FUSEMATCH_INLINE Vec combine_run(const float* row, Index count, float neutral, Term term, Combine combine) {
  Vec a = splat(neutral), b = a, c = a, d = a;
  Index i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    a = combine(term(load(row + i)), a);
    b = combine(term(load(row + i + kLanes)), b);
    c = combine(term(load(row + i + 2 * kLanes)), c);
    d = combine(term(load(row + i + 3 * kLanes)), d);
  }
  for (; i + kLanes <= count; i += kLanes) a = combine(term(load(row + i)), a);
  if (i < count) b = combine(first_lanes(term(load_first(row + i, count - i)), count - i, neutral), b);
  return combine(combine(a, b), combine(c, d));
}

// Longer rows go by halves, which keeps the rounding error of sums small.
constexpr Index kLongRow = 4096;

template <class Term, class Combine>
Vec combine_halves(const float* row, Index count, float neutral, Term term, Combine combine) {
  if (count <= kLongRow) return combine_run(row, count, neutral, term, combine);
  Index half = count / 2;
  return combine(combine_halves(row, half, neutral, term, combine),
                 combine_halves(row + half, count - half, neutral, term, combine));
}

template <class Term, class Combine>
FUSEMATCH_INLINE float combine_row(const float* row, Index count, float neutral, Term term, Combine combine) {
  return fold(count <= kLongRow ? combine_run(row, count, neutral, term, combine)
                                : combine_halves(row, count, neutral, term, combine),
              combine);
}

template <auto kFunction>
struct Call {
  template <class... Operands>
  FUSEMATCH_INLINE Vec operator()(Operands... x) const {
    return kFunction(x...);
  }
};

template <class Term>
FUSEMATCH_INLINE float sum_row(const float* row, Index count, Term term) {
  return combine_row(row, count, 0.f, term, Call<ops::add>());
}

// Passes over NaN, which the sum of the exponentials brings back.
FUSEMATCH_INLINE float row_peak(const float* row, Index count) {
  return combine_row(row, count, -kInfinity, Call<ops::identity>(), Call<larger>());
}

template <class Function>
FUSEMATCH_INLINE void map_row(const float* from, float* to, Index count, Function function) {
  Index i = 0;
  for (; i + kLanes <= count; i += kLanes) store(to + i, function(load(from + i)));
  if (i < count) store_first(to + i, function(load_first(from + i, count - i)), count - i);
}

template <auto kTerm, auto kCombine>
void reduce(const Tile& in, const Target& out, float neutral) {
  for (Index row = 0; row < out.rows; ++row) {
    out.data[row] =
        combine_row(in.data + row * in.stride, out.cols, neutral, Call<kTerm>(), Call<kCombine>());
  }
}

template <class Body>
FUSEMATCH_INLINE void in_row_groups(const Tile& in, const Target& out, Body body) {
  for (Index row = 0; row < out.rows; row += kRowsAtOnce) {
    body(Tile{in.data + row * in.stride, in.stride, false},
         Target{out.data + row * out.stride, out.stride, least(kRowsAtOnce, out.rows - row), out.cols});
  }
}

// The variance is that of the centred row, so a large mean does not cancel it.
template <bool kCentred>
void normalize(const Tile& rows, const Target& results, float epsilon) {
  in_row_groups(rows, results, [epsilon](Tile in, Target out) {
    float means[kRowsAtOnce] = {}, factors[kRowsAtOnce];
    float count = static_cast<float>(out.cols);
    for (Index row = 0; kCentred && row < out.rows; ++row) {
      // Measured from the first element, so that a constant row has exactly that mean.
      const float* from = in.data + row * in.stride;
      means[row] = *from + sum_row(from, out.cols, [first = *from](Vec x) { return x - first; }) / count;
    }
    for (Index row = 0; row < out.rows; ++row) {
      auto square = [mean = means[row]](Vec x) { return (x - mean) * (x - mean); };
      factors[row] = 1 / sqrtf(sum_row(in.data + row * in.stride, out.cols, square) / count + epsilon);
    }
    for (Index row = 0; row < out.rows; ++row) {
      map_row(in.data + row * in.stride, out.data + row * out.stride, out.cols,
              [mean = means[row], factor = factors[row]](Vec x) { return (x - mean) * factor; });
    }
  });
}

inline float largest_magnitude(const float* row, Index count) {
  return combine_row(row, count, 0, Call<magnitude>(), Call<ops::max>());
}

inline Index trimmed_length(const float* row, Index count, float floor) {
  auto kept = [&](Index end) { return load(row + end - kLanes) < floor ? Vec{} : splat(1); };
  while (count >= 2 * kLanes && total(kept(count) + kept(count - kLanes)) == 0) count -= 2 * kLanes;
  while (count > 0 && row[count - 1] < floor) --count;
  return count;
}

namespace ops {

inline void reduce_sum(const Tile& in, const Target& out, float) { reduce<identity, add>(in, out, 0); }
inline void reduce_prod(const Tile& in, const Target& out, float) { reduce<identity, mul>(in, out, 1); }
inline void reduce_min(const Tile& in, const Target& out, float) {
  reduce<identity, min>(in, out, kInfinity);
}
inline void reduce_max(const Tile& in, const Target& out, float) {
  reduce<identity, max>(in, out, -kInfinity);
}

inline void reduce_mean(const Tile& in, const Target& out, float) {
  reduce_sum(in, out, 0);
  for (Index row = 0; row < out.rows; ++row) out.data[row] /= static_cast<float>(out.cols);
}

inline void layer_norm(const Tile& in, const Target& out, float epsilon) {
  normalize<true>(in, out, epsilon);
}
inline void rms_norm(const Tile& in, const Target& out, float epsilon) { normalize<false>(in, out, epsilon); }

}  // namespace ops
}  // namespace
}  // namespace fusematch
