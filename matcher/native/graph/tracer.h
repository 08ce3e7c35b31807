// The state of trace(), shared by trace.cc (ops that compute) and trace_views.cc (ops that rearrange).
#pragma once

#include "graph/trace.h"

namespace fusematch {

class Tracer {
 public:
  Tracer(const Program& program, const std::vector<Tensor>& inputs);
  Trace run() &&;

 private:
  View evaluate(const Statement& statement);
  const View& operand(const Statement& statement, size_t i) const { return values_[statement.operands[i]]; }

  View allocate(const Shape& shape);
  View filled(float number, const Shape& shape);
  void copy(const View& from, const View& to);
  View contiguous(const View& view);
  void output(const View& view, Type type);

  View map(const Statement& statement);
  View row(const Statement& statement);
  View matmul(View a, View b);
  View contract(View a, View b, Index batch_axes, Index summed_axes);
  View dense(const Statement& statement);
  View product(const View& a, const Walk& b, const ProductShape& product, const Shape& shape);
  View band(const Statement& statement);
  View pad_keys(const View& mask, Index keys);
  View positions(Index count);

  View rearrange(const Statement& statement);
  Shape integers(int value) const;
  View reshape(const View& view, const Shape& shape);
  View slice(const View& view, size_t axis, Index start, Index count, Index step = 1);
  View concat(const Statement& statement);

  const Program& program_;
  const std::vector<Tensor>& inputs_;
  std::vector<View> values_;
  Trace trace_;
};

}  // namespace fusematch
