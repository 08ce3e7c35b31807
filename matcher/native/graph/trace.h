// The first stage of planning: a program and its input shapes become operations on buffers.
//
// All shape checks happen here. Every walk of a trace lies inside its buffer, and no operation is empty.
#pragma once

#include <vector>

#include "graph/view.h"
#include "program/program.h"

namespace fusematch {

struct Tensor {
  Type type;
  Shape shape;
  const void* data;
};

struct Buffer {
  enum class Home { kInput, kOutput, kConstants, kShared, kWorker };
  Home home;
  Type type;
  Index count;
  Index place;  // the number of an input or output, or an offset into scratch memory
};

enum class Packing { kNone, kFloat32, kBfloat16 };

// `batch` products of [m, k] by [k, n].
struct ProductShape {
  Index batch = 1, m = 1, k = 1, n = 1;
  Packing packing = Packing::kNone;
};

struct Operation {
  enum class Kind { kCopy, kMap, kRow, kProduct };
  Kind kind;
  std::vector<Walk> operands;
  Walk result;  // all of a new buffer, except for a copy
  Index count;  // of a row op's operand, or else of the result
  MapOp map = MapOp::identity;
  RowOp row = RowOp::reduce_sum;
  float parameter = 0;
  Index cols = 0;  // of a row op
  ProductShape product = {};
};

struct Trace {
  static constexpr int kConstants = 0;  // the number of that buffer

  std::vector<Buffer> buffers;
  std::vector<float> constants;
  std::vector<Operation> operations;
  std::vector<Shape> output_shapes;
};

Trace trace(const Program& program, const std::vector<Tensor>& inputs);

}  // namespace fusematch
