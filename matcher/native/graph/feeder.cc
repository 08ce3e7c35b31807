#include "graph/feeder.h"

namespace fusematch {
namespace {

constexpr Index kCachedFloats = 56 << 10;  // which stay in L2, beside the pool's results

const Windows* pool_of(const Step& step) {
  const auto* rows = std::get_if<RowsStep>(&step);
  if (!rows || rows->code[0].kind != Instruction::Kind::kWindows) return nullptr;
  const Windows& windows = *rows->code[0].operation->windows;
  return windows.work == Windows::Work::kPool && !windows.transposed ? &windows : nullptr;
}

}  // namespace

std::pair<Index, Index> Feeder::range(Index row, Index rows) const {
  const WindowAxis &y = windows.y, &x = windows.x;
  const Index image = row / x.count / y.count, line = row / x.count % y.count;
  auto pixel = [&](Index at) { return (image * y.size + std::clamp<Index>(at, 0, y.size)) * x.size; };
  return {pixel(y.start(line)), pixel(y.start(line + rows / x.count - 1) + y.extent())};
}

Index Feeder::most_pixels(Index task_rows) const {
  return ((task_rows / windows.x.count - 1) * windows.y.stride + windows.y.extent()) * windows.x.size;
}

std::map<size_t, std::pair<Feeder, size_t>> find_feeders(const std::vector<Step>& steps,
                                                         const std::vector<Buffer>& buffers) {
  std::vector<int> readers(buffers.size()), writer(buffers.size(), -1);
  for (size_t i = 0; i < steps.size(); ++i) {
    for (const Access* read : reads_of(steps[i])) ++readers[read->buffer];
    const std::vector<const Access*> writes = writes_of(steps[i]);
    if (with_weight(steps[i]) && writes.size() == 1 && writes[0]->is_dense(buffers[writes[0]->buffer].count))
      writer[writes[0]->buffer] = int(i);
  }
  std::map<size_t, std::pair<Feeder, size_t>> found;
  for (size_t i = 0; i < steps.size(); ++i) {
    const Windows* windows = pool_of(steps[i]);
    if (!windows) continue;
    const Access& image = std::get<RowsStep>(steps[i]).code[0].settings[0];
    const Buffer& buffer = buffers[image.buffer];
    if (writer[image.buffer] < 0 || readers[image.buffer] > 1 || buffer.home != Buffer::Home::kShared)
      continue;
    const Domain& product = domain_of(steps[size_t(writer[image.buffer])]);
    const WindowAxis& y = windows->y;
    if (image.offset || product.over_live_rows || product.cols != windows->pitch ||
        product.rows != windows->batch * y.size * windows->x.size ||
        buffer.count != product.rows * product.cols || buffer.count < 2 * kCachedFloats * windows->batch)
      continue;
    // Neighbouring tasks share some lines, which must be few beside the new ones.
    const Index shared = y.extent() - y.stride;
    const Index lines = (kCachedFloats / (windows->x.size * product.cols) - shared) / y.stride;
    if (lines > 0 && lines * y.stride >= 2 * shared)
      found[i] = {{image.buffer, *windows, lines}, size_t(writer[image.buffer])};
  }
  return found;
}

}  // namespace fusematch
