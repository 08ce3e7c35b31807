#include "program/program.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <string>

#include "program/error.h"

namespace fusematch {
namespace {

constexpr size_t kMaxStatements = 8192;
constexpr size_t kMany = 4096;

struct Signature {
  std::string_view name;
  Opcode opcode;
  size_t min_operands, max_operands, min_numbers, max_numbers;
  MapOp map = MapOp::identity;
  RowOp row = RowOp::reduce_sum;
};

#define FUSEMATCH_MAP(name, operands, ...) {#name, Opcode::kMap, operands, operands, 0, 0, MapOp::name},
#define FUSEMATCH_ROW(name, reduces) {#name, Opcode::kRow, 1, 1, 3, kMany, MapOp::identity, RowOp::name},
constexpr Signature kSignatures[] = {{"input", Opcode::kInput, 0, 0, 1, 1},
                                     {"output", Opcode::kOutput, 1, 1, 1, 1},
                                     {"constant", Opcode::kConstant, 0, 0, 2, 2},
                                     {"integers", Opcode::kIntegers, 0, 0, 0, kMany},
                                     {"reshape", Opcode::kReshape, 2, 2, 1, 1},
                                     {"expand", Opcode::kExpand, 2, 2, 0, 0},
                                     {"tile", Opcode::kTile, 2, 2, 0, 0},
                                     {"transpose", Opcode::kTranspose, 1, 1, 0, kMany},
                                     {"squeeze", Opcode::kSqueeze, 1, 1, 0, kMany},
                                     {"unsqueeze", Opcode::kUnsqueeze, 1, 1, 0, kMany},
                                     {"flatten", Opcode::kFlatten, 1, 1, 1, 1},
                                     {"slice", Opcode::kSlice, 1, 1, 4, 4},
                                     {"split", Opcode::kSplit, 1, 1, 3, 3},
                                     {"pick", Opcode::kPick, 1, 1, 2, 2},
                                     {"split_axis", Opcode::kSplitAxis, 1, 1, 2, 2},
                                     {"merge_axes", Opcode::kMergeAxes, 1, 1, 1, 1},
                                     {"repeat_like", Opcode::kRepeatLike, 2, 2, 1, 1},
                                     {"concat", Opcode::kConcat, 1, kMany, 1, 1},
                                     {"band", Opcode::kBand, 2, 3, 2, 2},
                                     {"pad_keys", Opcode::kPadKeys, 2, 2, 0, 0},
                                     {"size", Opcode::kSize, 1, 1, 1, 1},
                                     {"positions", Opcode::kPositions, 1, 1, 1, 1},
                                     {"matmul", Opcode::kMatmul, 2, 2, 0, 0},
                                     {"contract", Opcode::kContract, 2, 2, 2, 2},
                                     {"dense", Opcode::kDense, 2, 2, 2, kMany},

#include "cpu/kernels/elementwise.def"
                                     FUSEMATCH_ROW_OPS(FUSEMATCH_ROW)};

template <class Fits>
const Signature* signature_that(Fits fits) {
  return std::find_if(std::begin(kSignatures), std::end(kSignatures), fits);
}

std::string_view take_until(std::string_view& text, char separator) {
  std::string_view first = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), first.size() + 1));
  return first;
}

std::vector<Index> integers_in(std::string_view text) {
  std::vector<Index> numbers;
  while (!text.empty()) {
    std::string_view word = take_until(text, ' ');
    if (word.empty()) continue;
    Index number = 0;
    auto [end, failure] = std::from_chars(word.data(), word.data() + word.size(), number);
    require(failure == std::errc() && end == word.data() + word.size(), "expected an integer");
    require(numbers.size() < kMany, "too many numbers");
    numbers.push_back(number);
  }
  return numbers;
}

