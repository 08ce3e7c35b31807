// Packed weights: where their parts lie, and lookups in them.
#include <algorithm>

#include "cpu/worker.h"

namespace fusematch {
namespace {

template <class T>
const T* part_of(const Worker& worker, int buffer, Index offset) {
  return buffer < 0 ? nullptr : reinterpret_cast<const T*>(worker.bases[buffer]) + offset;
}

}  // namespace

Panels panels_of(const Worker& worker, const Weight& weight, Index col, Index cols) {
  col += weight.first_col;
  const Index cells = col * weight.blocks();
  return {part_of<char>(worker, weight.data, col / kPanel * weight.steps() * kLine),
          ceil_div(cols, kPanel),
          weight.steps() * kLine,
          kLine,
          weight.blocks(),
          weight.block / traits_of(weight.format).elements,
          part_of<char>(worker, weight.scales, cells * (weight.half_scales ? 2 : 4)),
          weight.half_scales,
          part_of<uint8_t>(worker, weight.zeros, cells),
          part_of<int32_t>(worker, weight.sums, col)};
}

void read_column(const Worker& worker, const Weight& weight, Index col, Index first, Index count, float* to) {
  const Panels panel = panels_of(worker, weight, col - col % kPanel, 1);
  constexpr Index kLength = 256;  // `first` is a multiple of it
  alignas(kLine) float widened[kLength * kPanel];
  const Index elements = traits_of(weight.format).elements;
  for (Index done = 0; done < count; done += kLength) {
    const Index length = std::min(kLength, count - done);
    worker.kernels.widen[static_cast<int>(weight.format)](panel, (first + done) / elements,
                                                          ceil_div(length, elements), widened);
    for (Index i = 0; i < length; ++i) to[done + i] = widened[i * kPanel + col % kPanel];
  }
}

}  // namespace fusematch
