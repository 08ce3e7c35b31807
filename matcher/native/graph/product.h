// A matrix product as the planner sees it: its weight, its left view, and the kernels that may run it.
#pragma once

#include <variant>
#include <vector>

#include "graph/access.h"
#include "graph/instruction_set.h"
#include "graph/windows.h"
#include "program/formats.h"

namespace fusematch {

// With few rows memory sets the speed, and the prefetching goes to the weights alone.
constexpr Index kFewRows = 48;

// A [k, n] matrix in panels, and the buffers of its parts. A computed one has no parts.
struct Weight {
  Format format = Format::kComputed;
  Index k = 0, n = 0;
  Index block = 1;  // elements along K that share a scale; all, with their padding, unless it has blocks
  int data = -1, scales = -1, sums = -1, zeros = -1;
  bool half_scales = false;
  Bound bound = Bound::kNone;
  Index first_col = 0;  // where the n columns start in its parts, if it is one group of a convolution's

  Index blocks() const { return ceil_div(k, block); }
  Index steps() const { return blocks() * block / traits_of(format).elements; }
};

// `batch` products of [m, k] by [k, n].
struct ProductShape {
  Index batch = 1, m = 1, k = 1, n = 1;
};

// A kernel, with its sizes for one product.
struct ChosenKernel : ProductKernel {
  Index slice;       // elements of K in one call
  Index block_cols;  // columns in one call
  Index row_stride;  // of the left rows, where they are copied, prepared or quantized
};

// The first kernel that suits, and while that may refuse its rows, the next. Throws if there is none.
std::vector<ChosenKernel> choose_kernels(const InstructionSet& set, Index rows, const Weight& weight,
                                         Rounding rounding, bool fills_range = false);

// A left view says where the rows of the left operand lie. cpu/left_view.cc reads each kind.
struct PlainRows {
  Access rows;  // floats, or quantized rows

  std::vector<const Access*> reads() const { return {&rows}; }
  // Whether every block within one of the products can be read where it lies.
  bool lies_in_place(const ProductShape& shape) const {
    return rows.has_float_rows() && rows.is_even_over(shape.m);
  }
};

using LeftView = std::variant<PlainRows, WindowRows>;

}  // namespace fusematch
