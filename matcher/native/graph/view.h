// Tensors as strided views of buffers, so that reshaping and transposing move no data.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cpu/kernels/kernels.h"

namespace fusematch {

using Shape = std::vector<Index>;

// A model's tensors have at most 64 axes, and lowering adds a few.
constexpr size_t kMaxRank = 72;
// No tensor is larger, so sizes, strides and byte counts cannot overflow.
constexpr Index kMaxElements = Index{1} << 40;

inline Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
inline Index round_up(Index a, Index multiple) { return ceil_div(a, multiple) * multiple; }
// Cuts `count` into the fewest even parts of at most `limit`.
inline Index even_part(Index count, Index limit) { return ceil_div(count, ceil_div(count, limit)); }
Index checked_product(Index a, Index b);
// Throws unless the shape is within the limits, with each 0 counted as 1.
Index element_count(const Shape& shape);
std::string shape_text(const Shape& shape);

struct Factor {
  Index size;
  Index stride;
  bool operator==(const Factor& other) const { return size == other.size && stride == other.stride; }
};

// The digits of an index, most significant first.
using Factors = std::vector<Factor>;

// The shortest equivalent: no factor of size 1, and no two neighbours that could be one.
Factors coalesced(const Factors& factors);

inline Index locate(const Factors& factors, Index index) {
  Index offset = 0;
  for (size_t i = factors.size(); i > 1; --i) {
    offset += index % factors[i - 1].size * factors[i - 1].stride;
    index /= factors[i - 1].size;
  }
  return factors.empty() ? 0 : offset + index * factors[0].stride;
}

// The elements of a tensor in row-major order, with its shape forgotten.
struct Walk {
  int buffer = -1;
  Index offset = 0;
  Factors factors;  // coalesced

  // Whether it visits elements 0 to count - 1 of its buffer, in order.
  bool is_dense(Index count) const { return offset == 0 && factors == coalesced({{count, 1}}); }
};

// An axis may have several factors: merged batch and heads, say, or repeated keys.
struct View {
  int buffer = -1;
  Index offset = 0;
  std::vector<Factors> axes;

  static View dense(int buffer, const Shape& shape);

  size_t rank() const { return axes.size(); }
  Index size(size_t axis) const;
  Shape shape() const;
  Walk walk() const;
  // A possibly negative axis of the program, checked.
  size_t axis(Index number) const;

  View transposed(const std::vector<size_t>& order) const;
  View broadcast_to(const Shape& target) const;
  // These give nothing where no strides describe the result.
  std::optional<View> reshaped(const Shape& target) const;
  std::optional<View> sliced(size_t axis, Index start, Index count, Index step) const;
};

Shape part(const Shape& shape, size_t first, size_t end);
Shape joined(Shape a, const Shape& b);
Shape broadcast(const Shape& a, const Shape& b);

}  // namespace fusematch
