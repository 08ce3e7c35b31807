// Attention with both products in int16, for programs that allow it. It takes half the multiplications.
#include <cmath>

#include "cpu/head.h"

namespace fusematch {
namespace {

// Outside these, a scale or its reciprocal would leave the range of floats.
constexpr float kMinSize = 1e-12f, kMaxSize = 1e7f;
// An outlier, even a hidden one, coarsens all that shares its scale. So the errors are estimated, and floats
// take over where the RMS error of a score, or that of a row or a channel as a share of it, would pass these.
constexpr float kMaxScoreError = 0.006f, kMaxResultError = 0.01f;
constexpr float kRoundingVariance = 1.f / 12;  // in squared steps
constexpr Index kScoresInL1 = 3072;

float squared(float x) { return x * x; }

class RoundedHead : Head {
 public:
  RoundedHead(Worker& worker, const AttentionStep& step, Index keys)
      : Head(worker, step, keys),
        rounding_(kernels_.rounding),
        pairs_(head_size_ / 2),
        key_pairs_(round_up(width_ / 2, kPanel)),
        value_width_(round_up(step.context->cols, kPanel)),
        limit_(std::floor(std::sqrt(2e9f / float(head_size_)))),
        key_panels_(worker.scratch + step.rounded_at),
        value_panels_(key_panels_ + pairs_ * width_),
        spare_(value_panels_ + key_pairs_ * value_width_),
        steps_(spare_ + pairs_ * kPanel),
        inverse_steps_(steps_ + value_width_),
        value_energies_(inverse_steps_ + value_width_),
        result_energies_(value_energies_ + value_width_),
        weights_(result_energies_ + value_width_),
        losses_(peaks_),
        row_energies_(factors_ + step.block_rows) {}

  Index run(const Block& task) {
    if (!round_keys(task.row / step_.shape.m) || !round_values(task.row / step_.shape.m)) return 0;
    std::fill_n(result_energies_, value_width_, 0.f);
    return in_blocks(task, [&](Index row, Index rows, bool masked) { return attend(row, rows, masked); });
  }

 private:
  RowSizes sizes_of(const Tile& tile, Index rows) const {
    const RowSizes sizes = rounding_.measure_rows(tile, rows, head_size_);
    return {std::max(sizes.largest, kMinSize), sizes.energy};  // NaN stays
  }

  // An element of a key is paired with the one half a head away.
  bool round_keys(Index number) {
    const Tile keys = keys_in_rows(number);
    if (kept_.rounded_keys == keys.data) return true;
    const RowSizes sizes = sizes_of(keys, keys_);
    if (!(sizes.largest < kMaxSize)) return false;
    const float factor = limit_ / sizes.largest;
    for (Index key = 0; key < keys_; key += kPanel) {
      const Index count = std::min(kPanel, keys_ - key);
      if (count < kPanel) std::fill_n(spare_, kPanel * pairs_, 0.f);
      rounding_.pair_up({keys.data + key * keys.stride, keys.stride, false}, pairs_, {&factor, 0, true},
                        {spare_, pairs_, count, pairs_});
      kernels_.transpose(spare_, pairs_, {key_panels_ + key * pairs_, kPanel, pairs_, kPanel});
    }
    kept_.rounded_keys = keys.data, kept_.rounded_key_sizes = sizes;
    return true;
  }

  // A value is paired with the one a panel of keys later, like its weight. Each channel has its own step.
  bool round_values(Index number) {
    const Index cols = step_.context->cols;
    const Tile values = view_of(worker_, step_.context->values, {number * step_.cols, keys_, 0, cols});
    if (kept_.rounded_values == values.data) return true;
    kept_.rounded_values = nullptr;
    rounding_.measure_columns(values, keys_, cols, steps_, value_energies_);
    if (!(kernels_.largest_magnitude(steps_, cols) < kMaxSize)) return false;
    for (Index col = 0; col < value_width_; ++col) {
      steps_[col] = std::max(steps_[col], kMinSize) / kMaxRoundedValue;
      inverse_steps_[col] = 1 / steps_[col];
    }
    if (cols % kPanel || keys_ % kPanel) std::fill_n(value_panels_, key_pairs_ * value_width_, 0.f);
    for (Index key = 0; key < keys_; key += 2 * kPanel) {
      const Index count = std::min(kPanel, keys_ - key),
                  partners = std::clamp<Index>(keys_ - key - kPanel, 0, kPanel);
      for (Index col = 0; col < cols; col += kPanel) {
        auto pair_up = [&](Index first, Index end, Index distance) {
          if (first == end) return;
          rounding_.pair_up({values.data + (key + first) * values.stride + col, values.stride, false},
                            distance, {inverse_steps_ + col, 0, false},
                            {value_panels_ + col * key_pairs_ + (key / 2 + first) * kPanel, kPanel,
                             end - first, std::min(kPanel, cols - col)});
        };
        pair_up(0, partners, kPanel * values.stride);
        pair_up(partners, count, 0);
      }
    }
    kept_.rounded_values = values.data;
    return true;
  }

