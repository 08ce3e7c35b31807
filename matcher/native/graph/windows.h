// Windows that slide over images whose channels are last. A line of pixels is an image of height 1.
#pragma once

#include <algorithm>

#include "graph/access.h"

namespace fusematch {

struct WindowAxis {
  Index size = 1, count = 1;  // of the image, and of the windows
  Index kernel = 1, stride = 1, dilation = 1, before = 0, after = 0;

  Index extent() const { return (kernel - 1) * dilation + 1; }
  Index start(Index window) const { return window * stride - before; }
  bool is_inside(Index window) const { return start(window) >= 0 && start(window) + extent() <= size; }
  // Whether each window is the pixel at its own place.
  bool is_plain() const { return kernel == 1 && stride == 1 && before == 0 && count == size; }
};

// Two nested Toom-Cook schemes. In two dimensions they take an axis each. Along a line, the inner one takes
// runs of taps, and the outer one sums over those runs, since that is a correlation too.
struct ToomCook {
  int outer = 0, inner = 0;  // in kSchemes

  explicit operator bool() const { return outer || inner; }
  Index points() const { return kSchemes[outer].points() * kSchemes[inner].points(); }
};

struct Windows {
  enum class Work {
    kProduct,  // each is a left row, with the channels of each tap in turn
    kPool,
    kWeights  // the weights are taken to the points of `toom_cook`, as [panel][point][channel][kPanel]
  };
  // A mean divides by the count of its pixels, or by that count with the padding.
  enum class Mean { kNo, kOfPixels, kWithPadding };

  Work work = Work::kProduct;
  Index batch = 1, channels = 1;
  Index pitch = 1;  // elements between pixels
  WindowAxis y, x;

  ToomCook toom_cook;
  bool has_points = false;  // the right operand is the result of kWeights

  Pooling pooling = Pooling::kSum;
  Mean mean = Mean::kNo;
  bool transposed = false;  // the windows lie in the result, and each pixel of the image is added to one
  Index tap_pitch = 0;      // if so, how far into a pixel each further tap finds its channels

  Index taps() const { return y.kernel * x.kernel; }
  Index rows() const { return batch * y.count * x.count; }
  Index offset(Index image, Index row, Index col) const {
    return ((image * y.size + row) * x.size + col) * pitch;
  }
  bool is_line() const { return y.size == 1 && y.is_plain(); }
};

// The left view of a convolution. Where the kernel takes integers, each task quantizes its own windows,
// or copies them from an image of codes.
struct WindowRows {
  Access image;
  Windows windows;
  Quantization quantization;
  std::vector<Access> settings;  // the two numbers that the quantization goes by

  std::vector<const Access*> reads() const {
    std::vector<const Access*> all = {&image};
    for (const Access& setting : settings) all.push_back(&setting);
    return all;
  }
  template <class Sizes>
  bool lies_in_place(const Sizes&) const {
    return false;
  }
};

}  // namespace fusematch
