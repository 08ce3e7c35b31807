// The one loop over a matrix product: blocks of columns, slices of K, and bands of rows. A kernel multiplies
// each band, and the epilogue runs on it while it is still in cache.
#include <algorithm>

#include "cpu/worker.h"

namespace fusematch {
namespace {

// More would push the weights in use out of L2.
constexpr Index kMaxPrefetchBytes = 256 << 10;

class ProductTask {
 public:
  ProductTask(Worker& worker, const ProductStep& step, const Block& task)
      : worker_(worker),
        step_(step),
        task_(task),
        k_(step.shape.k),
        left_(worker.scratch + step.left_at + round_up(k_, kPanel)),
        kernel_(accepting_kernel()) {}

  void run(Upcoming after) {
    for (Index col = task_.col, end = task_.col + task_.cols; col < end; col += kernel_.block_cols) {
      const Index next = std::min(col + kernel_.block_cols, end);
      run_block({task_.row, task_.rows, col, next - col}, next < end ? Upcoming{&step_, next} : after);
    }
  }

 private:
  void run_block(const Block& block, Upcoming next) {
    const Tile bias = step_.addend ? view_of(worker_, *step_.addend, block) : Tile{};
    // The results go to their first store if that takes whole panels, or else to scratch memory.
    const std::vector<Access>& stores = step_.code[0].stores;
    const Tile home = stores.empty() || block.cols % kPanel ? Tile{} : view_of(worker_, stores[0], block);
    float* const spare = worker_.scratch + step_.result_at;
    const Tile c = home.data ? home : Tile{spare, step_.block_cols, false};
    const bool has_epilogue = !home.data || step_.code.size() > 1 || stores.size() > 1;
    const bool queues = kernel_.step_elements && step_.rows > kFewRows;

    for (Index first = 0; first < k_; first += kernel_.slice) {
      const Index count = std::min(kernel_.slice, k_ - first);
      const bool last = first + count == k_;
      const Tile addend = first ? c : bias;
      Multiplication m{{},
                       right_slice(block, first, count),
                       kernel_.step_elements ? ceil_div(count, kernel_.step_elements) : 0,
                       {},
                       {},
                       &worker_.queue};
      const Ahead ahead = weights_ahead(m.b, last ? next : Upcoming{&step_, block.col, first + count});
      for (Index row = 0, rows; row < block.rows; row += rows) {
        rows = block.rows - row <= step_.max_band_rows ? block.rows - row : step_.band_rows;
        const Block band{block.row + row, rows, block.col, block.cols};
        m.a = left_band({band.row, rows, first, count});
        m.c = {const_cast<float*>(c.data) + row * c.stride, c.stride, rows, block.cols};
        if (addend.data) m.addend = {addend.data + row * addend.stride, addend.stride, false};
        worker_.queue.taken = worker_.queue.count = 0;
        m.ahead = share_of(ahead, row, rows);
        if (queues && last) queue_epilogue(band);
        if (queues && !last && first == 0 && home.data) queue_block(worker_, stores[0], band);
        if (last) m.clamp = step_.clamp;
        kernel_.multiply(m);
        if (!last || !has_epilogue) continue;
        worker_.registers[0] = {m.c.data, c.stride, false};
        run_code(worker_, step_, step_.code.size(), band, spare + row * step_.block_cols);
      }
    }
  }

  // The last kernel never refuses.
  const ChosenKernel& accepting_kernel() {
    if (worker_.kept.left_row == task_.row) return *worker_.kept.kernel;
    const ChosenKernel* kernel = step_.kernels.data();
    while (kernel->prepare && !copy_left(*kernel)) ++kernel;
    return *kernel;
  }

  // Puts the task's rows in scratch memory, where tasks that follow often find them. False if the kernel
  // refuses.
  bool copy_left(const ChosenKernel& kernel) {
    worker_.kept.left_row = -1;
    const WindowRows* const windows = kernel.quantize ? std::get_if<WindowRows>(&step_.left) : nullptr;
    const Block rows{task_.row, task_.rows, 0, k_};
    float* const spare = worker_.scratch + step_.left_at;
    if (windows) quantize_windows(worker_, *windows, rows, spare, left_);
    if (!windows && !kernel.prepare) gather(worker_, step_.left, rows, left_, kernel.row_stride);
    const Index padded = step_.weight.blocks() * step_.weight.block;
    for (Index i = 0; kernel.prepare && i < task_.rows; ++i) {
      const Block row{task_.row + i, 1, 0, k_};
      const float* floats = view_of(worker_, step_.left, row).data;
      if (!floats) gather(worker_, step_.left, row, spare, k_);
      if (!kernel.prepare(floats ? floats : spare, k_, padded, left_ + i * kernel.row_stride)) return false;
    }
    worker_.kept.left_row = task_.row, worker_.kept.kernel = &kernel;
    return true;
  }

