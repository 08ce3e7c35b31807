// For x86 without VNNI, and weights that promise no bound. Trained weights are mostly far from their limits,
// so a pass over them finds long runs of steps whose sums fit int16, for any activations within the window.
#pragma once

#include "cpu/kernels/integer.h"

#ifdef FUSEMATCH_HAS_BYTE_PAIRS
namespace fusematch {
namespace {

constexpr Index kMinMeasuredRows = 24;  // to pay for the pass

// What the positive weights in each int16 lane add up to, and the magnitudes of the negative ones.
struct RunSums {
  static constexpr int kVectors = kRunPanels * kPanelVectors;
  Shorts above[kVectors], below[kVectors];

  FUSEMATCH_INLINE void add(const Panels& b, Index panel, Index step) {
    typedef int8_t Signed __attribute__((vector_size(sizeof(Vec))));
    FUSEMATCH_UNROLL for (int v = 0; v < kVectors; ++v) {
      const char* const own = b.data + least(panel + v / kPanelVectors, b.count - 1) * b.panel_bytes;
      const Signed weights = (Signed)load_words(own + step * kLine + v % kPanelVectors * sizeof(Vec));
      const Signed positive = weights > 0 ? weights : 0;
      above[v] += (Shorts)multiply_byte_pairs((Ints)positive, Ints{} + 0x01010101);
      below[v] += (Shorts)multiply_byte_pairs((Ints)(positive - weights), Ints{} + 0x01010101);
    }
  }
  FUSEMATCH_INLINE void add(const RunSums& other) {
    FUSEMATCH_UNROLL for (int v = 0; v < kVectors; ++v) above[v] += other.above[v],
        below[v] += other.below[v];
  }
  FUSEMATCH_INLINE bool fit() const {
    static_assert(255 * kWindow <= INT16_MAX);
    Shorts bits = {};
    FUSEMATCH_UNROLL for (int v = 0; v < kVectors; ++v) bits |= above[v] | below[v];
    return !nonzero_lanes((Ints)(bits >> 8));
  }
};

// For each kRunPanels, the lengths of its runs and then a 0. A run is a multiple of kRunSteps, two steps, or
// else one, which always fits.
Panels measure_runs(const Panels& b, Index, Index steps, float* out) {
  constexpr int kLongest = 256 - kRunSteps;
  Panels measured = b;
  measured.runs = reinterpret_cast<uint8_t*>(out);
  for (Index panel = 0; panel < b.count; panel += kRunPanels) {
    uint8_t* lengths = reinterpret_cast<uint8_t*>(out) + panel / kRunPanels * (steps + 1);
    RunSums run = {};
    int length = 0;
    for (Index first = 0; first + kRunSteps <= steps; first += kRunSteps) {
      RunSums halves[2] = {};
      FUSEMATCH_UNROLL for (int i = 0; i < kRunSteps; ++i) halves[i / 2].add(b, panel, first + i);
      RunSums next = halves[0];
      next.add(halves[1]);
      run.add(next);
      if (length == kLongest || !run.fit()) {
        if (length) *lengths++ = uint8_t(length);
        run = next, length = 0;
        if (!next.fit()) {
          FUSEMATCH_UNROLL for (const RunSums& half : halves) {
            const bool fits = half.fit();
            lengths[0] = 1 + fits, lengths[1] = 1;
            lengths += 2 - fits;
          }
          run = {};
          continue;
        }
      }
      length += kRunSteps;
    }
    if (length) *lengths++ = uint8_t(length);
    for (Index i = 0; i < steps % kRunSteps; ++i) *lengths++ = 1;
    *lengths = 0;
  }
  return measured;
}

constexpr ProductKernel measured_runs_kernel() {
  ProductKernel kernel = channel_kernel<MeasuredDot, Bound::kNone, WindowDot>("measured runs");
  kernel.suits = [](const ProductFacts& product) {
    return product.m >= kMinMeasuredRows && !product.fills_range && sums_fit<Bound::kNone>(product);
  };
  kernel.repack = measure_runs;
  return kernel;
}

}  // namespace
}  // namespace fusematch
#endif
