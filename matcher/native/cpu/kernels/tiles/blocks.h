// Weights in blocks on tile registers. Each block's sums leave the tiles to be scaled, so the vector units
// set the speed. They keep one tile of results in their registers, while the matrix unit runs some blocks
// ahead.
#pragma once

#include "cpu/kernels/tiles/unit.h"

namespace fusematch {
namespace {

// A step of nibbles becomes a step of signed bytes for each pass of dots.h, with the zero point taken off.
Panels centre_nibbles(const Panels& b, Index, Index, float* out) {
  typedef uint8_t Bytes __attribute__((vector_size(sizeof(Vec))));
  Panels bytes = b;
  bytes.data = reinterpret_cast<const char*>(out);
  bytes.panel_bytes *= 2, bytes.block_steps *= 2, bytes.zeros = nullptr;
  const char* line = b.data;
  for (Index block = 0; block < bytes.count * bytes.blocks; ++block) {
    Bytes zeros[kPanelVectors];
    FUSEMATCH_UNROLL for (int v = 0; v < kPanelVectors; ++v) zeros[v] =
        b.zeros ? (Bytes)((Bits)load_bytes(b.zeros + block * kPanel + v * kLanes) * 0x01010101u)
                : Bytes{} + 8;
    for (Index left = b.block_steps; left > 0; --left, line += kLine, out += 2 * kPanel) {
      FUSEMATCH_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
        const Ints word = load_words(line + v * sizeof(Vec));
        FUSEMATCH_UNROLL for (int pass = 0; pass < 2; ++pass)
            store(out + pass * kPanel + v * kLanes,
                  (Vec)((Bytes)DotBase<Format::kInt4Blocks>::weights(word, pass) - zeros[v]));
      }
    }
  }
  return bytes;
}

// What a block's sums still lack.
enum class ZeroPoint { kNone, kMiddle, kStored };

// The arithmetic of IntegerTile::by_blocks, so the bits are those of VNNI.
template <ZeroPoint kZero>
class BlockTiles {
 public:
  static void multiply(const Multiplication& m) {
    const Index height = least(m.c.rows, kTileLines);
    shape_tiles(height, least(m.b.block_steps, kTileLines));
    Lookahead ahead(m, parts_of(m.c.rows, kTileLines) * m.b.count * m.b.blocks);
    for (Index row = 0; row < m.c.rows; row += kTileLines) {
      const Index top = least(row, m.c.rows - height);  // the last tile overlaps the one before it
      for (Index panel = 0; panel < m.b.count; ++panel) run_tile(m, top, row - top, height, panel, ahead);
    }
  }

 private:
  static constexpr TileDot kDot =
      kZero == ZeroPoint::kNone ? TileDot::kSignedBySigned : TileDot::kSignedByUnsigned;
  static constexpr Index kStoreLag = 2, kScaleLag = 4;  // in blocks

  using Sums = float[4][kTileWords];

  // Starts a block in the next of the four tiles of sums, and stores an earlier one.
  template <int kSums>
  static FUSEMATCH_INLINE void advance(const float* codes, Index row_bytes, const Panels& b, Index block,
                                       Sums& sums) {
    constexpr int kLeft = kLeftTile + kSums % 2, kRight = kRightTile + kSums % 2,
                  kEarlier = (kSums + 4 - kStoreLag) % 4;
    if (block < b.blocks) {
      zero_tile<kSums>();
      Index step = block * b.block_steps;
      do {
        load_tile<kLeft>(codes + step, row_bytes);
        load_tile<kRight>(b.data + step * kLine, kLine);
        multiply_tiles<kDot, kSums, kLeft, kRight>();
      } while ((step += kTileLines) < (block + 1) * b.block_steps);
    }
    if (block >= kStoreLag && block - kStoreLag < b.blocks) store_tile<kEarlier>(sums[kEarlier], kLine);
  }

  static void run_tile(const Multiplication& m, Index top, Index skipped, Index height, Index panel,
                       Lookahead& ahead) {
    Panels b = m.b;
    b.data += panel * b.panel_bytes;
    const Index steps = b.block_steps, row_bytes = m.a.stride * Index{sizeof(float)};
    const float* const headers = m.a.data + top * m.a.stride;
    const float* const codes = headers + header_words<DotBase<Format::kInt8Blocks>>(b.blocks, 4 * steps);
    auto each_row = [=](auto visit) __attribute__((always_inline)) {
      FUSEMATCH_UNROLL for (int r = 0; r < kTileLines; ++r) {
        if (r < height) visit(r);
      }
    };

    alignas(kLine) Sums sums;
    Vec totals[kTileLines][kPanelVectors];
    FUSEMATCH_UNROLL for (int r = 0; r < kTileLines; ++r) {
      FUSEMATCH_UNROLL for (int v = 0; v < kPanelVectors; ++v) totals[r][v] =
          load(addend_at(m, top + least(r, height - 1), panel * kPanel) + v * kLanes);
    }
    for (Index block = 0; block < b.blocks + kScaleLag; ++block) {
      if ((block & 3) == 0) advance<0>(codes, row_bytes, b, block, sums);
      if ((block & 3) == 1) advance<1>(codes, row_bytes, b, block, sums);
      if ((block & 3) == 2) advance<2>(codes, row_bytes, b, block, sums);
      if ((block & 3) == 3) advance<3>(codes, row_bytes, b, block, sums);
      ahead.turn();
      if (block < kScaleLag) continue;

      const Index done = block - kScaleLag;
      Vec scales[kPanelVectors];
      Ints zeros[kPanelVectors];
      read_scales(b, panel, done, scales);
      FUSEMATCH_UNROLL for (int v = 0; v < kPanelVectors; ++v) zeros[v] =
          kZero == ZeroPoint::kStored ? load_bytes(b.zeros + place_of(b, panel, done, v)) : Ints{} + 1;
      const float *header = headers + 2 * done, *own = sums[done & 3];
      each_row([&](int r) __attribute__((always_inline)) {
        FUSEMATCH_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
          Ints sum = (Ints)load(own + r * kPanel + v * kLanes);
          if constexpr (kZero != ZeroPoint::kNone) sum = times_plus(repeated_word(header + 1), zeros[v], sum);
          totals[r][v] = fused(floats_of(sum) * scales[v], splat(*header), totals[r][v]);
        }
        opaque(header = bytes_after(header, row_bytes));
      });
    }
    float* const c = m.c.data + top * m.c.stride + panel * kPanel;
    each_row([&, stride = m.c.stride](int r) __attribute__((always_inline)) {
      if (r < skipped) return;
      FUSEMATCH_UNROLL for (int v = 0; v < kPanelVectors; ++v)
          store(c + r * stride + v * kLanes, totals[r][v]);
    });
  }
};

void multiply_byte_blocks(const Multiplication& m) {
  m.b.zeros ? BlockTiles<ZeroPoint::kStored>::multiply(m) : BlockTiles<ZeroPoint::kMiddle>::multiply(m);
}

}  // namespace
}  // namespace fusematch
