// Scores for a few queries at a time, a row program on them, and their product with the values.
#include <algorithm>

#include "cpu/head.h"

namespace fusematch {
namespace {

// A softmax subtracts the row's peak only to stay in range. If the unshifted exponentials add up to
// something between these, none overflowed, and any that vanished was below 2^-86 of the total.
constexpr float kMinTotal = 0x1p-40f, kMaxTotal = 0x1p100f;

class FloatHead : Head {
 public:
  FloatHead(Worker& worker, const TiledStep& step, Index number) : Head(worker, step) {
    prepare_keys(number);
    if (step.mix) prepare_values(number);
  }

  void run(const Block& task) {
    const bool masked = hides_last_key(task.row);
    bool streams = step_.streamed_at >= 0;
    for (Index row = task.row, end = task.row + task.rows; row < end; row += step_.block_rows) {
      const Index rows = std::min(step_.block_rows, end - row);
      const Block block{row, rows, 0, masked ? keys_needed(queries_of(row, rows), row, rows) : keys_};
      hint_what_follows(row, rows);
      streams = streams && stream(block);  // rows that follow a failure would likely fail too
      if (!streams && !attend(block)) attend({row, rows, 0, keys_});
    }
  }

 private:
  // Heads with the same offset have the same keys, as in grouped attention.
  void prepare_keys(Index number) {
    const Access& keys = step_.b;
    const Index offset = locate(keys.factors, number * depth_ * keys_);
    if (!is_packed() && keys.has_float_columns(depth_)) {
      key_rows_ = {worker_.at(keys, offset), keys.col_stride, false};
    } else if (kept_.b != keys.offset + offset) {
      kept_.b = keys.offset + offset;
      kept_.key_size = -1;
      pack(worker_, keys, {number * depth_, depth_, 0, keys_}, worker_.scratch + step_.b_at);
    }
  }

  void prepare_values(Index number) {
    const Mix& mix = *step_.mix;
    const Block all{number * keys_, keys_, 0, mix.cols};
    const Tile in_place = is_packed() || mix.cols % kPanel ? Tile{} : view_of(worker_, mix.values, all);
    if (in_place.data && !in_place.uniform) {
      values_ = in_place;
      value_panel_stride_ = kPanel;
      return;
    }
    values_ = {worker_.scratch + step_.values_at, kPanel, false};
    value_panel_stride_ = keys_ * kPanel;
    if (const Index offset = mix.values.offset + locate(mix.values.factors, all.row * mix.cols);
        kept_.values != offset) {
      kept_.values = offset;
      kept_.key_size = -1;
      pack(worker_, mix.values, all, worker_.scratch + step_.values_at);
    }
  }

  Index keys_needed(const Tile& queries, Index row, Index rows) {
    if (kept_.key_size < 0) {
      // A weight of 0 does not hide a NaN or an infinity among the values.
      const float value_size =
          kernels_.largest_magnitude(values_.data, keys_ * round_up(step_.mix->cols, kPanel));
      kept_.key_size =
          kernels_.largest_magnitude(worker_.scratch + step_.b_at, depth_ * width_) + 0 * value_size;
    }
    float bound = 0;
    for (Index i = 0; i < rows; ++i) {
      const float size = kernels_.largest_magnitude(queries.data + i * queries.stride, depth_);
      const float limit = size * kept_.key_size * static_cast<float>(depth_) * 1.001f;
      if (!(limit < kMaxScore)) return keys_;
      bound = std::max(bound, limit);
    }
    return keys_within(bound, row, rows);
  }

  void score(const Tile& queries, const Block& block) {
    const Index stride = round_up(block.cols, kPanel);
    worker_.registers[0] = {scores_, stride, false};
    if (key_rows_.data) {
      for (Index row = 0; row < block.rows; ++row) {
        kernels_.dots(queries.data + row * queries.stride, key_rows_, depth_, block.cols,
                      scores_ + row * stride);
      }
      return;
    }
    kernels_.multiply({queries.data, queries.stride, worker_.scratch + step_.b_at, kPanel, depth_ * kPanel,
                       scores_, stride, nullptr, 0, block.rows, stride / kPanel, depth_, 0, 0, &worker_.hints,
                       nullptr});
  }

