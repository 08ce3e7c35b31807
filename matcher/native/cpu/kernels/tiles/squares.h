// Products whose sums stay in the tiles over all of K, in squares of 2 x 2 tiles.
//
// Turning a square's sums into results takes the vector units about as long as a short product takes the
// matrix unit. So that work is done in small parts, between the next square's multiplications.
#pragma once

#include "cpu/kernels/tiles/unit.h"

namespace fusematch {
namespace {

constexpr Index kSquareSide = 2 * kTileLines;

// The unfinished rows of a square, whose sums lie kSquareSide words apart.
struct SquareRows {
  const float* sums;
  Index row, rows, panel, panels;
};

// A `Kind` has kDot, the kHeaderWords before a left row's elements, and finish<kPanels>(m, rows).
// Left rows reach to a whole line, with finite numbers.
template <class Kind>
class Squares {
 public:
  static void multiply(const Multiplication& m) { Squares(m).run(); }

 private:
  static constexpr Index kLeastRowsAtOnce = 4;

  explicit Squares(const Multiplication& m)
      : m_(m),
        height_(least(m.c.rows, kTileLines)),
        turns_(parts_of(m.b.block_steps, kTileLines)),
        rows_each_turn_(kLeastRowsAtOnce * parts_of(kSquareSide, turns_ * kLeastRowsAtOnce)),
        ahead_(m, parts_of(m.c.rows, kSquareSide) * parts_of(m.b.count, 2) * turns_) {}

  void run() {
    shape_tiles(height_, kTileLines);
    for (Index row = 0; row < m_.c.rows; row += kSquareSide) {
      const bool tall = m_.c.rows - row > kTileLines;
      Index panel = 0;
      for (; panel + 2 <= m_.b.count; panel += 2)
        tall ? square<true, true>(row, panel) : square<false, true>(row, panel);
      if (panel < m_.b.count) tall ? square<true, false>(row, panel) : square<false, false>(row, panel);
    }
    finish(kSquareSide);
  }

  // The last tile of rows overlaps the one before it, which saves a change of shape.
  template <bool kTall, bool kWide>
  FUSEMATCH_INLINE void square(Index row, Index panel) {
    const Index top = least(row, m_.c.rows - height_), lower = least(kTileLines, m_.c.rows - height_ - top);
    const Index row_bytes = m_.a.stride * Index{sizeof(float)}, last_steps = m_.b.block_steps % kTileLines;
    const float* a = m_.a.data + top * m_.a.stride + Kind::kHeaderWords;
    const char* b = m_.b.data + panel * m_.b.panel_bytes;
    Index panel_bytes = m_.b.panel_bytes;
    for (int p = 0; last_steps && p <= kWide; ++p) {
      const char* const end = b + p * panel_bytes + (turns_ - 1) * kTileLines * kLine;
      for (Index i = 0; i < kTileWords; i += kLanes)
        store(ends_[p] + i, i < last_steps * kPanel ? (Vec)load_words(end + i * sizeof(float)) : Vec{});
    }

    zero_tile<0>();
    if constexpr (kWide) zero_tile<1>();
    if constexpr (kTall) zero_tile<2>();
    if constexpr (kTall && kWide) zero_tile<3>();
    for (Index left = turns_; left > 0; --left, a += kPanel, b += kTileLines * kLine) {
      if (left == 1 && last_steps) b = reinterpret_cast<const char*>(ends_), panel_bytes = sizeof ends_[0];
      // Tiles are not renamed, so each is loaded just before its first use.
      load_tile<kLeftTile>(a, row_bytes);
      load_tile<kRightTile>(b, kLine);
      multiply_tiles<Kind::kDot, 0, kLeftTile, kRightTile>();
      if constexpr (kWide) {
        load_tile<kRightTile + 1>(b + panel_bytes, kLine);
        multiply_tiles<Kind::kDot, 1, kLeftTile, kRightTile + 1>();
      }
      if constexpr (kTall) {
        load_tile<kLeftTile + 1>(bytes_after(a, lower * row_bytes), row_bytes);
        multiply_tiles<Kind::kDot, 2, kLeftTile + 1, kRightTile>();
      }
      if constexpr (kTall && kWide) multiply_tiles<Kind::kDot, 3, kLeftTile + 1, kRightTile + 1>();
      ahead_.turn();
      finish(rows_each_turn_);
    }

    constexpr Index kStride = sizeof sums_[0];
    store_tile<0>(sums_[0], kStride);
    if constexpr (kWide) store_tile<1>(sums_[0] + kPanel, kStride);
    if constexpr (kTall) store_tile<2>(sums_[lower], kStride);
    if constexpr (kTall && kWide) store_tile<3>(sums_[lower] + kPanel, kStride);
    pending_ = {&sums_[0][0] + (row - top) * kSquareSide, row, least(kSquareSide, m_.c.rows - row), panel,
                1 + kWide};
  }

