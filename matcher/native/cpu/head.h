// What the attentions in floats, int16 and bfloat16 share: a head's queries, its mask and its results.
#pragma once

#include <algorithm>

#include "cpu/worker.h"
#include "graph/shortcuts.h"

namespace fusematch {

// Keys are skipped if their softmax operands are provably below kHidden, while each row has one above
// kClearlyVisible. The gap is more than exp can bridge in float32, so their weights are exactly 0.
constexpr float kHidden = -1000;
constexpr float kClearlyVisible = kHidden + 110;
constexpr float kMaxScore = 1e18f;

// A softmax subtracts the row's peak only to stay in range. If the unshifted exponentials add up to
// something between these, none overflowed, and any that vanished was below 2^-86 of the total.
constexpr float kMinTotal = 0x1p-40f, kMaxTotal = 0x1p100f;

class Head {
 protected:
  // It attends to the first `keys` keys.
  Head(Worker& worker, const AttentionStep& step, Index keys)
      : worker_(worker),
        kernels_(worker.kernels),
        step_(step),
        kept_(worker.kept),
        head_size_(step.shape.k),
        keys_(keys),
        width_(round_up(keys_, kPanel)),
        scores_(worker.scratch + step.scores_at),
        peaks_(worker.scratch + step.statistics_at),
        factors_(peaks_ + step.block_rows) {}

  bool is_packed() const { return step_.shape.m >= kQueriesWorthPacking; }

  // These rows' results, the next queries, and a like share of the next head's keys and values.
  void queue_what_follows(Index row, Index rows) {
    worker_.queue.taken = worker_.queue.count = 0;
    if (!step_.context || !is_packed()) return;
    const ValueProduct& context = *step_.context;
    for (const Access& store : context.stores) queue_block(worker_, store, {row, rows, 0, context.cols});
    queue_block(worker_, step_.queries,
                {row + rows, std::min(step_.block_rows, step_.rows - row - rows), 0, head_size_});
    const Index queries = step_.shape.m, next = row / queries + 1, first = row % queries;
    if (next == step_.shape.batch || first >= keys_) return;
    const Index count = std::min(rows, keys_ - first);
    queue_block(worker_, step_.keys, {next * head_size_, head_size_, first, count});
    queue_block(worker_, context.values, {next * step_.cols + first, count, 0, context.cols});
  }

  // Returns how many of the task's rows were done before `attend` gave up.
  template <class Attend>
  Index in_blocks(const Block& task, Attend attend) {
    const bool masked = hides_last_key(task.row);
    for (Index row = task.row, end = task.row + task.rows; row < end; row += step_.block_rows) {
      const Index rows = std::min(step_.block_rows, end - row);
      queue_what_follows(row, rows);
      if (!attend(row, rows, masked)) return row - task.row;
    }
    return task.rows;
  }

  // For keys whose elements are neighbours.
  Tile keys_in_rows(Index number) const {
    return {worker_.at(step_.keys, locate(step_.keys.factors, number * head_size_ * step_.cols)),
            step_.keys.col_stride, false};
  }

  Tile queries_of(Index row, Index rows) const {
    return fetch(worker_, step_.queries, {row, rows, 0, head_size_}, worker_.scratch + step_.queries_at,
                 head_size_);
  }

  void times(const Tile& x, const float* factors, Index stride, const Target& out) const {
    const Tile operands[] = {x, {factors, stride, true}};
    kernels_.map[static_cast<int>(MapOp::mul)](operands, out);
  }

  // The softmax's operand, if all scores were the same.
  Tile operand_for(const float& score, const Block& block) {
    worker_.registers[0] = {&score, 0, true};
    run_code(worker_, step_, step_.code.size() - 1, block, scores_);
    return worker_.registers[step_.code.back().operands[0]];
  }

