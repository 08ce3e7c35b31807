#include <algorithm>
#include <cstring>

#include "cpu/worker.h"

namespace fusematch {
namespace {

// A rectangle of a block within which both strides are constant.
struct Piece {
  Index row, rows, col, cols;  // within the block
  Index offset, row_stride, col_stride;
};

template <class Visit>
void for_each_piece(const Access& access, const Block& block, Visit visit) {
  if (access.regular) {
    const Factor run = access.rows.back();
    for (Index row = 0, rows; row < block.rows; row += rows) {
      rows = std::min(block.rows - row, run.size - (block.row + row) % run.size);
      const Index offset = locate(access.rows, block.row + row) + block.col * access.col_stride;
      visit(Piece{row, rows, 0, block.cols, offset, run.stride, access.col_stride});
    }
    return;
  }
  const Factor run = access.factors.back();
  for (Index row = 0; row < block.rows; ++row) {
    for (Index col = 0, cols; col < block.cols; col += cols) {
      const Index index = (block.row + row) * access.cols + block.col + col;
      cols = std::min(block.cols - col, run.size - index % run.size);
      visit(Piece{row, 1, col, cols, locate(access.factors, index), 0, run.stride});
    }
  }
}

template <class T>
void convert(const Worker& worker, const Access& access, const Piece& piece, const Target& to) {
  for (Index row = 0; row < to.rows; ++row) {
    const T* __restrict from = worker.at<T>(access, piece.offset + row * piece.row_stride);
    float* __restrict out = to.data + row * to.stride;
    if (piece.col_stride == 1) {
      for (Index col = 0; col < to.cols; ++col) out[col] = static_cast<float>(from[col]);
    } else {
      for (Index col = 0; col < to.cols; ++col) out[col] = static_cast<float>(from[col * piece.col_stride]);
    }
  }
}

void copy(const Worker& worker, const Tile& from, const Target& to) {
  worker.kernels.map[static_cast<int>(MapOp::identity)](&from, to);
}

void gather_floats(const Worker& worker, const Access& access, const Piece& piece, const Target& to) {
  const float* from = worker.at(access, piece.offset);
  if (piece.col_stride == 0 || piece.col_stride == 1) {
    copy(worker, {from, piece.row_stride, piece.col_stride == 0}, to);
  } else if (piece.row_stride == 1) {
    worker.kernels.transpose(from, piece.col_stride, to);
  } else {
    convert<float>(worker, access, piece, to);
  }
}

void gather_halves(const Worker& worker, const Access& access, const Piece& piece, const Target& to) {
  const Index run = piece.col_stride == 1 ? to.cols : 1;
  for (Index row = 0; row < to.rows; ++row) {
    const uint16_t* from = worker.at<uint16_t>(access, piece.offset + row * piece.row_stride);
    float* out = to.data + row * to.stride;
    if (piece.col_stride == 0) {
      worker.kernels.from_halves(from, out, 1);
      std::fill_n(out + 1, to.cols - 1, *out);
      continue;
    }
    for (Index col = 0; col < to.cols; col += run)
      worker.kernels.from_halves(from + col * piece.col_stride, out + col, run);
  }
}

// Calls `visit` for each run of columns that are neighbours in memory.
template <class Visit>
void for_each_run(const Worker& worker, const Access& access, const Block& block, Grid grid, Visit visit) {
  for_each_piece(access, block, [&](const Piece& piece) {
    const Index run = piece.col_stride == 1 ? piece.cols : 1;
    for (Index col = 0; col < piece.cols; col += run) {
      visit(Codes{worker.at<uint8_t>(access, piece.offset + col * piece.col_stride), piece.row_stride,
                  access.type == Type::kInt8, grid.scale, grid.zero},
            Block{piece.row, piece.rows, piece.col + col, run});
    }
  });
}

void write_halves(const Worker& worker, const Access& access, const Piece& piece, const Tile& from) {
  const Index run = piece.col_stride == 1 && !from.uniform ? piece.cols : 1;
  for (Index row = 0; row < piece.rows; ++row) {
    uint16_t* to = worker.at<uint16_t>(access, piece.offset + row * piece.row_stride);
    for (Index col = 0; col < piece.cols; col += run)
      worker.kernels.to_halves(from.data + row * from.stride + (from.uniform ? 0 : col),
                               to + col * piece.col_stride, run);
  }
}

template <class T>
void write(const Worker& worker, const Access& access, const Piece& piece, const Tile& from) {
  const Index cols = piece.cols, col_stride = piece.col_stride, step = from.uniform ? 0 : 1;
  for (Index row = 0; row < piece.rows; ++row) {
    T* __restrict to = worker.at<T>(access, piece.offset + row * piece.row_stride);
    const float* __restrict in = from.data + row * from.stride;
    if (col_stride == 1 && step == 1) {
      for (Index col = 0; col < cols; ++col) to[col] = static_cast<T>(in[col]);
    } else {
      for (Index col = 0; col < cols; ++col) to[col * col_stride] = static_cast<T>(in[col * step]);
    }
  }
}

}  // namespace

Tile view_of(const Worker& worker, const Access& access, const Block& block) {
  if (!access.regular || access.type != Type::kFloat || (access.col_stride != 0 && access.col_stride != 1))
    return {};
  const Factor run = access.rows.back();
  if (access.rows.size() > 1 && block.row % run.size + block.rows > run.size) return {};
  return {worker.at(access, locate(access.rows, block.row) + block.col * access.col_stride), run.stride,
          access.col_stride == 0};
}

void decode(const Worker& worker, const Access& access, const Block& block, Grid grid, float* to,
            Index stride) {
  for_each_run(worker, access, block, grid, [&](const Codes& from, const Block& part) {
    worker.kernels.from_codes(from, {to + part.row * stride + part.col, stride, part.rows, part.cols});
  });
}

void encode(const Worker& worker, const Access& access, const Block& block, Grid grid, const Tile& from) {
  for_each_run(worker, access, block, grid, [&](const Codes& to, const Block& part) {
    const float* const first = from.data + part.row * from.stride + (from.uniform ? 0 : part.col);
    worker.kernels.to_codes({first, from.stride, from.uniform}, part.rows, part.cols, to);
  });
}

void gather(const Worker& worker, const Access& access, const Block& block, float* to, Index stride) {
  if (is_codes(access.type) && access.regular && access.col_stride == 1)
    return decode(worker, access, block, {}, to, stride);
  for_each_piece(access, block, [&](const Piece& piece) {
    const Target target{to + piece.row * stride + piece.col, stride, piece.rows, piece.cols};
    switch (access.type) {
      case Type::kFloat:
        return gather_floats(worker, access, piece, target);
      case Type::kFloat16:
        return gather_halves(worker, access, piece, target);
      case Type::kBool:
      case Type::kUint8:
        return convert<uint8_t>(worker, access, piece, target);
      case Type::kInt8:
        return convert<int8_t>(worker, access, piece, target);
      case Type::kBfloat16:  // only ever a packed weight in a sound program
      case Type::kUint16:
        return convert<uint16_t>(worker, access, piece, target);
      case Type::kInt16:
        return convert<int16_t>(worker, access, piece, target);
      case Type::kUint32:
        return convert<uint32_t>(worker, access, piece, target);
      case Type::kInt32:
        return convert<int32_t>(worker, access, piece, target);
      case Type::kUint64:
        return convert<uint64_t>(worker, access, piece, target);
      case Type::kInt64:
        return convert<int64_t>(worker, access, piece, target);
    }
  });
}

Tile fetch(const Worker& worker, const Access& access, const Block& block, float* spare, Index stride) {
  const Tile tile = view_of(worker, access, block);
  if (tile.data && !tile.uniform) return tile;
  const bool rows_repeat = access.regular && access.rows.back().stride == 0 &&
                           block.row % access.rows.back().size + block.rows <= access.rows.back().size;
  gather(worker, access, {block.row, rows_repeat ? 1 : block.rows, block.col, block.cols}, spare, stride);
  return {spare, rows_repeat ? 0 : stride, false};
}

void scatter(const Worker& worker, const Access& access, const Block& block, const Tile& from) {
  if (is_codes(access.type)) return encode(worker, access, block, {}, from);
  for_each_piece(access, block, [&](const Piece& piece) {
    const Tile part{from.data + piece.row * from.stride + (from.uniform ? 0 : piece.col), from.stride,
                    from.uniform};
    if (access.type == Type::kBool) {
      write<bool>(worker, access, piece, part);
    } else if (access.type == Type::kFloat16) {
      write_halves(worker, access, piece, part);
    } else if (piece.col_stride == 1) {
      copy(worker, part, {worker.at(access, piece.offset), piece.row_stride, piece.rows, piece.cols});
    } else {
      write<float>(worker, access, piece, part);
    }
  });
}

Grid grid_at(const Worker& worker, const std::vector<Access>& settings) {
  Grid grid;
  for (size_t i = 0; i < settings.size(); ++i)
    gather(worker, settings[i], {0, 1, 0, 1}, i ? &grid.zero : &grid.scale, 1);
  return grid;
}

void queue_block(Worker& worker, const Access& access, const Block& block) {
  if (!access.regular || access.type != Type::kFloat) return;
  PrefetchQueue& queue = worker.queue;
  for_each_piece(access, block, [&](Piece piece) {
    if (piece.col_stride != 1)
      std::swap(piece.rows, piece.cols), std::swap(piece.row_stride, piece.col_stride);
    if (piece.col_stride != 1 || piece.row_stride == 0) return;  // scattered, or small enough to stay cached
    const Index lines = ceil_div(piece.cols, kPanel);
    const Index rows = std::min(piece.rows, (PrefetchQueue::kCapacity - queue.count) / lines);
    uintptr_t* next = queue.lines + queue.count;
    queue.count += rows * lines;
    const uintptr_t row_bytes = static_cast<uintptr_t>(piece.row_stride) * sizeof(float);
    for (Index line = 0; line < lines; ++line) {
      uintptr_t address = reinterpret_cast<uintptr_t>(worker.at(access, piece.offset + line * kPanel));
      for (Index row = 0; row < rows; ++row, address += row_bytes) *next++ = address;
    }
  });
}

// Without a sign, floats are ordered like their bits.
void raise_cell(uint32_t* cell, float magnitude) {
  uint32_t bits, known = __atomic_load_n(cell, __ATOMIC_RELAXED);
  std::memcpy(&bits, &magnitude, sizeof bits);
  while (bits > known &&
         !__atomic_compare_exchange_n(cell, &known, bits, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
}

void pack(const Worker& worker, const Access& access, const Block& block, float* panels) {
  for (Index col = 0; col < block.cols; col += kPanel, panels += block.rows * kPanel) {
    const Index cols = std::min(kPanel, block.cols - col);
    if (cols < kPanel) std::fill_n(panels, block.rows * kPanel, 0.f);
    gather(worker, access, {block.row, block.rows, block.col + col, cols}, panels, kPanel);
  }
}

}  // namespace fusematch
