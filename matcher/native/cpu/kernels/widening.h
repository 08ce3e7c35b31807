// Narrow weights against float32 activations: each weight becomes the float that it stands for.
#pragma once

#include "cpu/kernels/panels.h"
#include "cpu/kernels/rows.h"

namespace fusematch {
namespace {

// A source reads element `e` of a step, times gain(e). Its integers are stored less kShift.
template <int kCount>
struct Unscaled {
  static constexpr int kElements = kCount;
  static constexpr bool kScaled = false;
  static constexpr float kMiddle = 0, kShift = 0;
  static constexpr float gain(int) { return 1; }
};

struct Floats : Unscaled<1> {
  static FUSEMATCH_INLINE Vec element(const char* line, int v, int) {
    return (Vec)load_words(line + v * sizeof(Vec));
  }
};

struct Bfloat16s : Unscaled<2> {
  static FUSEMATCH_INLINE Vec element(const char* line, int v, int e) {
    return WidenedReader::weights(reinterpret_cast<const float*>(line) + v * kLanes, e);
  }
};

struct Halves : Unscaled<2> {
  static FUSEMATCH_INLINE Vec element(const char* line, int v, int e) {
    return load_halves(reinterpret_cast<const uint16_t*>(line) + e * kPanel + v * kLanes);
  }
};

struct SignedBytes {
  static constexpr int kElements = 4;
  static constexpr bool kScaled = true;
  static constexpr float kMiddle = 128, kShift = 128;
  static constexpr float gain(int) { return 1; }
  static FUSEMATCH_INLINE Vec element(const char* line, int v, int e) {
    return floats_of((Ints)((Bits)load_words(line + v * sizeof(Vec)) << (24 - 8 * e)) >> 24);
  }
};

// A field is masked where it lies, which saves a shift.
template <int kBits>
struct Fields {
  static constexpr int kElements = 32 / kBits;
  static constexpr bool kScaled = true;
  static constexpr float kMiddle = 1 << (kBits - 1), kShift = 0;
  static constexpr float gain(int e) { return e + 1 < kElements ? float(1 << kBits * e) : 1; }
  static FUSEMATCH_INLINE Vec element(const char* line, int v, int e) {
    const Bits word = (Bits)load_words(line + v * sizeof(Vec));
    return floats_of(
        (Ints)(e + 1 < kElements ? word & ((1u << kBits) - 1) << kBits * e : word >> (32 - kBits)));
  }
};

template <class Source>
FUSEMATCH_INLINE Vec zeros_at(const Panels& b, Index place) {
  return (b.zeros ? floats_of(load_bytes(b.zeros + place)) : splat(Source::kMiddle)) - Source::kShift;
}

template <class Source>
Panels widen(const Panels& b, Index first_step, Index steps, float* out) {
  const Panels widened{reinterpret_cast<const char*>(out), b.count, steps * Source::kElements * kLine};
  for (Index panel = 0; panel < b.count; ++panel) {
    const char* line = b.data + panel * b.panel_bytes + first_step * kLine;
    for (Index step = first_step, block = step / b.block_steps; step < first_step + steps; ++block) {
      Vec scales[kPanelVectors] = {}, zeros[kPanelVectors] = {};
      FUSEMATCH_UNROLL for (int v = 0; v < (Source::kScaled ? kPanelVectors : 0); ++v) {
        scales[v] = scales_at(b, place_of(b, panel, block, v));
        zeros[v] = zeros_at<Source>(b, place_of(b, panel, block, v));
      }
      const Index end = least(first_step + steps, (block + 1) * b.block_steps);
      for (; step < end; ++step, line += kLine, out += Source::kElements * kPanel) {
        FUSEMATCH_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
          Vec weights[Source::kElements];
          FUSEMATCH_UNROLL for (int e = 0; e < Source::kElements; ++e) weights[e] =
              Source::element(line, v, e);
          FUSEMATCH_UNROLL for (int e = 0; e < Source::kElements; ++e) {
            const Vec centred = fused(weights[e], splat(1 / Source::gain(e)), -zeros[v]);
            store(out + e * kPanel + v * kLanes, Source::kScaled ? centred * scales[v] : weights[e]);
          }
        }
      }
    }
  }
  return widened;
}

// With more rows, it is quicker to widen the weights once.
constexpr int kMaxUnwidenedRows = 4;

// For a few rows. The scale and the zero point apply once, to a block's sum.
template <class Source>
struct WideningTile {
  static constexpr int kMaxRows = kMaxUnwidenedRows < kTileRows ? kMaxUnwidenedRows : kTileRows;

