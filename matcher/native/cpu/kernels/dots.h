// The ways in which instruction sets multiply small integers. All are exact for the weights that they are
// given.
//
// A word of weights is read in kPasses passes, each against one word of activations. Slot s of that word
// holds element s * kPasses + pass. Weights for each channel are signed, and their activations unsigned;
// weights in blocks are unsigned, and their activations signed.
#pragma once

#include "cpu/kernels/panels.h"

namespace fusematch {
namespace {

typedef int16_t Shorts __attribute__((vector_size(sizeof(Vec))));

// Left to itself, GCC delays the sums and copies them between types, until they no longer fit the registers.
#if defined(__AVX2__) && !defined(__clang__)
#define FUSEMATCH_IN_PLACE(instructions, otherwise)              \
  Ints product;                                                  \
  asm(instructions : "+v"(sum), "=v"(product) : "v"(a), "v"(b)); \
  return sum
#else
#define FUSEMATCH_IN_PLACE(instructions, otherwise) return (Ints)(otherwise)
#endif

FUSEMATCH_INLINE Ints add_pairs(Ints sum, Ints a, Ints b) {
  FUSEMATCH_IN_PLACE("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0", (Bits)sum + (Bits)multiply_pairs(a, b));
}

template <Format kFormat>
struct DotBase {
  static constexpr Format kWeight = kFormat;
  static constexpr bool kBlocks = kFormat != Format::kInt8;
  static constexpr int kBits = kFormat == Format::kInt4Blocks ? 4 : 8, kElements = 32 / kBits;
  static constexpr int kPasses = 8 / kBits, kMaxRows = kTileRows;
  static constexpr bool kWide = false;        // activations are int16, with their zero point taken off
  static constexpr int kActivationShift = 0;  // they are stored less this
  static constexpr int kWeightShift = 0;      // and weights() gives the weights less this
  static constexpr bool kShortSums = false;   // sums are int16, until finish()
  static constexpr bool kWindowed = false;  // activations are cut to a window, with their excess beside them
  static constexpr Index kMaxBlock = 1 << 30;  // elements that one sum may take

  static FUSEMATCH_INLINE Ints weights(Ints word, int pass) {
    return kBits == 8 ? word : (Ints)((Bits)word >> 4 * pass) & 0x0f0f0f0f;
  }
  static FUSEMATCH_INLINE Ints finish(Ints sum) { return sum; }
};

// Pairs of int16, for CPUs with no dot product of bytes. x86's pairs of bytes would saturate.
template <Format kFormat, auto kAddPairs = add_pairs, class Base = DotBase<kFormat>>
struct PairDot : Base {
  static constexpr int kPasses = 16 / Base::kBits;
  static constexpr bool kWide = true;
  static constexpr int kMaxRows = Base::kBlocks && kRegisters == 16 && kTileRows > 5 ? 5 : kTileRows;

  static FUSEMATCH_INLINE Ints weights(Ints word, int pass) {
    typedef uint16_t Unsigned __attribute__((vector_size(sizeof(Vec))));
    if constexpr (Base::kBlocks) {
      const Unsigned field = (Unsigned)word >> Base::kBits * pass;
      return (Ints)(pass + 1 < kPasses ? field & ((1 << Base::kBits) - 1) : field);
    }
    return (Ints)((Shorts)((Unsigned)word << 8 * (1 - pass)) >> 8);
  }
  static FUSEMATCH_INLINE Ints accumulate(Ints sum, Ints a, Ints b) { return kAddPairs(sum, a, b); }
};

#ifdef FUSEMATCH_HAS_BYTE_PAIRS
// Sixteen products of four bits by eight fit int16.
struct NibbleDot : DotBase<Format::kInt4Blocks> {
  static constexpr bool kShortSums = true;
  static constexpr Index kMaxBlock = 32;
  static constexpr int kMaxRows = kRegisters == 16 ? 5 : kTileRows;

  static FUSEMATCH_INLINE Ints accumulate(Ints sum, Ints a, Ints b) {
    FUSEMATCH_IN_PLACE("vpmaddubsw %2, %3, %1; vpaddw %1, %0, %0",
                       (Shorts)sum + (Shorts)multiply_byte_pairs(b, a));
  }
  static FUSEMATCH_INLINE Ints first(Ints a, Ints b) { return multiply_byte_pairs(b, a); }
  static FUSEMATCH_INLINE Ints finish(Ints sum) { return multiply_pairs(sum, Ints{} + 0x00010001); }
};
// For weights that are bounded over a step,
struct StepDot : DotBase<Format::kInt8> {
  static FUSEMATCH_INLINE Ints accumulate(Ints sum, Ints a, Ints b) {
    return add_pairs(sum, multiply_byte_pairs(a, b), Ints{} + 0x00010001);
  }
};

// and over a run of them, whose sums are widened only at its end.
struct RunDot : DotBase<Format::kInt8> {
  static constexpr bool kShortSums = true;
  static FUSEMATCH_INLINE Ints accumulate(Ints sum, Ints a, Ints b) {
    return NibbleDot::accumulate(sum, b, a);
  }
  static FUSEMATCH_INLINE Ints first(Ints a, Ints b) { return NibbleDot::first(b, a); }
  static FUSEMATCH_INLINE Ints finish(Ints sum) { return NibbleDot::finish(sum); }
};

// Any weights, by activations that are bounded instead. Most lie near their zero point, so few exceed.
struct WindowDot : StepDot {
  static constexpr bool kWindowed = true;
};

// The same activations, in runs as long as the weights turn out to allow.
struct MeasuredDot : RunDot {
  static constexpr bool kWindowed = true;
};
#else
using NibbleDot = PairDot<Format::kInt4Blocks>;
using StepDot = PairDot<Format::kInt8>;
using RunDot = StepDot;
using WindowDot = StepDot;
#endif

// VNNI: unsigned by signed bytes.
template <Format kFormat, auto kDot, class Base = DotBase<kFormat>>
struct MixedDot : Base {
  static FUSEMATCH_INLINE Ints accumulate(Ints sum, Ints a, Ints b) {
    return Base::kBlocks ? kDot(sum, b, a) : kDot(sum, a, b);
  }
};

// Arm: signed by signed bytes.
template <Format kFormat, auto kDot, class Base = DotBase<kFormat>>
struct SignedDot : Base {
  static constexpr int kActivationShift = Base::kBlocks ? 0 : 128;
  static constexpr int kWeightShift = kFormat == Format::kInt8Blocks ? 128 : 0;

  static FUSEMATCH_INLINE Ints weights(Ints word, int pass) {
    return kWeightShift ? (Ints)((Bits)word ^ 0x80808080u) : Base::weights(word, pass);
  }
  static FUSEMATCH_INLINE Ints accumulate(Ints sum, Ints a, Ints b) { return kDot(sum, b, a); }
};

}  // namespace
}  // namespace fusematch
