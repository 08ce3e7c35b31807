// Weight formats, and the kernels that each one has. Plain data only, like kernels.h.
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
  kCount
};

// What int8 weights for each channel may promise: that x86 can multiply bytes by them in pairs, and add the
// results of one step or of kRunSteps in int16, with no saturation.
enum class Bound { kNone, kStep, kRun, kCount };
constexpr Index kRunSteps = 4;

// Neighbouring panels of a weight that is narrower than float32.
struct Panels {
  const char* data;
  Index count;
  Index blocks, block_steps;  // of each panel; int8 for each channel has one block
  const char* scales;         // [panel][block][kPanel]; null for float16
  bool half_scales;
  const uint8_t* zeros;  // laid out like the scales; null for the middle of the range
  const int32_t* sums;   // of each column, for int8 for each channel
};

// A quantized row is a header of scales and sums, and then its integers in the order that the tiles read.
struct Quantization {
  Rounding rounding = Rounding::kNone;
  Format format = Format::kComputed;
  Index block = 0;
  bool weight_zeros = false;
  Bound bound = Bound::kNone;
  bool long_sums = false;                    // a sum over the whole row could overflow int32
  Index header = 0, excess = 0, stride = 0;  // in words
};

// Memory that a product reads into the cache as it goes.
struct Prefetch {
  uintptr_t data, scales;
  Index data_bytes;
};

// c = a @ b + addend, on whole panels.
struct NarrowProduct {
  const float* a;  // floats, padded with zeros to whole blocks, or else quantized rows
  Index a_stride;
  Index header, excess;
  Panels b;
  float* c;
  Index c_stride;
  const float* addend;
  Index addend_stride;
  Index rows;
  Prefetch ahead;
};

// Columns `col` onwards of some rows, on their way to quantized rows.
struct QuantizationTask {
  const Quantization& how;
  const float* from;
  Index from_stride;
  float* to;  // the start of the first row
  Index rows, col, cols;
  float parameters[2];  // the scale and zero point, or how far the range reaches below and above 0
};

// With more rows of floats, it is quicker to widen the weights once.
constexpr Index kMaxUnwidenedRows = 4;

struct WideningKernels {
  // Writes the weights of `steps` steps as float32 panels, one after the other.
  void (*widen)(const Panels&, Index first_step, Index steps, float* out);
  void (*multiply_few)(const NarrowProduct&);
};

struct IntegerKernels {
  void (*quantize)(const QuantizationTask&);
  void (*multiply)(const NarrowProduct&);
};

struct Multiplication;

struct IntegerTable {
  IntegerKernels channels[static_cast<int>(Bound::kCount)], long_channels, bytes, nibbles, fine_bytes;
  // c = (a @ b) * factor + addend, where each word of a and b is a pair of int16
  void (*multiply_pairs)(const Multiplication&);
};

}  // namespace fusematch
