// The order in which a tensor's axes lie in memory. What is made of an image keeps the image's order, so
// channels stay last from one convolution to the next.
#pragma once

#include "graph/view.h"

namespace fusematch {

class Layout {
 public:
  Layout() = default;  // the order of the axes themselves, for any rank
  explicit Layout(const View& view);
  static Layout channels_last(size_t rank);

  explicit operator bool() const { return !order_.empty(); }
  const std::vector<size_t>& order() const { return order_; }
  View dense(int buffer, const Shape& shape) const;
  // The view's elements in this order.
  Walk walk(const View& view) const { return *this ? view.transposed(order_).walk() : view.walk(); }

 private:
  std::vector<size_t> order_;  // the slowest axis first
};

}  // namespace fusematch
