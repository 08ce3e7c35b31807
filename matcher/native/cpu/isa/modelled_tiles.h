// The functions of amx_tiles.h in software, after Intel's manual. Where the CPU would fault, they abort.
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "cpu/kernels/vector.h"

namespace fusematch {
namespace {

constexpr int kTileRegisters = 8;

struct TileState {
  TileConfig config;
  float data[kTileRegisters][kTileLines][kPanel];  // zeros outside a tile's shape
};
thread_local TileState tile_state;

inline void fault_unless(bool holds, const char* fault) {
  if (holds) return;
  fprintf(stderr, "fusematch: AMX would fault on %s\n", fault);
  abort();
}

inline void load_tile_config(const TileConfig& config) {
  fault_unless(config.palette <= 1, "an unknown palette");
  memset(&tile_state, 0, sizeof tile_state);
  if (config.palette == 0) return;
  for (uint8_t byte : config.reserved) fault_unless(byte == 0, "a reserved byte");
  for (int tile = 0; tile < 16; ++tile) {
    const Index rows = config.rows[tile], bytes = config.row_bytes[tile];
    fault_unless(tile < kTileRegisters || rows == 0, "a reserved byte");
    fault_unless(rows <= kTileLines && bytes <= kLine && (rows == 0) == (bytes == 0), "a tile's shape");
  }
  tile_state.config = config;
}

inline void store_tile_config(TileConfig& config) { config = tile_state.config; }

struct ModelledTile {
  float (*data)[kPanel];
  Index rows, words;
  Index first_row;  // where an interrupted load or store goes on

  explicit ModelledTile(int tile) : data(tile_state.data[tile]) {
    TileConfig& config = tile_state.config;
    fault_unless(config.palette && config.rows[tile], "a tile that is not configured");
    fault_unless(config.row_bytes[tile] % 4 == 0, "a row that is not whole words");
    rows = config.rows[tile], words = config.row_bytes[tile] / 4, first_row = config.start_row;
    config.start_row = 0;
  }
};

template <int kTile>
inline void zero_tile() {
  memset(ModelledTile(kTile).data, 0, kTileLines * kLine);
}

template <int kTile>
inline void load_tile(const void* from, Index stride) {
  const ModelledTile tile(kTile);
  fault_unless(tile.first_row < tile.rows, "a start beyond the rows");
  for (Index row = tile.first_row; row < tile.rows; ++row)
    memcpy(tile.data[row], static_cast<const char*>(from) + row * stride, size_t(4 * tile.words));
}

template <int kTile>
inline void store_tile(void* to, Index stride) {
  const ModelledTile tile(kTile);
  fault_unless(tile.first_row < tile.rows, "a start beyond the rows");
  for (Index row = tile.first_row; row < tile.rows; ++row)
    memcpy(static_cast<char*>(to) + row * stride, tile.data[row], size_t(4 * tile.words));
}

FUSEMATCH_INLINE Vec flushed(Vec x) { return magnitude(x) < 0x1p-126f ? with_sign(Vec{}, x) : x; }

FUSEMATCH_INLINE Bits word_at(const float* from) {
  uint32_t word;
  memcpy(&word, from, sizeof word);
  return Bits{} + word;
}

// The even and the odd elements have a sum each, and only those two's total meets the earlier results.
inline Vec add_bfloat16_dots(Vec sum, const float* left, const float* right, Index steps) {
  Vec even = {}, odd = {};
  for (Index step = 0; step < steps; ++step) {
    const Bits a = word_at(left + step), b = bits_of(load(right + step * kPanel));
    even = flushed(fused(flushed(from_bits(a << 16)), flushed(from_bits(b << 16)), even));
    odd = flushed(fused(flushed(from_bits(a & 0xffff0000u)), flushed(from_bits(b & 0xffff0000u)), odd));
  }
  return flushed(flushed(sum) + flushed(even + odd));
}

// The sums wrap.
inline Vec add_byte_dots(TileDot dot, Vec sum, const float* left, const float* right, Index steps) {
  auto byte = [](Bits word, int i, bool is_unsigned) {
    return is_unsigned ? word << 8 * i >> 24 : (Bits)((Ints)(word << 8 * i) >> 24);
  };
  Bits total = bits_of(sum);
  for (Index step = 0; step < steps; ++step) {
    const Bits a = word_at(left + step), b = bits_of(load(right + step * kPanel));
    FUSEMATCH_UNROLL for (int i = 0; i < 4; ++i) total +=
        byte(a, i, dot == TileDot::kUnsignedBySigned) * byte(b, i, dot == TileDot::kSignedByUnsigned);
  }
  return from_bits(total);
}

__attribute__((noinline)) void multiply_modelled(TileDot dot, ModelledTile sums, ModelledTile left,
                                                 ModelledTile right) {
  fault_unless(sums.data != left.data && sums.data != right.data && left.data != right.data,
               "a tile that is two operands");
  fault_unless(sums.rows == left.rows && sums.words == right.words && left.words == right.rows,
               "shapes that do not fit");
  for (Index row = 0; row < sums.rows; ++row) {
    for (Index col = 0; col < sums.words; col += kLanes) {
      const float *a = left.data[row], *b = &right.data[0][0] + col;
      const Vec before = load(sums.data[row] + col);
      const Vec after = dot == TileDot::kBfloat16 ? add_bfloat16_dots(before, a, b, left.words)
                                                  : add_byte_dots(dot, before, a, b, left.words);
      store(sums.data[row] + col, first_lanes(after, sums.words - col, 0));
    }
  }
}

template <TileDot kDot, int kSums, int kLeft, int kRight>
inline void multiply_tiles() {
  multiply_modelled(kDot, ModelledTile(kSums), ModelledTile(kLeft), ModelledTile(kRight));
}

}  // namespace
}  // namespace fusematch
