// The last stage of planning: steps are cut into tasks, ordered in stages, and given memory.
#pragma once

#include <vector>

#include "graph/step.h"

namespace fusematch {

constexpr Index kTileRows = 6;  // blocks are multiples of the tallest register tile
constexpr Index kBlockSteps = 384;
// With few rows memory sets the speed, and short blocks keep the prefetching even.
constexpr Index kFewRows = 48;
constexpr Index kShortBlockSteps = 128;
// Rows of a matmul whose epilogue runs together, while they are in L1.
constexpr Index kEpilogueRows = 48;
constexpr Index kMaxEpilogueRows = kEpilogueRows + 6;
// With fewer queries, packing keys and values costs more than it saves.
constexpr Index kQueriesWorthPacking = 4;

// Attention with a slope works on blocks of this size, whose weights stay in L1.
constexpr Index kStreamedQueries = 24;
constexpr Index kStreamedKeys = 256;

// A row of floats is this many rows of small integers, which multiply faster than weights can be widened.
constexpr Index kDigits = 4;

// The stride of a block of rows in scratch memory.
inline Index padded(Index cols) { return cols < kPanel ? cols : round_up(cols, kPanel); }

// A step with its block sizes, and the offsets of its parts in a worker's scratch memory.
struct TiledStep : Step {
  Index block_rows = 0, block_cols = 0;
  Index temporary_size = 0;
  Index temporaries_at = 0, a_at = 0, b_at = 0, c_at = 0, values_at = 0, statistics_at = 0;
  Index streamed_at = -1;  // for an attention that can stream its keys
  Index rounded_at = 0;    // for one in int16: its keys, its values, a panel of keys, and a block of scores
  Index digits_at = -1;    // for one row of floats that is multiplied digit by digit
  Index scratch = 0;
};

// Independent tasks. With several steps it is a chain: a task takes its rows through all of them.
struct Job {
  std::vector<TiledStep> steps;
  Index batch = 1, rows = 0;  // a task's rows lie within one of `batch` runs of `rows`
  Index task_rows = 0, row_tasks = 0;
  Index task_cols = 0, col_tasks = 1;
  std::vector<std::pair<int, Index>> local_buffers;  // those that never leave a task, and their row lengths

  Index tasks() const { return batch * row_tasks * col_tasks; }
};

// Jobs that may run together.
struct Stage {
  std::vector<Job> jobs;
  Index tasks = 0;
};

// Immutable once made, and shared by concurrent runs. Sizes are in floats.
struct Plan {
  std::vector<Buffer> buffers;
  std::vector<float> constants;
  std::vector<Shape> output_shapes;  // with -1 for the length of a cache
  std::vector<Operation> operations;
  std::vector<CachedAttention> caches;
  std::vector<Stage> stages;
  Index shared_scratch = 0, worker_scratch = 0, zeroed_scratch = 0;
  size_t registers = 0;
  Index threads = 1;  // that it was cut for; any number can run it, with the same results
  bool parallel = false;
};

Plan make_plan(const Program& program, const std::vector<Tensor>& inputs, Index threads);

}  // namespace fusematch
