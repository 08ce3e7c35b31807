#include "graph/plan.h"

#include <algorithm>
#include <map>

#include "program/error.h"

namespace fusematch {
namespace {

using Home = Buffer::Home;
using Kind = Step::Kind;

constexpr Index kMaxMatmulRows = 144;  // more would push the weights out of L2
constexpr Index kBandRows = 72;        // with fewer, reading the weights again starts to cost
constexpr Index kMinBandRows = 24;
// Cores differ in speed, and a stage ends with its slowest task.
constexpr Index kTasksPerThread = 6;
// For each thread. With fewer, a chain's tasks are too few to balance, and threads share out the weights.
constexpr Index kMinChainRows = 4 * kBandRows;
// Integer weights are small and their stages short, so each thread does better to read them all.
constexpr Index kMinIntegerChainRows = 32;
constexpr Index kBlockElements = 2048;  // of a row program's register, so that a few fit in L1
constexpr Index kScoreElements = 4096;
constexpr Index kTaskElements = 8192;
constexpr Index kTaskQueries = 96;
constexpr Index kMinDigitCols = 512;     // with fewer, cutting the row into digits costs more than it saves
constexpr double kWorthThreads = 200e3;  // multiply-adds: about what waking a thread costs

// Hands out parts of scratch memory, each starting on a cache line.
Index reserve(Index& used, Index rows, Index cols) {
  const Index start = used;
  used += round_up(checked_product(rows, cols), kPanel);
  return start;
}

// Cuts `count` into the fewest even parts of at most `limit`.
Index even_part(Index count, Index limit) { return ceil_div(count, ceil_div(count, limit)); }

void tile_cached_attention(TiledStep& step) {
  const CachedAttention& attention = *step.cached;
  const Index rows = attention.task_queries() * attention.group(),
              width = round_up(attention.value_depth, kPanel);
  Index& used = step.scratch;
  step.a_at = reserve(used, rows, attention.depth);
  step.b_at = reserve(used, kKeyBlock, attention.depth);
  step.c_at = reserve(used, kFewQueries, kKeyBlock);
  step.values_at = reserve(used, kKeyBlock, width);
  step.streamed_at = reserve(used, rows, width);
  step.statistics_at = reserve(used, rows, 2);
  step.temporaries_at = reserve(used, 1, std::max(kKeyBlock, 2 * attention.depth));
}

void tile(TiledStep& step, Index task_rows) {
  if (step.cached) return tile_cached_attention(step);
  const Index k = step.product.k, width = round_up(step.cols, kPanel);
  Index& used = step.scratch;
  if (step.kind == Kind::kRows) {
    step.block_cols = step.whole_rows ? step.cols : std::min(step.cols, kBlockElements);
    Index least = 1;
    for (const Access* read : step.reads()) {
      if (read->regular && read->col_stride > 1 && step.block_cols <= kTaskElements)
        least = kPanel;  // transposed
    }
    step.block_rows = std::min(step.rows, std::max(least, kBlockElements / step.block_cols));
    step.temporary_size = step.block_rows * padded(step.block_cols);
  } else if (step.kind == Kind::kMatmul) {
    step.block_rows = even_part(task_rows, kMaxMatmulRows);
    step.block_cols = kBlockCols;
    step.temporary_size = kMaxEpilogueRows * kBlockCols;
    step.c_at = reserve(used, step.block_rows, kBlockCols);
    const Format format = step.product.format;
    const bool is_narrow_in_floats = is_narrow(format) && step.quantization.rounding == Rounding::kNone;
    const Index length = is_narrow_in_floats ? step.weight.blocks() * step.weight.block : k;
    const bool in_place = format != Format::kBfloat16 && step.a.has_float_rows() &&
                          step.a.is_even_over(step.product.m) && length == k;
    step.a_at = reserve(used, in_place ? 0 : step.block_rows + 1, round_up(length, kPanel) + kPanel);
    if (is_narrow_in_floats && format == Format::kInt8 && step.rows == 1 && step.cols >= kMinDigitCols &&
        !step.weight.quantization(Rounding::kGiven).long_sums) {
      step.digits_at = reserve(used, kDigits, kBlockCols + step.weight.quantization(Rounding::kGiven).stride);
      reserve(used, 2, k);
    }
    const bool repacks = format == Format::kComputed || is_narrow_in_floats;
    step.b_at = reserve(used, repacks ? round_up(std::min(k, kBlockSteps), 8) : 0, kBlockCols);
  } else {
    const Index tiles = std::clamp<Index>(kScoreElements / (width * kTileRows), 1, 8);
    const bool streams =
        step.mix && step.mix->slope > 0 && step.cols >= kPanel && step.product.m >= kQueriesWorthPacking;
    step.block_rows = std::min(step.product.m, streams ? kStreamedQueries : tiles * kTileRows);
    // Weights and their totals, then one row of biases.
    if (streams) step.streamed_at = reserve(used, step.block_rows + 1, kStreamedKeys + kPanel);
    step.block_cols = step.cols;
    step.temporary_size = step.block_rows * width;
    step.c_at = reserve(used, step.block_rows, width);
    step.a_at = reserve(used, step.block_rows, k);
    step.b_at = reserve(used, k, width);
    step.statistics_at = reserve(used, 3, step.block_rows);
    // The values, and after them a block of results.
    if (step.mix)
      step.values_at = reserve(used, step.cols + step.block_rows, round_up(step.mix->cols, kPanel));
    if (step.mix && step.mix->rounded) {
      step.rounded_at = reserve(used, k / 2, width);
      reserve(used, round_up(width / 2, kPanel), round_up(step.mix->cols, kPanel));
      reserve(used, k / 2, kPanel);
      reserve(used, 4, round_up(step.mix->cols, kPanel));
      reserve(used, step.block_rows + 1, width + kPanel);
    }
  }
  step.temporary_size = round_up(step.temporary_size, kPanel);
  step.temporaries_at = reserve(used, step.temporaries, step.temporary_size);
}

void cut(Job& job, Index threads) {
  const Step& step = job.steps[0];
  job.batch = step.product.batch;
  job.rows = step.rows / job.batch;
  job.task_cols = step.cols;
  if (job.steps.size() > 1) {
    job.task_rows = ceil_div(job.rows, round_up(ceil_div(job.rows, kBandRows), threads));
  } else if (step.kind == Kind::kMatmul) {
    job.task_cols = kBlockCols;
    auto rows_for = [&](Index tasks_each, Index least) {
      const Index bands = ceil_div(tasks_each * threads, job.batch * ceil_div(step.cols, kBlockCols));
      return std::clamp(ceil_div(job.rows, bands), least, kMaxMatmulRows);
    };
    // Each band reads all the weights, so thin ones are made only to give every thread work.
    job.task_rows =
        even_part(job.rows, std::min(rows_for(kTasksPerThread, kBandRows), rows_for(2, kMinBandRows)));
  } else if (step.cached) {
    job.task_rows = 1;
  } else if (step.kind == Kind::kAttention) {
    job.task_rows = round_up(even_part(job.rows, kTaskQueries), kStreamedQueries);
  } else {
    if (!step.whole_rows) job.task_cols = std::min(step.cols, kTaskElements);
    job.task_rows = ceil_div(kTaskElements, job.task_cols);
  }
  for (TiledStep& member : job.steps) tile(member, job.task_rows);
  job.task_rows =
      std::min(job.rows, std::max(job.task_rows, job.steps.size() > 1 ? 1 : job.steps[0].block_rows));
  job.row_tasks = ceil_div(job.rows, job.task_rows);
  job.col_tasks = ceil_div(step.cols, job.task_cols);
}

double work_of(const Step& step) {
  if (const CachedAttention* attention = step.cached.get())  // the plan does not know the length of the past
    return double(attention->batch * attention->heads) * double(attention->queries + 1) *
           double(attention->depth) * 512;
  const Index products = (step.kind == Kind::kRows ? 0 : step.product.k) + (step.mix ? step.mix->cols : 0);
  const Index rows =
      std::max(step.rows, step.kind == Kind::kMatmul ? kTileRows : 1);  // weights must still be read
  return double(rows) * double(step.cols) * double(products + 4 * Index(step.code.size()));
}

class StageBuilder {
 public:
  StageBuilder(Plan& plan, Index min_chain_rows) : plan_(plan), min_chain_rows_(min_chain_rows) {}

