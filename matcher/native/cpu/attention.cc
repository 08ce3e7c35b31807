// Scores for a few queries at a time, a row program on them, and their product with the values.
#include <algorithm>

#include "cpu/head.h"

namespace fusematch {
namespace {

class FloatHead : Head {
 public:
  FloatHead(Worker& worker, const AttentionStep& step, Index number, Index keys) : Head(worker, step, keys) {
    prepare_keys(number);
    if (step.context) prepare_values(number);
  }

  void run(const Block& task) {
    const bool masked = hides_last_key(task.row);
    bool streams = step_.context && step_.context->streamed && keys_ >= kPanel;
    for (Index row = task.row, end = task.row + task.rows; row < end; row += step_.block_rows) {
      const Index rows = std::min(step_.block_rows, end - row);
      const Block block{row, rows, 0, masked ? keys_needed(queries_of(row, rows), row, rows) : keys_};
      queue_what_follows(row, rows);
      streams = streams && stream(block);  // rows that follow a failure would likely fail too
      if (!streams && !attend(block)) attend({row, rows, 0, keys_});
    }
  }

 private:
  // Heads with the same offset have the same keys, as in grouped attention.
  void prepare_keys(Index number) {
    const Access& keys = step_.keys;
    const Index offset = locate(keys.factors, number * head_size_ * step_.cols);
    if (!is_packed() && keys.has_float_columns(head_size_)) {
      key_rows_ = {worker_.at(keys, offset), keys.col_stride, false};
    } else if (kept_.keys != keys.offset + offset) {
      kept_.keys = keys.offset + offset;
      kept_.key_size = -1;
      pack(worker_, keys, {number * head_size_, head_size_, 0, keys_}, worker_.scratch + step_.keys_at);
    }
  }

  void prepare_values(Index number) {
    const ValueProduct& context = *step_.context;
    const Block all{number * step_.cols, keys_, 0, context.cols};
    const Tile in_place =
        is_packed() || context.cols % kPanel ? Tile{} : view_of(worker_, context.values, all);
    if (in_place.data && !in_place.uniform) {
      values_ = in_place;
      value_panel_stride_ = kPanel;
      return;
    }
    values_ = {worker_.scratch + step_.values_at, kPanel, false};
    value_panel_stride_ = keys_ * kPanel;
    if (const Index offset = context.values.offset + locate(context.values.factors, all.row * context.cols);
        kept_.values != offset) {
      kept_.values = offset;
      kept_.key_size = -1;
      pack(worker_, context.values, all, worker_.scratch + step_.values_at);
    }
  }

  Index keys_needed(const Tile& queries, Index row, Index rows) {
    if (kept_.key_size < 0) {
      // A weight of 0 does not hide a NaN or an infinity among the values.
      const float value_size =
          kernels_.largest_magnitude(values_.data, keys_ * round_up(step_.context->cols, kPanel));
      kept_.key_size =
          kernels_.largest_magnitude(worker_.scratch + step_.keys_at, head_size_ * width_) + 0 * value_size;
    }
    float bound = 0;
    for (Index i = 0; i < rows; ++i) {
      const float size = kernels_.largest_magnitude(queries.data + i * queries.stride, head_size_);
      const float limit = size * kept_.key_size * static_cast<float>(head_size_) * 1.001f;
      if (!(limit < kMaxScore)) return keys_;
      bound = std::max(bound, limit);
    }
    return keys_within(bound, row, rows);
  }

  Panels key_panels(Index first, Index count) const {
    return float_panels(worker_.scratch + step_.keys_at + first * head_size_, count, head_size_ * kPanel);
  }

  void score(const Tile& queries, const Block& block) {
    const Index stride = round_up(block.cols, kPanel);
    worker_.registers[0] = {scores_, stride, false};
    if (key_rows_.data) {
      for (Index row = 0; row < block.rows; ++row) {
        kernels_.dots(queries.data + row * queries.stride, key_rows_, head_size_, block.cols,
                      scores_ + row * stride);
      }
      return;
    }
    kernels_.multiply({queries,
                       key_panels(0, block.cols),
                       head_size_,
                       {scores_, stride, block.rows, block.cols},
                       {},
                       &worker_.queue});
  }

  // False if the keys left out turn out to matter; nothing has been written then.
  bool attend(const Block& block) {
    score(queries_of(block.row, block.rows), block);
    const bool divides_late = step_.context && step_.context->divides_late;
    run_code(worker_, step_, step_.code.size() - divides_late, block, scores_);
    if (!step_.context) return true;
    if (!divides_late) {
      add_values(worker_.registers[step_.context->weights], block);
      write_results(block);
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
    write_results(block);
    return true;
  }

  // One pass over the keys, with the exponentials taken in registers.
  // False if they left the range; nothing has been written then.
  bool stream(const Block& block) {
    float* const queries = worker_.scratch + step_.queries_at;
    const float scale = step_.context->scale * kLog2E;
    gather(worker_, step_.queries, {block.row, block.rows, 0, head_size_}, queries, head_size_);
    times({queries, head_size_, false}, &scale, 0, {queries, head_size_, block.rows, head_size_});
    const Tile bias = bias_of(block);

    float* const weights = worker_.scratch + step_.streamed_at;
    float* const totals = weights + block.rows * kStreamedKeys;
    std::fill_n(totals, block.rows * kPanel, 0.f);
    for (Index first = 0; first < block.cols; first += kStreamedKeys) {
      const Index count = std::min(kStreamedKeys, block.cols - first), width = round_up(count, kPanel);
      const float* addend = bias.data ? bias.data + first : nullptr;
      if (!addend && count < width) addend = ending_bias(totals + block.rows * kPanel, count);
      kernels_.multiply_exp({{queries, head_size_, false},
                             key_panels(first, count),
                             head_size_,
                             {weights, kStreamedKeys, block.rows, count},
                             {addend, bias.stride, false},
                             &worker_.queue,
                             1,
                             totals});
      add_values({weights, kStreamedKeys, false}, {block.row, block.rows, first, count});
    }
    return write_if_in_range(block, totals);
  }

  // The block of keys that starts at 0 starts the sums.
  void add_values(const Tile& weights, const Block& block) {
    const Target sums = value_sums(block.rows);
    const Panels values = float_panels(values_.data + block.col * values_.stride, sums.cols,
                                       value_panel_stride_, values_.stride);
    kernels_.multiply({weights, values, block.cols, sums,
                       block.col ? Tile{sums.data, sums.stride, false} : Tile{}, &worker_.queue});
  }

  Tile key_rows_ = {};  // the keys where they lie, if they are not packed
  Tile values_ = {};
  Index value_panel_stride_ = 0;
};

}  // namespace

void run_attention(Worker& worker, const AttentionStep& step, const Block& task) {
  const AttentionFormat format =
      step.context && task.cols >= kPanel ? step.context->format : AttentionFormat::kFloat;
  const Index done = format == AttentionFormat::kInt16      ? run_rounded_attention(worker, step, task)
                     : format == AttentionFormat::kBfloat16 ? run_tile_attention(worker, step, task)
                                                            : 0;
  if (done < task.rows)
    FloatHead(worker, step, task.row / step.shape.m, task.cols)
        .run({task.row + done, task.rows - done, 0, task.cols});
}

}  // namespace fusematch