  template <int kRows, int kPanels>
  static FUSEMATCH_INLINE void run(const Multiplication& m, Index row, Index panel, Prefetcher& ahead) {
    constexpr int kVectors = kPanels * kPanelVectors;
    const Panels b = m.b;
    const Index panel_bytes = b.panel_bytes, a_stride = m.a.stride;
    const char* line = b.data + panel * panel_bytes;
    const float* a = m.a.data + row * a_stride;
    Totals<kRows, kVectors> totals(m, row, panel);
    for (Index block = 0; block < b.blocks; ++block) {
      const float* const start = a;
      Vec sums[kRows][kVectors] = {};
      for (Index left = b.block_steps; left > 0; --left, line += kLine, a += Source::kElements) {
        FUSEMATCH_UNROLL for (int p = 0; p < kPanels; ++p) ahead.next_weights();
        FUSEMATCH_UNROLL for (int e = 0; e < Source::kElements; ++e) {
          Vec x[kRows];
          FUSEMATCH_UNROLL for (int r = 0; r < kRows; ++r) x[r] =
              splat(a[r * a_stride + e]) * (1 / Source::gain(e));
          FUSEMATCH_UNROLL for (int v = 0; v < kVectors; ++v) {
            const Vec weights = Source::element(line + v / kPanelVectors * panel_bytes, v % kPanelVectors, e);
            FUSEMATCH_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] = fused(x[r], weights, sums[r][v]);
          }
        }
      }
      FUSEMATCH_UNROLL for (int p = 0; p < (Source::kScaled ? kPanels : 0); ++p) ahead.next_scales();
      const bool is_centred = !b.zeros && Source::kMiddle == Source::kShift;
      FUSEMATCH_UNROLL for (int r = 0; r < kRows; ++r) {
        const float along =
            is_centred
                ? 0
                : total(combine_run(start + r * a_stride, a - start, 0, Call<ops::neg>(), Call<ops::add>()));
        FUSEMATCH_UNROLL for (int v = 0; v < kVectors; ++v) {
          const Index place = place_of(b, panel, block, v);
          if constexpr (Source::kScaled) {
            totals.add(r, v, fused(splat(along), zeros_at<Source>(b, place), sums[r][v]),
                       scales_at(b, place));
          } else {
            totals.add(r, v, sums[r][v], splat(1));
          }
        }
      }
    }
    totals.write(m, row, panel);
  }
};

// The tile divides by gains and sums unscaled integers, for which an extreme row leaves no room.
inline bool pad_moderate_row(const float* row, Index count, Index padded, float* out) {
  memcpy(out, row, size_t(count) * sizeof(float));
  memset(out + count, 0, size_t(padded - count) * sizeof(float));
  const float largest = largest_magnitude(row, count);
  return largest == 0 || !is_extreme(largest);
}

template <class Source>
constexpr ProductKernel few_rows_kernel(Format weight) {
  ProductKernel kernel =
      tile_kernel<WideningTile<Source>>("few rows", weight, Activation::kFloat, float_words<>);
  kernel.suits = [](const ProductFacts& product) { return product.m <= kMaxUnwidenedRows; };
  kernel.prepare = pad_moderate_row;
  kernel.may_refuse = true;
  return kernel;
}

template <class Source>
constexpr ProductKernel widening_kernel(Format weight) {
  return float_kernel("widened", weight, multiply<CachedReader>, widen<Source>);
}

}  // namespace
}  // namespace fusematch
