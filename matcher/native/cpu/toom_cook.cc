// A convolution by Toom-Cook schemes. Tiles of the image and the weights are taken to the schemes' points,
// each point is one plain product over the channels, and the sums are taken back to pixels.
#include "graph/toom_cook.h"

#include <algorithm>
#include <cstring>

#include "cpu/worker.h"

namespace fusematch {
namespace {

constexpr Index kChannelsAtOnce = 8;  // of a panel of weights. No format has longer steps
constexpr Index kWeightsAtOnce = kChannelsAtOnce * kPanel;
constexpr Index kMaxTaps = 25;
constexpr Index kCachedWeights = 32 << 10;  // floats that stay in L2 from task to task

const SchemeKernels& kernels_of(const Worker& worker, int scheme) {
  return worker.kernels.windows.schemes[scheme];
}

// Channels `first` to `end` of one panel. At each point they become the steps of a float32 panel.
void transform_weights(const Worker& worker, const Windows& windows, const Weight& weight, Index col,
                       Index first, Index end, float* to, Index plane) {
  const ToomCook& schemes = windows.toom_cook;
  const Index run = kSchemes[schemes.inner].taps, points = kSchemes[schemes.inner].points();
  const Index taps = windows.taps(), elements = traits_of(weight.format).elements;
  const Panels panel = panels_of(worker, weight, col, 1);
  alignas(kLine) float widened[(kMaxTaps + 1) * kWeightsAtOnce],
      halfway[5 * kMaxSchemePoints * kWeightsAtOnce];
  for (; first < end; first += kChannelsAtOnce, to += kWeightsAtOnce) {
    const Index count = std::min(kChannelsAtOnce, end - first), width = count * kPanel;
    const bool is_wide = weight.format == Format::kFloat32;
    for (Index tap = 0; !is_wide && tap < taps; ++tap) {
      const Index start = tap * windows.channels + first, skipped = start % elements;
      float* const own = widened + tap * kWeightsAtOnce;
      worker.kernels.widen[static_cast<int>(weight.format)](panel, start / elements,
                                                            ceil_div(skipped + count, elements), own);
      if (skipped) std::memmove(own, own + skipped * kPanel, size_t(width) * sizeof(float));
    }
    const float* const from = is_wide ? reinterpret_cast<const float*>(panel.data) + first * kPanel : widened;
    const Index step = is_wide ? windows.channels * kPanel : kWeightsAtOnce;
    if (!schemes.outer) {
      kernels_of(worker, schemes.inner).weights({from, step, 0, to, plane, 0, 1, width});
      continue;
    }
    const Index whole = taps / run, next = points * kWeightsAtOnce;
    kernels_of(worker, schemes.inner)
        .weights({from, step, run * step, halfway, kWeightsAtOnce, next, whole, width});
    if (taps % run) {
      kernels_of(worker, schemes.inner)
          .weights({from + whole * run * step, step, 0, halfway + whole * next, kWeightsAtOnce, 0, 1, width,
                    taps % run});
    }
    kernels_of(worker, schemes.outer)
        .weights({halfway, next, kWeightsAtOnce, to, points * plane, plane, points, width});
  }
}

class ToomCookTask {
 public:
  ToomCookTask(Worker& worker, const ToomCookStep& step, const Block& task)
      : worker_(worker),
        step_(step),
        task_(task),
        windows_(step.windows()),
        strips_(windows_),
        outer_(kSchemes[windows_.toom_cook.outer]),
        inner_(kSchemes[windows_.toom_cook.inner]),
        image_(task.row / (windows_.y.count * windows_.x.count)),
        first_strip_(task.row % (windows_.y.count * windows_.x.count) / strips_.rows),
        strip_count_(ceil_div(task.rows, strips_.rows)),
        tiles_(strip_count_ * strips_.tiles) {}

