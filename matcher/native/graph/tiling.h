// The fourth stage of planning: steps are cut into tasks and blocks, and laid out in a worker's scratch
// memory.
#pragma once

#include <vector>

#include "graph/feeder.h"

namespace fusematch {

// A task's rows of a product. With fewer, reading the weights again starts to cost.
constexpr Index kTaskRows = 72;

// A streamed attention works on blocks of this size, whose weights stay in L1.
constexpr Index kStreamedQueries = 24;
constexpr Index kStreamedKeys = 256;
constexpr Index kTileQueries = 2 * kTileLines;  // on a matrix unit

// The length of `count` bfloat16 in whole lines.
inline Index paired_words(Index count) { return round_up(count, 2 * kPanel) / 2; }

// The stride of a block of rows in scratch memory.
inline Index padded(Index cols) { return cols < kPanel ? cols : round_up(cols, kPanel); }

// Hands out parts of scratch memory, each starting on a cache line.
Index reserve(Index& used, Index rows, Index cols);

// Independent tasks. With several steps it is a chain: a task takes its rows through all of them.
struct Job {
  std::vector<Step> steps;
  std::optional<Feeder> feeder;        // if the first step is one. The rows are then those of the second
  Index runs = 1, rows = 0, cols = 0;  // a task's rows lie within one of `runs` runs of `rows`
  Index task_rows = 0, row_tasks = 0;
  Index task_cols = 0, col_tasks = 1;
  std::vector<std::pair<int, Index>> local_buffers;  // those that never leave a task, and their row lengths

  const Step& leader() const { return steps[feeder.has_value()]; }
  Index tasks() const { return runs * row_tasks * col_tasks; }
};

void tile(Job& job, const InstructionSet& set, Index threads);

// In multiply-adds.
double work_of(const Step& step);

}  // namespace fusematch
