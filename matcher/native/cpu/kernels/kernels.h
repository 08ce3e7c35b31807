// The functions that each instruction set provides.
//
// Files compiled with special instruction-set flags include this header, so it holds plain data only:
// the linker could otherwise pick their copy of an inline function for a CPU that cannot run it.
#pragma once

#include "cpu/kernels/matrix_unit.h"
#include "cpu/kernels/product.h"
#include "cpu/kernels/windows.h"

namespace fusematch {

constexpr float kInfinity = __builtin_inff();
constexpr float kLog2E = 1.44269504f;

enum class MapOp {
#define FUSEMATCH_MAP(name, operands, ...) name,
#include "cpu/kernels/elementwise.def"
#undef FUSEMATCH_MAP
  kCount
};

// clang-format off
// name, whether a row becomes one number. rows.h defines a function of each name.
#define FUSEMATCH_ROW_OPS(X)                                                                        \
  X(reduce_sum, true) X(reduce_mean, true) X(reduce_prod, true) X(reduce_min, true)                 \
  X(reduce_max, true) X(layer_norm, false) X(rms_norm, false)                                       \
  X(softmax, false) X(softmax_or_zero, false) X(softmax_above, false) X(log_softmax, false)

#define FUSEMATCH_NAME(name, detail) name,
enum class RowOp { FUSEMATCH_ROW_OPS(FUSEMATCH_NAME) kCount };
#undef FUSEMATCH_NAME
// clang-format on

// One query's scores for some keys, on their way into a softmax that is taken block by block.
struct Scores {
  float* data;  // become weights, and 0 outside the visible keys
  Index count;
  Index first_visible, end_visible;
  float scale, cap;   // a cap of 0 is none
  const float* bias;  // may be null
};

// The softmax so far: the sums of the values are weighted by exp(score - peak), and so is the total.
struct OnlineSoftmax {
  float peak, total;
};

// Attention in int16. A row's weights add up to at most kMaxWeightTotal, so its sums of values fit int32.
constexpr float kMaxRoundedValue = 4000, kMaxWeightTotal = 2.1e9f / kMaxRoundedValue;

struct RowSizes {
  float largest;  // magnitude, or NaN if there is one
  float energy;   // no row's sum of squares is larger
};

struct RoundingKernels {
  RowSizes (*measure_rows)(const Tile& in, Index rows, Index cols);
  // Each column's largest magnitude and sum of squares, up to a whole vector.
  void (*measure_columns)(const Tile& in, Index rows, Index cols, float* largest, float* energies);
  // Word i of a row becomes elements i and i + `distance`, times factor i, as int16. A distance of 0 pairs
  // each with zero.
  void (*pair_up)(const Tile& in, Index distance, const Tile& factors, const Target& out);
  // Scores become softmax weights in int16, in place: each two panels give one of pairs, and a
  // last one is paired with zeros. A row's factor is 1 over their total, or NaN if floats have to decide.
  // Its loss is what rounding took from that total.
  void (*softmax)(const Target& scores, float* factors, float* losses);
  // Multiplies each column by its step. The squares of the results, which are those times their row's
  // factor, are summed for each row and added to each column's sum.
  void (*scale_results)(const Target& sums, const float* steps, const float* factors, float* row_energies,
                        float* column_energies);
};

using MapKernel = void (*)(const Tile* operands, const Target& out);
// `in` is never uniform. A reduction writes out.rows consecutive numbers.
using RowKernel = void (*)(const Tile& in, const Target& out, float parameter);

struct Kernels {
  MapKernel map[static_cast<int>(MapOp::kCount)];
  RowKernel row[static_cast<int>(RowOp::kCount)];
  // A softmax short of its division: out * factors[row] is the result. peaks[row] is the row's maximum.
  void (*exponentials)(RowOp softmax, float parameter, const Tile& in, const Target& out, float* peaks,
                       float* factors);
  // The largest magnitude in a row, or NaN if it holds one.
  float (*largest_magnitude)(const float* row, Index count);
  // The length of a row without its trailing numbers below `floor`.
  Index (*trimmed_length)(const float* row, Index count, float floor);
  // out[row][col] = in[col * stride + row]
  void (*transpose)(const float* in, Index stride, const Target& out);
  // out[i] = the dot product of `vector` with row i of `rows`
  void (*dots)(const float* vector, const Tile& rows, Index head_size, Index count, float* out);
  // Attention's products, on float32 panels, and the height of their tiles.
  Index tile_rows;
  Multiply multiply;
  Multiply multiply_exp;    // c = 2^(a @ b) * e^addend, and its rows are added to `totals`
  Multiply multiply_pairs;  // c = (a @ b) * factor + addend, where each word is a pair of int16
  // out[row][key] = the dot product of a query and a key. The rows of `out` reach to a whole panel.
  void (*score_keys)(const float* queries, const float* keys, Index head_size, const Target& out);
  // Raises `running` to the scores' peak, and scales the `count` sums to fit.
  void (*online_softmax)(const Scores&, OnlineSoftmax& running, float* sums, Index count);
  // out = x * cos + partner * sin. Pairs are neighbours or halves; `halved` tables have one entry a pair.
  void (*rotate)(const float* x, const float* cos, const float* sin, Index width, bool interleaved,
                 bool halved, float* out);
  // Copies without filling the CPU's cache with the copy. Other threads see it after finish_copies.
  void (*copy_past_cache)(const float* from, float* to, Index count);
  void (*finish_copies)();
  // How far the block's numbers extend below 0, and above it.
  void (*range)(const Tile& in, Index rows, Index cols, float* out);
  void (*from_halves)(const uint16_t* from, float* to, Index count);
  void (*to_halves)(const float* from, uint16_t* to, Index count);
  // DequantizeLinear and QuantizeLinear.
  void (*from_codes)(const Codes& from, const Target& to);
  void (*to_codes)(const Tile& from, Index rows, Index cols, const Codes& to);
  RoundingKernels rounding;
  WindowKernels windows;
  Repack widen[static_cast<int>(Format::kCount)];  // to float32, for lookups
  ProductKernels products;
  MatrixUnit matrix_unit = {};
};

// What an instruction set adds to the one before it. Its products are preferred.
struct Extension {
  ProductKernels products;
  Multiply multiply_pairs = nullptr;
  MatrixUnit matrix_unit = {};
};

extern const Kernels kPortable, kNeon, kAvx2, kAvx512;
extern const Extension kNeonDot, kAvxVnni, kAvx512Vnni, kAvx512Bfloat16, kAmx, kAmxModel;

}  // namespace fusematch