  // False if the keys left out turn out to matter; nothing has been written then.
  bool attend(const Block& block) {
    score(queries_of(block.row, block.rows), block);
    const bool divides_late = step_.mix && step_.mix->divides_late;
    run_code(worker_, step_, step_.code.size() - divides_late, block, scores_);
    if (!step_.mix) return true;
    if (!divides_late) {
      add_values(worker_.registers[step_.mix->weights], block);
      deliver(block);
      return true;
    }
    const Instruction& softmax = step_.code.back();
    const Target weights{scores_, padded(block.cols), block.rows, block.cols};
    kernels_.exponentials(softmax.row, softmax.parameter, worker_.registers[softmax.operands[0]], weights,
                          peaks_, factors_);
    if (block.cols < keys_ && *std::min_element(peaks_, peaks_ + block.rows) < kClearlyVisible) return false;
    const Tile undivided{weights.data, weights.stride, false};
    add_values(undivided, block);
    if (!sums_are_finite(block)) {  // huge values may overflow only for want of the division
      times(undivided, factors_, 1, weights);
      std::fill_n(factors_, block.rows, 1.f);
      add_values(undivided, block);
    }
    deliver(block);
    return true;
  }

  // One pass over the keys, with the exponentials taken in registers.
  // False if they left the range; nothing has been written then.
  bool stream(const Block& block) {
    float* const queries = worker_.scratch + step_.a_at;
    const float slope = step_.mix->slope * kLog2E;
    gather(worker_, step_.a, {block.row, block.rows, 0, depth_}, queries, depth_);
    times({queries, depth_, false}, &slope, 0, {queries, depth_, block.rows, depth_});
    const Tile bias = bias_of(block);

    float* const weights = worker_.scratch + step_.streamed_at;
    float* const totals = weights + block.rows * kStreamedKeys;
    std::fill_n(totals, block.rows * kPanel, 0.f);
    for (Index first = 0; first < block.cols; first += kStreamedKeys) {
      const Index count = std::min(kStreamedKeys, block.cols - first), width = round_up(count, kPanel);
      const float* addend = bias.data ? bias.data + first : nullptr;
      if (!addend && count < width) addend = ending_bias(totals + block.rows * kPanel, count);
      kernels_.weigh({queries, depth_, worker_.scratch + step_.b_at + first * depth_, kPanel, depth_ * kPanel,
                      weights, kStreamedKeys, addend, bias.stride, block.rows, width / kPanel, depth_, 0, 0,
                      &worker_.hints, totals});
      add_values({weights, kStreamedKeys, false}, {block.row, block.rows, first, count});
    }

    kernels_.row[static_cast<int>(RowOp::reduce_sum)]({totals, kPanel, false},
                                                      {factors_, 1, block.rows, kPanel}, 0);
    bool in_range = sums_are_finite(block);
    for (Index row = 0; row < block.rows; ++row) {
      in_range &= factors_[row] >= kMinTotal && factors_[row] <= kMaxTotal;
      factors_[row] = 1 / factors_[row];
    }
    if (in_range) deliver(block);
    return in_range;
  }

  // The block of keys that starts at 0 starts the sums.
  void add_values(const Tile& weights, const Block& block) {
    const Tile sums = value_sums();
    kernels_.multiply({weights.data, weights.stride, values_.data + block.col * values_.stride,
                       values_.stride, value_panel_stride_, const_cast<float*>(sums.data), sums.stride,
                       block.col ? sums.data : nullptr, sums.stride, block.rows, sums.stride / kPanel,
                       block.cols, 0, 0, &worker_.hints, nullptr});
  }

  bool sums_are_finite(const Block& block) const {
    const Tile sums = value_sums();
    return kernels_.largest_magnitude(sums.data, block.rows * sums.stride) < kInfinity;
  }

  Tile key_rows_ = {};  // the keys where they lie, if they are not packed
  Tile values_ = {};
  Index value_panel_stride_ = 0;
};

}  // namespace

void run_attention(Worker& worker, const TiledStep& step, const Block& task) {
  const Index done = step.mix && step.mix->rounded ? run_rounded_attention(worker, step, task) : 0;
  if (done < task.rows)
    FloatHead(worker, step, task.row / step.product.m).run({task.row + done, task.rows - done, 0, task.cols});
}

}  // namespace fusematch