  void add(Step step) {
    plan_.registers = std::max(plan_.registers, step.code.size());
    work_ += work_of(step);
    if (jobs_.empty() || !continues(jobs_.back(), step)) jobs_.emplace_back();
    jobs_.back().steps.push_back({std::move(step)});
  }

  void finish() {
    plan_.parallel = work_ >= kWorthThreads;
    std::vector<Life> lives(plan_.buffers.size());
    for (size_t number = 0; number < jobs_.size(); ++number) {
      Job& job = jobs_[number];
      cut(job, plan_.threads);
      size_t stage = 0;
      for (const Step& step : job.steps) {
        for (const Access* read : step.reads()) stage = std::max(stage, lives[read->buffer].ready);
      }
      for (const Step& step : job.steps) {
        for (const Access* read : step.reads()) lives[read->buffer].touch(number, stage);
        for (const Access* write : step.writes()) {
          Life& life = lives[write->buffer];
          life.touch(number, stage);
          life.ready = std::max(life.ready, stage + 1);
          life.local &= job.steps.size() > 1 && is_by_rows(*write, step);
        }
      }
      stages_.push_back(stage);
    }
    place_buffers(lives);
    for (size_t number = 0; number < jobs_.size(); ++number) {
      if (stages_[number] >= plan_.stages.size()) plan_.stages.resize(stages_[number] + 1);
      Stage& stage = plan_.stages[stages_[number]];
      stage.tasks += jobs_[number].tasks();
      stage.jobs.push_back(std::move(jobs_[number]));
    }
  }

