// Convolutions in fewer multiplications: which schemes pay, and how their tiles cover an image.
#pragma once

#include "graph/step.h"

namespace fusematch {

// A strip is the fewest tiles whose results are neighbouring rows of the product. With a dilation, tiles
// interleave: each takes every so-many-th pixel.
struct Strips {
  explicit Strips(const Windows& windows);

  Index height, width;  // of one tile's results, in pixels of its own
  Index across, tiles;  // of a strip: along x, and in all
  Index rows;           // of the product, in a whole strip
  Index pitch;          // the pixels that its tiles give along x, some beyond the image
  Index count;          // in one image
};

// None if the plain product is as fast. It depends on shapes alone, so threads change no result.
ToomCook choose_toom_cook(const Windows& windows, Index cols, double plain_speed);
// Whether so many tasks would transform the same weights that it is better done once, before them.
bool shares_points(const Windows& windows, Index cols);

// The rows and columns of a task.
std::pair<Index, Index> toom_cook_task(const ToomCookStep& step, Index threads);
void lay_out_toom_cook(ToomCookStep& step, Index task_rows);

}  // namespace fusematch
