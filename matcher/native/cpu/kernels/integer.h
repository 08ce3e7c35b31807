// Quantized rows times integer weights. Sums are exact in int32 within a block, and floats across blocks.
#pragma once

#include "cpu/kernels/quantize.h"

namespace fusematch {
namespace {

FUSEMATCH_INLINE Ints repeated_word(const void* from) {
  int32_t word;
  memcpy(&word, from, sizeof word);
  return Ints{} + word;
}

// Wrapping, as the sums do. Only the end result needs to fit.
FUSEMATCH_INLINE Ints times_plus(Ints a, Ints b, Ints c) { return (Ints)((Bits)a * (Bits)b + (Bits)c); }

constexpr int kRunPanels = tile_panels(kTileRows);  // that share their measured runs

template <class Dot>
struct IntegerTile {
  static constexpr int kMaxRows = Dot::kMaxRows;
  static constexpr int kUsualSteps = 32 / Dot::kElements;

  // Where a tile is in its rows and panels. One address reaches three rows.
  template <int kRows, int kPanels>
  struct Cursor {
    static constexpr int kVectors = kPanels * kPanelVectors, kTrios = (kRows + 2) / 3,
                         kPairs = (kPanels + 1) / 2;
    const float* a[kTrios];
    const char* b[kPairs];
    Index row_bytes, panel_bytes;

    FUSEMATCH_INLINE Cursor(const Multiplication& m, Index row, Index panel)
        : row_bytes(m.a.stride * Index{sizeof(float)}), panel_bytes(m.b.panel_bytes) {
      const Index header = header_words<Dot>(m.b.blocks, m.b.block_steps * Dot::kElements);
      FUSEMATCH_UNROLL for (int t = 0; t < kTrios; ++t) a[t] = m.a.data + (row + 3 * t) * m.a.stride + header;
      FUSEMATCH_UNROLL for (int p = 0; p < kPairs; ++p) b[p] = m.b.data + (panel + 2 * p) * panel_bytes;
    }

    FUSEMATCH_INLINE void multiply(Index steps, Ints (&sums)[kRows][kVectors], Prefetcher& ahead) {
      do step<1>(sums, ahead);
      while (--steps);
    }

    // The int32 sums stay in L1, and the registers hold the int16 sums of one run. Unless `lengths` are
    // given, runs have kRunSteps.
    FUSEMATCH_INLINE void multiply_in_runs(Index steps, const uint8_t* lengths, Ints (&sums)[kRows][kVectors],
                                           Prefetcher& ahead) {
      Ints totals[kRows][kVectors], (*at)[kVectors] = totals;
      opaque(at);
      auto each = [](auto visit) __attribute__((always_inline)) {
        FUSEMATCH_UNROLL for (int r = 0; r < kRows; ++r) {
          FUSEMATCH_UNROLL for (int v = 0; v < kVectors; ++v) visit(r, v);
        }
      };
      auto run = [&](auto take_steps) __attribute__((always_inline)) {
        Ints shorts[kRows][kVectors] = {};
        take_steps(shorts);
        opaque(at);
        each([&](int r, int v) { at[r][v] = (Ints)((Bits)at[r][v] + (Bits)Dot::finish(shorts[r][v])); });
      };
      each([&](int r, int v) { at[r][v] = sums[r][v]; });
      if constexpr (Dot::kWindowed) {
        for (int length; (length = *lengths++);) {
          if (length >= kRunSteps) {
            run([&](auto& shorts) __attribute__((always_inline)) {
              step<kRunSteps, true>(shorts, ahead);
              while (length -= kRunSteps) step<kRunSteps>(shorts, ahead);
            });
          } else if (length == 2) {
            run([&](auto& shorts) __attribute__((always_inline)) { step<2, true>(shorts, ahead); });
          } else {
            run([&](auto& shorts) __attribute__((always_inline)) { step<1, true>(shorts, ahead); });
          }
        }
      } else {
        for (; steps >= kRunSteps; steps -= kRunSteps) {
          run([&](auto& shorts) __attribute__((always_inline)) { step<kRunSteps, true>(shorts, ahead); });
        }
        if (steps) run([&](auto& shorts) __attribute__((always_inline)) { multiply(steps, shorts, ahead); });
      }
      each([&](int r, int v) { sums[r][v] = at[r][v]; });
    }

