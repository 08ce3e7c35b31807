#include <algorithm>
#include <string>

#include "graph/tracer.h"
#include "program/error.h"

namespace fusematch {
namespace {

using Home = Buffer::Home;
using Kind = Operation::Kind;

constexpr Index kMaxConstants = Index{1} << 24;  // so positions are exact as floats

Index length(const View& view, Index axis) { return view.size(view.axis(axis)); }

float reduction_of_nothing(RowOp op) {
  return op == RowOp::reduce_prod  ? 1
         : op == RowOp::reduce_min ? kInfinity
         : op == RowOp::reduce_max ? -kInfinity
                                   : 0;
}

}  // namespace

Trace trace(const Program& program, const std::vector<Tensor>& inputs, const InstructionSet& set) {
  return Tracer(program, inputs, set).run();
}

Tracer::Tracer(const Program& program, const std::vector<Tensor>& inputs, const InstructionSet& set)
    : program_(program), inputs_(inputs), set_(set) {
  trace_.buffers.push_back({Home::kConstants, Type::kFloat, 0, 0});
}

Trace Tracer::run() && {
  for (const Statement& statement : program_.statements) {
    try {
      View value = evaluate(statement);
      const Shape shape = value.shape();
      values_.push_back(element_count(shape) ? std::move(value) : View::dense(Trace::kConstants, shape));
    } catch (const Error& error) {
      std::string message =
          "line " + std::to_string(values_.size() + 1) + " of the kernel program: " + error.what();
      for (int value : statement.operands) {
        if (program_.statements[value].opcode != Opcode::kIntegers)
          message += " " + shape_text(values_[value].shape());
      }
      throw Error(message);
    }
  }
  return std::move(trace_);
}

View Tracer::evaluate(const Statement& statement) {
  const std::vector<Index>& numbers = statement.numbers;
  switch (statement.opcode) {
    case Opcode::kInput: {
      const Tensor& input = inputs_[values_.size()];
      trace_.buffers.push_back({Home::kInput, input.type, element_count(input.shape), Index(values_.size())});
      return View::dense(int(trace_.buffers.size()) - 1, input.shape);
    }
    case Opcode::kOutput:
      output(operand(statement, 0), static_cast<Type>(numbers[0]));
      return {};
    case Opcode::kConstant:
      require(numbers[1] >= 0 && numbers[1] <= Index{kMaxRank}, "a constant has too many axes");
      return filled(float_from_bits(numbers[0]), Shape(numbers[1], 1));
    case Opcode::kIntegers:
    case Opcode::kWeight:  // read by the statements that use it
      return {};
    case Opcode::kMap:
      return map(statement);
    case Opcode::kRow:
      return row(statement);
    case Opcode::kMatmul:
      return matmul(operand(statement, 0), operand(statement, 1));
    case Opcode::kContract:
      return contract(operand(statement, 0), operand(statement, 1), numbers[0], numbers[1]);
    case Opcode::kDense:
      return dense(statement);
    case Opcode::kProject:
      return project(statement);
    case Opcode::kConvolve:
      return convolve(statement);
    case Opcode::kPool:
      return pool(statement);
    case Opcode::kOverlap:
      return overlap(statement);
    case Opcode::kInterpolate:
      return interpolate(statement);
    case Opcode::kChannelsFirst:
      return channels_first(operand(statement, 0));
    case Opcode::kPad:
      return pad(statement);
    case Opcode::kTake:
      return take(statement);
    case Opcode::kAttend:
      return attend(statement);
    case Opcode::kPresent:
      present(statement);
      return {};
    case Opcode::kRoundAttention:
      require(statement.numbers.empty() || statement.numbers[0] == Index(Format::kBfloat16),
              "attention cannot be rounded to that format");
      trace_.attention = statement.numbers.empty()           ? AttentionFormat::kInt16
                         : set_.kernels.matrix_unit.multiply ? AttentionFormat::kBfloat16
                                                             : AttentionFormat::kFloat;
      return {};
    case Opcode::kSkipRows:
      skip_rows(statement);
      return {};
    case Opcode::kBand:
      return band(statement);
    case Opcode::kPadKeys:
      return pad_keys(statement);
    case Opcode::kSize:
      return filled(float(length(operand(statement, 0), numbers[0])), {});
    case Opcode::kPositions:
      return positions(length(operand(statement, 0), numbers[0]));
    default:
      return rearrange(statement);
  }
}

View Tracer::allocate(const Shape& shape, const Layout& layout, Type type) {
  const int buffer = int(trace_.buffers.size());
  trace_.buffers.push_back({Home::kShared, type, element_count(shape), 0});
  if (layout) images_.insert(buffer);
  return layout.dense(buffer, shape);
}

int Tracer::zeroed(Index count) {
  trace_.buffers.push_back({Home::kZeroed, Type::kFloat, count, 0});
  return int(trace_.buffers.size()) - 1;
}

View Tracer::filled(float number, const Shape& shape) {
  trace_.constants.push_back(number);
  return View{Trace::kConstants, Index(trace_.constants.size()) - 1, {}}.broadcast_to(shape);
}

void Tracer::copy(const View& from, const View& to, const Layout& layout) {
  if (Index count = element_count(from.shape()))
    trace_.operations.push_back({Kind::kCopy, {layout.walk(from)}, layout.walk(to), count});
}

View Tracer::contiguous(const View& view, const Layout& layout, Type type) {
  View result = allocate(view.shape(), layout, type);
  copy(view, result, layout);
  return result;
}

void Tracer::output(const View& view, Type type) {
  const Shape shape = view.shape();
  const Index count = element_count(shape);
  const Buffer buffer{Home::kOutput, type, count, Index(trace_.output_shapes.size())};
  trace_.output_shapes.push_back(shape);
  Buffer& source = trace_.buffers[view.buffer];
  if (source.home == Home::kShared && source.type == type && source.count == count &&
      view.walk().is_dense(count)) {
    source = buffer;
  } else {
    trace_.buffers.push_back(buffer);
    copy(view, View::dense(int(trace_.buffers.size()) - 1, shape));
  }
}

View Tracer::map(const Statement& statement) {
  std::vector<View> operands;
  for (int value : statement.operands) operands.push_back(values_[value]);
  return map(statement.map, std::move(operands));
}

View Tracer::map(MapOp op, std::vector<View> operands) {
  Shape shape;
  for (const View& view : operands) shape = broadcast(shape, view.shape());
  const View* image = latest_image(operands, element_count(shape));
  const Layout layout = image ? Layout(image->broadcast_to(shape)) : Layout();
  const Type type = op == MapOp::to_uint8 ? Type::kUint8 : op == MapOp::to_int8 ? Type::kInt8 : Type::kFloat;
  const View result = allocate(shape, layout, type);
  Operation operation{Kind::kMap, {}, layout.walk(result), element_count(shape), op};
  for (const View& view : operands) operation.operands.push_back(layout.walk(view.broadcast_to(shape)));
  if (operation.count) trace_.operations.push_back(std::move(operation));
  return result;
}

// Numbers: parameter, keepdims, onwards, axes. With `onwards`, the one axis stands for all from it on.
View Tracer::row(const Statement& statement) {
  const View& x = operand(statement, 0);
  const std::vector<Index>& numbers = statement.numbers;
  std::vector<bool> chosen(x.rank());
  for (size_t i = 3; i < numbers.size(); ++i) {
    if (numbers[2] && numbers[i] == Index(x.rank())) continue;
    const size_t axis = x.axis(numbers[i]);
    std::fill(chosen.begin() + axis, numbers[2] ? chosen.end() : chosen.begin() + axis + 1, true);
  }
  const Reduction how{statement.row, float_from_bits(numbers[0]), chosen, numbers[1] != 0};
  const std::optional<View> by_channels = over_pixels(x, how);
  return by_channels ? *by_channels : row(x, how);
}

View Tracer::row(const View& x, const Reduction& how) {
  const std::vector<bool>& chosen = how.axes;
  std::vector<size_t> order, inverse(x.rank());
  Shape reduced;
  Index cols = 1;
  for (size_t i = 0; i < x.rank(); ++i) {
    if (!chosen[i]) order.push_back(i);
    if (!chosen[i] || how.keeps_axes) reduced.push_back(chosen[i] ? 1 : x.size(i));
  }
  for (size_t i = 0; i < x.rank(); ++i) {
    if (chosen[i]) order.push_back(i), cols *= x.size(i);
  }
  for (size_t i = 0; i < x.rank(); ++i) inverse[order[i]] = i;

  const View rows = x.transposed(order);
  const bool reduction = reduces(how.op);
  if (reduction && cols == 0) return filled(reduction_of_nothing(how.op), reduced);
  if (reduction && cols == 1) return reshape(rows, reduced);
  View result = allocate(reduction ? reduced : rows.shape());
  if (Index count = element_count(x.shape())) {
    trace_.operations.push_back(
        {Kind::kRow, {rows.walk()}, result.walk(), count, MapOp::identity, how.op, how.parameter, cols});
  }
  return reduction ? result : result.transposed(inverse);
}

View Tracer::matmul(View a, View b) {
  require(a.rank() && b.rank(), "a matrix product of a scalar");
  const bool a_is_vector = a.rank() == 1, b_is_vector = b.rank() == 1;
  if (a_is_vector) a.axes.insert(a.axes.begin(), Factors{});
  if (b_is_vector) b.axes.emplace_back();
  require(a.size(a.rank() - 1) == b.size(b.rank() - 2), "the inner sizes of a matrix product differ");
  const size_t rank = std::max(a.rank(), b.rank());
  for (View* view : {&a, &b}) view->axes.insert(view->axes.begin(), rank - view->rank(), Factors{});
  View result = contract(a, b, Index(rank) - 2, 1);
  if (a_is_vector) result.axes.erase(result.axes.end() - 2);
  if (b_is_vector) result.axes.pop_back();
  return result;
}

// [batch..., m..., summed...] by [batch..., summed..., n...]
View Tracer::contract(View a, View b, Index batch_axes, Index summed_axes) {
  const Index rank = Index(std::min(a.rank(), b.rank()));
  require(batch_axes >= 0 && batch_axes <= rank && summed_axes >= 0 && summed_axes <= rank - batch_axes,
          "a product has too few axes");
  const Shape left = a.shape(), right = b.shape();
  const size_t a_summed = left.size() - summed_axes, b_free = batch_axes + summed_axes;
  const Shape batch = broadcast(part(left, 0, batch_axes), part(right, 0, batch_axes));
  const Shape k = broadcast(part(left, a_summed, left.size()), part(right, batch_axes, b_free));
  const Shape m = part(left, batch_axes, a_summed), n = part(right, b_free, right.size());
  const ProductShape sizes{element_count(batch), element_count(m), element_count(k), element_count(n)};
  return product(a.broadcast_to(joined(joined(batch, m), k)),
                 b.broadcast_to(joined(joined(batch, k), n)).walk(), sizes,
                 {Format::kComputed, sizes.k, sizes.n, sizes.k}, joined(joined(batch, m), n));
}

View Tracer::product(const View& a, const Walk& b, const ProductShape& product, const Weight& weight,
                     const Shape& shape, Rounding rounding) {
  const Index count = element_count(shape);
  if (count == 0 || product.k == 0) return filled(0, shape);
  View result = allocate(shape);
  Operation operation{Kind::kProduct, {a.walk(), b}, result.walk(), count};
  operation.product = product;
  operation.weight = weight;
  operation.kernels = choose_kernels(set_, product.batch * product.m, weight, rounding);
  trace_.operations.push_back(std::move(operation));
  return result;
}

// From queries, all keys and past keys: 0 where a key is at most `before` places before its query and
// `after` places after it, and -inf elsewhere. That depends on key - query only, so one line holds it all.
View Tracer::band(const Statement& statement) {
  const Index queries = length(operand(statement, 0), -2), keys = length(operand(statement, 1), -2);
  const Index past = statement.operands.size() > 2 ? length(operand(statement, 2), -2) : 0;
  const Index before = statement.numbers[0], after = statement.numbers[1];
  const Index start = Index(trace_.constants.size());
  require(start + queries + keys <= kMaxConstants, "a sequence is too long");
  for (Index distance = -queries - past; distance < keys - past; ++distance) {
    const bool hidden = (before >= 0 && -distance > before) || (after >= 0 && distance > after);
    trace_.constants.push_back(hidden ? -kInfinity : 0);
  }
  return {Trace::kConstants, start + queries, {{{queries, -1}}, {{keys, 1}}}};
}

// An additive mask that is shorter than the keys hides the rest of them. A number 1 cuts a longer one.
View Tracer::pad_keys(const Statement& statement) {
  const View& mask = operand(statement, 0);
  const Index given = length(mask, -1), keys = length(operand(statement, 1), -2);
  if (given > keys && statement.numbers == Shape{1}) return slice(mask, mask.rank() - 1, 0, keys);
  if (given >= keys) return mask;
  Shape shape = mask.shape();
  shape.back() = keys;
  const View result = allocate(shape), rest = slice(result, mask.rank() - 1, given, keys - given);
  copy(mask, slice(result, mask.rank() - 1, 0, given));
  copy(filled(-kInfinity, rest.shape()), rest);
  return result;
}

View Tracer::positions(Index count) {
  const Index start = Index(trace_.constants.size());
  require(start + count <= kMaxConstants, "a sequence is too long");
  for (Index i = 0; i < count; ++i) trace_.constants.push_back(float(i));
  return {Trace::kConstants, start, {{{count, 1}}}};
}

}  // namespace fusematch
