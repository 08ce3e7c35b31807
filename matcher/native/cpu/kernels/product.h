// A way to multiply, as an instruction set describes it to the planner. Plain data only, like kernels.h.
#pragma once

#include "cpu/kernels/formats.h"

namespace fusematch {

// A product goes by blocks at least this wide: a slice of their weights, and the next one, fit in L2.
constexpr Index kBlockCols = 4 * kPanel;

// Neighbouring panels of a right operand.
struct Panels {
  const char* data;
  Index count;
  Index panel_bytes, step_bytes = kLine;  // between panels, and between steps
  Index blocks = 0, block_steps = 0;      // of a stored panel; it is one block unless its format has more
  const char* scales = nullptr;           // [panel][block][kPanel]
  bool half_scales = false;
  const uint8_t* zeros = nullptr;  // laid out like the scales; null for the middle of the range
  const int32_t* sums = nullptr;   // of each column, for int8 for each channel
  const uint8_t* runs = nullptr;   // see measured_runs.h
};

// Weights that a product reads into the cache as it goes.
struct Prefetch {
  uintptr_t data, scales;
  Index bytes;  // in one run; or, for a kernel that takes slices, of each panel, laid out like its own
};

// Other cache lines that will be needed soon. A product asks for them one by one as it goes, since a
// burst of prefetches would stall it as long as the misses themselves.
struct PrefetchQueue {
  static constexpr Index kCapacity = 512;
  Index taken, count;
  uintptr_t lines[kCapacity];
};

// c = a @ b + addend, on whole panels.
struct Multiplication {
  Tile a;  // as the kernel's `prepare` or `quantize` wrote it
  Panels b;
  Index steps;  // along K, for a kernel that takes slices
  Target c;
  Tile addend;  // may be null with a stride of 0, or c itself
  PrefetchQueue* queue;
  float factor = 1;         // only for `multiply_pairs`
  float* totals = nullptr;  // only for `multiply_exp`: kPanel partial sums for each row
  Prefetch ahead = {};
  Clamp clamp = {};  // only for float32 weights
};

using Multiply = void (*)(const Multiplication&);
// Writes some steps of stored panels to `out`, at no more than float32's size, and returns those panels.
using Repack = Panels (*)(const Panels&, Index first_step, Index steps, float* out);

struct QuantizationTask;

// How a left operand becomes rows of integers, each with a header of scales and sums.
struct Quantization {
  Rounding rounding = Rounding::kNone;
  void (*quantize)(const QuantizationTask&) = nullptr;
  Index blocks = 0, block = 0;  // the weight's
  bool weight_zeros = false;
  Index stride = 0;  // in words
};

// Columns `col` onwards of some rows, on their way to quantized rows. Codes are not read `from` anywhere:
// they lie kPanel words into their rows.
struct QuantizationTask {
  const Quantization& how;
  Tile from;
  float* to;  // the start of the first row
  Index rows, col, cols;
  float parameters[2];  // the scale and zero point, or how far the range extends below and above 0
};

// What the program makes of a left operand before it is multiplied.
enum class Activation { kFloat, kUint8, kInt8Blocks, kInt16Blocks };

// What the choice of a kernel may depend on. The count of threads is not here, since it must change no
// result.
struct ProductFacts {
  Index m, k, n, block;
  Bound bound;
  bool weight_zeros;
  bool fills_range;  // the activations use all their codes, as a picture's do, not only those near zero
};

struct ProductKernel {
  const char* name;
  Format weight;
  Activation input;
  Index tile_rows, tile_cols;  // of the largest tile
  // Takes any count of rows, and up to the least common multiple of kBlockCols and tile_cols columns.
  Multiply multiply;
  // The length of a left row as `multiply` reads it, for `blocks` of `block` elements.
  Index (*row_words)(Index blocks, Index block);

  bool (*suits)(const ProductFacts&) = nullptr;  // null for always
  Index row_multiple = 1;                        // of the rows that tasks are given, as far as there are any
  // If not 0, K comes in slices that fit the cache, each a count of steps of this many elements.
  Index step_elements = 0;
  Repack repack = nullptr;  // null if the weights are read as they are stored

  // For integer activations. Products with the same function share an operand's quantized rows.
  void (*quantize)(const QuantizationTask&) = nullptr;
  // For float activations that are not read as they are. The weights have `padded` rows.
  bool (*prepare)(const float* row, Index count, Index padded, float* out) = nullptr;
  bool may_refuse = false;  // `prepare` may return false, and the next kernel that suits then takes the rows
  float speed =
      1;  // roughly, as a multiple of the float32 tile's. A convolution may use that tile less often
};

// Best first.
struct ProductKernels {
  const ProductKernel* first;
  Index count;
};

}  // namespace fusematch