    // With kAfresh, sums in int16 start anew.
    template <int kSteps, bool kAfresh = false>
    FUSEMATCH_INLINE void step(Ints (&sums)[kRows][kVectors], Prefetcher& ahead) {
      FUSEMATCH_UNROLL for (int i = 0; i < kSteps; ++i) {
        // Measured runs have many bands to share the prefetching.
        const int lines = Dot::kWindowed && Dot::kShortSums && i ? 0 : kPrefetches<kRows, kPanels>;
        FUSEMATCH_UNROLL for (int p = 0; p < lines; ++p) ahead.next_weights();
        FUSEMATCH_UNROLL for (int pass = 0; pass < Dot::kPasses; ++pass)
            multiply_pass<kAfresh>(i, pass, sums);
      }
      FUSEMATCH_UNROLL for (int t = 0; t < kTrios; ++t) opaque(a[t] += kSteps * Dot::kPasses);
      FUSEMATCH_UNROLL for (int p = 0; p < kPairs; ++p) opaque(b[p] += kSteps * kLine);
      opaque(row_bytes);
    }

    template <bool kAfresh>
    FUSEMATCH_INLINE void multiply_pass(int step, int pass, Ints (&sums)[kRows][kVectors]) {
      Ints weights[kVectors];
      // Each pass reads the word again, since keeping it would take a register.
      if (pass) {
        FUSEMATCH_UNROLL for (int p = 0; p < kPairs; ++p) opaque(b[p]);
      }
      FUSEMATCH_UNROLL for (int v = 0; v < kVectors; ++v) {
        const int p = v / kPanelVectors;
        weights[v] = Dot::weights(
            load_words(b[p / 2] + step * kLine + p % 2 * panel_bytes + v % kPanelVectors * sizeof(Vec)),
            pass);
      }
      FUSEMATCH_UNROLL for (int r = 0; r < kRows; ++r) {
        const Ints x = repeated_word(bytes_after(a[r / 3] + step * Dot::kPasses + pass, r % 3 * row_bytes));
        FUSEMATCH_UNROLL for (int v = 0; v < kVectors; ++v) {
          sums[r][v] = Dot::accumulate(sums[r][v], x, weights[v]);
          if constexpr (kAfresh) {
            if (step + pass == 0) sums[r][v] = Dot::first(x, weights[v]);
          }
        }
      }
    }
  };

  template <int kRows, int kPanels>
  static FUSEMATCH_INLINE void run(const Multiplication& m, Index row, Index panel, Prefetcher& ahead) {
    if constexpr (Dot::kBlocks) {
      if constexpr (kPanels == tile_panels(kRows)) {
        if (!m.b.zeros && m.b.block_steps == kUsualSteps)
          return by_blocks<kRows, kPanels, true>(m, row, panel, ahead);
      }
      by_blocks<kRows, kPanels, false>(m, row, panel, ahead);
    } else if constexpr (Dot::kWindowed && Dot::kShortSums && kPanels > kRunPanels) {
      for (int p = 0; p < kPanels; p += kRunPanels) by_channels<kRows, kRunPanels>(m, row, panel + p, ahead);
    } else {
      by_channels<kRows, kPanels>(m, row, panel, ahead);
    }
  }

  template <int kRows, int kPanels>
  static FUSEMATCH_INLINE void by_channels(const Multiplication& m, Index row, Index panel,
                                           Prefetcher& ahead) {
    constexpr int kVectors = kPanels * kPanelVectors;
    const float* const headers = m.a.data + row * m.a.stride;
    auto field = [&](int r, size_t offset) { return headers + r * m.a.stride + offset / sizeof(float); };
    Ints sums[kRows][kVectors] = {};
    FUSEMATCH_UNROLL for (int r = 0; r < (Dot::kWindowed ? kRows : 0); ++r) {
      FUSEMATCH_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] =
          (Ints)load(m.c.data + (row + r) * m.c.stride + panel * kPanel + v * kLanes);
    }
    FUSEMATCH_UNROLL for (int v = 0; v < (Dot::kWide || Dot::kWindowed ? 0 : kVectors); ++v) {
      const Ints columns = load_words(reinterpret_cast<const char*>(m.b.sums + panel * kPanel + v * kLanes));
      FUSEMATCH_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] =
          times_plus(repeated_word(field(r, offsetof(RowHeader, less_zero))), columns, Ints{});
    }
    Cursor<kRows, kPanels> cursor(m, row, panel);
    if constexpr (Dot::kShortSums) {
      const uint8_t* lengths =
          Dot::kWindowed ? m.b.runs + panel / kRunPanels * (m.b.block_steps + 1) : nullptr;
      cursor.multiply_in_runs(m.b.block_steps, lengths, sums, ahead);
    } else {
      cursor.multiply(m.b.block_steps, sums, ahead);
    }

