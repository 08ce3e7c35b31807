// Rotates new queries and keys, appends to the cache, and attends to it with a softmax taken block by block.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "cpu/worker.h"

namespace fusematch {
namespace {

using Part = CachedAttention::Part;

// A key with a bias below kAbsorbed has a weight of exactly 0 beside one above kVisible, if no score
// exceeds kMaxScore.
constexpr float kAbsorbed = -1e30f, kVisible = -1e20f, kMaxScore = 1e18f;
// A shorter split costs more to merge than a thread gains by it.
constexpr Index kMinSplit = 64;

// With more rows of queries, it pays to turn the keys into panels.
constexpr Index kMaxDottedRows = 8;

// Keys or values of one head, as a matrix.
struct Rows {
  const float *keys, *values;
};

class CacheTask {
 public:
  CacheTask(Worker& worker, const CacheStep& step, Index number)
      : worker_(worker),
        kernels_(worker.kernels),
        a_(step),
        each_(a_.tasks() / (a_.batch * a_.key_heads)),
        head_(number / each_),
        part_(number % each_),
        sequence_(head_ / a_.key_heads),
        extent_(extent_of(a_, worker.inputs, sequence_)),
        width_(round_up(a_.value_size, kPanel)),
        queries_(worker.scratch + step.queries_at),
        keys_(worker.scratch + step.keys_at),
        scores_(worker.scratch + step.scores_at),
        values_(worker.scratch + step.values_at),
        sums_(worker.scratch + step.sums_at),
        running_(reinterpret_cast<OnlineSoftmax*>(worker.scratch + step.statistics_at)),
        spare_(worker.scratch + step.spare_at) {}

  void run() {
    if (a_.part == Part::kAttend) return run_queries();
    const Index length = std::max(kMinSplit, round_up(ceil_div(extent_.past, a_.splits), kPanel));
    // The last split that has any of the past also takes the new keys.
    const Index splits = std::max<Index>(1, ceil_div(extent_.past, length));
    if (part_ >= splits) return;
    const Index start = part_ * length, end = std::min(extent_.past, start + length);
    prefetch_past(start, end);
    if (a_.part == Part::kBoth) begin(0, a_.queries, part_ == 0);
    for (Index key = start; key < end; key += kKeyBlock) {
      const Index count = std::min(kKeyBlock, end - key);
      read_past(key, count, end);
      use(past_at(key), key, count, has_few_rows());
    }
    kernels_.finish_copies();
    if (part_ == splits - 1) {
      append();
      use(present_at(extent_.past), extent_.past, std::max<Index>(0, extent_.keys - extent_.past), false);
    }
    if (a_.part == Part::kBoth && (splits == 1 || merge(splits))) write_results();
  }

 private:
  Rows rows_of(const Access (&tensors)[2], Index slots, Index key) const {
    const Index row = head_ * slots + key;
    return {worker_.at(tensors[0], row * a_.head_size), worker_.at(tensors[1], row * a_.value_size)};
  }
  Rows past_at(Index key) const { return rows_of(a_.past, extent_.past_slots, key); }
  Rows present_at(Index key) const { return rows_of(a_.present, extent_.present_slots, key); }
  uint32_t* cell() const { return worker_.at<uint32_t>(a_.cells, head_ * kPanel); }

  bool has_few_rows() const { return a_.part == Part::kBoth && rows_ <= kMaxDottedRows; }

  // Inlined, since GCC drops a call that only prefetches.
  __attribute__((always_inline)) void prefetch_past(Index key, Index end) const {
    const Rows rows = past_at(key);
    const Index count = std::min(kPanel, end - key);
    for (Index i = 0; i < count * a_.head_size; i += kPanel) __builtin_prefetch(rows.keys + i, 0, 2);
    for (Index i = 0; i < count * a_.value_size; i += kPanel) __builtin_prefetch(rows.values + i, 0, 2);
  }

