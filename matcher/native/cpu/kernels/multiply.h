// Matrix products on register tiles. The instruction set gives kTileRows and tile_panels(rows).
#pragma once

#include "cpu/kernels/math.h"

namespace fusematch {
namespace {

constexpr int kPanelVectors = kPanel / kLanes;

// A reader says how one step along K is read: in kPasses passes, each with one word of `a`.
struct Float32Reader {
  using Sum = Vec;
  static constexpr int kPasses = 1;
  static constexpr bool kPrefetches = true, kStrided = false, kExponentiates = false;
  static FUSEMATCH_INLINE Vec weights(const float* b, int) { return load(b); }
  static FUSEMATCH_INLINE Vec accumulate(Vec sum, const float* a, Vec b) {
#if defined(__AVX2__) && \
    !defined(__clang__)  // GCC would rotate the sums through the registers, and spill one
    asm("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(splat(*a)), "v"(b));
    return sum;
#else
    return fused(splat(*a), b, sum);
#endif
  }
  static FUSEMATCH_INLINE Vec result(Vec sum, const Multiplication&) { return sum; }
};

// For a right operand that was just packed.
struct CachedReader : Float32Reader {
  static constexpr bool kPrefetches = false;
};

// For one that is read where it lies.
struct StridedReader : CachedReader {
  static constexpr bool kStrided = true;
};

// Scores leave the registers as softmax weights.
struct ExponentialReader : CachedReader {
  static constexpr bool kExponentiates = true;
};

// Each word of `b` is a pair of bfloat16; `a` holds rounded float32.
struct WidenedReader : Float32Reader {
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

// Hides where a value came from. Otherwise GCC gives each address a register of its own, and runs out.
template <class T>
FUSEMATCH_INLINE void opaque(T& value) {
  asm("" : "+r"(value));
}

template <class T>
FUSEMATCH_INLINE T* bytes_after(T* pointer, Index bytes) {
  return reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(pointer) + static_cast<uintptr_t>(bytes));
}

template <class Reader, int kRows, int kPanels>
FUSEMATCH_INLINE void multiply_tile(const Multiplication& m, const Band& band, Index panel) {
  constexpr int kVectors = kPanels * kPanelVectors, kTrios = (kRows + 2) / 3;
  const Index b_stride = Reader::kStrided ? m.b.step_bytes / Index{sizeof(float)} : kPanel;
  Index row_bytes = m.a.stride * Index{sizeof(float)};
  const float *a[kTrios], *b[kPanels];  // one address reaches three rows
  FUSEMATCH_UNROLL for (int t = 0; t < kTrios; ++t) a[t] = m.a.data + (band.row + 3 * t) * m.a.stride;
  FUSEMATCH_UNROLL for (int p = 0; p < kPanels; ++p) b[p] =
      reinterpret_cast<const float*>(m.b.data + (panel + p) * m.b.panel_bytes);
  typename Reader::Sum partial[kRows][kVectors];
  FUSEMATCH_UNROLL for (int r = 0; r < kRows; ++r) {
    FUSEMATCH_UNROLL for (int v = 0; v < kVectors; ++v) partial[r][v] = typename Reader::Sum{};
  }

  auto step = [&](int k) __attribute__((always_inline)) {
    FUSEMATCH_UNROLL for (int pass = 0; pass < Reader::kPasses; ++pass) {
      Vec weights[kVectors];
      FUSEMATCH_UNROLL for (int v = 0; v < kVectors; ++v) {
        weights[v] = Reader::weights(b[v / kPanelVectors] + k * b_stride + v % kPanelVectors * kLanes, pass);
      }
      FUSEMATCH_UNROLL for (int r = 0; r < kRows; ++r) {
        const float* row = bytes_after(a[r / 3] + k * Reader::kPasses + pass, r % 3 * row_bytes);
        FUSEMATCH_UNROLL for (int v = 0; v < kVectors; ++v) {
          partial[r][v] = Reader::accumulate(partial[r][v], row, weights[v]);
        }
      }
    }
  };
  auto advance = [&](int steps) __attribute__((always_inline)) {
    FUSEMATCH_UNROLL for (int t = 0; t < kTrios; ++t) opaque(a[t] += steps * Reader::kPasses);
    FUSEMATCH_UNROLL for (int p = 0; p < kPanels; ++p) opaque(b[p] += steps * b_stride);
    opaque(row_bytes);
  };
  Index lead = static_cast<Index>(band.ahead - reinterpret_cast<uintptr_t>(m.b.data));
  auto prefetch = [&](Index gain) __attribute__((always_inline)) {
    if (!Reader::kPrefetches) return;
    FUSEMATCH_UNROLL for (int p = 0; p < kPanels; ++p) __builtin_prefetch(bytes_after(b[p], lead), 0, 2);
    opaque(lead += gain);
  };

  constexpr Index kStepBytes = kPanel * sizeof(float);
  Index left = m.steps;
  if constexpr (kRows > 3 && (kPanels == tile_panels(kRows) || !Reader::kPrefetches)) {
    const Index turns = !Reader::kPrefetches || band.pace <= 64 ? left / 4 : 0;
    const Index queued = least(turns, m.queue->count - m.queue->taken), gain = band.pace - 4 * kStepBytes;
    auto turn = [&]() __attribute__((always_inline)) {
      prefetch(gain), step(0), step(1), step(2), step(3), advance(4);
    };
    const uintptr_t* line = m.queue->lines + m.queue->taken;
    m.queue->taken += queued;
    for (const uintptr_t* end = line + queued; line != end; ++line) {
      __builtin_prefetch(reinterpret_cast<const void*>(*line), 0, 2), turn();
    }
    for (Index rest = turns - queued; rest > 0; --rest) turn();
    left -= 4 * turns;
  }
  // With few rows, memory sets the speed, and each step asks for up to a line.
  for (const Index gain = (band.pace + 3) / 4 - kStepBytes; left > 0; --left)
    prefetch(gain), step(0), advance(1);

  Vec sums[kRows][kVectors];
  FUSEMATCH_UNROLL for (int r = 0; r < kRows; ++r) {
    FUSEMATCH_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = Reader::result(partial[r][v], m);
  }
  if (m.addend.data) {
    const float* addend = m.addend.data + band.row * m.addend.stride + panel * kPanel;
    FUSEMATCH_UNROLL for (int r = 0; r < kRows; ++r) {
      opaque(addend);
      FUSEMATCH_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Vec term = load(addend + v * kLanes);
        sums[r][v] = Reader::kExponentiates ? fused(term, splat(kLog2E), sums[r][v]) : sums[r][v] + term;
      }
      addend = bytes_after(addend, m.addend.stride * Index{sizeof(float)});
    }
  }
  if (!Reader::kExponentiates && m.clamp.is_set) {
    const Vec low = splat(m.clamp.low), high = splat(m.clamp.high);
    FUSEMATCH_UNROLL for (int r = 0; r < kRows; ++r) {
      FUSEMATCH_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = smaller(high, larger(low, sums[r][v]));
    }
  }
  const Index c_bytes = m.c.stride * Index{sizeof(float)};
  float* c = m.c.data + band.row * m.c.stride + panel * kPanel;
  float* const totals = Reader::kExponentiates ? m.totals + band.row * kPanel : nullptr;
  FUSEMATCH_UNROLL for (int r = 0; r < kRows; ++r) {
    opaque(c);
    Vec total = Reader::kExponentiates ? load(totals + r * kPanel) : Vec{};
    FUSEMATCH_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Vec result = Reader::kExponentiates ? binary_exponential(sums[r][v]) : sums[r][v];
      store(c + v * kLanes, result);
      total += result;
    }
    if constexpr (Reader::kExponentiates) store(totals + r * kPanel, total);
    c = bytes_after(c, c_bytes);
  }
}

template <class Reader, int kRows, int kPanels = tile_panels(kRows)>
__attribute__((noinline)) void multiply_band(const Multiplication& m, const Band& band, Index panel) {
  for (; panel + kPanels <= m.b.count; panel += kPanels)
    multiply_tile<Reader, kRows, kPanels>(m, band, panel);
  if constexpr (kPanels > 1) {
    if (panel < m.b.count) multiply_band<Reader, kRows, kPanels / 2>(m, band, panel);
  }
}

template <class Reader, int kRows = kTileRows>
FUSEMATCH_INLINE void multiply_rows(const Multiplication& m, const Band& band, Index rows) {
  if (rows == kRows) {
    multiply_band<Reader, kRows>(m, band, 0);
  } else if constexpr (kRows > 1) {
    multiply_rows<Reader, kRows - 1>(m, band, rows);
  }
}

// Bands are as even as can be: 13 rows are 5 + 4 + 4, since a band of one row would idle the FMA units.
template <class Reader>
void multiply(const Multiplication& m) {
  Band band = {0, m.ahead.bytes ? m.ahead.data : reinterpret_cast<uintptr_t>(m.b.data), 0};
  if constexpr (kPanelVectors == 1 && !Reader::kPrefetches && !Reader::kExponentiates) {
    // A tile that is one vector wide needs more rows to hide the latency.
    for (; m.b.count == 1 && band.row + 2 * kTileRows <= m.c.rows; band.row += 2 * kTileRows) {
      multiply_band<Reader, 2 * kTileRows, 1>(m, band, 0);
    }
    if (band.row == m.c.rows) return;
  }
  const Index left = m.c.rows - band.row, bands = (left + kTileRows - 1) / kTileRows;
  Index share = 0;
  if (Reader::kPrefetches && m.ahead.bytes) {
    share = (m.ahead.bytes + bands - 1) / bands;
    band.pace = least(256, (4 * share + m.steps - 1) / m.steps);
  }
  const Index height = left / bands, taller = left % bands;
  for (Index i = 0; i < bands; ++i) {
    const Index rows = height + (i < taller);
    multiply_rows<Reader>(m, band, rows);
    band.row += rows;
    band.ahead += static_cast<uintptr_t>(share);
  }
}

inline void multiply_floats(const Multiplication& m) {
  if (m.b.step_bytes != kLine) return multiply<StridedReader>(m);
  return m.ahead.bytes ? multiply<Float32Reader>(m) : multiply<CachedReader>(m);
}

constexpr Index kTileCols = tile_panels(kTileRows) * kPanel;

// For rows that take kWords words for each kElements elements.
template <int kElements = 1, int kWords = 1>
Index float_words(Index blocks, Index block) {
  return (blocks * block + kElements - 1) / kElements * kWords;
}

constexpr ProductKernel float_kernel(const char* name, Format weight, Multiply multiply,
                                     Repack repack = nullptr) {
  ProductKernel kernel{name, weight, Activation::kFloat, kTileRows, kTileCols, multiply, float_words<>};
  kernel.step_elements = 1;
  kernel.repack = repack;
  return kernel;
}

// `round` writes a row as the reader takes it.
template <class Reader>
constexpr ProductKernel bfloat16_kernel(const char* name, decltype(ProductKernel::prepare) round) {
  ProductKernel kernel = float_kernel(name, Format::kBfloat16, multiply<Reader>);
  kernel.row_words = float_words<2, Reader::kPasses>;
  kernel.step_elements = 2;
  kernel.prepare = round;
  return kernel;
}

template <Index kCount>
constexpr ProductKernels listed(const ProductKernel (&kernels)[kCount]) {
  return {kernels, kCount};
}

}  // namespace
}  // namespace fusematch
