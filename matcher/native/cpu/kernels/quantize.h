// Rows of floats become the quantized rows that integer.h multiplies.
#pragma once

#include "cpu/kernels/dots.h"

namespace fusematch {
namespace {

// The header of a row, for weights with a scale for each channel.
struct RowHeader {
  // One is the row's scale, and the other 1. The first goes into the weight's scale, as in onnxruntime. The
  // second goes into the result, which suits a scale so extreme that the two scales' product is out of range.
  float scales[2];
  int32_t less_zero;  // minus the zero point, as the integers are stored
  int32_t less_sum;   // minus their sum, with the zero point taken off; only if the weights have zero points
};

// The header of a row is one of these for each block, or for each kMaxBlock elements of it.
struct BlockHeader {
  float scale;
  int32_t start;  // minus the sum of the integers; if the weights have no zero points, times their middle
};

// Where a quantized row's integers start, in words. Blocks have room for a header for each 32 elements.
template <class Dot>
FUSEMATCH_INLINE Index header_words(Index blocks, Index block) {
  return Dot::kBlocks ? whole_panels(2 * blocks * ((block + 31) / 32)) : kPanel;
}

// Where the excess over a window starts, after the bytes.
FUSEMATCH_INLINE Index excess_words(Index length) { return kPanel + whole_panels(length) / 4; }

template <class Dot>
Index quantized_words(Index blocks, Index block) {
  return header_words<Dot>(blocks, block) +
         whole_panels(blocks * block) / (Dot::kWide || Dot::kWindowed ? 2 : 4);
}

FUSEMATCH_INLINE Ints nearest_integers(Vec x) {
  return (Ints)(bits_of(x + kRounder) - bits_of(splat(kRounder)));
}
// The larger of two magnitudes. As integers, the bits of NaN are the largest.
FUSEMATCH_INLINE Vec wider(Vec a, Vec b) { return (Vec)((Ints)a > (Ints)b ? (Ints)a : (Ints)b); }
FUSEMATCH_INLINE int32_t sum_of(Ints x) {
  return ((Ints)fold_lanes((Vec)x, [](Vec a, Vec b) { return (Vec)((Bits)a + (Bits)b); }))[0];
}

// Stores integers(x) + shift for elements `first` to `end` of a row, and returns the sums of integers(x).
template <class Dot, class Integers>
FUSEMATCH_INLINE Ints encode(const float* row, Index first, Index end, Index count, int shift, char* to,
                             Integers integers) {
  Ints sum = {};
  for (Index i = first; i < end; i += kPanel) {
    Ints codes[kPanelVectors];
    FUSEMATCH_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
      codes[v] = integers(load_within(row, i + v * kLanes, count));
      sum = (Ints)((Bits)sum + (Bits)codes[v]);
      codes[v] += shift;
    }
    store_codes<Dot::kElements, Dot::kPasses, Dot::kWide>(to + i * (Dot::kWide ? 2 : 1), codes);
  }
  return sum;
}

// The same for unsigned bytes whose sum is not needed, as far as the instruction set has a shorter way.
template <class Scale>
FUSEMATCH_INLINE Index encode_quickly([[maybe_unused]] const float* row, [[maybe_unused]] Index count,
                                      [[maybe_unused]] int shift, [[maybe_unused]] char* to,
                                      [[maybe_unused]] Scale steps_of) {
  Index done = 0;
#ifdef FUSEMATCH_HAS_BYTE_PAIRS
  for (; done + 4 * kLanes <= count; done += 4 * kLanes) {
    Vec steps[4];
    FUSEMATCH_UNROLL for (int v = 0; v < 4; ++v) steps[v] = steps_of(load(row + done + v * kLanes));
    store_saturated(to + done, steps, shift);
  }
#endif
  return done;
}

// Up to a whole panel. `visit` gets a place and a vector of bytes, for its type.
template <class Visit>
FUSEMATCH_INLINE void for_each_vector(Index count, Visit visit) {
  typedef uint8_t Panel __attribute__((vector_size(kPanel)));
  typedef uint8_t Bytes __attribute__((vector_size(sizeof(Vec))));
  Index i = 0;
  for (; i + Index{sizeof(Bytes)} <= count; i += sizeof(Bytes)) visit(i, Bytes{});
  for (; i < count; i += kPanel) visit(i, Panel{});
}

FUSEMATCH_INLINE void flip_bytes(char* codes, Index count, uint8_t bits) {
  for_each_vector(count, [=](Index i, auto bytes) {
    memcpy(&bytes, codes + i, sizeof bytes);
    bytes ^= bits;
    memcpy(codes + i, &bytes, sizeof bytes);
  });
}

// Bytes become 0 to kWindow, counted from `first`. What lies outside goes to `excess`, as signed bytes.
constexpr int kWindow = 128;
inline void cut_to_window(char* codes, char* excess, Index count, int first) {
  for_each_vector(count, [=](Index i, auto given) {
    const auto low = given + uint8_t(first), high = low + uint8_t(kWindow);
    memcpy(&given, codes + i, sizeof given);
    const auto raised = given > low ? given : low, kept = raised < high ? raised : high;
    const auto within = kept - low, outside = given - kept;
    memcpy(codes + i, &within, sizeof within), memcpy(excess + i, &outside, sizeof outside);
  });
}

// Added to a tiny scale, so that its own rounding cannot push the largest element out of range.
constexpr float kLeastFloat = 0x1p-149f;

struct ScaleAndZero {
  float scale, zero;
};

FUSEMATCH_INLINE ScaleAndZero with_zero_point(float scale, float below) {
  return {scale, nearest_whole(smaller(larger(splat(below / scale), Vec{}), splat(255)))[0]};
}

// As DynamicQuantizeLinear chooses them.
FUSEMATCH_INLINE ScaleAndZero dynamic_scale(float below, float above) {
  return with_zero_point(above + below == 0 ? 1 : (above + below) / 255, below);
}

// The scale is NaN if the row is not finite, as the product in floats would be.
FUSEMATCH_INLINE ScaleAndZero row_scale(const float* row, Index count) {
  Vec low[2] = {}, high[2] = {}, not_finite = {};
  auto take = [&](Vec x, Vec y) __attribute__((always_inline)) {
    low[0] = smaller(x, low[0]), low[1] = smaller(y, low[1]);
    high[0] = larger(x, high[0]), high[1] = larger(y, high[1]);
    not_finite += fused(x, Vec{}, y * 0.f);
  };
  Index i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) take(load(row + i), load(row + i + kLanes));
  if (i < count) take(load_within(row, i, count), load_within(row, i + kLanes, count));
  const float below = highest(-smaller(low[0], low[1]));
  const float above = highest(larger(high[0], high[1])) + total(not_finite);
  const ScaleAndZero usual = dynamic_scale(below, above);
  return is_extreme(usual.scale) ? with_zero_point(above / 255 + below / 255 + kLeastFloat, below) : usual;
}

