// Whether the system looks after the tile registers.
#pragma once

#include "cpu/kernels/matrix_unit.h"

namespace fusematch {

// Some systems offer the tiles, yet lose their contents when a thread moves to another CPU. This tries that.
bool system_keeps_tiles(const MatrixUnit& unit);

// Gives a thread's tiles back in the shapes that they had. onnxruntime does not notice every change of those,
// and would multiply wrongly. Tiles that were unused are released, which makes switching threads cheaper.
class BorrowedTiles {
 public:
  explicit BorrowedTiles(const MatrixUnit& unit) : unit_(unit) {
    if (unit.read_config) unit.read_config(found_);
  }
  ~BorrowedTiles() {
    if (unit_.read_config) unit_.ensure_config(found_);
  }

 private:
  TileConfig found_;
  const MatrixUnit& unit_;
};

}  // namespace fusematch