  Tile left_band(const Block& band) {
    const bool rewritten =
        kernel_.prepare || (kernel_.quantize && std::holds_alternative<WindowRows>(step_.left));
    if (const Tile tile = rewritten ? Tile{} : view_of(worker_, step_.left, band); tile.data) return tile;
    if (worker_.kept.left_row != task_.row) copy_left(kernel_);
    const Index skipped = band.col ? kernel_.row_words(1, band.col) : 0;
    return {left_ + (band.row - task_.row) * kernel_.row_stride + skipped, kernel_.row_stride, false};
  }

  Panels right_slice(const Block& block, Index first, Index count) const {
    float* const spare = worker_.scratch + step_.right_at;
    if (step_.weight.format == Format::kComputed) {
      pack(worker_, step_.right, {block.row / step_.shape.m * k_ + first, count, block.col, block.cols},
           spare);
      return float_panels(spare, block.cols, count * kPanel);
    }
    Panels panels = panels_of(worker_, step_.weight, block.col, block.cols);
    const Index elements = traits_of(step_.weight.format).elements;
    if (kernel_.repack) return kernel_.repack(panels, first / elements, ceil_div(count, elements), spare);
    panels.data += first / elements * kLine;
    return panels;
  }

  // The weights to prefetch during a slice, and how many of their bytes.
  struct Ahead {
    Panels panels;
    Index bytes;
  };

  Ahead weights_ahead(const Panels& own, Upcoming next) const {
    if (!next.step || next.step->weight.format == Format::kComputed ||
        step_.weight.format == Format::kComputed)
      return {own, 0};
    const Weight& weight = next.step->weight;
    Panels panels =
        panels_of(worker_, weight, next.col, std::min(next.step->block_cols, weight.n - next.col));
    const bool streams =
        kernel_.step_elements && !kernel_.repack;  // at the pace and strides of its own weights
    const bool pays = is_narrow(weight.format) || weight.format == step_.weight.format;
    if (streams ? panels.panel_bytes != own.panel_bytes : !pays) return {own, 0};
    if (!kernel_.step_elements)
      return {panels, std::min(kMaxPrefetchBytes, panels.count * panels.panel_bytes)};
    const Index elements = traits_of(weight.format).elements, skipped = next.first / elements * kLine;
    panels.data += skipped;
    return {panels, std::min(kernel_.slice / elements * kLine, panels.panel_bytes - skipped)};
  }

  // A band's part of those. Slices that will be repacked go to the queue, since the tiles do not read them.
  Prefetch share_of(const Ahead& ahead, Index row, Index rows) const {
    const Panels& panels = ahead.panels;
    const Index start = ahead.bytes * row / task_.rows, end = ahead.bytes * (row + rows) / task_.rows;
    const uintptr_t data = reinterpret_cast<uintptr_t>(panels.data);
    if (!kernel_.repack || !kernel_.step_elements) {
      const Index scale_bytes = panels.count * panels.blocks * (panels.half_scales ? kLine / 2 : kLine);
      return {data + uintptr_t(start),
              reinterpret_cast<uintptr_t>(panels.scales) + uintptr_t(scale_bytes * row / task_.rows),
              end - start};
    }
    PrefetchQueue& queue = worker_.queue;
    for (Index panel = 0; panel < panels.count; ++panel) {
      for (Index at = round_up(start, kLine); at < end && queue.count < PrefetchQueue::kCapacity; at += kLine)
        queue.lines[queue.count++] = data + uintptr_t(panel * panels.panel_bytes + at);
    }
    return {};
  }

  void queue_epilogue(const Block& band) const {
    for (const Instruction& instruction : step_.code) {
      if (instruction.kind == Instruction::Kind::kLoad) queue_block(worker_, instruction.from, band);
      if (instruction.operation) continue;
      for (const Access& store : instruction.stores) queue_block(worker_, store, band);
    }
  }

  Worker& worker_;
  const ProductStep& step_;
  const Block task_;
  const Index k_;
  float* const left_;
  const ChosenKernel& kernel_;
};

}  // namespace

void run_product(Worker& worker, const ProductStep& step, const Block& task, Upcoming after) {
  ProductTask(worker, step, task).run(after);
}

}  // namespace fusematch
