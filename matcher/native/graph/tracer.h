// The state of trace(), shared by trace.cc and the files that trace one family of instructions each.
#pragma once

#include <map>
#include <set>

#include "graph/layout.h"
#include "graph/trace.h"

namespace fusematch {

class Tracer {
 public:
  Tracer(const Program& program, const std::vector<Tensor>& inputs, const InstructionSet& set);
  Trace run() &&;

 private:
  View evaluate(const Statement& statement);
  const View& operand(const Statement& statement, size_t i) const { return values_[statement.operands[i]]; }

  View allocate(const Shape& shape, const Layout& layout = {}, Type type = Type::kFloat);
  int zeroed(Index count);
  static int buffer_of_input(int number) { return Trace::kConstants + 1 + number; }
  View filled(float number, const Shape& shape);
  void copy(const View& from, const View& to, const Layout& layout = {});
  View contiguous(const View& view, const Layout& layout = {}, Type type = Type::kFloat);
  void output(const View& view, Type type);

  View map(const Statement& statement);
  View map(MapOp op, std::vector<View> operands);
  struct Reduction {
    RowOp op;
    float parameter;
    std::vector<bool> axes;
    bool keeps_axes;
  };
  View row(const Statement& statement);
  View row(const View& x, const Reduction& how);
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
  std::vector<Walk> settings_of(const Statement& statement, Rounding rounding);
  static Rounding rounding_of(const Statement& statement);
  View take(const Statement& statement);

  View convolve(const Statement& statement);
  View convolve(const View& image, Windows windows, const Weight& weight, Rounding rounding,
                const std::vector<Walk>& settings);
  View pool(const Statement& statement);
  View overlap(const Statement& statement);
  View pooled(const View& x, Windows windows, const View* weights);
  View depthwise(View x, const Windows& windows, const View& weights);
  View as_image(const View& x, Type type = Type::kFloat);
  View channels_first(const View& x);
  Walk at_points(const View& image, Windows windows, const Weight& weight);
  std::optional<View> over_pixels(const View& x, const Reduction& how);
  View sum_over_pixels(View image, const View* centre);
  const View* latest_image(const std::vector<View>& views, Index least_count) const;
  Layout layout_of(const View& view) const { return images_.count(view.buffer) ? Layout(view) : Layout(); }

  View attend(const Statement& statement);
  void add_options(const Statement& statement, CachedAttention& attention);
  void present(const Statement& statement);
  Access access_to(const View& view, Index cols) const;

  void skip_rows(const Statement& statement);

  View rearrange(const Statement& statement);
  Shape integers(int value) const;
  View reshape(const View& view, const Shape& shape);
  View slice(const View& view, size_t axis, Index start, Index count, Index step = 1);
  View interpolate(const Statement& statement);
  View pad(const Statement& statement);
  View concat(const Statement& statement);
  View concat(const std::vector<View>& parts, size_t axis);

  const Program& program_;
  const std::vector<Tensor>& inputs_;
  const InstructionSet& set_;
  std::vector<View> values_;
  std::map<std::vector<Index>, View> quantized_, as_images_;
  std::map<int, size_t> caches_;  // by statement
  std::set<int> images_;          // the buffers whose layout later results take on
  Trace trace_;
};

}  // namespace fusematch
