// One thread's part in a run: its memory, and the kernels that work in it.
#pragma once

#include <atomic>

#include "graph/plan.h"

namespace fusematch {

struct Block {
  Index row, rows, col, cols;
};

struct Worker {
  const Kernels& kernels;
  const std::vector<Tensor>& inputs;
  std::atomic<bool>& bad_index;  // a task cannot throw
  uintptr_t* bases;  // by buffer; integers, because a chain's local buffer starts before its memory
  float* scratch;
  Tile* registers;
  PrefetchQueue& queue;

  // What the scratch memory still holds from the last task, which need not be prepared again.
  struct Kept {
    const Step* step = nullptr;
    Index sequence = -1;                   // whose live rows an attention works on
    Index left_row = -1;                   // the first of a product's rows in scratch memory,
    const ChosenKernel* kernel = nullptr;  // and the kernel that they are for
    Index tiles_row = -1;                  // the first of the rows whose tiles are at their points
    Index keys = -1, values = -1;          // the offsets of those that are packed
    float key_size = -1;                   // the largest magnitude among the keys: -1 if not known yet
    const float *rounded_keys = nullptr, *rounded_values = nullptr;  // where the rounded ones came from
    RowSizes rounded_key_sizes = {};
  } kept = {};

  // The pixels of a feeder that the last task has left in scratch memory.
  struct Fed {
    const Job* job = nullptr;
    Index first = 0, end = 0;
  } fed = {};

  void begin(const Step& step) {
    if (kept.step != &step) kept = {&step};
  }

  template <class T = float>
  T* at(const Walk& walk, Index offset) const {
    return reinterpret_cast<T*>(bases[walk.buffer] +
                                static_cast<uintptr_t>(walk.offset + offset) * sizeof(T));
  }
};

// access.cc: blocks of tensors.

// The block where it lies, or a null tile if it has no single row stride or is not float32.
Tile view_of(const Worker& worker, const Access& access, const Block& block);
void gather(const Worker& worker, const Access& access, const Block& block, float* to, Index stride);
// The block where it lies if its rows are contiguous there, or else a copy in `spare`.
Tile fetch(const Worker& worker, const Access& access, const Block& block, float* spare, Index stride);
void scatter(const Worker& worker, const Access& access, const Block& block, const Tile& from);
// Between floats and the codes of a quantized tensor.
struct Grid {
  float scale = 1, zero = 0;
};
Grid grid_at(const Worker& worker, const std::vector<Access>& settings);
void decode(const Worker& worker, const Access& access, const Block& block, Grid grid, float* to,
            Index stride);
void encode(const Worker& worker, const Access& access, const Block& block, Grid grid, const Tile& from);
// Copies the block into zero-padded panels of block.rows steps.
void pack(const Worker& worker, const Access& access, const Block& block, float* panels);

// Adds the block's cache lines to the worker's queue.
void queue_block(Worker& worker, const Access& access, const Block& block);

// Raises a zeroed cell, which threads share, to a magnitude or NaN.
void raise_cell(uint32_t* cell, float magnitude);

// rows.cc: row programs.

// Runs the first `length` instructions. A product is in register 0, and its scratch block is `product`.
void run_code(Worker& worker, const RowProgram& step, size_t length, const Block& block, float* product);
void run_rows(Worker& worker, const RowsStep& step, const Block& task);

// left_view.cc: blocks of a product's left operand.

// The block where it lies, or a null tile if it is not rows of floats with one stride.
Tile view_of(const Worker& worker, const LeftView& left, const Block& block);
void gather(const Worker& worker, const LeftView& left, const Block& block, float* to, Index stride);

// windows.cc and toom_cook.cc: windows of images.

Tile view_of_windows(const Worker& worker, const WindowRows& view, const Block& block);
void gather_windows(const Worker& worker, const WindowRows& view, const Block& block, float* to,
                    Index stride);
// `spare` has room for one window.
void quantize_windows(const Worker& worker, const WindowRows& view, const Block& block, float* spare,
                      float* to);
void run_pool(const Worker& worker, const Instruction& instruction, const Block& block, const Target& to);
void write_points(const Worker& worker, const Instruction& instruction, const Block& block);

// weights.cc: packed weights.

Panels panels_of(const Worker& worker, const Weight& weight, Index col, Index cols);
void read_column(const Worker& worker, const Weight& weight, Index col, Index first, Index count, float* to);

// Float32 panels for `cols` columns, with their strides in floats.
inline Panels float_panels(const float* data, Index cols, Index panel_stride, Index step_stride = kPanel) {
  constexpr Index kBytes = sizeof(float);
  return {reinterpret_cast<const char*>(data), ceil_div(cols, kPanel), panel_stride * kBytes,
          step_stride * kBytes};
}

// product.cc and the attentions.

// The weights that a thread is likely to need next.
struct Upcoming {
  const ProductStep* step;
  Index col;
  Index first = 0;  // along K
};

void run_product(Worker& worker, const ProductStep& step, const Block& task, Upcoming after);
void run_toom_cook(Worker& worker, const ToomCookStep& step, const Block& task);
void run_attention(Worker& worker, const AttentionStep& step, const Block& task);
void run_cached_attention(Worker& worker, const CacheStep& step, const Block& task);

}  // namespace fusematch