  // In small pieces, so that memory stays busy while a piece is copied, and scored for a few rows.
  void read_past(Index first, Index count, Index end) const {
    const Index needed = a_.part == Part::kBoth ? keys_needed(0, rows_, first, count) : count;
    for (Index done = 0; done < count; done += kPanel) {
      const Index key = first + done, length = std::min(kPanel, count - done);
      if (needed) prefetch_past(key + length, end);
      copy_past(key, length);
      if (has_few_rows() && done < needed) score(past_at(key).keys, length, done);
    }
  }

  void score(const float* keys, Index count, Index place) const {
    kernels_.score_keys(queries_, keys, a_.head_size, {scores_ + place, kKeyBlock, rows_, count});
  }

  void copy_past(Index key, Index count) const {
    const Rows from = past_at(key), to = present_at(key);
    auto copy = [&](const float* source, const float* target, Index head_size) {
      if (source != target) kernels_.copy_past_cache(source, const_cast<float*>(target), count * head_size);
    };
    copy(from.keys, to.keys, a_.head_size);
    copy(from.values, to.values, a_.value_size);
  }

  // A head of a query or a key, rotated to its position.
  void read_rotated(const Access& from, Index row, Index token, float* to) const {
    gather(worker_, from, {row, 1, 0, a_.head_size}, to, a_.head_size);
    if (!a_.cos) return;
    const Block entry{a_.table_rows ? extent_.first_query + token : sequence_ * a_.queries + token, 1, 0,
                      a_.cos->cols};
    const Tile cos = fetch(worker_, *a_.cos, entry, spare_, entry.cols);
    const Tile sin = fetch(worker_, *a_.sin, entry, spare_ + entry.cols, entry.cols);
    kernels_.rotate(to, cos.data, sin.data, a_.rotary, a_.interleaved, entry.cols < a_.rotary, to);
  }

  void append() const {
    const Rows to = present_at(extent_.past), past = past_at(extent_.past);
    float *keys = const_cast<float*>(to.keys), *values = const_cast<float*>(to.values);
    const Index count = a_.new_keys, unused = extent_.present_slots - extent_.past - count;
    for (Index i = 0; i < count; ++i) read_rotated(a_.k, head_ * count + i, i, keys + i * a_.head_size);
    if (count) gather(worker_, a_.v, {head_ * count, count, 0, a_.value_size}, values, a_.value_size);
    if (to.keys != past.keys) std::fill_n(keys + count * a_.head_size, unused * a_.head_size, 0.f);
    if (to.values != past.values) std::fill_n(values + count * a_.value_size, unused * a_.value_size, 0.f);
  }

  // With few queries, attends to these keys. With many, notes their size for the step that will.
  void use(const Rows& rows, Index key, Index count, bool scored) {
    if (a_.part == Part::kBoth) return attend(rows, key, count, scored);
    if (!a_.mask) return;
    raise_cell(cell(), kernels_.largest_magnitude(rows.keys, count * a_.head_size));
    raise_cell(cell(), kernels_.largest_magnitude(rows.values, count * a_.value_size));
  }

  void run_queries() {
    // Later queries see more keys. Taking both ends in turn evens out the threads' shares.
    const Index turn = part_ % 2 ? part_ / 2 : each_ - 1 - part_ / 2;
    const Index first = turn * a_.task_queries();
    begin(first, std::min(a_.task_queries(), a_.queries - first), true);
    float largest;
    std::memcpy(&largest, cell(), sizeof largest);
    skips_ = a_.mask && largest * kernels_.largest_magnitude(queries_, rows_ * a_.head_size) *
                                float(a_.head_size) * std::abs(a_.scale) <
                            kMaxScore;
    for (Index key = 0; key < extent_.keys; key += kKeyBlock)
      attend(present_at(key), key, std::min(kKeyBlock, extent_.keys - key), false);
    write_results();
  }

  // A row is one head of one token. The heads of a group are neighbours, and share each block of keys.
  Index token_of(Index row) const { return first_token_ + row / a_.group(); }
  Index head_of(Index row) const { return head_ % a_.key_heads * a_.group() + row % a_.group(); }