    FUSEMATCH_UNROLL for (int p = 0; p < kPanels; ++p) ahead.next_scales();
    const Index col = panel * kPanel;
    if (m.b.zeros) {
      FUSEMATCH_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Ints zeros = load_bytes(m.b.zeros + col + v * kLanes) - 128;
        FUSEMATCH_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] =
            times_plus(repeated_word(field(r, offsetof(RowHeader, less_sum))), zeros, sums[r][v]);
      }
    }
    Vec scales[kVectors];
    read_scales(m.b, panel, 0, scales);
    const Index a_stride = m.a.stride, c_stride = m.c.stride, addend_stride = m.addend.stride;
    const float *scale = field(0, offsetof(RowHeader, scales)), *addend = addend_at(m, row, col);
    float* c = m.c.data + row * c_stride + col;
    FUSEMATCH_UNROLL for (int r = 0; r < kRows; ++r) {
      const Vec early = splat(scale[0]), late = splat(scale[1]);
      FUSEMATCH_UNROLL for (int v = 0; v < kVectors; ++v)
          store(c + v * kLanes,
                fused(floats_of(sums[r][v]) * (scales[v] * early), late, load(addend + v * kLanes)));
      opaque(scale += a_stride), opaque(addend += addend_stride), opaque(c += c_stride);
    }
  }

  // The usual block, of 32 weights without a zero point, is straight code.
  template <int kRows, int kPanels, bool kUsual>
  static FUSEMATCH_INLINE void by_blocks(const Multiplication& m, Index row, Index panel, Prefetcher& ahead) {
    constexpr int kVectors = kPanels * kPanelVectors;
    const Panels b = m.b;
    const Index block_steps = kUsual ? kUsualSteps : b.block_steps,
                steps = least(block_steps, Dot::kMaxBlock / Dot::kElements);
    const float* headers = m.a.data + row * m.a.stride;
    Cursor<kRows, kPanels> cursor(m, row, panel);
    Totals<kRows, kVectors> totals(m, row, panel);
    for (Index block = 0; block < b.blocks; ++block) {
      FUSEMATCH_UNROLL for (int p = 0; p < kPrefetches<kRows, kPanels>; ++p) ahead.next_scales();
      for (Index left = block_steps; left > 0; left -= steps, headers += 2) {
        auto start = [&](const float* header, int v) {
          const Ints given = repeated_word(header + 1);
          if (kUsual || !b.zeros) return given;
          return times_plus(given, load_bytes(b.zeros + place_of(b, panel, block, v)) - Dot::kWeightShift,
                            Ints{});
        };
        Ints sums[kRows][kVectors];
        const float* header = headers;
        FUSEMATCH_UNROLL for (int r = 0; r < kRows; ++r) {
          FUSEMATCH_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] =
              Dot::kShortSums ? Ints{} : start(header, v);
          opaque(header = bytes_after(header, cursor.row_bytes));
        }
        if constexpr (kUsual) {
          cursor.template step<kUsualSteps, Dot::kShortSums>(sums, ahead);
        } else {
          cursor.multiply(steps, sums, ahead);
        }
        Vec scales[kVectors];
        read_scales(b, panel, block, scales);
        const float* own = headers;
        FUSEMATCH_UNROLL for (int r = 0; r < kRows; ++r) {
          opaque(own);
          const Vec scale = splat(*own);
          FUSEMATCH_UNROLL for (int v = 0; v < kVectors; ++v) {
            const Ints sum =
                Dot::kShortSums ? (Ints)((Bits)Dot::finish(sums[r][v]) + (Bits)start(own, v)) : sums[r][v];
            totals.add(r, v, floats_of(sum) * scales[v], scale);  // the two scales' product could underflow
          }
          own = bytes_after(own, cursor.row_bytes);
        }
      }
    }
    totals.write(m, row, panel);
  }
};