  void run() {
    if (worker_.kept.tiles_row != task_.row) transform_inputs();
    worker_.kept.tiles_row = task_.row;
    for (Index col = task_.col, end = task_.col + task_.cols; col < end; col += step_.point_cols) {
      const Index cols = std::min(step_.point_cols, end - col);
      for (Index first = 0; first < windows_.channels; first += step_.slice) multiply(col, cols, first);
      for (Index strip = 0; strip < strip_count_; strip += step_.band_strips) finish(strip, col, cols);
    }
  }

 private:
  // Calls visit(y, x, count) for each run of a strip's tiles whose first results are neighbours. Their
  // places count from the strip's.
  template <class Visit>
  void for_each_run(Visit visit) const {
    const Index dilation = windows_.x.dilation;
    for (Index y = 0; y < strips_.tiles / strips_.across; ++y) {
      for (Index x = 0; x < strips_.across; x += dilation) visit(y, x * strips_.width, dilation);
    }
  }

  void transform_inputs() const {
    const WindowAxis &y = windows_.y, &x = windows_.x;
    const bool is_line = windows_.is_line();
    // From one of a tile's runs of inputs to the next.
    const Index down = is_line ? 0 : y.dilation, along = is_line ? inner_.outputs * x.dilation : 0;
    const Index height = (outer_.points() - 1) * down + 1;
    const Index width = (outer_.points() - 1) * along + (inner_.points() - 1) * x.dilation + 1;
    const Access& image = std::get<WindowRows>(step_.left).image;
    float* to = worker_.scratch + step_.inputs_at;
    for (Index strip = first_strip_; strip < first_strip_ + strip_count_; ++strip) {
      for_each_run([&](Index run_y, Index run_x, Index count) {
        const Index top = strip * strips_.height * down + run_y - y.before;
        Index left = (is_line ? strip * strips_.rows : 0) + run_x - x.before;
        for (const Index end = left + count; left < end; ++left, to += step_.input_stride) {
          if (top >= 0 && top + height <= y.size && left >= 0 && left + width <= x.size) {
            transform_tile(worker_.at(image, windows_.offset(image_, top, left)),
                           windows_.offset(0, down, along), x.dilation * windows_.pitch, to);
            continue;
          }
          float* patch = worker_.scratch + step_.patch_at;
          for (Index i = 0; i < outer_.points(); ++i) {
            for (Index j = 0; j < inner_.points(); ++j, patch += step_.input_stride) {
              const Index row = top + i * down, col = left + i * along + j * x.dilation;
              if (row < 0 || row >= y.size || col < 0 || col >= x.size) {
                std::fill_n(patch, windows_.channels, 0.f);
              } else {
                std::copy_n(worker_.at(image, windows_.offset(image_, row, col)), windows_.channels, patch);
              }
            }
          }
          transform_tile(worker_.scratch + step_.patch_at, inner_.points() * step_.input_stride,
                         step_.input_stride, to);
        }
      });
    }
  }

  void transform_tile(const float* from, Index outer_step, Index inner_step, float* to) const {
    const ToomCook& schemes = windows_.toom_cook;
    const Index plane = step_.input_plane, points = inner_.points();
    if (!schemes.outer)
      return kernels_of(worker_, schemes.inner)
          .inputs({from, inner_step, 0, to, plane, 0, 1, windows_.channels});
    float* const halfway = worker_.scratch + step_.halfway_at;
    for (Index first = 0, width; first < windows_.channels; first += width) {
      width = windows_.channels - first < 144 ? windows_.channels - first : 128;  // so that it stays in L1
      const Index line = round_up(width, kPanel);
      kernels_of(worker_, schemes.inner)
          .inputs(
              {from + first, inner_step, outer_step, halfway, line, points * line, outer_.points(), width});
      kernels_of(worker_, schemes.outer)
          .inputs({halfway, points * line, line, to + first, points * plane, plane, points, width});
    }
  }

