// What the kernels for narrow weights share: reading a panel's scales, and walking the tiles of a product.
#pragma once

#include "cpu/kernels/multiply.h"

namespace fusematch {
namespace {

FUSEMATCH_INLINE Ints load_words(const char* from) {
  return (Ints)load(reinterpret_cast<const float*>(from));
}

// Where vector `v` of the panels from `panel` on has its scales and zero points.
FUSEMATCH_INLINE Index place_of(const Panels& b, Index panel, Index block, int v) {
  return ((panel + v / kPanelVectors) * b.blocks + block) * kPanel + v % kPanelVectors * kLanes;
}

FUSEMATCH_INLINE Vec scales_at(const Panels& b, Index place) {
  return b.half_scales ? load_halves(reinterpret_cast<const uint16_t*>(b.scales) + place)
                       : load(reinterpret_cast<const float*>(b.scales) + place);
}

template <int kVectors>
FUSEMATCH_INLINE void read_scales(const Panels& b, Index panel, Index block, Vec (&scales)[kVectors]) {
  Index place = place_of(b, panel, block, 0);
  auto read = [&](auto from) __attribute__((always_inline)) {
    FUSEMATCH_UNROLL for (int v = 0; v < kVectors; ++v) {
      scales[v] = from(place + v % kPanelVectors * kLanes);
      if ((v + 1) % kPanelVectors == 0) opaque(place += b.blocks * kPanel);
    }
  };
  if (b.half_scales)
    return read([&](Index at) { return load_halves(reinterpret_cast<const uint16_t*>(b.scales) + at); });
  read([&](Index at) { return load(reinterpret_cast<const float*>(b.scales) + at); });
}

// Where a tile's addend starts. A missing one is a row of zeros.
FUSEMATCH_INLINE const float* addend_at(const Multiplication& m, Index row, Index col) {
  alignas(kLine) static constexpr float kZeros[tile_panels(1) * kPanel] = {};
  return m.addend.data ? m.addend.data + row * m.addend.stride + col : kZeros;
}

// Asks for the next task's weights at the pace at which this task gets through its own.
struct Prefetcher {
  uintptr_t data, scales;
  Index pace, scale_pace;

  FUSEMATCH_INLINE void next_weights() {
    __builtin_prefetch(reinterpret_cast<const void*>(data), 0, 2);
    data += static_cast<uintptr_t>(pace);
  }
  FUSEMATCH_INLINE void next_scales() {
    __builtin_prefetch(reinterpret_cast<const void*>(scales), 0, 2);
    scales += static_cast<uintptr_t>(scale_pace);
  }
};

// The float sums of a tile over its blocks. Large tiles keep them in L1, and the registers for one block.
template <int kRows, int kVectors>
struct Totals {
  static constexpr bool kInMemory = kRows * kVectors > kRegisters / 4;
  Vec values[kRows * kVectors];
  Vec* at = values;

  FUSEMATCH_INLINE Totals(const Multiplication& m, Index row, Index panel) {
    if constexpr (kInMemory) opaque(at);
    const float* const addend = addend_at(m, row, panel * kPanel);
    FUSEMATCH_UNROLL for (int r = 0; r < kRows; ++r) {
      FUSEMATCH_UNROLL for (int v = 0; v < kVectors; ++v) {
        at[r * kVectors + v] = load(addend + r * m.addend.stride + v * kLanes);
      }
    }
  }
  FUSEMATCH_INLINE void add(int r, int v, Vec sum, Vec scale) {
    if (kInMemory && r + v == 0) opaque(at);
    at[r * kVectors + v] = fused(sum, scale, at[r * kVectors + v]);
  }
  FUSEMATCH_INLINE void write(const Multiplication& m, Index row, Index panel) const {
    float* c = m.c.data + row * m.c.stride + panel * kPanel;
    FUSEMATCH_UNROLL for (int r = 0; r < kRows; ++r, c += m.c.stride) {
      FUSEMATCH_UNROLL for (int v = 0; v < kVectors; ++v) store(c + v * kLanes, at[r * kVectors + v]);
    }
  }
};

// A tile type has kMaxRows, and run<kRows, kPanels>(product, row, panel, prefetcher).
template <class Tile, int kRows, int kPanels = tile_panels(kRows)>
__attribute__((noinline)) void run_band(const Multiplication& m, Index row, Index panel, Prefetcher& ahead) {
  for (; panel + kPanels <= m.b.count; panel += kPanels) {
    Prefetcher own = ahead;  // in registers
    Tile::template run<kRows, kPanels>(m, row, panel, own);
    ahead = own;
  }
  if constexpr (kPanels > 1) {
    if (panel < m.b.count) run_band<Tile, kRows, 1>(m, row, panel, ahead);
  }
}

template <class Tile, int kRows = Tile::kMaxRows>
FUSEMATCH_INLINE void run_rows(const Multiplication& m, Index row, Index rows, Prefetcher& ahead) {
  if (rows == kRows) {
    run_band<Tile, kRows>(m, row, 0, ahead);
  } else if constexpr (kRows > 1) {
    run_rows<Tile, kRows - 1>(m, row, rows, ahead);
  }
}

// How many lines a tile prefetches in each step. Tall tiles come in several bands, which share the work.
constexpr int prefetches(int rows, int panels) { return rows <= 4 ? panels : (panels + 1) / 2; }
template <int kRows, int kPanels>
constexpr int kPrefetches = prefetches(kRows, kPanels);

template <class Tile>
void run_tiles(const Multiplication& m) {
  const Index bands = (m.c.rows + Tile::kMaxRows - 1) / Tile::kMaxRows;
  const Index height = m.c.rows / bands, taller = m.c.rows % bands;
  const int width = tile_panels(int(height + (taller > 0)));
  const Index lines = m.b.count * m.b.blocks * m.b.block_steps;
  const Index turns = bands * lines * prefetches(int(height + (taller > 0)), width) / width + 1;
  const Index pace = least(kLine, m.ahead.bytes / turns + 1);
  Prefetcher ahead = {m.ahead.data, m.ahead.scales, pace, m.b.half_scales ? (pace + 1) / 2 : pace};
  for (Index band = 0, row = 0; band < bands; ++band) {
    const Index rows = height + (band < taller);
    run_rows<Tile>(m, row, rows, ahead);
    row += rows;
  }
}

// A kernel that reads the weights as they are stored, and all of K at once.
template <class Tile>
constexpr ProductKernel tile_kernel(const char* name, Format weight, Activation input,
                                    Index (*row_words)(Index, Index)) {
  return {name,     weight, input, Tile::kMaxRows, tile_panels(Tile::kMaxRows) * kPanel, run_tiles<Tile>,
          row_words};
}

}  // namespace
}  // namespace fusematch
