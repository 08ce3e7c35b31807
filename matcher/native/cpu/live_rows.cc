#include "cpu/live_rows.h"

#include <algorithm>
#include <cstring>

namespace fusematch {
namespace {

constexpr Index kRowsPerDeadRow = 32;

}  // namespace

bool LiveRows::read(const Padding& padding, const std::vector<Tensor>& inputs) {
  const uint8_t* live = static_cast<const uint8_t*>(inputs[padding.input].data);
  spans_.clear();
  tokens_ = padding.tokens, count_ = 0;
  for (Index sequence = 0; sequence < padding.sequences; ++sequence, live += tokens_) {
    Index first = 0, end = tokens_;
    while (first < end && !live[first]) ++first;
    while (first < end && !live[end - 1]) --end;
    spans_.push_back({first, end - first, count_});
    count_ += end - first;
  }
  const Index rows = padding.sequences * tokens_;
  return (rows - count_) * kRowsPerDeadRow >= rows;
}

// The parts are spread evenly among the planned tasks, so that each thread's lane has as many.
Block LiveRows::share_of(const Job& job, const Block& task, Index threads) const {
  const Step& first = job.steps[0];
  if (!domain_of(first).over_live_rows || std::holds_alternative<AttentionStep>(first)) return task;
  const Index least = ceil_div(count_, job.task_rows);
  const Index parts = std::min(job.row_tasks, job.col_tasks > 1 ? least : round_up(least, threads));
  const Index planned = task.row / job.task_rows, part = planned * parts / job.row_tasks;
  if (part == (planned + 1) * parts / job.row_tasks) return {};
  Index rows = ceil_div(count_, parts);
  for (const Step& step : job.steps) {
    if (const auto* product = std::get_if<ProductStep>(&step))
      rows = std::min(job.task_rows, round_up(rows, product->kernels[0].row_multiple));
  }
  return {part * rows, std::clamp<Index>(count_ - part * rows, 0, rows), task.col, task.cols};
}

void LiveRows::move(const Worker& worker, const MoveStep& step, const Block& task) const {
  const Index width = step.cols * size_of(step.from.type);
  const char* const from = worker.at<char>(step.from, 0);
  char* const to = worker.at<char>(step.to, 0);
  for (Index row = task.row, end; row < task.row + task.rows; row = end) {
    const Span& span = spans_[row / tokens_];
    const Index start = row / tokens_ * tokens_ + span.first;
    end = std::min(task.row + task.rows, round_up(row + 1, tokens_));
    const Index low = std::clamp(start, row, end), high = std::clamp(start + span.count, row, end);
    const Index packed = span.packed + low - start;
    if (low < high) {
      std::memcpy(to + (step.spreads ? low : packed) * width, from + (step.spreads ? packed : low) * width,
                  size_t((high - low) * width));
    }
    if (!step.spreads) continue;
    std::memset(to + row * width, 0, size_t((low - row) * width));
    std::memset(to + high * width, 0, size_t((end - high) * width));
  }
}

// The step's tensors are moved so that the sequence seems to start with its live tokens.
void LiveRows::attend(Worker& worker, const AttentionStep& step, const Block& task) const {
  const Index sequence = task.row / (step.rows / Index(spans_.size()));
  const Span& span = spans_[sequence];
  const Index queries = std::min(task.rows, span.count - task.row % tokens_);
  for (const Access& store : step.context->stores) {
    auto packs = [&](const Shift& shift) { return shift.buffer == store.buffer && shift.packed; };
    if (std::any_of(step.shifts.begin(), step.shifts.end(), packs)) continue;
    const Index start = task.row / tokens_ * tokens_ + span.first, end = task.row + task.rows;
    const Index low = std::clamp(start, task.row, end), high = std::clamp(start + span.count, task.row, end);
    const float zero = 0;
    scatter(worker, store, {task.row, low - task.row, 0, step.context->cols}, {&zero, 0, true});
    scatter(worker, store, {high, end - high, 0, step.context->cols}, {&zero, 0, true});
  }
  if (queries <= 0) return;
  auto move_by = [&](Index sign) {
    for (const Shift& shift : step.shifts) {
      const Index tokens = shift.packed ? span.packed - sequence * tokens_ : span.first;
      worker.bases[shift.buffer] += static_cast<uintptr_t>(sign * tokens * shift.stride);
    }
  };
  if (worker.kept.sequence != sequence) worker.kept = {worker.kept.step, sequence};
  move_by(1);
  run_attention(worker, step, {task.row, queries, 0, span.count});
  move_by(-1);
}

}  // namespace fusematch
