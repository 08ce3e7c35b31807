#include "graph/layout.h"

#include <algorithm>
#include <numeric>

namespace fusematch {

// An axis that has no stride, as one of size 1, comes first.
Layout::Layout(const View& view) : order_(view.rank()) {
  Shape strides(view.rank(), 0);
  for (size_t axis = 0; axis < view.rank(); ++axis) {
    for (const Factor& factor : view.axes[axis])
      strides[axis] = std::max(strides[axis], factor.size > 1 ? std::abs(factor.stride) : 0);
    if (!strides[axis]) strides[axis] = INT64_MAX;
  }
  std::iota(order_.begin(), order_.end(), size_t{0});
  std::stable_sort(order_.begin(), order_.end(), [&](size_t a, size_t b) { return strides[a] > strides[b]; });
}

Layout Layout::channels_last(size_t rank) {
  Layout layout;
  for (size_t axis = 0; axis < rank; ++axis)
    layout.order_.push_back(axis == 0 ? 0 : axis + 1 < rank ? axis + 1 : 1);
  return layout;
}

View Layout::dense(int buffer, const Shape& shape) const {
  View view = View::dense(buffer, shape);
  Index stride = 1;
  for (size_t i = order_.size(); i-- > 0; stride *= shape[order_[i]])
    view.axes[order_[i]] = {{shape[order_[i]], stride}};
  return view;
}

}  // namespace fusematch
