// Uses the modelled tiles in the way that its argument names. All but "nothing" and "lost" are faults.
#include <string>

#include "cpu/isa/amx_model.cc"
#include "cpu/tile_support.cc"

using namespace fusematch;

int main(int, char** arguments) {
  const std::string wrong = arguments[1];
  if (wrong == "lost") {
    return !system_keeps_tiles(kAmxModel.matrix_unit) || tile_survives([] { zero_tile<0>(); }) ||
           tile_survives([] { load_tile_config({}); });
  }
  float memory[kTileWords] = {};
  shape_tiles(16, 8);
  TileConfig config;
  store_tile_config(config);
  if (wrong == "released") config = {};
  if (wrong == "palette") config.palette = 2;
  if (wrong == "reserved") config.reserved[3] = 1;
  if (wrong == "ninth") config.rows[8] = 1, config.row_bytes[8] = 4;
  if (wrong == "tall") config.rows[1] = 17;
  if (wrong == "wide") config.row_bytes[1] = 68;
  if (wrong == "empty") config.rows[1] = 0;
  if (wrong == "unused") config.rows[0] = 0, config.row_bytes[0] = 0;
  if (wrong == "bytes") config.row_bytes[kLeftTile] = 33;
  if (wrong == "rows") config.rows[0] = 15;
  if (wrong == "steps") config.rows[kRightTile] = 9;
  if (wrong == "columns") config.row_bytes[kRightTile] = 60;
  load_tile_config(config);
  load_tile<kLeftTile>(memory, kLine);
  if (wrong == "twice") shape_tiles(16, 16), multiply_tiles<TileDot::kBfloat16, 0, 0, kRightTile>();
  multiply_tiles<TileDot::kBfloat16, 0, kLeftTile, kRightTile>();
}
