#include <algorithm>

#include "graph/tracer.h"
#include "program/error.h"

namespace fusematch {
namespace {

Index count_without_zeros(Shape shape) {
  std::replace(shape.begin(), shape.end(), 0, 1);
  return element_count(shape);
}

// ONNX's Reshape: 0 copies a size unless zeros are allowed, and -1 takes what is left.
Shape resolved(Shape target, const Shape& source, bool allow_zero) {
  for (size_t i = 0; i < target.size() && !allow_zero; ++i) {
    if (target[i] != 0) continue;
    require(i < source.size(), "a reshape copies an axis that is not there");
    target[i] = source[i];
  }
  const auto open = std::find(target.begin(), target.end(), -1);
  if (open == target.end()) return target;
  *open = 1;
  if (element_count(target) != 0) {
    *open = element_count(source) / element_count(target);
    return target;
  }
  // ONNX forbids this, but exporters write it for any batch, and onnxruntime leaves the zeros out.
  require(allow_zero, "a reshape has both 0 and -1");
  const Index whole = count_without_zeros(source), known = count_without_zeros(target);
  require(whole % known == 0, "a reshape changes the number of elements");
  *open = whole / known;
  return target;
}

View permuted(const View& x, const std::vector<Index>& axes) {
  std::vector<size_t> order;
  for (Index axis : axes) order.push_back(x.axis(axis));
  for (size_t i = x.rank(); axes.empty() && i-- > 0;) order.push_back(i);
  return x.transposed(order);
}

View squeezed(const View& x, const std::vector<Index>& axes) {
  std::vector<bool> dropped(x.rank());
  for (Index axis : axes) {
    require(x.size(x.axis(axis)) == 1, "a squeezed axis is not of size 1");
    dropped[x.axis(axis)] = true;
  }
  View result{x.buffer, x.offset, {}};
  for (size_t i = 0; i < x.rank(); ++i) {
    if (axes.empty() ? x.size(i) != 1 : !dropped[i]) result.axes.push_back(x.axes[i]);
  }
  return result;
}

View unsqueezed(const View& x, const std::vector<Index>& axes) {
  View result{x.buffer, x.offset, std::vector<Factors>(x.rank() + axes.size())};
  std::vector<bool> added(result.rank());
  for (Index axis : axes) {
    require(!added[result.axis(axis)], "an axis is named twice");
    added[result.axis(axis)] = true;
  }
  for (size_t i = 0, from = 0; i < result.rank(); ++i) {
    if (!added[i]) result.axes[i] = x.axes[from++];
  }
  return result;
}

View tiled(View x, const Shape& repeats) {
  require(repeats.size() == x.rank(), "the repeats of a tile do not fit the rank");
  for (size_t i = 0; i < x.rank(); ++i) x.axes[i].insert(x.axes[i].begin(), {repeats[i], 0});
  return x;
}

}  // namespace

View Tracer::rearrange(const Statement& statement) {
  const View& x = operand(statement, 0);
  const std::vector<Index>& numbers = statement.numbers;
  Shape shape = x.shape();
  switch (statement.opcode) {
    case Opcode::kReshape:
      return reshape(x, resolved(integers(statement.operands[1]), shape, numbers[0]));
    case Opcode::kExpand:
      return x.broadcast_to(broadcast(shape, integers(statement.operands[1])));
    case Opcode::kTile:
      return tiled(x, integers(statement.operands[1]));
    case Opcode::kTranspose:
      return permuted(x, numbers);
    case Opcode::kSqueeze:
      return squeezed(x, numbers);
    case Opcode::kUnsqueeze:
      return unsqueezed(x, numbers);
    case Opcode::kConcat:
      return concat(statement);
    case Opcode::kFlatten: {
      const auto middle = shape.begin() + (numbers[0] == Index(x.rank()) ? x.rank() : x.axis(numbers[0]));
      return reshape(x, {element_count({shape.begin(), middle}), element_count({middle, shape.end()})});
    }
    default:
      break;
  }

  const size_t axis = x.axis(numbers[0]);
  const Index size = shape[axis];
  switch (statement.opcode) {
    case Opcode::kSlice: {  // axis, start, end, step
      const Index step = std::clamp(numbers[3], -kMaxElements, kMaxElements);
      require(step != 0, "a slice has step 0");
      if (size == 0) return x;
      auto position = [&](Index i, Index low) {
        return std::clamp(i < 0 ? i + size : i, low, step > 0 ? size : size - 1);
      };
      // onnxruntime reads these two ends as "all the way", also backwards.
      const bool open = numbers[2] == INT32_MAX || numbers[2] == INT64_MAX;
      const Index start = position(numbers[1], 0);
      const Index end = open && step < 0 ? -1 : position(numbers[2], step > 0 ? 0 : -1);
      const Index span = std::max<Index>(0, step > 0 ? end - start : start - end);
      return slice(x, axis, start, ceil_div(span, std::abs(step)), step);
    }
    case Opcode::kSplit: {  // axis, part, parts
      require(numbers[1] >= 0 && numbers[1] < numbers[2] && numbers[2] <= kMaxElements,
              "no such part of a split");
      const Index each = ceil_div(size, numbers[2]), start = std::min(size, each * numbers[1]);
      return slice(x, axis, start, std::min(each, size - start));
    }
    case Opcode::kPick:  // axis, index
      require(numbers[1] >= -size && numbers[1] < size, "an index is out of range");
      return squeezed(slice(x, axis, numbers[1] < 0 ? numbers[1] + size : numbers[1], 1), {numbers[0]});
    case Opcode::kSplitAxis:  // axis, the size of the first of the two new axes
      require(numbers[1] > 0, "an axis is split into no parts");
      shape[axis] /= numbers[1];
      shape.insert(shape.begin() + axis, numbers[1]);
      return reshape(x, shape);
    case Opcode::kMergeAxes:  // the first of two axes
      require(axis + 1 < x.rank(), "an axis is out of range");
      shape[axis + 1] *= size;
      shape.erase(shape.begin() + axis);
      return reshape(x, shape);
    default: {  // repeat_like: each element in turn, until the axis is as long as the other operand's
      const Index wanted = operand(statement, 1).size(operand(statement, 1).axis(numbers[0]));
      require(size > 0 && wanted % size == 0, "query heads are not a multiple of key heads");
      View result = x;
      result.axes[axis].push_back({wanted / size, 0});
      return result;
    }
  }
}

Shape Tracer::integers(int value) const {
  if (program_.statements[value].opcode == Opcode::kIntegers) return program_.statements[value].numbers;
  const Tensor& input = inputs_[value];
  const Index* data = static_cast<const Index*>(input.data);
  return {data, data + element_count(input.shape)};
}

View Tracer::reshape(const View& view, const Shape& shape) {
  std::optional<View> result = view.reshaped(shape);
  return result ? *result : *contiguous(view).reshaped(shape);
}

View Tracer::slice(const View& view, size_t axis, Index start, Index count, Index step) {
  std::optional<View> result = view.sliced(axis, start, count, step);
  return result ? *result : *contiguous(view, layout_of(view)).sliced(axis, start, count, step);
}

// Operands: x, and the number for constant padding. Numbers: axis, before, after, mode.
View Tracer::pad(const Statement& statement) {
  enum Mode { kConstant, kReflect, kEdge, kWrap };
  const View& x = operand(statement, 0);
  const size_t axis = x.axis(statement.numbers[0]);
  const Index size = x.size(axis), mode = statement.numbers[3];
  require(mode >= kConstant && mode <= kWrap, "unknown padding");
  auto border = [&](Index count, bool after) {
    require(count >= 0 && count <= kMaxElements, "a padding is negative or too large");
    Shape shape = x.shape();
    shape[axis] = count;
    if (mode == kConstant || !element_count(shape)) return operand(statement, 1).broadcast_to(shape);
    require(size >= (mode == kEdge ? 1 : count + (mode == kReflect)), "an axis is too short for its padding");
    if (mode == kEdge) return slice(x, axis, after ? size - 1 : 0, 1).broadcast_to(shape);
    if (mode == kWrap) return slice(x, axis, after ? 0 : size - count, count);
    return slice(x, axis, after ? size - 2 : count, count, -1);
  };
  return concat({border(statement.numbers[1], false), x, border(statement.numbers[2], true)}, axis);
}

View Tracer::concat(const Statement& statement) {
  const size_t axis = operand(statement, 0).axis(statement.numbers[0]);
  std::vector<View> parts;
  for (int value : statement.operands) parts.push_back(values_[value]);
  return concat(parts, axis);
}

View Tracer::concat(const std::vector<View>& parts, size_t axis) {
  Shape shape = parts[0].shape();
  shape[axis] = 0;
  for (const View& part : parts) {
    Shape other = part.shape();
    require(other.size() == shape.size(), "concatenated shapes differ");
    other[axis] = shape[axis] += other[axis];
    require(other == shape, "concatenated shapes differ");
  }
  const View* image = latest_image(parts, 1);
  const Layout layout = image ? Layout(*image) : Layout();
  const View result = allocate(shape, layout);
  Index start = 0;
  for (const View& part : parts) {
    const Index count = part.size(axis);
    copy(part, slice(result, axis, start, count), layout);
    start += count;
  }
  return result;
}

}  // namespace fusematch
