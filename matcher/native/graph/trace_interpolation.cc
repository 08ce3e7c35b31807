// Linear and cubic resizing. Along each axis it is a product with a matrix that depends on shapes alone, and
// so is worked out once, with the plan.
#include <algorithm>
#include <cmath>

#include "graph/tracer.h"
#include "program/error.h"

namespace fusematch {
namespace {

enum Coordinates { kHalfPixel, kPytorchHalfPixel, kAlignCorners, kAsymmetric };
constexpr Index kMaxEntries = Index{1} << 24;

// In float32, as onnxruntime finds it.
float source_of(Index place, Index from, Index to, Index coordinates) {
  const float scale = float(to) / float(from);
  if (coordinates == kAsymmetric) return float(place) / scale;
  if (coordinates == kAlignCorners) return to == 1 ? 0 : float(place) * float(from - 1) / float(to - 1);
  return coordinates == kPytorchHalfPixel && to == 1 ? 0 : (float(place) + 0.5f) / scale - 0.5f;
}

float cubic_weight(float distance, float a) {
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a;
}

}  // namespace

// Operands: x, and its new shape. Numbers: the count of last axes that may change, the coordinates, whether
// it is cubic, and that curve's parameter.
View Tracer::interpolate(const Statement& statement) {
  View x = operand(statement, 0);
  const Shape sizes = integers(statement.operands[1]);
  const Index axes = statement.numbers[0], coordinates = statement.numbers[1],
              cubic = statement.numbers[2] != 0;
  require(coordinates >= kHalfPixel && coordinates <= kAsymmetric, "unknown coordinates");
  require(sizes.size() == x.rank() && axes > 0 && axes <= Index(x.rank()) &&
              part(sizes, 0, x.rank() - axes) == part(x.shape(), 0, x.rank() - axes),
          "the sizes of a resize do not fit");
  require(element_count(sizes) && element_count(x.shape()), "a resize is empty");
  // Each turn takes the first of those axes to the end, and resizes it there.
  std::vector<size_t> order;
  for (size_t axis = 0; axis < x.rank(); ++axis) order.push_back(axis);
  std::rotate(order.end() - axes, order.end() - axes + 1, order.end());
  for (size_t axis = x.rank() - axes; axis < x.rank(); ++axis) {
    x = x.transposed(order);
    const Index from = x.size(x.rank() - 1), to = sizes[axis], start = Index(trace_.constants.size());
    if (from == to) continue;
    require(start + checked_product(from, to) <= kMaxEntries, "a resize is too large");
    trace_.constants.resize(size_t(start + from * to));
    for (Index place = 0; place < to; ++place) {
      const float source = source_of(place, from, to, coordinates);
      const Index first = Index(std::floor(source));
      for (Index pixel = first - cubic; pixel <= first + 1 + cubic; ++pixel) {
        const float distance = std::abs(source - float(pixel));
        trace_.constants[size_t(start + std::clamp<Index>(pixel, 0, from - 1) * to + place)] +=
            cubic ? cubic_weight(distance, float_from_bits(statement.numbers[3])) : 1 - distance;
      }
    }
    x = contract(x, {Trace::kConstants, start, {{{from, to}}, {{to, 1}}}}, 0, 1);
  }
  return x;
}

}  // namespace fusematch
