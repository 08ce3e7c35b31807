#include "cpu/scheduler.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "cpu/tile_support.h"
#include "cpu/waiting.h"

namespace fusematch {
namespace {

constexpr Index kBytesWhileWaiting = 128 << 10;

struct Task {
  const Job* job;
  Block block;
};

// Tasks are numbered through a stage's jobs; within a job, neighbours share their rows.
Task task_numbered(const Stage& stage, Index number) {
  const Job* job = stage.jobs.data();
  for (; number >= job->tasks(); ++job) number -= job->tasks();
  const Index band = number / job->col_tasks, col = number % job->col_tasks * job->task_cols;
  const Index row = band % job->row_tasks * job->task_rows;
  return {job,
          {band / job->row_tasks * job->rows + row, std::min(job->task_rows, job->rows - row), col,
           std::min(job->task_cols, job->cols - col)}};
}

Upcoming weights_after(const std::vector<Step>& steps, size_t i, Upcoming otherwise) {
  while (++i < steps.size()) {
    if (const ProductStep* product = with_weight(steps[i])) return {product, 0};
  }
  return otherwise;
}

Upcoming weights_of(const Task& task) {
  const std::vector<Step>& steps = task.job->steps;
  const ProductStep* first = with_weight(steps[0]);
  return first ? Upcoming{first, task.block.col} : weights_after(steps, 0, {});
}

Prefetch bytes_of(const Worker& worker, Upcoming weights) {
  if (!weights.step || !is_narrow(weights.step->weight.format)) return {};
  const Weight& weight = weights.step->weight;
  const Panels rest = panels_of(worker, weight, weights.col, weight.n - weights.col);
  return {reinterpret_cast<uintptr_t>(rest.data), 0,
          std::min(kBytesWhileWaiting, rest.count * rest.panel_bytes)};
}

// Those pixels that the last task needed too are only moved.
void feed(Worker& worker, const Plan& plan, const Job& job, const Block& task) {
  const auto [first, end] = job.feeder->range(task.row, task.rows);
  const Index cols = job.feeder->windows.pitch;
  float* const pixels = worker.scratch + plan.buffers[job.feeder->buffer].place;
  const Worker::Fed last = std::exchange(worker.fed, {&job, first, end});
  const Index known = last.job == &job && last.first <= first ? std::clamp(last.end, first, end) : first;
  if (known > first)
    std::memmove(pixels, pixels + (first - last.first) * cols,
                 size_t((known - first) * cols) * sizeof(float));
  worker.bases[job.feeder->buffer] =
      reinterpret_cast<uintptr_t>(pixels) - uintptr_t(first * cols) * sizeof(float);
  worker.begin(job.steps[0]);
  if (known < end)
    run_product(worker, std::get<ProductStep>(job.steps[0]), {known, end - known, 0, cols}, {});
}

void run_task(Worker& worker, const Plan& plan, const LiveRows& live, const Task& task, Upcoming after) {
  const std::vector<Step>& steps = task.job->steps;
  Block block = live.share_of(*task.job, task.block, plan.threads);
  if (!block.rows) return;
  for (auto [buffer, cols] : task.job->local_buffers) {
    worker.bases[buffer] = reinterpret_cast<uintptr_t>(worker.scratch + plan.buffers[buffer].place) -
                           static_cast<uintptr_t>(block.row * cols * size_of(plan.buffers[buffer].type));
  }
  if (task.job->feeder)
    feed(worker, plan, *task.job, block);
  else
    worker.fed = {};
  for (size_t i = task.job->feeder.has_value(); i < steps.size(); ++i) {
    const Step& step = steps[i];
    if (steps.size() > 1) block.cols = domain_of(step).cols;
    worker.begin(step);
    if (const auto* product = std::get_if<ProductStep>(&step))
      run_product(worker, *product, block, weights_after(steps, i, after));
    if (const auto* tiled = std::get_if<ToomCookStep>(&step)) run_toom_cook(worker, *tiled, block);
    if (const auto* rows = std::get_if<RowsStep>(&step)) run_rows(worker, *rows, block);
    if (const auto* attention = std::get_if<AttentionStep>(&step))
      attention->over_live_rows ? live.attend(worker, *attention, block)
                                : run_attention(worker, *attention, block);
    if (const auto* move = std::get_if<MoveStep>(&step)) live.move(worker, *move, block);
    if (const auto* cache = std::get_if<CacheStep>(&step)) run_cached_attention(worker, *cache, block);
  }
}

}  // namespace

Scheduler::Scheduler(const Plan& plan, const Kernels& kernels, const std::vector<Tensor>& inputs,
                     const std::vector<uintptr_t>& bases, const LiveRows& live, std::deque<Counter>& counters,
                     Pool<WorkerMemory>& memories)
    : plan_(plan),
      kernels_(kernels),
      inputs_(inputs),
      bases_(bases),
      live_(live),
      counters_(counters),
      memories_(memories),
      lanes_(plan.parallel ? plan.threads : 1) {
  const size_t needed = plan.stages.size() * (lanes_ + 1);
  while (counters.size() < needed) counters.emplace_back();
  for (size_t i = 0; i < needed; ++i) counters[i].value.store(0, std::memory_order_relaxed);
}

Upcoming Scheduler::first_weights_after(size_t stage, Index lane) const {
  while (++stage < plan_.stages.size()) {
    const Stage& later = plan_.stages[stage];
    const Index first = ceil_div(later.tasks * lane, lanes_);
    if (const Upcoming found = first < later.tasks ? weights_of(task_numbered(later, first)) : Upcoming{};
        found.step)
      return found;
  }
  return {};
}

bool Scheduler::finished() const {
  return plan_.stages.empty() ||
         finished_in(plan_.stages.size() - 1).load(std::memory_order_acquire) == plan_.stages.back().tasks;
}

void Scheduler::work() noexcept try {
  if (finished()) return;
  const BorrowedTiles tiles(kernels_.matrix_unit);
  const auto memory = memories_.borrow();
  memory->bases = bases_;
  if (memory->registers.size() < plan_.registers) memory->registers.resize(plan_.registers);
  Worker worker{kernels_,
                inputs_,
                bad_index_,
                memory->bases.data(),
                memory->scratch.at_least(plan_.worker_scratch),
                memory->registers.data(),
                memory->queue};
  worker.queue.taken = worker.queue.count = 0;
  const Index own_lane = arrived_.value.fetch_add(1, std::memory_order_relaxed);

  // A lane is a run of neighbouring tasks. A thread does its own first, and then helps with the others.
  for (size_t number = 0; number < plan_.stages.size(); ++number) {
    const Stage& stage = plan_.stages[number];
    Index done = 0;
    for (Index turn = 0; turn < lanes_; ++turn) {
      const Index lane = (own_lane + turn) % lanes_;
      const Index first = ceil_div(stage.tasks * lane, lanes_),
                  end = ceil_div(stage.tasks * (lane + 1), lanes_);
      std::atomic<Index>& begun = begun_in(number, lane);
      while (turn == 0 || first + begun.load(std::memory_order_relaxed) < end) {
        const Index task = first + begun.fetch_add(1, std::memory_order_relaxed);
        if (task >= end) break;
        const Upcoming after = task + 1 < end ? weights_of(task_numbered(stage, task + 1))
                                              : first_weights_after(number, own_lane % lanes_);
        run_task(worker, plan_, live_, task_numbered(stage, task), after);
        ++done;
      }
    }
    if (done) finished_in(number).fetch_add(done, std::memory_order_release);
    if (finished_in(number).load(std::memory_order_acquire) < stage.tasks)
      wait_until(finished_in(number), stage.tasks,
                 bytes_of(worker, first_weights_after(number, own_lane % lanes_)));
  }
} catch (const std::bad_alloc&) {
  // Only getting ready allocates, so no task is left half done. The caller checks finished().
}

}  // namespace fusematch
