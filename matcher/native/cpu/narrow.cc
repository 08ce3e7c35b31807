// Narrow weights: where their parts lie, the products that read them as they are, and lookups in them.
#include <algorithm>

#include "cpu/worker.h"

namespace fusematch {
namespace {

// More would push the weights in use out of L2.
constexpr Index kMaxPrefetchBytes = 256 << 10;

template <class T>
const T* part_of(const Worker& worker, int buffer, Index offset) {
  return buffer < 0 ? nullptr : reinterpret_cast<const T*>(worker.bases[buffer]) + offset;
}

// The rows as floats that reach to the end of the last block.
Tile padded_rows(Worker& worker, const TiledStep& step, const Block& block) {
  const Index k = step.product.k, length = step.weight.blocks() * step.weight.block;
  const Tile tile = view_of(worker, step.a, {block.row, block.rows, 0, k});
  if (tile.data && !tile.uniform && k == length) return tile;
  float* copy = worker.scratch + step.a_at;
  worker.kept_for(step).a = -1;
  std::fill_n(copy, block.rows * length, 0.f);
  gather(worker, step.a, {block.row, block.rows, 0, k}, copy, length);
  return {copy, length, false};
}

}  // namespace

Panels panels_of(const Worker& worker, const Weight& weight, Index col, Index cols) {
  const Index cells = col * weight.blocks();
  return {part_of<char>(worker, weight.data, col / kPanel * weight.steps() * kLine),
          ceil_div(cols, kPanel),
          weight.blocks(),
          weight.block / traits_of(weight.format).elements,
          part_of<char>(worker, weight.scales, cells * (weight.half_scales ? 2 : 4)),
          weight.half_scales,
          part_of<uint8_t>(worker, weight.zeros, cells),
          part_of<int32_t>(worker, weight.sums, col)};
}

void run_narrow_block(Worker& worker, const TiledStep& step, const Block& block, Upcoming next) {
  const int format = static_cast<int>(step.product.format);
  const bool quantized = step.quantization.rounding != Rounding::kNone;
  const auto multiply = quantized ? worker.integer_kernels(step.quantization).multiply
                                  : worker.kernels.widening[format].multiply_few;
  const Tile a = quantized ? view_of(worker, step.a, {block.row, block.rows, 0, step.a.cols})
                           : padded_rows(worker, step, block);
  const Tile bias = step.addend ? view_of(worker, *step.addend, block) : Tile{kNoBias, 0, false};
  const Tile c = product_home(worker, step, block);

  NarrowProduct m{};
  m.a_stride = a.stride, m.c_stride = c.stride, m.addend_stride = bias.stride;
  m.header = step.quantization.header, m.excess = step.quantization.excess;
  m.b = panels_of(worker, step.weight, block.col, block.cols);
  const bool prefetches = next.step && is_narrow(next.step->product.format);
  const Panels ahead = prefetches ? panels_of(worker, next.step->weight, next.col,
                                              std::min(next.step->block_cols, next.step->cols - next.col))
                                  : m.b;
  const Index bytes =
      prefetches ? std::min(kMaxPrefetchBytes, ahead.count * ahead.blocks * ahead.block_steps * kLine) : 0;
  const Index scale_bytes = ahead.count * ahead.blocks * (ahead.half_scales ? kLine / 2 : kLine);
  for (Index row = 0; row < block.rows; row += m.rows) {
    m.rows = epilogue_rows(block.rows - row);
    m.a = a.data + row * a.stride;
    m.c = const_cast<float*>(c.data) + row * c.stride;
    m.addend = bias.data + row * bias.stride;
    m.ahead = {reinterpret_cast<uintptr_t>(ahead.data) + uintptr_t(bytes * row / block.rows),
               reinterpret_cast<uintptr_t>(ahead.scales) + uintptr_t(scale_bytes * row / block.rows),
               bytes * m.rows / block.rows};
    if (step.digits_at < 0 || !multiply_digits(worker, step, block, m)) multiply(m);
    run_epilogue(worker, step, {block.row + row, m.rows, block.col, block.cols}, {m.c, c.stride, false}, row);
  }
}

void read_column(const Worker& worker, const Weight& weight, Index col, Index first, Index count, float* to) {
  const Panels panel = panels_of(worker, weight, col - col % kPanel, 1);
  if (weight.format == Format::kFloat32) {
    const float* column = reinterpret_cast<const float*>(panel.data) + first * kPanel + col % kPanel;
    for (Index i = 0; i < count; ++i) to[i] = column[i * kPanel];
    return;
  }
  if (weight.format == Format::kBfloat16) {
    const uint16_t* column = reinterpret_cast<const uint16_t*>(panel.data) + col % kPanel * 2;
    for (Index i = first; i < first + count; ++i)
      *to++ = float_from_bits(Index{column[i / 2 * 2 * kPanel + i % 2]} << 16);
    return;
  }
  constexpr Index kLength = 256;  // `first` is a multiple of it
  alignas(kLine) float widened[kLength * kPanel];
  const Index elements = traits_of(weight.format).elements;
  for (Index done = 0; done < count; done += kLength) {
    const Index length = std::min(kLength, count - done);
    worker.kernels.widening[static_cast<int>(weight.format)].widen(panel, (first + done) / elements,
                                                                   ceil_div(length, elements), widened);
    for (Index i = 0; i < length; ++i) to[done + i] = widened[i * kPanel + col % kPanel];
  }
}

}  // namespace fusematch