  // One slice of the channels, at every point.
  void multiply(Index col, Index cols, Index first) const {
    const Index points = windows_.toom_cook.points(), channels = windows_.channels;
    const Index count = std::min(step_.slice, channels - first);
    Index plane = channels * kPanel, panel = points * plane;
    const float* weights = worker_.at(step_.right, col / kPanel * panel + first * kPanel);
    if (!windows_.has_points) {
      float* const own = worker_.scratch + step_.weights_at;
      weights = own, panel = count * kPanel, plane = (step_.slice * step_.point_cols) | kPanel;
      for (Index i = 0; i * kPanel < cols; ++i)
        transform_weights(worker_, windows_, step_.weight, col + i * kPanel, first, first + count,
                          own + i * panel, plane);
    }
    for (Index point = 0; point < points; ++point) {
      float* const sums = worker_.scratch + step_.sums_at + point * step_.sum_plane;
      Multiplication m{
          {worker_.scratch + step_.inputs_at + point * step_.input_plane + first, step_.input_stride, false},
          float_panels(weights + point * plane, cols, panel),
          count,
          {sums, step_.point_cols, tiles_, cols},
          first ? Tile{sums, step_.point_cols, false} : Tile{},
          &worker_.queue};
      worker_.queue.taken = worker_.queue.count = 0;
      if (windows_.has_points) {
        if (points * channels * step_.cols > kCachedWeights)
          m.ahead = {reinterpret_cast<uintptr_t>(m.b.data) + uintptr_t(plane) * sizeof(float), 0,
                     count * kLine};
        if (first == 0) queue_pixels(col, cols, point);
      } else {
        const bool last = first + count == channels;
        queue_weights(last ? col + cols : col, last ? 0 : first + count, point);
      }
      worker_.kernels.multiply(m);
    }
  }

  // A point's share of what the epilogue reads and writes, and of about what the next task reads.
  void queue_pixels(Index col, Index cols, Index point) const {
    const Index points = windows_.toom_cook.points(), first = task_.rows * point / points;
    const Block share{task_.row + first, task_.rows * (point + 1) / points - first, col, cols};
    for (const Instruction& instruction : step_.code) {
      if (instruction.kind == Instruction::Kind::kLoad) queue_block(worker_, instruction.from, share);
    }
    const Index reach = (windows_.y.extent() / 2) * windows_.x.size + windows_.x.extent() / 2;
    const Access& image = std::get<WindowRows>(step_.left).image;
    PrefetchQueue& queue = worker_.queue;
    for (Index pixel = share.row; pixel < share.row + share.rows; ++pixel) {
      for (Index i = col;
           i < std::min(col + cols, windows_.channels) && queue.count < PrefetchQueue::kCapacity; i += kPanel)
        queue.lines[queue.count++] =
            reinterpret_cast<uintptr_t>(worker_.at(image, (pixel + task_.rows + reach) * windows_.pitch + i));
    }
    for (const Instruction& instruction : step_.code) {
      for (size_t i = 0; !instruction.operation && i < instruction.stores.size(); ++i)
        queue_block(worker_, instruction.stores[i], share);
    }
  }

  // A point's share of the stored weights that will be transformed next.
  void queue_weights(Index col, Index first, Index point) const {
    const Weight& weight = step_.weight;
    if (col >= weight.n) return;
    const Panels panels = panels_of(worker_, weight, col, std::min(step_.point_cols, weight.n - col));
    const Index elements = traits_of(weight.format).elements, points = windows_.toom_cook.points();
    const Index lines = std::min(step_.slice, windows_.channels - first) / elements,
                runs = panels.count * windows_.taps();
    PrefetchQueue& queue = worker_.queue;
    for (Index run = runs * point / points; run < runs * (point + 1) / points; ++run) {
      const Index step = (run % windows_.taps() * windows_.channels + first) / elements;
      const char* const start = panels.data + run / windows_.taps() * panels.panel_bytes + step * kLine;
      for (Index line = 0; line < lines && queue.count < PrefetchQueue::kCapacity; ++line)
        queue.lines[queue.count++] = reinterpret_cast<uintptr_t>(start + line * kLine);
    }
  }