 private:
  struct Life {
    bool used = false, local = true;
    size_t job = 0, first = 0, last = 0, ready = 0;  // the last three are stages

    void touch(size_t by, size_t stage) {
      if (!used) used = true, job = by, first = stage;
      local &= by == job;
      first = std::min(first, stage);
      last = std::max(last, stage);
    }
  };

  // Whether the step's row r is row r of the whole buffer.
  bool is_by_rows(const Access& access, const Step& step) const {
    const Index count = plan_.buffers[access.buffer].count;
    return access.is_dense(count) && plan_.buffers[access.buffer].home != Home::kZeroed &&
           count % step.rows == 0 && count / step.rows == access.cols;
  }

  bool continues(const Job& job, const Step& next) const {
    auto is_link = [&](const Step& step) {
      return step.rows == next.rows && (step.kind == Kind::kRows || step.product.format != Format::kComputed);
    };
    if (!is_link(next) || !is_link(job.steps[0]) || next.rows < min_chain_rows_ * plan_.threads) return false;
    // A lookup reads any row of its table, and not only those of its task.
    if (job.steps.size() >= 16 || next.code[0].kind == Instruction::Kind::kLookup) return false;
    const std::vector<const Access*> reads = next.reads();
    for (const Step& step : job.steps) {
      for (const Access* write : step.writes()) {
        for (const Access* read : reads) {
          if (read->buffer == write->buffer && !(is_by_rows(*write, step) && is_by_rows(*read, next)))
            return false;
        }
      }
    }
    return true;
  }

  void place_buffers(const std::vector<Life>& lives) {
    std::vector<Index> worker_used;
    for (const Job& job : jobs_) {
      worker_used.push_back(0);
      for (const TiledStep& step : job.steps) worker_used.back() = std::max(worker_used.back(), step.scratch);
    }
    std::multimap<Index, size_t> placed;  // shared buffers by offset
    for (size_t number = 0; number < lives.size(); ++number) {
      Buffer& buffer = plan_.buffers[number];
      const Life& life = lives[number];
      if (buffer.home == Home::kZeroed) buffer.place = reserve(plan_.zeroed_scratch, 1, buffer.count);
      if (buffer.home != Home::kShared || !life.used) continue;
      if (Job& job = jobs_[life.job]; life.local) {
        buffer.home = Home::kWorker;
        buffer.place = reserve(worker_used[life.job], job.task_rows, buffer.count / job.rows);
        job.local_buffers.push_back({int(number), buffer.count / job.rows});
        continue;
      }
      for (const auto& [offset, other] : placed) {  // the first gap among those that live at the same time
        if (lives[other].last < life.first || life.last < lives[other].first) continue;
        if (buffer.place + buffer.count <= offset) break;
        buffer.place = std::max(buffer.place, round_up(offset + plan_.buffers[other].count, kPanel));
      }
      placed.insert({buffer.place, number});
      plan_.shared_scratch = std::max(plan_.shared_scratch, buffer.place + buffer.count);
    }
    for (Index used : worker_used) plan_.worker_scratch = std::max(plan_.worker_scratch, used);
  }

  Plan& plan_;
  const Index min_chain_rows_;
  std::vector<Job> jobs_;
  std::vector<size_t> stages_;  // by job
  double work_ = 0;
};

}  // namespace

Plan make_plan(const Program& program, const std::vector<Tensor>& inputs, Index threads) {
  Trace traced = trace(program, inputs);
  Plan plan;
  plan.buffers = traced.buffers;
  plan.threads = threads;
  auto quantizes = [](const Operation& operation) { return operation.kind == Operation::Kind::kQuantize; };
  const bool in_integers = std::any_of(traced.operations.begin(), traced.operations.end(), quantizes);
  StageBuilder stages(plan, in_integers ? kMinIntegerChainRows : kMinChainRows);
  for (const Group& group : group_operations(traced)) stages.add(make_step(group, traced));
  stages.finish();
  plan.constants = std::move(traced.constants);
  plan.output_shapes = std::move(traced.output_shapes);
  plan.operations = std::move(traced.operations);
  plan.caches = std::move(traced.caches);
  return plan;
}

}  // namespace fusematch
