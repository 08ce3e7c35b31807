// Matrix products on register tiles. The instruction set gives kTileRows and tile_panels(rows).
#pragma once

#include "kernels/vector.h"

namespace fusematch {
namespace {

constexpr int kPanelVectors = kPanel / kLanes;

// A format says how one step along K is read: in kPasses passes, each with one word of `a`.
struct Float32Format {
  static constexpr int kPasses = 1;
  static FUSEMATCH_INLINE Vec weights(const float* b, int) { return load(b); }
  static FUSEMATCH_INLINE Vec accumulate(Vec sum, const float* a, Vec b) { return fused(splat(*a), b, sum); }
};

// Each word of `b` is a pair of bfloat16; `a` holds rounded float32.
struct WidenedFormat : Float32Format {
  static constexpr int kPasses = 2;
  static FUSEMATCH_INLINE Vec weights(const float* b, int pass) {
    return from_bits(pass ? bits_of(load(b)) & 0xffff0000u : bits_of(load(b)) << 16);
  }
};

// One band of rows across the panels, with its share of the prefetching.
struct Band {
  Index row;
  uintptr_t ahead;
  Index pace;  // bytes of each panel to prefetch for every four steps
};

template <class Format, int kRows, int kPanels>
FUSEMATCH_INLINE void multiply_tile(const Multiplication& m, const Band& band, Index panel) {
  constexpr int kVectors = kPanels * kPanelVectors;
  const Index a_stride = m.a_stride, b_stride = m.b_stride, panel_stride = m.panel_stride;
  const float* a = m.a + band.row * a_stride;
  const float* b = m.b + panel * panel_stride;
  Vec sums[kRows][kVectors];
  FUSEMATCH_UNROLL for (int r = 0; r < kRows; ++r) {
    FUSEMATCH_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = Vec{};
  }

  auto step = [&]() __attribute__((always_inline)) {
    FUSEMATCH_UNROLL for (int pass = 0; pass < Format::kPasses; ++pass) {
      Vec weights[kVectors];
      FUSEMATCH_UNROLL for (int v = 0; v < kVectors; ++v) {
        weights[v] = Format::weights(b + v / kPanelVectors * panel_stride + v % kPanelVectors * kLanes, pass);
      }
      FUSEMATCH_UNROLL for (int r = 0; r < kRows; ++r) {
        FUSEMATCH_UNROLL for (int v = 0; v < kVectors; ++v) {
          sums[r][v] = Format::accumulate(sums[r][v], a + r * a_stride, weights[v]);
        }
      }
      ++a;
    }
    b += b_stride;
  };
  const uintptr_t panel_bytes = static_cast<uintptr_t>(panel_stride) * sizeof(float);
  uintptr_t ahead = band.ahead + static_cast<uintptr_t>(panel) * panel_bytes;
  auto prefetch = [&](Index advance) __attribute__((always_inline)) {
    FUSEMATCH_UNROLL for (int p = 0; p < kPanels; ++p) {
      __builtin_prefetch(reinterpret_cast<const void*>(ahead + p * panel_bytes), 0, 2);
    }
    ahead += static_cast<uintptr_t>(advance);
  };

  Index left = m.steps;
  if (const Index pace = band.pace) {
    if constexpr (Format::kPasses == 1 && kPanels == tile_panels(kRows) && kRows > 3) {
      for (; pace <= 64 && left >= 4; left -= 4) prefetch(pace), step(), step(), step(), step();
    }
    // With few rows, memory sets the speed, and each step asks for up to a line.
    for (const Index advance = (pace + 3) / 4; left > 0; --left) prefetch(advance), step();
  }
  for (; left > 0; --left) step();

  if (m.addend) {
    const float* addend = m.addend + band.row * m.addend_stride + panel * kPanel;
    FUSEMATCH_UNROLL for (int r = 0; r < kRows; ++r) {
      FUSEMATCH_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[r][v] += load(addend + r * m.addend_stride + v * kLanes);
      }
    }
  }
  float* c = m.c + band.row * m.c_stride + panel * kPanel;
  FUSEMATCH_UNROLL for (int r = 0; r < kRows; ++r) {
    FUSEMATCH_UNROLL for (int v = 0; v < kVectors; ++v) store(c + r * m.c_stride + v * kLanes, sums[r][v]);
  }
}

template <class Format, int kRows, int kPanels = tile_panels(kRows)>
__attribute__((noinline)) void multiply_band(const Multiplication& m, const Band& band, Index panel) {
  for (; panel + kPanels <= m.panels; panel += kPanels) multiply_tile<Format, kRows, kPanels>(m, band, panel);
  if constexpr (kPanels > 1) {
    if (panel < m.panels) multiply_band<Format, kRows, kPanels / 2>(m, band, panel);
  }
}

template <class Format, int kRows = kTileRows>
FUSEMATCH_INLINE void multiply_rows(const Multiplication& m, const Band& band, Index rows) {
  if (rows == kRows) {
    multiply_band<Format, kRows>(m, band, 0);
  } else if constexpr (kRows > 1) {
    multiply_rows<Format, kRows - 1>(m, band, rows);
  }
}

// Bands are as even as can be: 13 rows are 5 + 4 + 4, since a band of one row would idle the FMA units.
template <class Format>
void multiply(const Multiplication& m) {
  const Index bands = (m.rows + kTileRows - 1) / kTileRows;
  const Index share = (m.ahead_bytes + bands - 1) / bands;
  Band band = {0, m.ahead, least(256, (4 * share + m.steps - 1) / m.steps)};
  const Index height = m.rows / bands, taller = m.rows % bands;
  for (Index i = 0; i < bands; ++i) {
    const Index rows = height + (i < taller);
    multiply_rows<Format>(m, band, rows);
    band.row += rows;
    band.ahead += static_cast<uintptr_t>(share);
  }
}

}  // namespace
}  // namespace fusematch