// After columns `col` onwards of a row were stored as steps plus `shift`. `sum` is of those steps.
template <class Dot>
FUSEMATCH_INLINE void finish_row(const QuantizationTask& task, float* row, float scale, int shift, Ints sum) {
  const int start =
      Dot::kWindowed && shift > kWindow / 2 ? int(least(shift - kWindow / 2, 255 - kWindow)) : 0;
  if constexpr (Dot::kWindowed) {
    cut_to_window(reinterpret_cast<char*>(row + kPanel) + task.col,
                  reinterpret_cast<char*>(row + excess_words(task.how.block)) + task.col, task.cols, start);
  }
  const bool extreme = is_extreme(scale);
  const RowHeader header = {
      {extreme ? 1 : scale, extreme ? scale : 1}, start - shift, task.how.weight_zeros ? -sum_of(sum) : 0};
  if (task.col == 0) memcpy(row, &header, sizeof header);
}

// For whole rows whose codes lie after their headers already, with the zero point up to a whole panel.
template <class Dot>
void adopt_codes(const QuantizationTask& task) {
  const int sign = task.how.rounding == Rounding::kInt8 ? 128 : 0;
  const int zero = int(smaller(larger(splat(task.parameters[1] + float(sign)), Vec{}), splat(255))[0]);
  const Index length = whole_panels(task.cols);
  for (Index r = 0; r < task.rows; ++r) {
    float* const row = task.to + r * task.how.stride;
    char* const codes = reinterpret_cast<char*>(row + kPanel);
    Ints sum = {};
    // Backwards, since int16 take the place of later bytes.
    for (Index i = Dot::kWide || task.how.weight_zeros ? length : 0; (i -= kPanel) >= 0;) {
      Ints steps[kPanelVectors];
      FUSEMATCH_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
        steps[v] = (load_bytes(reinterpret_cast<const uint8_t*>(codes) + i + v * kLanes) ^ sign) - zero;
        sum = (Ints)((Bits)sum + (Bits)steps[v]);
      }
      if constexpr (Dot::kWide) store_codes<Dot::kElements, Dot::kPasses, true>(codes + 2 * i, steps);
    }
    if (!Dot::kWide && sign != Dot::kActivationShift) flip_bytes(codes, length, 128);
    finish_row<Dot>(task, row, task.parameters[0], Dot::kWide ? 0 : zero - Dot::kActivationShift, sum);
  }
}

