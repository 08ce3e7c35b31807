// How each kind of left view is read.
#include "cpu/worker.h"

namespace fusematch {
namespace {

Tile in_place(const Worker& worker, const PlainRows& view, const Block& block) {
  const Tile tile = view_of(worker, view.rows, block);
  return tile.uniform ? Tile{} : tile;
}

void copy(const Worker& worker, const PlainRows& view, const Block& block, float* to, Index stride) {
  gather(worker, view.rows, block, to, stride);
}

Tile in_place(const Worker& worker, const WindowRows& view, const Block& block) {
  return view_of_windows(worker, view, block);
}

void copy(const Worker& worker, const WindowRows& view, const Block& block, float* to, Index stride) {
  gather_windows(worker, view, block, to, stride);
}

}  // namespace

Tile view_of(const Worker& worker, const LeftView& left, const Block& block) {
  return std::visit([&](const auto& view) { return in_place(worker, view, block); }, left);
}

void gather(const Worker& worker, const LeftView& left, const Block& block, float* to, Index stride) {
  std::visit([&](const auto& view) { copy(worker, view, block, to, stride); }, left);
}

}  // namespace fusematch