// For rows so long that one int32 sum could overflow. Both operands lose their zero points first, so that
// the sum of each stretch stands alone.
struct LongTile {
  using Dot = PairDot<Format::kInt8>;
  static constexpr int kMaxRows = 2;
  static constexpr Index kStretchSteps = INT32_MAX / (255 * 255 * Dot::kElements);

  template <int kRows, int kPanels>
  static FUSEMATCH_INLINE void run(const Multiplication& m, Index row, Index panel, Prefetcher&) {
    const Index steps = m.b.block_steps;
    for (Index col = panel * kPanel; col < (panel + kPanels) * kPanel; col += kLanes) {
      const char* b = m.b.data + col / kPanel * steps * kLine + col % kPanel * Dot::kElements;
      const Bits zero = m.b.zeros ? (Bits)(load_bytes(m.b.zeros + col) - 128) : Bits{};
      const Shorts zeros = (Shorts)((zero & 0xffffu) | zero << 16);
      Vec totals[kRows] = {};
      for (Index first = 0; first < steps; first += kStretchSteps) {
        Ints sums[kRows] = {};
        for (Index step = first; step < least(steps, first + kStretchSteps); ++step) {
          FUSEMATCH_UNROLL for (int pass = 0; pass < Dot::kPasses; ++pass) {
            const Ints weights = (Ints)((Shorts)Dot::weights(load_words(b + step * kLine), pass) - zeros);
            const float* a =
                m.a.data + row * m.a.stride + header_words<Dot>(1, 0) + step * Dot::kPasses + pass;
            FUSEMATCH_UNROLL for (int r = 0; r < kRows; ++r) sums[r] =
                add_pairs(sums[r], repeated_word(a + r * m.a.stride), weights);
          }
        }
        for (int r = 0; r < kRows; ++r) totals[r] += floats_of(sums[r]);
      }
      for (Index r = row; r < row + kRows; ++r) {
        const float* scale = m.a.data + r * m.a.stride + offsetof(RowHeader, scales) / sizeof(float);
        store(m.c.data + r * m.c.stride + col, fused(totals[r - row] * (scales_at(m.b, col) * scale[0]),
                                                     splat(scale[1]), load(addend_at(m, r, col))));
      }
    }
  }
};

#ifdef FUSEMATCH_HAS_BYTE_PAIRS
// Starts a row's int32 sums, in the place of its results: with its zero point, and the few steps that exceed.
template <int kPanels>
FUSEMATCH_INLINE void start_sums(const Multiplication& m, Index row, Index panel) {
  constexpr int kVectors = kPanels * kPanelVectors;
  typedef int8_t Signed __attribute__((vector_size(sizeof(Vec))));
  const float* const a = m.a.data + row * m.a.stride;
  const Index steps = m.b.block_steps;
  const float* const excesses = a + excess_words(steps * StepDot::kElements);
  const Ints less_zero = repeated_word(a + offsetof(RowHeader, less_zero) / sizeof(float));
  Ints sums[kVectors];
  FUSEMATCH_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] = times_plus(
      less_zero, (Ints)load(reinterpret_cast<const float*>(m.b.sums) + panel * kPanel + v * kLanes), Ints{});
  const char* panels[kPanels];
  FUSEMATCH_UNROLL for (int p = 0; p < kPanels; ++p) panels[p] = m.b.data + (panel + p) * steps * kLine;
  const bool starts_at_zero = less_zero[0] > -kWindow / 2;  // so nothing lies below the window
  for (Index first = 0; first < steps; first += 64) {
    if (first + 64 <= steps) {
      Ints any = {};
      FUSEMATCH_UNROLL for (Index i = 0; i < 64; i += kLanes) any |= (Ints)load(excesses + first + i);
      if (!nonzero_lanes(any)) continue;
    }
    uint64_t exceeding = 0;  // many steps at once, since each search ends in a mispredicted branch
    for (Index i = 0; i < least(64, steps - first); i += kLanes)
      exceeding |= uint64_t{nonzero_lanes((Ints)load_within(excesses, first + i, steps))} << i;
    auto add_excess = [&](int sign) __attribute__((always_inline)) {
      for (uint64_t left = exceeding; left; left &= left - 1) {
        const Index step = first + __builtin_ctzll(left);
        const Signed excess = (Signed)repeated_word(excesses + step), above = excess > 0 ? excess : 0;
        FUSEMATCH_UNROLL for (int v = 0; v < kVectors; ++v) {
          const Ints weights =
              load_words(panels[v / kPanelVectors] + step * kLine + v % kPanelVectors * sizeof(Vec));
          sums[v] =
              add_pairs(sums[v], multiply_byte_pairs((Ints)(sign > 0 ? above : above - excess), weights),
                        Ints{} + (sign > 0 ? 0x00010001 : -1));
        }
      }
    };
    add_excess(1);
    if (!starts_at_zero) add_excess(-1);
  }
  FUSEMATCH_UNROLL for (int v = 0; v < kVectors; ++v)
      store(m.c.data + row * m.c.stride + panel * kPanel + v * kLanes, (Vec)sums[v]);
}
#endif

