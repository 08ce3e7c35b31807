#include "graph/tiling.h"

#include <algorithm>

#include "graph/toom_cook.h"

namespace fusematch {
namespace {

constexpr Index kMinTaskRows = 24, kMaxTaskRows = 144;  // more would push the weights out of L2
// Cores differ in speed, and a stage ends with its slowest task.
constexpr Index kTasksPerThread = 6;
constexpr Index kBandRows = 48;         // of results that stay in L1
constexpr Index kBlockElements = 2048;  // of a row program's register, so that a few fit in L1
constexpr Index kPoolRows = 28;
constexpr Index kScoreElements = 4096;
constexpr Index kTaskElements = 8192;
constexpr Index kTaskQueries = 96;
constexpr Index kRowsPerRead = 6;  // reading a weight takes as long as multiplying it by so many

struct TaskSize {
  Index rows, cols;
};

// For each kind of step: the size of its tasks where it is a job of its own, and its blocks for such tasks.
class Tiler {
 public:
  Tiler(const InstructionSet& set, Index threads) : set_(set), threads_(threads) {}

  TaskSize task_of(const RowsStep& step) const {
    const Index cols = step.whole_rows ? step.cols : std::min(step.cols, kTaskElements);
    return {std::max(ceil_div(kTaskElements, cols), block_of(step).rows), cols};
  }

  void lay_out(RowsStep& step, Index) const {
    const TaskSize block = block_of(step);
    step.block_rows = block.rows, step.block_cols = block.cols;
    reserve_temporaries(step, block.rows * padded(block.cols));
  }

  TaskSize task_of(const ProductStep& step) const {
    const Index rows = step.shape.m, cols = step.kernels[0].block_cols;
    auto rows_for = [&](Index tasks_each, Index least) {
      const Index parts = ceil_div(tasks_each * threads_, step.runs * ceil_div(step.cols, cols));
      return std::clamp(ceil_div(rows, parts), least, kMaxTaskRows);
    };
    // Each part reads all the weights, so thin ones are made only to give every thread work.
    return {even_part(rows, std::min(rows_for(kTasksPerThread, kTaskRows), rows_for(2, kMinTaskRows))), cols};
  }

  void lay_out(ProductStep& step, Index task_rows) const {
    const bool in_place =
        std::visit([&](const auto& view) { return view.lies_in_place(step.shape); }, step.left);
    Index left_stride = 0, slice = 0;
    for (const ChosenKernel& kernel : step.kernels) {
      step.block_cols = std::max(step.block_cols, kernel.block_cols);
      if (kernel.prepare || !in_place) left_stride = std::max(left_stride, kernel.row_stride);
      if (kernel.repack || kernel.weight == Format::kComputed) slice = std::max(slice, kernel.slice);
    }
    step.block_rows = task_rows;
    step.band_rows = round_up(kBandRows, step.kernels[0].tile_rows);
    step.max_band_rows = step.band_rows + step.kernels[0].tile_rows;
    step.temporary_stride = step.block_cols;
    step.result_at = reserve(step.scratch, task_rows, step.block_cols);
    // One row as floats, on its way to being prepared, and then the block's rows.
    step.left_at = reserve(step.scratch, left_stride > 0, step.shape.k);
    reserve(step.scratch, task_rows, left_stride);
    step.right_at = reserve(step.scratch, slice, step.block_cols);
    reserve_temporaries(step, step.max_band_rows * step.block_cols);
  }

  TaskSize task_of(const ToomCookStep& step) const {
    const auto [rows, cols] = toom_cook_task(step, threads_);
    return {rows, cols};
  }

  void lay_out(ToomCookStep& step, Index task_rows) const {
    lay_out(static_cast<ProductStep&>(step), kBandRows);
    lay_out_toom_cook(step, task_rows);
  }

  TaskSize task_of(const AttentionStep& step) const {
    const Index rows = round_up(even_part(step.shape.m, kTaskQueries), streamed_queries(step));
    return {std::max(rows, block_rows_of(step)), step.cols};
  }

  void lay_out(AttentionStep& step, Index) const {
    const Index rows = step.block_rows = block_rows_of(step), size = step.shape.k,
                width = round_up(step.cols, kPanel);
    Index& used = step.scratch;
    step.block_cols = step.cols;
    step.scores_at = reserve(used, rows, width);
    step.queries_at = reserve(used, rows, size);
    step.keys_at = reserve(used, size, width);
    step.statistics_at = reserve(used, 3, rows);
    reserve_temporaries(step, rows * width);
    if (!step.context) return;
    const Index value_width = round_up(step.context->cols, kPanel);
    // The values, and after them a block of results.
    step.values_at = reserve(used, step.cols + rows, value_width);
    // Weights and their totals, then one row of biases.
    if (step.context->streamed) step.streamed_at = reserve(used, rows + 1, kStreamedKeys + kPanel);
    if (step.context->format == AttentionFormat::kBfloat16) lay_out_tiles(step, width, value_width);
    if (step.context->format != AttentionFormat::kInt16) return;
    step.rounded_at = reserve(used, size / 2, width);
    reserve(used, round_up(width / 2, kPanel), value_width);
    reserve(used, size / 2, kPanel);
    reserve(used, 4, value_width);
    reserve(used, rows + 1, width + kPanel);
  }

  TaskSize task_of(const CacheStep&) const { return {1, 1}; }

