// What an instruction set gains from tile registers. It gives the functions of amx_tiles.h and
// bfloat16_pairs, and includes this last.
#pragma once

#include "cpu/kernels/pairs.h"
#include "cpu/kernels/tiles/blocks.h"
#include "cpu/kernels/tiles/squares.h"

namespace fusematch {
namespace {

// A tile takes as long for one row as for 16, so fewer rows than these stay on the vector units. They come
// from Intel's published timings, and are not measured.
constexpr Index kMinBfloat16Rows = 4, kMinChannelRows = 8, kMinBlockRows = 12;

constexpr ProductKernel on_tiles(Format weight, Activation input, Multiply multiply,
                                 Index (*row_words)(Index, Index)) {
  ProductKernel kernel{"tiles", weight, input, kSquareSide, kSquareSide, multiply, row_words};
  kernel.row_multiple = kTileLines;
  return kernel;
}

constexpr ProductKernel bfloat16_tiles() {
  ProductKernel kernel = on_tiles(Format::kBfloat16, Activation::kFloat, Squares<FloatSums>::multiply,
                                  [](Index, Index padded) { return whole_panels(padded / 2); });
  kernel.suits = [](const ProductFacts& product) { return product.m >= kMinBfloat16Rows; };
  kernel.prepare = pair_row;
  kernel.speed = 5;
  return kernel;
}

constexpr ProductKernel channel_tiles() {
  using Layout = DotBase<Format::kInt8>;
  ProductKernel kernel = on_tiles(
      Format::kInt8, Activation::kUint8, Squares<ChannelSums>::multiply,
      [](Index blocks, Index block) { return whole_panels(quantized_words<Layout>(blocks, block)); });
  kernel.suits = [](const ProductFacts& product) {
    return product.m >= kMinChannelRows && sums_fit<Bound::kNone>(product);
  };
  kernel.quantize = quantize_rows<Layout>;
  return kernel;
}

template <Format kFormat>
constexpr ProductKernel block_tiles(Multiply multiply, Repack repack = nullptr) {
  ProductKernel kernel =
      on_tiles(kFormat, Activation::kInt8Blocks, multiply, quantized_words<DotBase<kFormat>>);
  // A longer block's padding might not fit the room for repacked weights.
  kernel.suits = [](const ProductFacts& product) {
    return product.m >= kMinBlockRows && product.block <= product.k;
  };
  kernel.quantize = quantize_blocks<DotBase<kFormat>>;
  kernel.repack = repack;
  return kernel;
}

constexpr ProductKernel kTileProducts[] = {
    bfloat16_tiles(), channel_tiles(), block_tiles<Format::kInt8Blocks>(multiply_byte_blocks),
    block_tiles<Format::kInt4Blocks>(BlockTiles<ZeroPoint::kNone>::multiply, centre_nibbles)};

constexpr Extension kTileExtension = {
    listed(kTileProducts),
    nullptr,
    {store_tile_config, ensure_tile_config, tile_survives, pair_along_rows, pair_across_rows,
     Squares<FloatSums>::multiply, Squares<ScoreSums>::multiply}};

}  // namespace
}  // namespace fusematch
