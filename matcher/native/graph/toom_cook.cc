#include "graph/toom_cook.h"

#include "graph/tiling.h"

namespace fusematch {
namespace {

constexpr double kMaxGrowth = 7;  // which is about 1e-6 of a typical result
constexpr Index kTaskTiles = 36;
constexpr Index kMaxOwnTiles = 64;        // of a task that transforms the weights for itself
constexpr Index kSliceFloats = 64 << 10;  // of those weights, which stay in L2
constexpr Index kMaxStripFloats = Index{1} << 22;
constexpr Index kMaxSharedFloats = Index{1} << 22;

// In the time of one multiply-add for a panel.
double cost_of(const Windows& windows, Index cols) {
  const double panels = double(ceil_div(cols, kPanel)), channels = double(windows.channels);
  if (!windows.toom_cook) return double(windows.rows() * windows.taps()) * channels * panels;
  const Strips strips(windows);
  const double tiles = double(windows.batch) * double(strips.count * strips.tiles);
  const double passes = windows.toom_cook.outer ? 2 : 1, points = double(windows.toom_cook.points());
  const double transforms = passes * (0.3 * points * (channels + panels * kPanel) + 60);
  const double weights = 5 * (shares_points(windows, cols) ? 2 : double(windows.batch));
  return tiles * (points * (channels + 8) * panels * 1.1 + transforms) + weights * points * channels * panels;
}

bool covers(const ToomCook& schemes, const Windows& windows) {
  const Scheme &outer = kSchemes[schemes.outer], &inner = kSchemes[schemes.inner];
  if (outer.growth * inner.growth > kMaxGrowth) return false;
  if (!windows.is_line() || !schemes.outer)
    return outer.taps == windows.y.kernel && inner.taps == windows.x.kernel;
  return schemes.inner && inner.outputs == inner.taps && outer.taps == ceil_div(windows.x.kernel, inner.taps);
}

// An odd count of cache lines spreads what lies at that stride over the cache's sets.
Index spread(Index floats) { return round_up(floats, kPanel) | kPanel; }

}  // namespace

Strips::Strips(const Windows& windows)
    : height(kSchemes[windows.toom_cook.outer].outputs), width(kSchemes[windows.toom_cook.inner].outputs) {
  const WindowAxis &y = windows.y, &x = windows.x;
  if (windows.is_line()) {
    across = tiles = x.dilation;
    rows = pitch = tiles * height * width;
  } else {
    across = ceil_div(x.count, width * x.dilation) * x.dilation;
    tiles = across * y.dilation;
    rows = height * y.dilation * x.count;
    pitch = across * width;
  }
  count = ceil_div(y.count * x.count, rows);
}

ToomCook choose_toom_cook(const Windows& given, Index cols, double plain_speed) {
  if (given.y.stride > 1 || given.x.stride > 1 || given.channels < kPanel ||
      given.channels > kMaxStripFloats || given.y.count * given.x.count > kMaxElements >> 10 ||
      std::max(given.y.dilation, given.x.dilation) > 1024)
    return {};
  Windows windows = given;
  ToomCook best;
  double least = cost_of(windows, cols) / plain_speed;
  for (int outer = 0; outer < kSchemeCount; ++outer) {
    for (int inner = !outer; inner < kSchemeCount; ++inner) {
      windows.toom_cook = {outer, inner};
      if (!covers(windows.toom_cook, windows) ||
          Strips(windows).tiles > kMaxStripFloats / windows.toom_cook.points() / windows.channels)
        continue;
      if (const double cost = cost_of(windows, cols); cost < least) least = cost, best = windows.toom_cook;
    }
  }
  return best;
}

bool shares_points(const Windows& windows, Index cols) {
  const Strips strips(windows);
  return windows.batch * strips.count * strips.tiles > kMaxOwnTiles &&
         windows.channels * round_up(cols, kPanel) <= kMaxSharedFloats / windows.toom_cook.points();
}

std::pair<Index, Index> toom_cook_task(const ToomCookStep& step, Index threads) {
  const Windows& windows = step.windows();
  const Strips strips(windows);
  const Index tiles = windows.has_points ? kTaskTiles : kMaxOwnTiles;
  const Index each = even_part(strips.count, std::max<Index>(1, (tiles + strips.tiles / 2) / strips.tiles));
  // Each task transforms its inputs, so columns are shared out only where threads would lack work.
  const bool few = windows.batch * ceil_div(strips.count, each) < 2 * threads;
  return {each * strips.rows, few ? step.kernels[0].block_cols : step.cols};
}

void lay_out_toom_cook(ToomCookStep& step, Index task_rows) {
  const Windows& windows = step.windows();
  const Strips strips(windows);
  const Index points = windows.toom_cook.points(), channels = windows.channels;
  step.task_tiles = task_rows / strips.rows * strips.tiles;
  step.point_cols = std::min(kBlockCols, round_up(step.cols, kPanel));
  const Index fitting =
      windows.has_points ? 256 : std::max(kPanel, kSliceFloats / (points * step.point_cols));
  step.slice = round_up(even_part(channels, fitting), kPanel);
  step.band_strips = std::max<Index>(1, step.band_rows / strips.rows);
  step.input_stride = channels > 64 ? spread(channels) : round_up(channels, kPanel);
  step.input_plane = spread(step.task_tiles * step.input_stride);
  step.sum_plane = spread(step.task_tiles * step.point_cols);
  step.temporary_stride = step.block_cols = step.point_cols;
  Index& used = step.scratch;
  step.inputs_at = reserve(used, points, step.input_plane);
  step.weights_at = reserve(used, windows.has_points ? 0 : points, spread(step.slice * step.point_cols));
  step.sums_at = reserve(used, points, step.sum_plane);
  step.outputs_at =
      reserve(used, step.band_strips * strips.tiles * strips.height * strips.width, step.point_cols);
  step.patch_at = reserve(used, points, step.input_stride);
  step.halfway_at = reserve(used, points, std::max(step.input_stride, step.point_cols));
}

}  // namespace fusematch
