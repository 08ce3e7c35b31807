// A product whose results only a pool reads, such as the expansion before a depthwise convolution. Each of
// the pool's tasks computes the image rows that it needs, so that a large image never leaves the cache.
#pragma once

#include <map>

#include "graph/step.h"

namespace fusematch {

struct Feeder {
  int buffer;
  Windows windows;   // of the pool
  Index task_lines;  // image rows of the pool's result, at most

  // The pixels that some whole image rows of the pool's result need.
  std::pair<Index, Index> range(Index row, Index rows) const;
  Index most_pixels(Index task_rows) const;
};

// By the pool's place among the steps: its feeder, and that one's place.
std::map<size_t, std::pair<Feeder, size_t>> find_feeders(const std::vector<Step>& steps,
                                                         const std::vector<Buffer>& buffers);

}  // namespace fusematch