  // A band of strips is taken back to pixels, and through the epilogue.
  void finish(Index first, Index col, Index cols) const {
    const Index stride = step_.point_cols, row = first * strips_.rows;
    const Block band{task_.row + row, std::min(step_.band_strips * strips_.rows, task_.rows - row), col,
                     cols};
    if (!transform_sums(band, first)) return multiply_plainly(band);
    const Index line = windows_.is_line() || strips_.pitch == windows_.x.count ? band.rows : windows_.x.count;
    for (Index start = 0; start < band.rows; start += line) {
      for (Index done = 0, rows; done < line; done += rows) {
        rows = line - done <= step_.max_band_rows ? line - done : step_.band_rows;
        float* const results =
            worker_.scratch + step_.outputs_at + (start / line * strips_.pitch + done) * stride;
        worker_.registers[0] = {results, stride, false};
        run_code(worker_, step_, step_.code.size(), {band.row + start + done, rows, col, cols}, results);
      }
    }
  }

  bool transform_sums(const Block& band, Index first) const {
    const ToomCook& schemes = windows_.toom_cook;
    const Index stride = step_.point_cols, plane = step_.sum_plane, width = round_up(band.cols, kPanel);
    const Index inner_step = windows_.x.dilation * stride, points = inner_.points();
    const Index outer_step =
        windows_.is_line() ? inner_.outputs * inner_step : windows_.y.dilation * strips_.pitch * stride;
    const float* const bias = step_.addend ? view_of(worker_, *step_.addend, band).data : nullptr;
    const float* from = worker_.scratch + step_.sums_at + first * strips_.tiles * stride;
    float *strip = worker_.scratch + step_.outputs_at, *const halfway = worker_.scratch + step_.halfway_at;
    const auto inner = kernels_of(worker_, schemes.inner).results,
               outer = kernels_of(worker_, schemes.outer).results;
    bool finite = true;
    for (Index row = 0; row < band.rows; row += strips_.rows) {
      for_each_run([&](Index y, Index x, Index count) {
        float* const to = strip + (y * strips_.pitch + x) * stride;
        if (!schemes.outer)
          finite &= inner({from, plane, stride, to, inner_step, stride, count, width, 0, bias});
        for (Index i = 0; schemes.outer && i < count; ++i) {
          outer({from + i * stride, points * plane, plane, halfway, points * width, width, points, width});
          finite &= inner({halfway, width, points * width, to + i * stride, inner_step, outer_step,
                           outer_.outputs, width, 0, bias});
        }
        from += count * stride;
      });
      strip += strips_.tiles * strips_.height * strips_.width * stride;
    }
    return finite;
  }

  void multiply_plainly(const Block& band) const {
    worker_.kept.left_row = -1;
    for (Index row = 0; row < band.rows; row += step_.block_rows) {
      run_product(worker_, step_,
                  {band.row + row, std::min(step_.block_rows, band.rows - row), band.col, band.cols}, {});
    }
  }

  Worker& worker_;
  const ToomCookStep& step_;
  const Block task_;
  const Windows& windows_;
  const Strips strips_;
  const Scheme &outer_, &inner_;
  const Index image_, first_strip_, strip_count_, tiles_;
};

}  // namespace

void run_toom_cook(Worker& worker, const ToomCookStep& step, const Block& task) {
  ToomCookTask(worker, step, task).run();
}

// A row is a panel, and its columns are the panel's floats for one tap.
void write_points(const Worker& worker, const Instruction& instruction, const Block& block) {
  const Operation& operation = *instruction.operation;
  const Index points = operation.windows->toom_cook.points();
  for (Index panel = block.row; panel < block.row + block.rows; ++panel) {
    transform_weights(worker, *operation.windows, operation.weight, panel * kPanel, block.col / kPanel,
                      (block.col + block.cols) / kPanel,
                      worker.at(instruction.stores[0], panel * points * operation.cols + block.col),
                      operation.cols);
  }
}

}  // namespace fusematch