template <class Dot>
void multiply_integers(const Multiplication& m) {
#ifdef FUSEMATCH_HAS_BYTE_PAIRS
  for (Index row = 0; Dot::kWindowed && row < m.c.rows; ++row) {
    Index panel = 0;
    for (; panel + 4 <= m.b.count; panel += 4) start_sums<4>(m, row, panel);
    for (; panel < m.b.count; ++panel) start_sums<1>(m, row, panel);
  }
#endif
  run_tiles<IntegerTile<Dot>>(m);
}

// For the float tiles: their registers hold int32 sums until the end.
template <auto kAddPairs>
struct Int16Reader : CachedReader {
  using Sum = Ints;
  static FUSEMATCH_INLINE Ints accumulate(Ints sum, const float* a, Vec b) {
    return kAddPairs(sum, repeated_word(a), (Ints)b);
  }
  static FUSEMATCH_INLINE Vec result(Ints sum, const Multiplication& m) { return floats_of(sum) * m.factor; }
};

template <Bound kBound>
bool sums_fit(const ProductFacts& product) {
  return product.bound >= kBound && product.k <= INT32_MAX / (255 * (product.weight_zeros ? 255 : 128));
}

// For weights with at least that bound. `Layout` is a dot that reads the same quantized rows.
template <class Dot, Bound kBound = Bound::kNone, class Layout = Dot>
constexpr ProductKernel channel_kernel(const char* name) {
  ProductKernel kernel =
      tile_kernel<IntegerTile<Dot>>(name, Format::kInt8, Activation::kUint8, quantized_words<Layout>);
  kernel.multiply = multiply_integers<Dot>;
  kernel.suits = [](const ProductFacts& product) {
    return sums_fit<kBound>(product) && !(Dot::kWindowed && product.fills_range);
  };
  kernel.quantize = quantize_rows<Layout>;
  return kernel;
}

constexpr ProductKernel long_rows_kernel() {
  ProductKernel kernel =
      tile_kernel<LongTile>("long rows", Format::kInt8, Activation::kUint8, quantized_words<LongTile::Dot>);
  kernel.quantize = quantize_rows<LongTile::Dot>;
  return kernel;
}

template <class Dot, Activation kInput = Activation::kInt8Blocks>
constexpr ProductKernel block_kernel(const char* name) {
  ProductKernel kernel = tile_kernel<IntegerTile<Dot>>(name, Dot::kWeight, kInput, quantized_words<Dot>);
  kernel.quantize = quantize_blocks<Dot>;
  if (kInput == Activation::kInt16Blocks)  // so many products of int16 by bytes fit int32
    kernel.suits = [](const ProductFacts& product) { return product.block <= 256; };
  return kernel;
}

}  // namespace
}  // namespace fusematch