  bool attend(Index row, Index rows, bool masked) {
    float* const queries = worker_.scratch + step_.queries_at;
    const Tile given = queries_of(row, rows);
    const RowSizes own = sizes_of(given, rows), keys = kept_.rounded_key_sizes;
    const float variance = kRoundingVariance * (own.energy * squared(keys.largest / limit_) +
                                                keys.energy * squared(own.largest / limit_));
    if (!(own.largest < kMaxSize) || std::sqrt(variance) * step_.context->scale > kMaxScoreError)
      return false;
    const float largest_term = own.largest * keys.largest, factor = limit_ / own.largest;
    const Block block{row, rows, 0,
                      masked ? keys_within(largest_term * float(head_size_) * 1.001f, row, rows) : keys_};
    const Index width = round_up(block.cols, kPanel), stride = width + kPanel,
                steps = round_up(width / 2, kPanel);
    // Each row once, since a repeated one may be paired where it lies.
    const Index query_stride = given.stride ? head_size_ : 0;
    rounding_.pair_up(given, pairs_, {&factor, 0, true},
                      {queries, query_stride, query_stride ? rows : 1, pairs_});
    Tile bias = bias_of(block);
    if (!bias.data && block.cols < width)
      bias = {ending_bias(weights_ + rows * stride, block.cols), 0, false};

    const Target sums = value_sums(rows);
    const Index tile = kernels_.tile_rows, each = std::max<Index>(1, kScoresInL1 / (width * tile)) * tile;
    for (Index first = 0; first < rows; first += each) {
      const Target scores{weights_, stride, std::min(each, rows - first), width};
      kernels_.multiply_pairs({{queries + first * query_stride, query_stride, false},
                               float_panels(key_panels_, width, pairs_ * kPanel),
                               pairs_,
                               scores,
                               {bias.data ? bias.data + first * bias.stride : nullptr, bias.stride, false},
                               &worker_.queue,
                               largest_term * step_.context->scale / (limit_ * limit_)});
      rounding_.softmax(scores, factors_ + first, losses_ + first);
      kernels_.multiply_pairs({{weights_, stride, false},
                               float_panels(value_panels_, sums.cols, key_pairs_ * kPanel),
                               steps,
                               {sums.data + first * sums.stride, sums.stride, scores.rows, sums.cols},
                               {},
                               &worker_.queue});
    }
    rounding_.scale_results(sums, steps_, factors_, row_energies_, result_energies_);
    if (!is_accurate(rows)) return false;
    write_results(block);
    return true;
  }

  // Whether each of these rows is, and each channel over the task's rows so far. A NaN is not.
  bool is_accurate(Index rows) {
    const Index cols = step_.context->cols;
    // Equal values round alike, so their errors are not taken to average out over the keys.
    auto error = [](float squared_steps, float value_energy, float weight_variance) {
      return (kRoundingVariance * squared_steps + value_energy * weight_variance) / squared(kMaxResultError);
    };
    float squared_steps = 0, value_energy = 0;
    for (Index col = 0; col < cols; ++col)
      squared_steps += squared(steps_[col]), value_energy += value_energies_[col];
    bool accurate = true;
    for (Index row = 0; row < rows; ++row) {
      // Weights that round the same way, as vanishing ones do, show in the loss.
      const float variance =
          (kRoundingVariance + squared(losses_[row]) / float(keys_)) * squared(factors_[row]);
      accurate &= error(squared_steps, value_energy, variance) <= row_energies_[row];
      weight_variances_ += variance;
    }
    rows_done_ += float(rows);
    for (Index col = 0; col < cols; ++col) {
      accurate &= error(rows_done_ * squared(steps_[col]), value_energies_[col], weight_variances_) <=
                  result_energies_[col];
    }
    return accurate;
  }

  const RoundingKernels& rounding_;
  const Index pairs_, key_pairs_, value_width_;
  const float limit_;  // of queries and keys, so that their products add up within int32
  float *const key_panels_, *const value_panels_, *const spare_;
  float *const steps_, *const inverse_steps_, *const value_energies_, *const result_energies_;  // by channel
  float *const weights_, *const losses_, *const row_energies_;
  float rows_done_ = 0, weight_variances_ = 0;
};

}  // namespace

Index run_rounded_attention(Worker& worker, const AttentionStep& step, const Block& task) {
  return RoundedHead(worker, step, task.cols).run(task);
}

}  // namespace fusematch
