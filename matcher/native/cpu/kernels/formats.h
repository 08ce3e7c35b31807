// How weights, activations and blocks of floats lie in memory. Plain data only, like kernels.h.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace fusematch {

using Index = int64_t;

// Weights are stored in panels of this many columns. A step along K is one cache line of a panel.
constexpr Index kPanel = 16;
constexpr Index kLine = 64;

// Programs hold these numbers. program/formats.h has a row for each.
enum class Format { kComputed, kFloat32, kBfloat16, kFloat16, kInt8, kInt8Blocks, kInt4Blocks, kCount };

// How a product's left operand becomes integers. Programs hold these numbers too.
enum class Rounding {
  kNone,
  kGiven,   // by a given scale and zero point, like QuantizeLinear
  kTensor,  // by the range of the whole operand, like DynamicQuantizeLinear
  kRow,     // by the range of each row
  kBlocks,  // by the largest magnitude of each block, like MatMulNBits at accuracy level 4
  kFine,    // the same, but to int16
  kUint8,   // it holds codes already, by a given scale and zero point. Only for convolutions
  kInt8,    // the same, signed
  kCount
};

// What int8 weights for each channel may promise: that x86 can multiply bytes by them in pairs, and add the
// results of one step or of kRunSteps in int16, with no saturation.
enum class Bound { kNone, kStep, kRun, kCount };
constexpr Index kRunSteps = 4;

// A block of numbers to read.
struct Tile {
  const float* data;
  Index stride;  // between rows
  bool uniform;  // each row is one number, repeated
};

// Relu or Clip, done while results are in registers. NaN passes.
struct Clamp {
  float low = -__builtin_inff(), high = __builtin_inff();
  bool is_set = false;
};

// Bytes that stand for `(code - zero) * scale`.
struct Codes {
  uint8_t* data;
  Index stride;  // between rows
  bool is_signed;
  float scale, zero;
};

// A block of numbers to write. It may be the memory of an operand whose stride is no smaller.
struct Target {
  float* data;
  Index stride;
  Index rows;
  Index cols;
};

}  // namespace fusematch