Statement parse(std::string_view line, size_t position) {
  std::string_view name = take_until(line, ' ');
  const Signature* signature = signature_that([&](const Signature& known) { return known.name == name; });
  require(signature != std::end(kSignatures), "unknown op");
  Statement statement{signature->opcode, signature->map, signature->row, {}, {}};
  for (Index operand : integers_in(take_until(line, ':'))) {
    require(operand >= 0 && operand < static_cast<Index>(position), "an operand is not an earlier value");
    statement.operands.push_back(static_cast<int>(operand));
  }
  statement.numbers = integers_in(line);
  size_t operands = statement.operands.size(), numbers = statement.numbers.size();
  require(operands >= signature->min_operands && operands <= signature->max_operands,
          "wrong count of operands");
  require(numbers >= signature->min_numbers && numbers <= signature->max_numbers, "wrong count of numbers");
  return statement;
}

Type type_numbered(Index number) {
  require(number > 0 && number < 32 && size_of(static_cast<Type>(number)), "unknown element type");
  return static_cast<Type>(number);
}

void append(Program& program, Statement statement) {
  const Opcode opcode = statement.opcode;
  for (size_t i = 0; i < statement.operands.size(); ++i) {
    const size_t operand = static_cast<size_t>(statement.operands[i]);
    const Opcode source = program.statements[operand].opcode;
    const bool is_shape =
        i == 1 && (opcode == Opcode::kReshape || opcode == Opcode::kExpand || opcode == Opcode::kTile);
    if (is_shape && source == Opcode::kInput) {
      require(program.inputs[operand] == Type::kInt64, "a shape is not int64");
      program.shapes_data[operand] = true;
    } else {
      require(is_shape == (source == Opcode::kIntegers) && source != Opcode::kOutput,
              "wrong kind of operand");
    }
  }
  if (opcode == Opcode::kInput) {
    require(program.inputs.size() == program.statements.size(), "inputs must come first");
    program.inputs.push_back(type_numbered(statement.numbers[0]));
    program.shapes_data.push_back(false);
  } else if (opcode == Opcode::kOutput) {
    Type type = type_numbered(statement.numbers[0]);
    require(type == Type::kFloat || type == Type::kBool, "an output is neither float32 nor bool");
    program.outputs.push_back(type);
  }
  program.statements.push_back(std::move(statement));
}

}  // namespace

Index size_of(Type type) {
  switch (type) {
    case Type::kUint8:
    case Type::kInt8:
    case Type::kBool:
      return 1;
    case Type::kUint16:
    case Type::kInt16:
    case Type::kBfloat16:
      return 2;
    case Type::kFloat:
    case Type::kInt32:
    case Type::kUint32:
      return 4;
    case Type::kInt64:
    case Type::kUint64:
      return 8;
  }
  return 0;
}

std::string_view name_of(MapOp op) {
  return signature_that(
             [&](const Signature& known) { return known.opcode == Opcode::kMap && known.map == op; })
      ->name;
}

std::string_view name_of(RowOp op) {
  return signature_that(
             [&](const Signature& known) { return known.opcode == Opcode::kRow && known.row == op; })
      ->name;
}

bool reduces(RowOp op) {
#define FUSEMATCH_REDUCES(name, reduces) reduces,
  static constexpr bool kReduces[] = {FUSEMATCH_ROW_OPS(FUSEMATCH_REDUCES)};
  return kReduces[static_cast<int>(op)];
}

float float_from_bits(Index bits) {
  const uint32_t word = static_cast<uint32_t>(bits);
  float number;
  std::memcpy(&number, &word, sizeof number);
  return number;
}

Program decode(Index version, std::string_view text) {
  if (version != kFormatVersion) {
    throw Error("the kernel program has format version " + std::to_string(version) +
                ", but this library reads version " + std::to_string(kFormatVersion));
  }
  Program program;
  try {
    while (!text.empty()) {
      require(program.statements.size() < kMaxStatements, "too many statements");
      append(program, parse(take_until(text, '\n'), program.statements.size()));
    }
    require(!program.outputs.empty(), "no output");
  } catch (const Error& error) {
    throw Error("damaged kernel program, line " + std::to_string(program.statements.size() + 1) + ": " +
                error.what());
  }
  return program;
}

}  // namespace fusematch
