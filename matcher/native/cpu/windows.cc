// How windows are read: as the left rows of a product, and by a pool.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "cpu/worker.h"

namespace fusematch {
namespace {

struct Place {
  Index image, y, x;

  Place(const Windows& windows, Index row)
      : image(row / windows.x.count / windows.y.count),
        y(row / windows.x.count % windows.y.count),
        x(row % windows.x.count) {}

  void advance(const Windows& windows, Index pixels) {
    if ((x += pixels) < windows.x.count) return;
    x = 0;
    if (++y == windows.y.count) y = 0, ++image;
  }
};

// The taps of a window that meet the image along one axis.
struct Reach {
  Index count = 0;
  Index tap = 0, tap_step = 1;
  Index pixel = 0, pixel_step = 0;
  Index alike = 1;  // how many windows have the same taps: this one, and each at a period from it
};

Reach reach_of(const WindowAxis& axis, Index window) {
  const Index start = axis.start(window);
  if (axis.is_inside(window))
    return {axis.kernel, 0, 1, start, axis.dilation, (axis.size - start - axis.extent()) / axis.stride + 1};
  const Index first = start < 0 ? ceil_div(-start, axis.dilation) : 0;
  const Index end = std::min(axis.kernel, ceil_div(std::max<Index>(0, axis.size - start), axis.dilation));
  return first < end ? Reach{end - first, first, 1, start + first * axis.dilation, axis.dilation} : Reach{};
}

// Of the pixels whose windows cover this place of the result. The period is the stride.
Reach transposed_reach_of(const WindowAxis& axis, Index place) {
  const Index common = axis.dilation == 1 ? 1 : std::gcd(axis.stride, axis.dilation);
  Reach reach{0, 0, axis.stride / common, 0, -axis.dilation / common};
  const Index distance = place + axis.before;
  if (distance < 0) return {};
  Index tap = axis.dilation == 1 ? distance % axis.stride : 0;
  while (tap < axis.kernel && (distance - tap * axis.dilation) % axis.stride) ++tap;
  bool whole = true;
  for (Index pixel = (distance - tap * axis.dilation) / axis.stride; tap < axis.kernel;
       tap += reach.tap_step, pixel += reach.pixel_step) {
    if (pixel < 0 || pixel >= axis.size) {
      whole = false;
    } else if (reach.count++ == 0) {
      reach.tap = tap, reach.pixel = pixel;
    }
  }
  if (whole && reach.count) reach.alike = axis.size - reach.pixel;
  return reach;
}

// How many of a window's taps a mean counts.
Index divisor_of(const Windows& windows, const WindowAxis& axis, Index window, const Reach& reach) {
  if (windows.mean != Windows::Mean::kWithPadding)
    return windows.mean == Windows::Mean::kNo ? 1 : reach.count;
  return std::min(axis.kernel, ceil_div(axis.size + axis.after - axis.start(window), axis.dilation));
}

// `padding` also fills the block's columns beyond the window.
template <class T>
void copy_windows(const Worker& worker, const WindowRows& view, const Block& block, T padding, T* to,
                  Index stride) {
  const Windows& windows = view.windows;
  const Index channels = windows.channels, line = windows.x.kernel * channels,
              length = windows.y.kernel * line;
  const bool in_runs = windows.x.dilation == 1 && windows.pitch == channels;
  Place at(windows, block.row);
  for (Index row = 0, alike; row < block.rows; row += alike, at.advance(windows, alike)) {
    const Reach y = reach_of(windows.y, at.y), x = reach_of(windows.x, at.x);
    alike = std::min({x.alike, block.rows - row, windows.x.count - at.x});
    const Index filled = y.count * x.count < windows.taps() ? 0 : length;
    for (Index n = 0; filled < block.cols && n < alike; ++n)
      std::fill_n(to + (row + n) * stride + filled, block.cols - filled, padding);
    const Index together = in_runs ? x.count : 1;
    for (Index i = 0; i < y.count; ++i) {
      for (Index j = 0; j < x.count; j += together) {
        const T* from = worker.at<T>(
            view.image, windows.offset(at.image, y.pixel + i * y.pixel_step, x.pixel + j * x.pixel_step));
        T* own = to + row * stride + (y.tap + i) * line + (x.tap + j) * channels;
        for (Index n = 0; n < alike; ++n)
          std::memcpy(own + n * stride, from + n * windows.x.stride * windows.pitch,
                      size_t(together * channels) * sizeof(T));
      }
    }
  }
}

}  // namespace

// Without a dilation, a window along a line is one run of floats.
Tile view_of_windows(const Worker& worker, const WindowRows& view, const Block& block) {
  const Windows& windows = view.windows;
  const WindowAxis &y = windows.y, &x = windows.x;
  if (y.kernel > 1 || (x.kernel > 1 && (x.dilation > 1 || windows.pitch != windows.channels))) return {};
  if (y.is_plain() && x.is_plain())
    return {worker.at(view.image, block.row * windows.pitch + block.col), windows.pitch, false};
  const Place at(windows, block.row);
  const Index last = at.x + block.rows - 1;
  if (last >= x.count || !y.is_inside(at.y) || !x.is_inside(at.x) || !x.is_inside(last)) return {};
  return {worker.at(view.image, windows.offset(at.image, y.start(at.y), x.start(at.x)) + block.col),
          x.stride * windows.pitch, false};
}

// Always whole windows.
void gather_windows(const Worker& worker, const WindowRows& view, const Block& block, float* to,
                    Index stride) {
  copy_windows(worker, view, block, 0.f, to, stride);
}

void quantize_windows(const Worker& worker, const WindowRows& view, const Block& block, float* spare,
                      float* to) {
  const Index stride = view.quantization.stride;
  const Grid grid = grid_at(worker, view.settings);
  QuantizationTask task{view.quantization, {spare, 0, false}, to, 1, 0, block.cols, {grid.scale, grid.zero}};
  if (is_codes(view.image.type)) {
    uint8_t zero, *const codes = reinterpret_cast<uint8_t*>(to + kPanel);
    worker.kernels.to_codes({&grid.zero, 0, true}, 1, 1, {&zero, 0, view.image.type == Type::kInt8, 1, 0});
    copy_windows(worker, view, {block.row, block.rows, 0, round_up(block.cols, kPanel)}, zero, codes,
                 stride * Index{sizeof(float)});
    task.rows = block.rows;
    return view.quantization.quantize(task);
  }
  for (Index i = 0; i < block.rows; i += task.rows, task.to += task.rows * stride) {
    task.rows = block.rows - i;
    if ((task.from = view_of_windows(worker, view, {block.row + i, task.rows, 0, block.cols})).data ==
        nullptr) {
      gather_windows(worker, view, {block.row + i, 1, 0, block.cols}, spare, 0);
      task.rows = 1, task.from = {spare, 0, false};
    }
    view.quantization.quantize(task);
  }
}

void run_pool(const Worker& worker, const Instruction& instruction, const Block& block, const Target& to) {
  const Windows& windows = *instruction.operation->windows;
  const auto reach = windows.transposed ? transposed_reach_of : reach_of;
  const Index period = windows.transposed ? windows.x.stride : 1;
  const Index weight_pitch = windows.pooling == Pooling::kWeightedSum ? windows.channels : 0;
  const float* const bias =
      instruction.settings.size() > 2 ? worker.at(instruction.settings[2], block.col) : nullptr;
  auto run_of = [&](const Reach& along, Index pixels, Index taps) {
    return Taps::Run{along.count,
                     along.pixel_step * pixels * windows.pitch + along.tap_step * taps * windows.tap_pitch,
                     along.tap_step * taps * weight_pitch};
  };
  Place at(windows, block.row);
  for (Index row = 0, pixels; row < block.rows; row += pixels, at.advance(windows, pixels)) {
    pixels = std::min(block.rows - row, windows.x.count - at.x);
    const Reach y = reach(windows.y, at.y);
    const Index centre = windows.pooling == Pooling::kSquaredDeviations ? at.image * windows.channels : 0;
    for (Index phase = 0; phase < std::min(period, pixels); ++phase) {
      for (Index i = phase, alike; i < pixels; i += alike * period) {
        const Reach x = reach(windows.x, at.x + i);
        alike = std::min(x.alike, ceil_div(pixels - i, period));
        const Index tap = y.tap * windows.x.kernel + x.tap;
        const Index offset = windows.offset(at.image, y.pixel, x.pixel) + tap * windows.tap_pitch;
        const Index divisor =
            divisor_of(windows, windows.y, at.y, y) * divisor_of(windows, windows.x, at.x + i, x);
        const Taps taps{worker.at(instruction.settings[0], offset + block.col),
                        worker.at(instruction.settings[instruction.settings.size() > 1],
                                  centre + tap * weight_pitch + block.col),
                        run_of(y, windows.x.size, windows.x.kernel),
                        run_of(x, 1, 1),
                        (windows.transposed ? 1 : windows.x.stride) * windows.pitch,
                        1 / float(std::max<Index>(1, divisor)),
                        bias,
                        instruction.clamp};
        worker.kernels.windows.pool[static_cast<int>(windows.pooling)](
            taps, {to.data + (row + i) * to.stride, period * to.stride, alike, block.cols});
      }
    }
  }
}

}  // namespace fusematch