  // No true score exceeds `bound`.
  Index visible_keys(const Block& block, float bound) {
    const Tile limits = operand_for(bound, block);
    if (limits.uniform) return block.cols;
    Index visible = 0;
    for (Index row = block.rows; row-- > 0;) {
      visible +=
          kernels_.trimmed_length(limits.data + row * limits.stride + visible, block.cols - visible, kHidden);
    }
    return visible;
  }

  // Writes the bias of unmasked keys that end within a panel: 0 for them, and -inf for the rest of it.
  static const float* ending_bias(float* row, Index keys) {
    std::fill(std::fill_n(row, keys, 0.f), row + round_up(keys, kPanel), -kInfinity);
    return row;
  }

  // Its rows reach to the end of the last panel, with -inf there.
  Tile bias_of(const Block& block) {
    if (!step_.context->biased) return {};
    const Index rows = step_.context->same_mask ? 1 : block.rows;
    const Tile bias = operand_for(0, {block.row, rows, 0, block.cols});
    for (Index row = 0; row < rows; ++row) {
      float* own = const_cast<float*>(bias.data) + row * bias.stride;  // in scratch: nothing stores it
      std::fill(own + block.cols, own + round_up(block.cols, kPanel), -kInfinity);
    }
    return {bias.data, rows > 1 ? bias.stride : 0, false};
  }

  Target value_sums(Index rows) const {
    const Index stride = round_up(step_.context->cols, kPanel);
    return {worker_.scratch + step_.values_at + keys_ * stride, stride, rows, stride};
  }

  void write_results(const Block& block) {
    const ValueProduct& context = *step_.context;
    const Block out{block.row, block.rows, 0, context.cols};
    const Target own = value_sums(block.rows);
    const Tile sums{own.data, own.stride, false};
    Tile result = sums;
    if (context.divides_late) {
      if (const Tile home = context.stores.empty() ? Tile{} : view_of(worker_, context.stores[0], out);
          home.data)
        result = home;
      times(sums, factors_, 1, {const_cast<float*>(result.data), result.stride, out.rows, out.cols});
    }
    for (const Access& store : context.stores) {
      if (view_of(worker_, store, out).data != result.data) scatter(worker_, store, out, result);
    }
  }

  bool sums_are_finite(const Block& block) const {
    const Target sums = value_sums(block.rows);
    return kernels_.largest_magnitude(sums.data, block.rows * sums.stride) < kInfinity;
  }

  // For sums that are weighted by unshifted exponentials, with kPanel partial `totals` of those for each row.
  bool write_if_in_range(const Block& block, const float* totals) {
    kernels_.row[static_cast<int>(RowOp::reduce_sum)]({totals, kPanel, false},
                                                      {factors_, 1, block.rows, kPanel}, 0);
    bool in_range = sums_are_finite(block);
    for (Index row = 0; row < block.rows; ++row) {
      in_range &= factors_[row] >= kMinTotal && factors_[row] <= kMaxTotal;
      factors_[row] = 1 / factors_[row];
    }
    if (in_range) write_results(block);
    return in_range;
  }

  // Whether it is worth looking for keys to skip.
  bool hides_last_key(Index row) {
    return step_.context && step_.context->skips_keys && is_packed() && keys_ > kPanel &&
           visible_keys({row, 1, keys_ - 1, 1}, 0) == 0;
  }

  // The keys that these queries may need, in whole panels, if no score exceeds `bound`.
  Index keys_within(float bound, Index row, Index rows) {
    const Index visible = visible_keys({row, step_.context->same_mask ? 1 : rows, 0, keys_}, bound);
    return visible ? std::min(keys_, round_up(visible, kPanel)) : keys_;
  }

  Worker& worker_;
  const Kernels& kernels_;
  const AttentionStep& step_;
  Worker::Kept& kept_;
  const Index head_size_, keys_, width_;
  float *const scores_, *const peaks_, *const factors_;
};

// These return how many of the task's rows they finished. The others need floats.
Index run_rounded_attention(Worker& worker, const AttentionStep& step, const Block& task);
Index run_tile_attention(Worker& worker, const AttentionStep& step, const Block& task);

}  // namespace fusematch
