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
  Hints& hints;

  // What the scratch memory still holds from the last task, which need not be prepared again.
  struct Kept {
    const Step* step = nullptr;
    Index a = -1, b = -1, values = -1;
    float key_size = -1;  // the largest magnitude among the keys: -1 if not known yet
    const float *rounded_keys = nullptr, *rounded_values = nullptr;  // where those in int16 came from
    RowSizes rounded_key_sizes = {};
    float digit_unit = -1;  // of a row's first digit: -1 if not known yet, and 0 if it has no digits
  } kept = {};

  Kept& kept_for(const Step& step) {
    if (kept.step != &step) kept = {&step};
    return kept;
  }

  const IntegerKernels& integer_kernels(const Quantization& how) const {
    const IntegerTable& table = kernels.integer;
    return how.long_sums                       ? table.long_channels
           : how.format == Format::kInt8       ? table.channels[static_cast<int>(how.bound)]
           : how.rounding == Rounding::kFine   ? table.fine_bytes
           : how.format == Format::kInt8Blocks ? table.bytes
                                               : table.nibbles;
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
// Copies the block into zero-padded panels of block.rows steps.
void pack(const Worker& worker, const Access& access, const Block& block, float* panels);

// Adds the block's cache lines to the worker's hints.
void hint(Worker& worker, const Access& access, const Block& block);

// Raises a zeroed cell, which threads share, to a magnitude or NaN.
void raise_cell(uint32_t* cell, float magnitude);

// rows.cc: row programs.

// Runs the first `length` instructions. A product is in register 0, and its scratch block is `product`.
void run_code(Worker& worker, const TiledStep& step, size_t length, const Block& block, float* product);
void run_rows(Worker& worker, const TiledStep& step, const Block& task);

// matmul.cc, narrow.cc, digits.cc and the attentions.

alignas(kLine) inline constexpr float kNoBias[kBlockCols] = {};

// The weights that a thread is likely to need next.
struct Upcoming {
  const TiledStep* step;
  Index col;
};

void run_matmul(Worker& worker, const TiledStep& step, const Block& task, Upcoming after);
// Where a block of a product goes: its first store if that takes whole panels, or else scratch memory.
Tile product_home(const Worker& worker, const TiledStep& step, const Block& block);
// How many of a block's remaining rows to finish at once.
inline Index epilogue_rows(Index left) { return left <= kMaxEpilogueRows ? left : kEpilogueRows; }
// `row` is the place of these rows in their block.
void run_epilogue(Worker& worker, const TiledStep& step, const Block& part, const Tile& product, Index row);

Panels panels_of(const Worker& worker, const Weight& weight, Index col, Index cols);
void run_narrow_block(Worker& worker, const TiledStep& step, const Block& block, Upcoming next);
// Of a block with one row. False if the row does not suit digits; nothing has been written then.
bool multiply_digits(Worker& worker, const TiledStep& step, const Block& block, NarrowProduct product);
void read_column(const Worker& worker, const Weight& weight, Index col, Index first, Index count, float* to);

void run_attention(Worker& worker, const TiledStep& step, const Block& task);
void run_cached_attention(Worker& worker, const TiledStep& step, const Block& task);

}  // namespace fusematch