  void begin(Index first_token, Index tokens, bool with_sinks) {
    first_token_ = first_token;
    rows_ = tokens * a_.group();
    std::fill_n(sums_, rows_ * width_, 0.f);
    for (Index row = 0; row < rows_; ++row) {
      const Index head = head_of(row), token = token_of(row);
      read_rotated(a_.q, (sequence_ * a_.heads + head) * a_.queries + token, token,
                   queries_ + row * a_.head_size);
      running_[row] = {-kInfinity, 0};
      if (!a_.sinks || !with_sinks) continue;
      gather(worker_, *a_.sinks, {head, 1, 0, 1}, &running_[row].peak, 1);
      running_[row].total = 1;
    }
  }

  Index mask_length() const { return a_.mask_length(worker_.inputs); }
  Index keys_up_to(Index row) const { return extent_.first_query + token_of(row) + 1; }

  // Keys beyond a short mask are hidden. A mask of length 1 may serve them all.
  Index end_of(Index row) const {
    const Index end = a_.causal ? std::min(extent_.keys, keys_up_to(row)) : extent_.keys;
    return a_.mask && !(mask_length() == 1 && a_.stretches_mask) ? std::min(end, mask_length()) : end;
  }
  Index start_of(Index row) const {
    if (!a_.window) return 0;
    return (a_.window_stops ? std::min(extent_.keys, keys_up_to(row)) : keys_up_to(row)) - a_.window;
  }

  const float* bias_of(Index row, Index key, Index count) const {
    if (!a_.mask) return nullptr;
    const Index place[] = {sequence_, head_of(row), token_of(row)}, length = mask_length();
    Index offset = 0;
    for (int axis = 0; axis < 3; ++axis)
      offset = offset * a_.mask_shape[axis] + place[axis] % a_.mask_shape[axis];
    const Block part{0, 1, offset * length + (length == 1 ? 0 : key), length == 1 ? 1 : count};
    if (length != 1 && a_.mask->type != Type::kBool)
      return fetch(worker_, *a_.mask, part, spare_, count).data;
    gather(worker_, *a_.mask, part, spare_, count);
    std::fill(spare_ + part.cols, spare_ + count, *spare_);
    if (a_.mask->type != Type::kBool) return spare_;
    const float zero = 0;
    const Tile operands[] = {{spare_, count, false}, {&zero, 0, true}, {&a_.hidden, 0, true}};
    kernels_.map[static_cast<int>(MapOp::where)](operands, {spare_, count, 1, count});
    return spare_;
  }

  // How many of these keys can have any weight for some of these rows.
  Index keys_needed(Index first_row, Index rows, Index key, Index count) const {
    if (key + count <= start_of(first_row)) return 0;
    count = std::clamp<Index>(end_of(first_row + rows - 1) - key, 0, count);
    if (!skips_ || count == 0) return count;
    Index needed = 0;
    for (Index row = first_row + rows; row-- > first_row && needed < count;) {
      const float* bias = bias_of(row, key, count);
      const Index kept = kernels_.trimmed_length(bias, count, kAbsorbed);
      const bool has_visible =
          running_[row].peak > kVisible ||
          (kept > 0 && bias[kept - 1] > kVisible && key + kept > start_of(row) && key + kept <= end_of(row));
      needed = std::max(needed, has_visible ? kept : count);
    }
    return needed;
  }

  // Keys become panels for many rows. So do values, unless their rows are whole panels already.
  void pack(const Rows& from, Index count) const {
    for (Index key = 0; !has_few_rows() && key < count; key += kPanel) {
      float* panel = keys_ + key * a_.head_size;
      if (count - key < kPanel) std::fill_n(panel, a_.head_size * kPanel, 0.f);
      kernels_.transpose(from.keys + key * a_.head_size, a_.head_size,
                         {panel, kPanel, a_.head_size, std::min(kPanel, count - key)});
    }
    for (Index key = 0; width_ != a_.value_size && key < count; ++key) {
      float* row = values_ + key * width_;
      std::fill(std::copy_n(from.values + key * a_.value_size, a_.value_size, row), row + width_, 0.f);
    }
  }

