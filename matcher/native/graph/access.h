// Where a run's data lies, and how a step reaches it.
#pragma once

#include "graph/view.h"
#include "program/program.h"

namespace fusematch {

struct Tensor {
  Type type;
  Shape shape;
  const void* data;
};

struct Buffer {
  enum class Home { kInput, kOutput, kConstants, kShared, kWorker, kZeroed };
  Home home;
  Type type;
  Index count;
  Index place;  // the number of an input or output, or an offset into scratch memory
};

// A walk, seen as a matrix with `cols` columns.
struct Access : Walk {
  Access() = default;
  Access(const Walk& walk, const Buffer& buffer, Index cols);

  Type type = Type::kFloat;
  Index cols = 1;
  bool regular = false;  // element (r, c) is at offset + locate(rows, r) + c * col_stride
  Factors rows;          // never empty if regular
  Index col_stride = 1;

  bool has_float_rows() const { return regular && col_stride == 1 && type == Type::kFloat; }
  // Of a type that must be converted.
  bool is_one_number() const {
    return type != Type::kFloat && regular && col_stride == 0 && rows.size() == 1 && !rows[0].stride;
  }
  // Whether every block of rows that stays within a multiple of `period` has one row stride.
  bool is_even_over(Index period) const {
    return regular && (rows.size() == 1 || rows.back().size % period == 0);
  }
  // Whether each column is floats in a run, within every `period` rows.
  bool has_float_columns(Index period) const {
    return type == Type::kFloat && is_even_over(period) && rows.back().stride == 1;
  }
};
}  // namespace fusematch
