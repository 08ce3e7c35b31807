// What a matrix unit adds to an instruction set, besides product kernels. Plain data only, like kernels.h.
#pragma once

#include "cpu/kernels/product.h"

namespace fusematch {

// A tile register holds this many lines: rows of the left operand or the results, or steps of a panel.
constexpr Index kTileLines = 16;

// The operand of LDTILECFG. All zeros is the released state.
struct alignas(kLine) TileConfig {
  uint8_t palette, start_row, reserved[14];
  uint16_t row_bytes[16];
  uint8_t rows[16];
};
static_assert(sizeof(TileConfig) == 64 && offsetof(TileConfig, row_bytes) == 16 &&
              offsetof(TileConfig, rows) == 48);

enum class TileDot { kUnsignedBySigned, kSignedByUnsigned, kSignedBySigned, kBfloat16 };

// All null where there is none.
struct MatrixUnit {
  void (*read_config)(TileConfig&);
  void (*ensure_config)(const TileConfig&);
  bool (*survives)(void (*interruption)());  // whether a tile keeps its shape and its contents

  // For attention. A word is a pair of bfloat16, and zeros fill a row of them up to a whole line.
  void (*pair_along_rows)(const Tile& in, Index rows, Index cols, float* out, Index stride);
  // Rows 2i and 2i + 1 become step i of panels that have `steps` steps. Zeros fill the rest.
  void (*pair_across_rows)(const Tile& in, Index rows, Index cols, float* panels, Index steps);
  Multiply multiply;
  // c = 2^(a @ b * factor) * e^addend, in pairs. Its rows are added to `totals`.
  Multiply multiply_exp;
};

}  // namespace fusematch
