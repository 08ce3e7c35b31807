#include "graph/view.h"

#include <algorithm>

#include "program/error.h"

namespace fusematch {

Index checked_product(Index a, Index b) {
  require(a >= 0 && b >= 0, "a size is negative");
  Index product;
  require(!__builtin_mul_overflow(a, b, &product) && product <= kMaxElements, "a tensor is too large");
  return product;
}

Index element_count(const Shape& shape) {
  require(shape.size() <= kMaxRank, "a tensor has too many axes");
  Index bound = 1;
  for (Index size : shape) bound = checked_product(bound, size ? size : 1);
  return std::count(shape.begin(), shape.end(), 0) ? 0 : bound;
}

std::string shape_text(const Shape& shape) {
  std::string sizes;
  for (Index size : shape) sizes += (sizes.empty() ? "" : ", ") + std::to_string(size);
  return "[" + sizes + "]";
}

Factors coalesced(const Factors& factors) {
  Factors result;
  for (const Factor& factor : factors) {
    if (factor.size == 1) continue;
    if (!result.empty() && result.back().stride == factor.size * factor.stride) {
      result.back() = {result.back().size * factor.size, factor.stride};
    } else {
      result.push_back(factor);
    }
  }
  return result;
}

View View::dense(int buffer, const Shape& shape) {
  element_count(shape);
  View view{buffer, 0, std::vector<Factors>(shape.size())};
  Index stride = 1;
  for (size_t i = shape.size(); i-- > 0; stride *= shape[i]) view.axes[i] = {{shape[i], stride}};
  return view;
}

Index View::size(size_t axis) const {
  Index size = 1;
  for (const Factor& factor : axes[axis]) size = checked_product(size, factor.size);
  return size;
}

Shape View::shape() const {
  Shape shape(rank());
  for (size_t i = 0; i < rank(); ++i) shape[i] = size(i);
  return shape;
}

Walk View::walk() const {
  Factors all;
  for (const Factors& factors : axes) all.insert(all.end(), factors.begin(), factors.end());
  return {buffer, offset, coalesced(all)};
}

size_t View::axis(Index number) const {
  const Index count = static_cast<Index>(rank());
  require(number >= -count && number < count, "an axis is out of range");
  return static_cast<size_t>(number < 0 ? number + count : number);
}

View View::transposed(const std::vector<size_t>& order) const {
  std::vector<size_t> sorted = order;
  std::sort(sorted.begin(), sorted.end());
  require(sorted.size() == rank(), "a permutation does not fit the rank");
  for (size_t i = 0; i < rank(); ++i) require(sorted[i] == i, "an axis is named twice");
  View view{buffer, offset, {}};
  for (size_t from : order) view.axes.push_back(axes[from]);
  return view;
}

View View::broadcast_to(const Shape& target) const {
  element_count(target);
  require(target.size() >= rank(), "shapes do not broadcast");
  View view = *this;
  view.axes.insert(view.axes.begin(), target.size() - rank(), Factors{});
  for (size_t i = 0; i < target.size(); ++i) {
    if (view.size(i) == target[i]) continue;
    require(view.size(i) == 1, "shapes do not broadcast");
    view.axes[i] = {{target[i], 0}};
  }
  return view;
}

std::optional<View> View::reshaped(const Shape& target) const {
  const Index count = element_count(target);
  require(count == element_count(shape()), "a reshape changes the number of elements");
  if (count == 0) return dense(buffer, target);
  Factors left = walk().factors;
  View view{buffer, offset, std::vector<Factors>(target.size())};
  for (size_t i = target.size(); i-- > 0;) {
    for (Index wanted = target[i]; wanted > 1;) {
      Factor& last = left.back();
      const Index taken = std::min(wanted, last.size);
      if (wanted % taken || last.size % taken) return std::nullopt;
      view.axes[i].insert(view.axes[i].begin(), {taken, last.stride});
      wanted /= taken;
      last = {last.size / taken, last.stride * taken};
      if (last.size == 1) left.pop_back();
    }
  }
  return view;
}

std::optional<View> View::sliced(size_t axis, Index start, Index count, Index step) const {
  View view = *this;
  const Factors factors = coalesced(axes[axis]);
  if (count > 1 && factors.size() > 1) return std::nullopt;
  if (count > 0) view.offset += locate(factors, start);
  view.axes[axis] = {{count, count > 1 ? factors[0].stride * step : 0}};
  return view;
}

Shape part(const Shape& shape, size_t first, size_t end) {
  return {shape.begin() + first, shape.begin() + end};
}

Shape joined(Shape a, const Shape& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Shape broadcast(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (size_t i = 0; i < shorter.size(); ++i) {
    Index& size = result[result.size() - shorter.size() + i];
    require(size == shorter[i] || size == 1 || shorter[i] == 1, "shapes do not broadcast");
    if (size == 1) size = shorter[i];
  }
  return result;
}

}  // namespace fusematch
