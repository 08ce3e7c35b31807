// The instructions that read a packed weight, or a table.
#include <algorithm>

#include "graph/tracer.h"
#include "program/error.h"

namespace fusematch {
namespace {

using Kind = Operation::Kind;

}  // namespace

// Numbers: how many axes are summed, then the shape of the weight before packing, summed axes first.
View Tracer::dense(const Statement& statement) {
  const View& a = operand(statement, 0);
  const View& weight = operand(statement, 1);
  const Shape left = a.shape(), right = part(statement.numbers, 1, statement.numbers.size());
  const Index summed = statement.numbers[0];
  require(summed >= 0 && summed <= Index(std::min(left.size(), right.size())), "a product has too few axes");
  const Shape m = part(left, 0, left.size() - summed), k = part(right, 0, summed),
              n = part(right, summed, right.size());
  require(joined(m, k) == left, "the inner sizes of a matrix product differ");

  const Type type = trace_.buffers[weight.buffer].type;
  const ProductShape sizes{1, element_count(m), element_count(k), element_count(n)};
  const Index panels = ceil_div(sizes.n, kPanel);
  const Shape packed =
      type == Type::kFloat ? Shape{panels, sizes.k, kPanel} : Shape{panels, ceil_div(sizes.k, 2), kPanel, 2};
  require(program_.statements[statement.operands[1]].opcode == Opcode::kInput && weight.shape() == packed &&
              (type == Type::kFloat || type == Type::kBfloat16 || type == Type::kUint16),
          "a weight is not packed as the program says");
  const Format format = type == Type::kFloat ? Format::kFloat32 : Format::kBfloat16;
  return product(a, weight.walk(), sizes,
                 {format, sizes.k, sizes.n, round_up(sizes.k, traits_of(format).elements), weight.buffer},
                 joined(m, n));
}

// Operands: data, scales, the sums of the columns, zero points; as far as the format has them.
// Numbers: format, K, N, and the length of a block or of a bounded run.
Weight Tracer::weight(const Statement& statement) const {
  const std::vector<Index>& numbers = statement.numbers;
  require(numbers[0] > 0 && numbers[0] < Index(Format::kCount), "unknown weight format");
  Weight weight{Format(numbers[0]), numbers[1], numbers[2]};
  const FormatTraits& traits = traits_of(weight.format);
  require(element_count({weight.k, weight.n}) > 0, "a weight is empty");
  weight.block = traits.in_blocks ? numbers[3] : round_up(weight.k, traits.elements);
  require(!traits.in_blocks ||
              (weight.block >= kPanel && weight.block <= 4096 && !(weight.block & (weight.block - 1))),
          "a block's length is no power of two from 16 to 4096");

  if (weight.format == Format::kInt8 && numbers[3]) {
    require(numbers[3] == traits.elements || numbers[3] == kRunSteps * traits.elements,
            "a bounded run has neither 4 nor 16 weights");
    weight.bound = numbers[3] == traits.elements ? Bound::kStep : Bound::kRun;
  }

  const Index panels = ceil_div(weight.n, kPanel), cells = checked_product(panels * kPanel, weight.blocks());
  // onnxruntime may have widened it. It keeps its padding.
  if (weight.format == Format::kFloat16 && trace_.buffers[operand(statement, 0).buffer].type == Type::kFloat)
    weight.format = Format::kFloat32;
  const FormatTraits& stored = traits_of(weight.format);
  size_t next = 0;
  auto next_part = [&](Index count, Type type, Type other) {
    require(next < statement.operands.size(), "a part of a weight is missing");
    const int number = values_[statement.operands[next++]].buffer;
    const Buffer& buffer = trace_.buffers[number];
    require(buffer.home == Buffer::Home::kInput && buffer.count == count &&
                (buffer.type == type || buffer.type == other),
            "a weight is not packed as the program says");
    return number;
  };
  weight.data = next_part(checked_product(panels, weight.steps() * kLine / size_of(stored.type)), stored.type,
                          stored.type == Type::kBfloat16 ? Type::kUint16 : stored.type);
  if (traits.scaled) {
    weight.scales = next_part(cells, Type::kFloat, Type::kFloat16);
    weight.half_scales = trace_.buffers[weight.scales].type == Type::kFloat16;
    if (!traits.in_blocks) weight.sums = next_part(cells, Type::kInt32, Type::kInt32);
    if (next < statement.operands.size()) weight.zeros = next_part(cells, Type::kUint8, Type::kUint8);
  }
  require(next == statement.operands.size(), "a weight has too many parts");
  return weight;
}

Rounding Tracer::rounding_of(const Statement& statement) {
  const Rounding end = statement.opcode == Opcode::kProject ? Rounding::kUint8 : Rounding::kCount;
  require(statement.numbers[0] >= 0 && statement.numbers[0] < Index(end), "unknown rounding");
  const Rounding rounding = Rounding(statement.numbers[0]);
  const bool has_grid = rounding == Rounding::kGiven || rounding >= Rounding::kUint8;
  require(statement.operands.size() == (has_grid ? 4 : 2), "wrong count of operands");
  return rounding;
}

// Operands: x, a weight, and for a given rounding its scale and zero point. Numbers: the rounding.
View Tracer::project(const Statement& statement) {
  const View& x = operand(statement, 0);
  const Weight packed = weight(program_.statements[statement.operands[1]]);
  const Rounding rounding = rounding_of(statement);
  Shape shape = x.shape();
  require(!shape.empty() && shape.back() == packed.k, "the inner sizes of a matrix product differ");
  const Index rows = element_count(shape) / packed.k;
  shape.back() = packed.n;
  const ChosenKernel kernel = choose_kernels(set_, rows, packed, rounding)[0];
  if (rows == 0) return filled(0, shape);

  const Quantization how{rounding,     kernel.quantize,   packed.blocks(),
                         packed.block, packed.zeros >= 0, kernel.row_stride};
  return product(rounding == Rounding::kNone ? x : quantized(statement, how),
                 Walk{packed.data, 0, {{packed.n, 1}}}, {1, rows, packed.k, packed.n}, packed, shape,
                 rounding);
}

// The two numbers by which the first operand is quantized, unless each row finds its own.
std::vector<Walk> Tracer::settings_of(const Statement& statement, Rounding rounding) {
  std::vector<Walk> settings;
  if (const View& x = operand(statement, 0); rounding == Rounding::kTensor) {
    const int cell = zeroed(kPanel);
    if (const Index count = element_count(x.shape()))
      trace_.operations.push_back({Kind::kRange, {layout_of(x).walk(x)}, {cell, 0, {}}, count});
    settings = {{cell, 0, {}}, {cell, 1, {}}};
  }
  for (size_t i = 2; i < statement.operands.size(); ++i) {
    const View& number = operand(statement, i);
    const Buffer::Home home = trace_.buffers[number.buffer].home;
    require(element_count(number.shape()) == 1 &&
                (home == Buffer::Home::kInput || home == Buffer::Home::kConstants),
            "a scale or zero point is not one given number");
    settings.push_back(number.walk());
  }
  return settings;
}

// Products that round one operand in the same way share its quantized rows.
View Tracer::quantized(const Statement& statement, const Quantization& how) {
  std::vector<Index> key = {Index(how.rounding), reinterpret_cast<intptr_t>(how.quantize), how.block,
                            how.weight_zeros, statement.operands[0]};
  key.insert(key.end(), statement.operands.begin() + 2, statement.operands.end());
  if (auto found = quantized_.find(key); found != quantized_.end()) return found->second;

  const View& x = operand(statement, 0);
  const Index count = element_count(x.shape());
  Operation operation{Kind::kQuantize, {x.walk()}, Walk(), count};
  operation.cols = x.size(x.rank() - 1);
  operation.quantization = how;
  for (const Walk& setting : settings_of(statement, how.rounding)) operation.operands.push_back(setting);
  const View rows = allocate({operation.count / operation.cols, how.stride});
  operation.result = rows.walk();
  trace_.operations.push_back(std::move(operation));
  return quantized_[key] = rows;
}

// The entries of a table along its first axis. Those of a packed weight are its columns.
View Tracer::take(const Statement& statement) {
  const Statement& source = program_.statements[statement.operands[0]];
  const View& indices = operand(statement, 1);
  Operation operation{Kind::kLookup, {indices.walk()}, Walk(), 0};
  Shape shape = indices.shape();
  if (source.opcode == Opcode::kWeight) {
    operation.weight = weight(source);
    operation.entries = operation.weight.n;
    shape.push_back(operation.cols = operation.weight.k);
  } else {
    const View& table = operand(statement, 0);
    require(table.rank() > 0, "a table has no axes");
    const Shape sizes = table.shape(), entry(sizes.begin() + 1, sizes.end());
    operation.entries = sizes[0];
    operation.cols = element_count(entry);
    operation.operands.push_back(table.walk());
    shape.insert(shape.end(), entry.begin(), entry.end());
  }
  const View result = allocate(shape);
  operation.result = result.walk();
  operation.count = element_count(shape);
  require(operation.entries > 0 || operation.count == 0, "an index is out of range");
  if (operation.count) trace_.operations.push_back(std::move(operation));
  return result;
}

}  // namespace fusematch