  void lay_out(CacheStep& step, Index) const {
    const Index rows = step.task_queries() * step.group(), width = round_up(step.value_size, kPanel);
    Index& used = step.scratch;
    step.queries_at = reserve(used, rows, step.head_size);
    step.keys_at = reserve(used, kKeyBlock, step.head_size);
    step.scores_at = reserve(used, kFewQueries, kKeyBlock);
    step.values_at = reserve(used, kKeyBlock, width);
    step.sums_at = reserve(used, rows, width);
    step.statistics_at = reserve(used, rows, 2);
    step.spare_at = reserve(used, 1, std::max(kKeyBlock, 2 * step.head_size));
  }

  TaskSize task_of(const MoveStep& step) const { return {ceil_div(4 * kTaskElements, step.cols), step.cols}; }

  void lay_out(MoveStep&, Index) const {}

 private:
  static TaskSize block_of(const RowsStep& step) {
    const Index cols = step.whole_rows ? step.cols : std::min(step.cols, kBlockElements);
    Index least = 1;
    if (const Operation* first = step.code[0].operation; first && first->windows && first->gives_register())
      least =
          std::min(first->windows->x.count, step.code.size() == 1 ? kPoolRows : 4);  // which share their taps
    for (const Access* read : step.reads()) {
      if (read->regular && read->col_stride > 1 && cols <= kTaskElements) least = kPanel;  // transposed
    }
    return {std::min(step.rows, std::max(least, kBlockElements / cols)), cols};
  }

  static Index streamed_queries(const AttentionStep& step) {
    return step.context && step.context->format == AttentionFormat::kBfloat16 ? kTileQueries
                                                                              : kStreamedQueries;
  }

  // The parts of cpu/tile_attention.cc.
  static void lay_out_tiles(AttentionStep& step, Index width, Index value_width) {
    const Index pairs = paired_words(step.shape.k), key_pairs = paired_words(step.cols);
    step.rounded_at = reserve(step.scratch, pairs, width);
    reserve(step.scratch, key_pairs, value_width);
    reserve(step.scratch, kTileQueries + 8, pairs);
    reserve(step.scratch, 1, kTileQueries * kPanel + width);
    reserve(step.scratch, kTileQueries, key_pairs + kPanel);
  }

  Index block_rows_of(const AttentionStep& step) const {
    const Index tile = set_.kernels.tile_rows, fitting = kScoreElements / round_up(step.cols, kPanel);
    const Index tiles = std::max<Index>(1, std::min(fitting, kBandRows) / tile);
    return std::min(step.shape.m,
                    step.context && step.context->streamed ? streamed_queries(step) : tiles * tile);
  }

  static void reserve_temporaries(RowProgram& step, Index size) {
    step.temporary_size = round_up(size, kPanel);
    step.temporaries_at = reserve(step.scratch, step.temporaries, step.temporary_size);
  }

  const InstructionSet& set_;
  const Index threads_;
};

double work_of(const RowProgram& step, Index rows, Index products) {
  return double(rows) * double(step.cols) * double(products + 4 * Index(step.code.size()));
}

double work(const RowsStep& step) {
  const Operation* first = step.code[0].operation;
  return work_of(step, step.rows, first && first->windows ? 2 * first->windows->taps() : 0);
}
double work(const ProductStep& step) {
  return work_of(step, std::max(step.rows, kRowsPerRead), step.shape.k);
}
double work(const AttentionStep& step) {
  return work_of(step, step.rows, step.shape.k + (step.context ? step.context->cols : 0));
}
double work(const MoveStep& step) { return double(step.rows) * double(step.cols); }
double work(const CacheStep& step) {  // the plan does not know the length of the past
  return double(step.batch * step.heads) * double(step.queries + 1) * double(step.head_size) * 512;
}

}  // namespace

Index reserve(Index& used, Index rows, Index cols) {
  const Index start = used;
  used += round_up(checked_product(rows, cols), kPanel);
  return start;
}

void tile(Job& job, const InstructionSet& set, Index threads) {
  const Tiler tiler(set, threads);
  const Domain& domain = domain_of(job.leader());
  job.runs = job.feeder ? job.feeder->windows.batch : domain.runs;
  job.rows = domain.rows / job.runs, job.cols = domain.cols;
  TaskSize task =
      job.steps.size() > 1
          ? TaskSize{ceil_div(job.rows, round_up(ceil_div(job.rows, kTaskRows), threads)), job.cols}
          : std::visit([&](const auto& step) { return tiler.task_of(step); }, job.steps[0]);
  for (const Step& step : job.steps) {
    if (const auto* product = std::get_if<ProductStep>(&step))
      task.rows = round_up(task.rows, product->kernels[0].row_multiple);
  }
  if (job.feeder) {
    const Windows& pool = job.feeder->windows;
    const Index tasks = round_up(ceil_div(pool.y.count, job.feeder->task_lines), threads);
    task.rows = ceil_div(pool.y.count, tasks) * pool.x.count;
  }
  for (Step& step : job.steps) {
    const Index rows =
        job.feeder && &step == job.steps.data() ? job.feeder->most_pixels(task.rows) : task.rows;
    std::visit([&](auto& own) { tiler.lay_out(own, rows); }, step);
  }
  job.task_rows = std::min(job.rows, task.rows), job.task_cols = task.cols;
  job.row_tasks = ceil_div(job.rows, job.task_rows), job.col_tasks = ceil_div(job.cols, job.task_cols);
}

double work_of(const Step& step) {
  return std::visit([](const auto& own) { return work(own); }, step);
}

}  // namespace fusematch
