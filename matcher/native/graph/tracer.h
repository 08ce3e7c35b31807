// The state of trace(), shared by trace.cc and the files that trace one family of instructions each.
#pragma once

#include <map>

#include "graph/trace.h"

namespace fusematch {

class Tracer {
 public:
  Tracer(const Program& program, const std::vector<Tensor>& inputs, const InstructionSet& set);
  Trace run() &&;

 private:
  View evaluate(const Statement& statement);
  const View& operand(const Statement& statement, size_t i) const { return values_[statement.operands[i]]; }

  View allocate(const Shape& shape);
  int zeroed(Index count);
  static int buffer_of_input(int number) { return Trace::kConstants + 1 + number; }
  View filled(float number, const Shape& shape);
  void copy(const View& from, const View& to);
  View contiguous(const View& view);
  void output(const View& view, Type type);

  View map(const Statement& statement);
  View row(const Statement& statement);
  View matmul(View a, View b);
  View contract(View a, View b, Index batch_axes, Index summed_axes);
  View product(const View& a, const Walk& b, const ProductShape& product, const Weight& weight,
               const Shape& shape, Rounding rounding = Rounding::kNone);
  View band(const Statement& statement);
  View pad_keys(const Statement& statement);
  View positions(Index count);

  View dense(const Statement& statement);
  Weight weight(const Statement& statement) const;
  View project(const Statement& statement);
  View quantized(const Statement& statement, const Quantization& how);
  View take(const Statement& statement);

  View attend(const Statement& statement);
  void add_options(const Statement& statement, CachedAttention& attention);
  void present(const Statement& statement);
  Access access_to(const View& view, Index cols) const;

  void skip_rows(const Statement& statement);

  View rearrange(const Statement& statement);
  Shape integers(int value) const;
  View reshape(const View& view, const Shape& shape);
  View slice(const View& view, size_t axis, Index start, Index count, Index step = 1);
  View concat(const Statement& statement);

  const Program& program_;
  const std::vector<Tensor>& inputs_;
  const InstructionSet& set_;
  std::vector<View> values_;
  std::map<std::vector<Index>, View> quantized_;
  std::map<int, size_t> caches_;  // by statement
  Trace trace_;
};

}  // namespace fusematch
