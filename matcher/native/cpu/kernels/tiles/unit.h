// What the kernels on tile registers share: the registers' roles and shapes, and prefetching.
#pragma once

#include "cpu/kernels/integer.h"

namespace fusematch {
namespace {

// Registers 0 to 3 hold sums. Each operand has two.
constexpr int kLeftTile = 4, kRightTile = 6;
constexpr Index kTileWords = kTileLines * kPanel;

// Reading the configuration costs far less than loading it.
void ensure_tile_config(const TileConfig& wanted) {
  TileConfig current;
  store_tile_config(current);
  if (memcmp(&current, &wanted, sizeof wanted)) load_tile_config(wanted);
}

// Each kernel calls this first, since other code on this thread may have set other shapes.
inline void shape_tiles(Index rows, Index steps) {
  TileConfig config = {};
  config.palette = 1;
  FUSEMATCH_UNROLL for (int tile = 0; tile < kRightTile + 2; ++tile) {
    config.rows[tile] = uint8_t(tile < kRightTile ? rows : steps);
    config.row_bytes[tile] = uint16_t(tile >= kLeftTile && tile < kRightTile ? 4 * steps : kLine);
  }
  ensure_tile_config(config);
}

bool tile_survives(void (*interruption)()) {
  alignas(kLine) float before[kTileWords], after[kTileWords];
  for (Index i = 0; i < kTileWords; ++i) before[i] = float(i + 1);
  shape_tiles(kTileLines, kTileLines);
  load_tile<0>(before, kLine);
  interruption();
  shape_tiles(kTileLines, kTileLines);  // this clears the tiles if their shapes were lost
  store_tile<0>(after, kLine);
  return !memcmp(before, after, sizeof before);
}

constexpr Index parts_of(Index count, Index size) { return (count + size - 1) / size; }

// Spreads a product's prefetches evenly over its turns.
class Lookahead {
 public:
  Lookahead(const Multiplication& m, Index turns)
      : queue_(*m.queue),
        at_(m.ahead.data),
        end_(at_ + uintptr_t(m.ahead.bytes)),
        lines_(parts_of(m.ahead.bytes, turns * kLine)) {}

  FUSEMATCH_INLINE void turn() {
    for (Index i = 0; i < lines_ && at_ < end_; ++i, at_ += kLine) prefetch(at_);
    for (Index i = 0; i < kQueuedEachTurn && queue_.taken < queue_.count; ++i)
      prefetch(queue_.lines[queue_.taken++]);
  }

 private:
  static constexpr Index kQueuedEachTurn = 8;
  static FUSEMATCH_INLINE void prefetch(uintptr_t line) {
    __builtin_prefetch(reinterpret_cast<const void*>(line), 0, 2);
  }

  PrefetchQueue& queue_;
  uintptr_t at_;
  const uintptr_t end_;
  const Index lines_;
};

}  // namespace
}  // namespace fusematch
