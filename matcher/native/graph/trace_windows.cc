// The instructions that slide windows over [batch, channels, length] or [batch, channels, height, width].
// Whatever the layout of their operands, their results have the channels last in memory.
#include <algorithm>

#include "graph/toom_cook.h"
#include "graph/tracer.h"
#include "program/error.h"

namespace fusematch {
namespace {

using Kind = Operation::Kind;

enum Padding { kGiven, kSameUpper, kSameLower, kRoundingUp };
enum PoolKind { kMaxPool, kAveragePool, kPaddedAveragePool, kDepthwise };

constexpr Index kNumbersOfAxis = 5, kMaxSetting = Index{1} << 19;
constexpr Index kColours = 4;
constexpr Index kSummedPixels = 64;  // at a time, which keeps the rounding error small and gives threads work

// Numbers from `first` on, for each axis: kernel, stride, dilation, and the padding before and after.
Windows windows_over(const View& x, const Shape& numbers, size_t first) {
  require(x.rank() > 2 && numbers.size() - first == (x.rank() - 2) * kNumbersOfAxis,
          "a window does not fit the rank");
  Windows windows;
  windows.batch = x.size(0), windows.channels = x.size(1);
  for (size_t axis = 2; axis < x.rank(); ++axis, first += kNumbersOfAxis) {
    const Index* given = &numbers[first];
    for (Index i = 0; i < kNumbersOfAxis; ++i)
      require(given[i] >= (i < 3 ? 1 : -kMaxSetting) && given[i] <= kMaxSetting, "a window is out of range");
    WindowAxis& along = axis + 1 < x.rank() ? windows.y : windows.x;
    along = {x.size(axis), 0, given[0], given[1], given[2], given[3], given[4]};
  }
  return windows;
}

// As onnxruntime counts them. It rounds towards zero, so a pool may have a window that is longer than the
// image.
void count_windows(Windows& windows, Index padding) {
  require(padding >= kGiven && padding <= kRoundingUp, "unknown padding");
  for (WindowAxis* axis : {&windows.y, &windows.x}) {
    require(axis->before >= 0 && axis->after >= 0, "a padding is negative");
    if (padding == kSameUpper || padding == kSameLower) {
      const Index needed =
          (ceil_div(axis->size, axis->stride) - 1) * axis->stride + axis->extent() - axis->size;
      axis->before = (needed + (padding == kSameLower)) / 2, axis->after = needed - axis->before;
    }
    const Index room = axis->size + axis->before + axis->after - axis->extent();
    axis->count = room / axis->stride + 1;
    if (padding == kRoundingUp) {
      axis->count += room > 0 && room % axis->stride;
      axis->count -= axis->start(axis->count - 1) >= axis->size;
    }
    require(axis->count >= 0, "an image is smaller than its window");
  }
}

void require_a_whole_window(const Windows& windows) {
  for (const WindowAxis& axis : {windows.y, windows.x})
    require(axis.size + axis.before + axis.after >= axis.extent(), "an image is smaller than its window");
}

Shape result_shape(const Windows& windows, Index channels, size_t rank) {
  if (rank == 3) return {windows.batch, channels, windows.x.count};
  return {windows.batch, channels, windows.y.count, windows.x.count};
}

// The factors of all axes but the channels.
Factors pixels_of(View image) {
  image.axes.erase(image.axes.begin() + 1);
  return image.walk().factors;
}

// Of an image. A single column of pixels is turned into a line.
void place(Windows& windows, const View& image) {
  const Factors pixels = pixels_of(image);
  windows.pitch = pixels.empty() ? image.size(1) : pixels[0].stride;
  if (windows.x.size == 1 && windows.x.is_plain()) std::swap(windows.x, windows.y);
}

Type type_read(Rounding rounding) {
  return rounding == Rounding::kUint8  ? Type::kUint8
         : rounding == Rounding::kInt8 ? Type::kInt8
                                       : Type::kFloat;
}

Walk start_of(const View& view) { return {view.buffer, view.offset, {}}; }

}  // namespace

// Of that type, with each pixel's channels in a run, and one pitch between all pixels.
View Tracer::as_image(const View& x, Type type) {
  const Factors pixels = pixels_of(x);
  const bool fits = trace_.buffers[x.buffer].type == type &&
                    coalesced(x.axes[1]) == coalesced({{x.size(1), 1}}) &&
                    (pixels.empty() || (pixels.size() == 1 && pixels[0].stride > 0));
  if (fits) return x;
  std::vector<Index> key = {x.buffer, x.offset, Index(type)};
  for (const Factors& axis : x.axes) {
    key.push_back(Index(axis.size()));
    for (const Factor& factor : axis) key.insert(key.end(), {factor.size, factor.stride});
  }
  const auto [copy, is_new] = as_images_.try_emplace(key);
  if (is_new) copy->second = contiguous(x, Layout::channels_last(x.rank()), type);
  return copy->second;
}

// Of an image that another node has left with its channels last.
View Tracer::channels_first(const View& x) {
  require(x.rank() > 2, "an image has too few axes");
  std::vector<size_t> order = {0, x.rank() - 1};
  for (size_t axis = 1; axis + 1 < x.rank(); ++axis) order.push_back(axis);
  if (x.buffer != Trace::kConstants) images_.insert(x.buffer);
  return x.transposed(order);
}

const View* Tracer::latest_image(const std::vector<View>& views, Index least_count) const {
  const View* latest = nullptr;
  for (const View& view : views) {
    if (images_.count(view.buffer) && (!latest || view.buffer > latest->buffer) &&
        element_count(view.shape()) >= least_count)
      latest = &view;
  }
  return latest;
}

// Operands: x, a weight, and for a given rounding its scale and zero point.
// Numbers: rounding, groups, padding, and the window.
View Tracer::convolve(const Statement& statement) {
  const std::vector<Index>& numbers = statement.numbers;
  const View& x = operand(statement, 0);
  const Weight whole = weight(program_.statements[statement.operands[1]]);
  Windows windows = windows_over(x, numbers, 3);
  count_windows(windows, numbers[2]);
  require_a_whole_window(windows);
  const Rounding rounding = rounding_of(statement);
  const Index groups = numbers[1];
  require(groups > 0 && groups <= 4096 && whole.n % groups == 0 && windows.channels % groups == 0 &&
              checked_product(windows.taps(), windows.channels / groups) == whole.k,
          "the channels of a convolution do not fit its weight");
  if (const Shape shape = result_shape(windows, whole.n, x.rank()); !element_count(shape))
    return filled(0, shape);

  const std::vector<Walk> settings = settings_of(statement, rounding);
  windows.channels /= groups;
  std::vector<View> parts;
  for (Index group = 0, cols = whole.n / groups; group < groups; ++group) {
    Weight own = whole;  // the panels that hold the group's columns
    own.first_col = group * cols / kPanel * kPanel;
    own.n = (group + 1) * cols - own.first_col;
    const View image = slice(groups > 1 ? as_image(x, type_read(rounding)) : x, 1, group * windows.channels,
                             windows.channels);
    parts.push_back(slice(convolve(image, windows, own, rounding, settings), 1, own.n - cols, cols));
  }
  return groups > 1 ? concat(parts, 1) : parts[0];
}

View Tracer::convolve(const View& x, Windows windows, const Weight& weight, Rounding rounding,
                      const std::vector<Walk>& settings) {
  const Layout layout = Layout::channels_last(x.rank());
  const Shape shape = result_shape(windows, weight.n, x.rank());
  const Walk columns{weight.data, 0, {{weight.n, 1}}};
  Operation operation{Kind::kProduct, {layout.walk(x), columns}, Walk(), element_count(shape)};
  operation.product = {1, windows.rows(), weight.k, weight.n};
  operation.weight = weight;
  operation.kernels =
      choose_kernels(set_, operation.product.m, weight, rounding, windows.channels <= kColours);
  const ChosenKernel& kernel = operation.kernels[0];
  if (!windows.y.is_plain() || !windows.x.is_plain() || rounding != Rounding::kNone) {
    View image = as_image(x, type_read(rounding));
    place(windows, image);
    if (rounding == Rounding::kNone) windows.toom_cook = choose_toom_cook(windows, weight.n, kernel.speed);
    if (windows.toom_cook && weight.format == Format::kBfloat16)
      place(windows, image = as_image(map(MapOp::round_bfloat16, {image})));
    operation.operands[0] = start_of(image);
    if ((windows.has_points = windows.toom_cook && shares_points(windows, weight.n)))
      operation.operands[1] = at_points(image, windows, weight);
    operation.operands.insert(operation.operands.end(), settings.begin(), settings.end());
    operation.windows = std::make_shared<Windows>(windows);
  }
  operation.quantization = {rounding,     kernel.quantize,   weight.blocks(),
                            weight.block, weight.zeros >= 0, kernel.row_stride};
  const View result = allocate(shape, layout);
  operation.result = layout.walk(result);
  trace_.operations.push_back(std::move(operation));
  return result;
}

// It waits for the image only so that the weights of all layers are not held at once.
Walk Tracer::at_points(const View& image, Windows windows, const Weight& weight) {
  const Index panels = ceil_div(weight.n, kPanel), cols = windows.channels * kPanel;
  const View result = allocate({panels, windows.toom_cook.points(), cols});
  windows.work = Windows::Work::kWeights;
  Operation operation{Kind::kWindows, {start_of(image)}, start_of(result), panels * cols};
  operation.cols = cols;
  operation.weight = weight;
  operation.windows = std::make_shared<Windows>(windows);
  trace_.operations.push_back(std::move(operation));
  return {result.buffer, 0, {{weight.n, 1}}};
}

// Operands: x, and for a depthwise convolution its weights. Numbers: kind, padding, and the window.
View Tracer::pool(const Statement& statement) {
  const View& x = operand(statement, 0);
  const Index kind = statement.numbers[0];
  require(kind >= kMaxPool && kind <= kDepthwise, "unknown pool");
  require(statement.operands.size() == (kind == kDepthwise ? 2 : 1), "wrong count of operands");
  Windows windows = windows_over(x, statement.numbers, 2);
  count_windows(windows, statement.numbers[1]);
  if (kind == kDepthwise) {
    require_a_whole_window(windows);
    return depthwise(x, windows, operand(statement, 1));
  }
  windows.pooling = kind == kMaxPool ? Pooling::kMax : Pooling::kSum;
  if (kind != kMaxPool)
    windows.mean = kind == kAveragePool ? Windows::Mean::kOfPixels : Windows::Mean::kWithPadding;
  return pooled(x, windows, nullptr);
}

// The second half of a transposed convolution. Operands: the channels of each tap in turn; or x and
// depthwise weights. Numbers: the window, whose padding is cut off the result.
View Tracer::overlap(const Statement& statement) {
  const View& x = operand(statement, 0);
  Windows windows = windows_over(x, statement.numbers, 0);
  windows.transposed = true;
  for (WindowAxis* axis : {&windows.y, &windows.x}) {
    require(axis->size > 0, "an image is empty");
    axis->count = checked_product(axis->size - 1, axis->stride) + axis->extent() - axis->before - axis->after;
    require(axis->count > 0, "an image is smaller than its padding");
  }
  if (statement.operands.size() > 1) return depthwise(x, windows, operand(statement, 1));
  require(windows.channels % windows.taps() == 0, "the channels are no multiple of the taps");
  windows.tap_pitch = windows.channels /= windows.taps();
  return pooled(x, windows, nullptr);
}

// The weights hold the taps of each channel of the result in turn. Neighbours share a channel of x.
View Tracer::depthwise(View x, const Windows& given, const View& weights) {
  Windows windows = given;
  const Index count = element_count(weights.shape());
  require(count > 0 && x.size(1) > 0 && count % checked_product(windows.taps(), x.size(1)) == 0,
          "the channels of a convolution do not fit its weight");
  windows.channels = count / windows.taps();
  windows.pooling = Pooling::kWeightedSum;
  x.axes[1].push_back({windows.channels / x.size(1), 0});
  const View by_taps = contiguous(reshape(weights, {windows.channels, windows.taps()}).transposed({1, 0}));
  return pooled(x, windows, &by_taps);
}

View Tracer::pooled(const View& x, Windows windows, const View* weights) {
  const Layout layout = Layout::channels_last(x.rank());
  const Shape shape = result_shape(windows, windows.channels, x.rank());
  if (!element_count(shape)) return filled(0, shape);
  const View image = as_image(x), result = allocate(shape, layout);
  place(windows, image);
  windows.work = Windows::Work::kPool;
  Operation operation{Kind::kWindows, {start_of(image)}, layout.walk(result), element_count(shape)};
  if (weights) operation.operands.push_back(start_of(*weights));
  operation.cols = windows.channels;
  operation.windows = std::make_shared<Windows>(windows);
  trace_.operations.push_back(std::move(operation));
  return result;
}

// [batch, channels, pixels] to [batch, channels, 1]. With a centre of that shape, it sums squared deviations.
View Tracer::sum_over_pixels(View image, const View* centre) {
  do {
    Windows windows;
    windows.batch = image.size(0), windows.channels = image.size(1);
    const Index pixels = image.size(2), each = even_part(pixels, kSummedPixels);
    windows.x = {pixels, ceil_div(pixels, each), each, each};
    windows.pooling = centre ? Pooling::kSquaredDeviations : Pooling::kSum;
    image = pooled(image, windows, centre);
    centre = nullptr;
  } while (image.size(2) > 1);
  return image;
}

// Sums, means and norms over an image's pixels, and perhaps some of its channels, without transposing it.
std::optional<View> Tracer::over_pixels(const View& x, const Reduction& how) {
  const bool is_norm = how.op == RowOp::layer_norm;
  if (!images_.count(x.buffer) || (!is_norm && how.op != RowOp::reduce_sum && how.op != RowOp::reduce_mean))
    return std::nullopt;
  View digits{x.buffer, x.offset, {}};  // an axis for each factor
  std::vector<bool> chosen;
  Shape reduced;
  Index count = 1;
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    for (const Factor& factor : coalesced(x.axes[axis]))
      digits.axes.push_back({factor}), chosen.push_back(how.axes[axis]);
    if (!how.axes[axis] || how.keeps_axes) reduced.push_back(how.axes[axis] ? 1 : x.size(axis));
    if (how.axes[axis]) count *= x.size(axis);
  }
  // In memory come axes that stay, then the pixels, and then the channels, of which the first stays.
  const Layout layout(digits);
  Shape sizes = {1, 1, 1}, summed = digits.shape();
  size_t part = 0;
  for (const size_t axis : layout.order()) {
    part += part < 2 && chosen[axis] == (part == 0);
    sizes[part] *= digits.size(axis);
    if (part == 1) summed[axis] = 1, chosen[axis] = false;
  }
  if (part < 2) return std::nullopt;
  const View image = reshape(digits.transposed(layout.order()), sizes).transposed({0, 2, 1});

  const bool sums_channels = std::count(chosen.begin(), chosen.end(), true);
  auto total = [&](const View* centre) {
    const View sums = layout.dense(sum_over_pixels(image, centre).buffer, summed);
    return sums_channels ? row(sums, {RowOp::reduce_sum, 0, chosen, true}) : sums;
  };
  auto mean = [&](const View* centre) { return map(MapOp::div, {total(centre), filled(float(count), {})}); };
  if (!is_norm) return reshape(how.op == RowOp::reduce_sum ? total(nullptr) : mean(nullptr), reduced);
  const View centre = contiguous(mean(nullptr).broadcast_to(summed), layout);
  const View spread = map(MapOp::sqrt, {map(MapOp::add, {mean(&centre), filled(how.parameter, {})})});
  const View factor = map(MapOp::div, {filled(1, {}), spread.broadcast_to(summed)});
  return reshape(map(MapOp::mul, {map(MapOp::sub, {digits, centre}), factor}), x.shape());
}

}  // namespace fusematch