template <class Dot>
void quantize_rows(const QuantizationTask& task) {
  if (task.how.rounding >= Rounding::kUint8) return adopt_codes<Dot>(task);
  constexpr Index kRowsAtOnce = 8;  // so that the CPU overlaps their folds and divisions
  const Rounding rounding = task.how.rounding;
  const ScaleAndZero common = rounding == Rounding::kGiven
                                  ? ScaleAndZero{task.parameters[0], task.parameters[1]}
                                  : dynamic_scale(task.parameters[0], task.parameters[1]);
  const Index cols = task.cols;
  for (Index first = 0; first < task.rows; first += kRowsAtOnce) {
    const Index rows = least(kRowsAtOnce, task.rows - first);
    ScaleAndZero chosen[kRowsAtOnce];
    for (Index r = 0; r < rows; ++r)
      chosen[r] = rounding == Rounding::kRow
                      ? row_scale(task.from.data + (first + r) * task.from.stride, cols)
                      : common;
    for (Index r = 0; r < rows; ++r) {
      const float* from = task.from.data + (first + r) * task.from.stride;
      float* const row = task.to + (first + r) * task.how.stride;
      char* const to = reinterpret_cast<char*>(row + header_words<Dot>(task.how.blocks, task.how.block)) +
                       task.col * (Dot::kWide ? 2 : 1);
      const float scale = chosen[r].scale, inverse = 1 / scale;
      const Vec zero = smaller(larger(splat(chosen[r].zero), Vec{}), splat(255)), low = -zero,
                high = 255.f - zero;
      const int shift = Dot::kWide ? 0 : static_cast<int>(zero[0]) - Dot::kActivationShift;
      auto encoded = [&](auto steps_of) __attribute__((always_inline)) {
        const Index done =
            Dot::kWide || task.how.weight_zeros ? 0 : encode_quickly(from, cols, shift, to, steps_of);
        return encode<Dot>(from, done, cols, cols, shift, to,
                           [=](Vec x) { return nearest_integers(smaller(larger(steps_of(x), low), high)); });
      };
      // A file's own rounding divides, and ties depend on that.
      const Ints sum = rounding == Rounding::kRow && !is_extreme(scale)
                           ? encoded([=](Vec x) { return x * inverse; })
                           : encoded([=](Vec x) { return smaller(high, x / scale); });
      finish_row<Dot>(task, row, scale, shift, sum);
    }
  }
}

template <class Dot>
void quantize_blocks(const QuantizationTask& task) {
  const Index block = task.how.block, part = least(block, Dot::kMaxBlock), cols = task.cols;
  const int32_t factor = task.how.weight_zeros ? -1 : Dot::kWeightShift - (1 << (Dot::kBits - 1));
  const Index first_part = task.col / part;
  const float steps = task.how.rounding == Rounding::kFine ? 32767 : 127;
  for (Index r = 0; r < task.rows; ++r) {
    const float* from = task.from.data + r * task.from.stride;
    float* const row = task.to + r * task.how.stride;
    char* const to = reinterpret_cast<char*>(row + header_words<Dot>(task.how.blocks, task.how.block)) +
                     task.col * (Dot::kWide ? 2 : 1);
    float* header = row + 2 * first_part;
    for (Index first = 0; first < cols; first += block) {
      Vec peak = {};
      for (Index i = first; i < first + block; i += kLanes)
        peak = wider(peak, magnitude(load_within(from, i, cols)));
      const float largest = fold(peak, [](Vec a, Vec b) { return wider(a, b); });
      const bool tiny = largest < 1e-30f && largest > 0;  // its reciprocal may overflow
      const float scale = tiny ? largest / steps + kLeastFloat : largest / steps;
      const float inverse = largest > 0 && largest < kInfinity ? steps / largest : 0;
      for (Index i = first; i < first + block; i += part, header += 2) {
        const Ints sum = encode<Dot>(from, i, i + part, cols, 0, to,
                                     [=](Vec x) { return nearest_integers(tiny ? x / scale : x * inverse); });
        const BlockHeader own = {scale, int32_t(uint32_t(factor) * uint32_t(sum_of(sum)))};
        memcpy(header, &own, sizeof own);
      }
    }
  }
}

}  // namespace
}  // namespace fusematch