  void attend(const Rows& from, Index key, Index available, bool scored) {
    const float* values = width_ == a_.value_size ? from.values : values_;
    worker_.queue.taken = worker_.queue.count = 0;
    bool packed = false;
    for (Index first = 0; first < rows_; first += kFewQueries) {
      const Index rows = std::min(kFewQueries, rows_ - first),
                  count = keys_needed(first, rows, key, available);
      if (count == 0) continue;
      if (!packed) pack(from, available);
      packed = true;
      if (has_few_rows() && !scored) score(from.keys, count, 0);
      if (!has_few_rows())
        kernels_.multiply({{queries_ + first * a_.head_size, a_.head_size, false},
                           float_panels(keys_, count, a_.head_size * kPanel),
                           a_.head_size,
                           {scores_, kKeyBlock, rows, count},
                           {},
                           &worker_.queue});
      for (Index row = first; row < first + rows; ++row) {
        const Scores scores{scores_ + (row - first) * kKeyBlock,
                            count,
                            start_of(row) - key,
                            std::min(count, end_of(row) - key),
                            a_.scale,
                            a_.cap,
                            bias_of(row, key, count)};
        kernels_.online_softmax(scores, running_[row], sums_ + row * width_, width_);
      }
      float* sums = sums_ + first * width_;
      kernels_.multiply({{scores_, kKeyBlock, false},
                         float_panels(values, width_, kPanel, width_),
                         count,
                         {sums, width_, rows, width_},
                         {sums, width_, false},
                         &worker_.queue});
    }
  }

  float* partial(Index split, Index row) const {
    return worker_.at(a_.partials, ((head_ * a_.splits + split) * rows_ + row) * a_.partial_stride());
  }

  // Hands in this split's sums. The last to do so adds up all of them in order, and gets true.
  bool merge(Index splits) {
    for (Index row = 0; row < rows_; ++row)
      std::memcpy(std::copy_n(sums_ + row * width_, width_, partial(part_, row)), &running_[row],
                  sizeof(OnlineSoftmax));
    if (Index{__atomic_add_fetch(cell(), 1, __ATOMIC_ACQ_REL)} < splits) return false;
    for (Index row = 0; row < rows_; ++row) {
      float peak = -kInfinity, total = 0, *sums = sums_ + row * width_;
      for (Index split = 0; split < splits; ++split) peak = std::max(peak, partial(split, row)[width_]);
      std::fill_n(sums, width_, 0.f);
      for (Index split = 0; split < splits; ++split) {
        const float* own = partial(split, row);
        const float weight = own[width_] == -kInfinity ? 0 : std::exp(own[width_] - peak);
        total += weight * own[width_ + 1];
        for (Index i = 0; i < width_; ++i) sums[i] += weight * own[i];
      }
      running_[row] = {peak, total};
    }
    return true;
  }

  void write_results() const {
    const bool has_floor = !a_.floor_needs_keys || extent_of(a_, worker_.inputs, -1).keys > 1;
    for (Index row = 0; row < rows_; ++row) {
      const auto [peak, total] = running_[row];
      float* to = worker_.at(
          a_.result, ((sequence_ * a_.queries + token_of(row)) * a_.heads + head_of(row)) * a_.value_size);
      if (extent_.keys == 0 || (total == total ? has_floor && peak <= a_.floor : a_.nan_is_zero)) {
        std::fill_n(to, a_.value_size, 0.f);
        continue;
      }
      const float factor = 1 / total;
      const Tile operands[] = {{sums_ + row * width_, width_, false}, {&factor, 0, true}};
      kernels_.map[static_cast<int>(MapOp::mul)](operands, {to, a_.value_size, 1, a_.value_size});
    }
  }

  Worker& worker_;
  const Kernels& kernels_;
  const CachedAttention& a_;
  const Index each_;  // tasks for each head of keys
  const Index head_, part_, sequence_;
  const Extent extent_;
  const Index width_;
  float *const queries_, *const keys_, *const scores_, *const values_, *const sums_;
  OnlineSoftmax* const running_;
  float* const spare_;
  Index first_token_ = 0, rows_ = 0;
  bool skips_ = false;
};

}  // namespace

void run_cached_attention(Worker& worker, const CacheStep& step, const Block& task) {
  CacheTask(worker, step, task.row).run();
}

}  // namespace fusematch
