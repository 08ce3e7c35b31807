// Attention with both products in bfloat16 on a matrix unit, for programs that allow it.
#include <cmath>

#include "cpu/head.h"

namespace fusematch {
namespace {

// A score's error grows with its terms, as where all keys share a large bias. Floats take over where its RMS
// would pass this.
constexpr float kMaxTileScoreError = 0.02f;
constexpr float kTermError = 0.0024f;  // the RMS of two roundings to bfloat16, as a share of their product

class TileHead : Head {
 public:
  TileHead(Worker& worker, const AttentionStep& step, Index keys)
      : Head(worker, step, keys),
        unit_(kernels_.matrix_unit),
        pairs_(paired_words(head_size_)),
        key_pairs_(paired_words(keys_)),
        key_panels_(worker.scratch + step.rounded_at),
        value_panels_(key_panels_ + pairs_ * width_),
        paired_(value_panels_ + key_pairs_ * round_up(step.context->cols, kPanel)),
        key_sizes_(paired_ + kTileQueries * pairs_),
        key_energies_(key_sizes_ + 2 * pairs_),
        query_sizes_(key_energies_ + 2 * pairs_),
        query_energies_(query_sizes_ + 2 * pairs_),
        totals_(query_energies_ + 2 * pairs_),
        ending_(totals_ + kTileQueries * kPanel),
        weights_(ending_ + width_) {}

  Index run(const Block& task) {
    round_keys(task.row / step_.shape.m);
    if (!round_values(task.row / step_.shape.m)) return 0;
    return in_blocks(task, [&](Index row, Index rows, bool masked) { return attend(row, rows, masked); });
  }

 private:
  void round_keys(Index number) {
    const Tile keys = keys_in_rows(number);
    if (kept_.rounded_keys == keys.data) return;
    kernels_.rounding.measure_columns(keys, keys_, head_size_, key_sizes_, key_energies_);
    for (Index key = 0; key < keys_; key += kPanel) {
      const Index count = std::min(kPanel, keys_ - key);
      if (count < kPanel) std::fill_n(paired_, kPanel * pairs_, 0.f);
      unit_.pair_along_rows({keys.data + key * keys.stride, keys.stride, false}, count, head_size_, paired_,
                            pairs_);
      kernels_.transpose(paired_, pairs_, {key_panels_ + key * pairs_, kPanel, pairs_, kPanel});
    }
    kept_.rounded_keys = keys.data;
  }

  // False if one is not finite, since that counts even behind a hidden key.
  bool round_values(Index number) {
    const Index cols = step_.context->cols;
    const Tile values = view_of(worker_, step_.context->values, {number * step_.cols, keys_, 0, cols});
    if (kept_.rounded_values == values.data) return true;
    if (!(kernels_.rounding.measure_rows(values, keys_, cols).largest < kInfinity)) return false;
    unit_.pair_across_rows(values, keys_, cols, value_panels_, key_pairs_);
    kept_.rounded_values = values.data;
    return true;
  }

  // False if floats are needed; nothing has been written then.
  bool attend(Index row, Index rows, bool masked) {
    const Tile queries = queries_of(row, rows);
    kernels_.rounding.measure_columns(queries, rows, head_size_, query_sizes_, query_energies_);
    const float scale = step_.context->scale;
    const float mean_energy = dot(query_energies_, key_energies_) / float(rows * keys_);
    if (!(kTermError * scale * std::sqrt(mean_energy) <= kMaxTileScoreError)) return false;
    const Block block{row, rows, 0,
                      masked ? keys_within(dot(query_sizes_, key_sizes_) * 1.01f, row, rows) : keys_};
    Tile bias = bias_of(block);
    if (!bias.data && block.cols % kPanel) bias = {ending_bias(ending_, block.cols), 0, false};

    unit_.pair_along_rows(queries, rows, head_size_, paired_, pairs_);
    const Index stride = key_pairs_ | kPanel;  // an odd count of lines spreads the rows over the cache's sets
    std::fill_n(totals_, rows * kPanel, 0.f);
    unit_.multiply_exp({{paired_, pairs_, false},
                        panels(key_panels_, block.cols, pairs_, pairs_),
                        0,
                        {weights_, stride, rows, block.cols},
                        bias,
                        &worker_.queue,
                        scale * kLog2E,
                        totals_});
    const Target sums = value_sums(rows);
    unit_.multiply({{weights_, stride, false},
                    panels(value_panels_, sums.cols, key_pairs_, paired_words(block.cols)),
                    0,
                    sums,
                    {},
                    &worker_.queue});
    return write_if_in_range(block, totals_);
  }

  float dot(const float* a, const float* b) const {
    float result;
    kernels_.dots(a, {b, 0, false}, head_size_, 1, &result);
    return result;
  }

  // The first `steps` of panels that have `length`.
  static Panels panels(const float* data, Index cols, Index length, Index steps) {
    Panels panels = float_panels(data, cols, length * kPanel);
    panels.block_steps = steps;
    return panels;
  }

  const MatrixUnit& unit_;
  const Index pairs_, key_pairs_;
  float *const key_panels_, *const value_panels_, *const paired_;
  float *const key_sizes_, *const key_energies_, *const query_sizes_, *const query_energies_;  // by channel
  float *const totals_, *const ending_, *const weights_;
};

}  // namespace

Index run_tile_attention(Worker& worker, const AttentionStep& step, const Block& task) {
  return TileHead(worker, step, task.cols).run(task);
}

}  // namespace fusematch