  FUSEMATCH_INLINE void finish(Index most) {
    const Index rows = least(most, pending_.rows);
    if (rows == 0) return;
    const auto kernel = pending_.panels == 2 ? Kind::template finish<2> : Kind::template finish<1>;
    kernel(m_, pending_.sums, pending_.row, rows, pending_.panel);
    pending_.sums += rows * kSquareSide, pending_.row += rows, pending_.rows -= rows;
  }

  alignas(kLine) float sums_[kSquareSide][kSquareSide];
  alignas(kLine) float ends_[2][kTileWords];  // the panels' last steps, filled up with zeros
  const Multiplication& m_;
  const Index height_, turns_, rows_each_turn_;
  Lookahead ahead_;
  SquareRows pending_ = {};
};

// The arithmetic of IntegerTile::by_channels, so the bits are the same.
struct ChannelSums {
  static constexpr TileDot kDot = TileDot::kUnsignedBySigned;
  static constexpr Index kHeaderWords = kPanel;

  template <int kPanels>
  static void finish(const Multiplication& m, const float* sums, Index row, Index rows, Index panel) {
    constexpr int kVectors = kPanels * kPanelVectors;
    const Index col = panel * kPanel, a_stride = m.a.stride, c_stride = m.c.stride,
                addend_stride = m.addend.stride;
    const bool has_zeros = m.b.zeros;
    Vec scales[kVectors];
    Ints columns[kVectors], zeros[kVectors];
    read_scales(m.b, panel, 0, scales);
    FUSEMATCH_UNROLL for (int v = 0; v < kVectors; ++v) {
      columns[v] = load_words(reinterpret_cast<const char*>(m.b.sums + col + v * kLanes));
      zeros[v] = has_zeros ? load_bytes(m.b.zeros + col + v * kLanes) - 128 : Ints{};
    }
    const float *a = m.a.data + row * a_stride, *addend = addend_at(m, row, col);
    for (float* c = m.c.data + row * c_stride + col; rows > 0; --rows) {
      auto field = [&](size_t offset) { return repeated_word(bytes_after(a, Index(offset))); };
      const Ints less_zero = field(offsetof(RowHeader, less_zero));
      const Vec early = (Vec)field(offsetof(RowHeader, scales)),
                late = (Vec)field(offsetof(RowHeader, scales) + sizeof(float));
      FUSEMATCH_UNROLL for (int v = 0; v < kVectors; ++v) {
        Ints sum = times_plus(less_zero, columns[v], (Ints)load(sums + v * kLanes));
        if (has_zeros) sum = times_plus(field(offsetof(RowHeader, less_sum)), zeros[v], sum);
        store(c + v * kLanes, fused(floats_of(sum) * (scales[v] * early), late, load(addend + v * kLanes)));
      }
      sums += kSquareSide, a += a_stride, addend += addend_stride, c += c_stride;
    }
  }
};

struct FloatSums {
  static constexpr TileDot kDot = TileDot::kBfloat16;
  static constexpr Index kHeaderWords = 0;

  template <int kPanels>
  static void finish(const Multiplication& m, const float* sums, Index row, Index rows, Index panel) {
    const Index c_stride = m.c.stride, addend_stride = m.addend.stride;
    const float* addend = addend_at(m, row, panel * kPanel);
    for (float* c = m.c.data + row * c_stride + panel * kPanel; rows > 0; --rows) {
      FUSEMATCH_UNROLL for (int i = 0; i < kPanels * kPanel; i += kLanes)
          store(c + i, load(sums + i) + load(addend + i));
      sums += kSquareSide, addend += addend_stride, c += c_stride;
    }
  }
};

// A row of a square becomes one line of softmax weights.
struct ScoreSums : FloatSums {
  template <int kPanels>
  static void finish(const Multiplication& m, const float* sums, Index row, Index rows, Index panel) {
    const Index c_stride = m.c.stride, addend_stride = m.addend.stride;
    const Vec factor = splat(m.factor);
    const float* addend = addend_at(m, row, panel * kPanel);
    float* totals = m.totals + row * kPanel;
    for (float* c = m.c.data + row * c_stride + panel * kPanel / 2; rows > 0; --rows) {
      Vec weights[2 * kPanelVectors] = {}, total = load(totals);
      FUSEMATCH_UNROLL for (int v = 0; v < kPanels * kPanelVectors; ++v) total += weights[v] =
          binary_exponential(
              fused(load(addend + v * kLanes), splat(kLog2E), load(sums + v * kLanes) * factor));
      FUSEMATCH_UNROLL for (int v = 0; v < kPanelVectors; ++v)
          store(c + v * kLanes, bfloat16_pairs(weights[2 * v], weights[2 * v + 1]));
      store(totals, total);
      sums += kSquareSide, addend += addend_stride, c += c_stride, totals += kPanel;
    }
  }
};

}  // namespace
}  // namespace fusematch
