// Attention with both products in int16, for programs that allow it. It takes half the multiplications.
#include <cmath>

#include "cpu/head.h"

namespace fusematch {
namespace {

// Outside these, a scale or its reciprocal would leave the range of floats.
constexpr float kMinSize = 1e-12f, kMaxSize = 1e7f;
// One scale serves a head, so an outlier, even a hidden one, coarsens all else. Floats take over where a step
// could move a score by this much, or where the largest value is this many times the largest result.
constexpr float kMaxScoreStep = 0.125f, kMaxSpread = 64;
constexpr Index kScoresInL1 = 3072;

class RoundedHead : Head {
 public:
  RoundedHead(Worker& worker, const TiledStep& step)
      : Head(worker, step),
        rounding_(kernels_.rounding),
        pairs_(depth_ / 2),
        key_pairs_(round_up(width_ / 2, kPanel)),
        value_width_(round_up(step.mix->cols, kPanel)),
        limit_(std::floor(std::sqrt(2e9f / float(depth_)))),
        key_panels_(worker.scratch + step.rounded_at),
        value_panels_(key_panels_ + pairs_ * width_),
        spare_(value_panels_ + key_pairs_ * value_width_),
        weights_(spare_ + pairs_ * kPanel) {}

  bool run(const Block& task) {
    if (!round_keys(task.row / step_.product.m) || !round_values(task.row / step_.product.m)) return false;
    const bool masked = hides_last_key(task.row);
    for (Index row = task.row, end = task.row + task.rows; row < end; row += step_.block_rows) {
      const Index rows = std::min(step_.block_rows, end - row);
      hint_what_follows(row, rows);
      if (!attend(row, rows, masked)) return false;
    }
    return true;
  }

 private:
  float size_of(const Tile& tile, Index rows, Index cols) const {
    return std::max(rounding_.size(tile, rows, cols), kMinSize);  // NaN stays
  }

  // An element of a key is paired with the one half its depth away.
  bool round_keys(Index number) {
    const Tile keys{worker_.at(step_.b, locate(step_.b.factors, number * depth_ * keys_)), step_.b.col_stride,
                    false};
    if (kept_.rounded_keys == keys.data) return true;
    const float size = size_of(keys, keys_, depth_);
    if (!(size < kMaxSize)) return false;
    for (Index key = 0; key < keys_; key += kPanel) {
      const Index count = std::min(kPanel, keys_ - key);
      if (count < kPanel) std::fill_n(spare_, kPanel * pairs_, 0.f);
      rounding_.pair_up({keys.data + key * keys.stride, keys.stride, false}, pairs_, limit_ / size,
                        {spare_, pairs_, count, pairs_});
      kernels_.transpose(spare_, pairs_, {key_panels_ + key * pairs_, kPanel, pairs_, kPanel});
    }
    kept_.rounded_keys = keys.data, kept_.rounded_key_size = size;
    return true;
  }

  // A value is paired with the one a panel of keys later, like its weight.
  bool round_values(Index number) {
    const Index cols = step_.mix->cols;
    const Tile values = view_of(worker_, step_.mix->values, {number * keys_, keys_, 0, cols});
    if (kept_.rounded_values == values.data) return true;
    const float size = size_of(values, keys_, cols);
    if (!(size < kMaxSize)) return false;
    if (cols % kPanel || keys_ % kPanel) std::fill_n(value_panels_, key_pairs_ * value_width_, 0.f);
    for (Index key = 0; key < keys_; key += 2 * kPanel) {
      const Index count = std::min(kPanel, keys_ - key),
                  partners = std::clamp<Index>(keys_ - key - kPanel, 0, kPanel);
      for (Index col = 0; col < cols; col += kPanel) {
        auto pair_up = [&](Index first, Index end, Index distance) {
          if (first == end) return;
          rounding_.pair_up({values.data + (key + first) * values.stride + col, values.stride, false},
                            distance, kMaxRoundedValue / size,
                            {value_panels_ + col * key_pairs_ + (key / 2 + first) * kPanel, kPanel,
                             end - first, std::min(kPanel, cols - col)});
        };
        pair_up(0, partners, kPanel * values.stride);
        pair_up(partners, count, 0);
      }
    }
    kept_.rounded_values = values.data, kept_.rounded_value_size = size;
    return true;
  }

  bool attend(Index row, Index rows, bool masked) {
    float* const queries = worker_.scratch + step_.a_at;
    const Tile given = queries_of(row, rows);
    const float size = size_of(given, rows, depth_), reach = size * kept_.rounded_key_size;
    if (!(size < kMaxSize) || reach * step_.mix->slope * std::sqrt(float(depth_)) > kMaxScoreStep * limit_)
      return false;
    const Block block{row, rows, 0, masked ? keys_within(reach * float(depth_) * 1.001f, row, rows) : keys_};
    const Index width = round_up(block.cols, kPanel), stride = width + kPanel,
                steps = round_up(width / 2, kPanel);
    // Each row once, since a repeated one may be paired where it lies.
    const Index query_stride = given.stride ? depth_ : 0;
    rounding_.pair_up(given, pairs_, limit_ / size, {queries, query_stride, query_stride ? rows : 1, pairs_});
    Tile bias = bias_of(block);
    if (!bias.data && block.cols < width)
      bias = {ending_bias(weights_ + rows * stride, block.cols), 0, false};

    const Tile sums = value_sums();
    const Index each = std::max<Index>(1, kScoresInL1 / (width * kTileRows)) * kTileRows;
    for (Index first = 0; first < rows; first += each) {
      const Index count = std::min(each, rows - first);
      kernels_.integer.multiply_pairs(
          {queries + first * query_stride, query_stride, key_panels_, kPanel, pairs_ * kPanel, weights_,
           stride, bias.data ? bias.data + first * bias.stride : nullptr, bias.stride, count, width / kPanel,
           pairs_, 0, 0, &worker_.hints, nullptr, reach * step_.mix->slope / (limit_ * limit_)});
      rounding_.weigh({weights_, stride, count, width}, factors_ + first);
      float* const own = const_cast<float*>(sums.data) + first * sums.stride;
      for (Index step = 0; step < steps; step += kRoundedKeys / 2) {
        kernels_.integer.multiply_pairs({weights_ + step, stride, value_panels_ + step * kPanel, kPanel,
                                         key_pairs_ * kPanel, own, sums.stride, step ? own : nullptr,
                                         sums.stride, count, value_width_ / kPanel,
                                         std::min(kRoundedKeys / 2, steps - step), 0, 0, &worker_.hints,
                                         nullptr, kept_.rounded_value_size / kMaxRoundedValue});
      }
    }
    if (!(kernels_.largest_magnitude(factors_, rows) < kInfinity)) return false;
    float largest = 0;
    for (Index i = 0; i < rows && largest * kMaxSpread < kept_.rounded_value_size; ++i)
      largest = std::max(largest,
                         factors_[i] * kernels_.largest_magnitude(sums.data + i * sums.stride, sums.stride));
    if (largest * kMaxSpread < kept_.rounded_value_size) return false;
    deliver(block);
    return true;
  }

  const RoundingKernels& rounding_;
  const Index pairs_, key_pairs_, value_width_;
  const float limit_;  // of queries and keys, so that their products add up within int32
  float *const key_panels_, *const value_panels_, *const spare_, *const weights_;
};

}  // namespace

bool run_rounded_attention(Worker& worker, const TiledStep& step, const Block& task) {
  return RoundedHead(worker, step).run(task);
}

}  // namespace fusematch
