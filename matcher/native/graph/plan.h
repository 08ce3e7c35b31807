// The last stage of planning: jobs are ordered in stages, and given memory.
#pragma once

#include <vector>

#include "graph/tiling.h"

namespace fusematch {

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
  // The plan for runs with dead rows, if the program can skip them. It has the same outputs and operations.
  std::shared_ptr<const Plan> ragged;
  Padding padding = {};
};

Plan make_plan(const Program& program, const std::vector<Tensor>& inputs, const InstructionSet& set,
               Index threads);

}  // namespace fusematch
