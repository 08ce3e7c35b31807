#include "program/program.h"

#include <algorithm>
#include <array>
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
                                     {"pad_keys", Opcode::kPadKeys, 2, 2, 0, 1},
                                     {"size", Opcode::kSize, 1, 1, 1, 1},
                                     {"positions", Opcode::kPositions, 1, 1, 1, 1},
                                     {"matmul", Opcode::kMatmul, 2, 2, 0, 0},
                                     {"contract", Opcode::kContract, 2, 2, 2, 2},
                                     {"dense", Opcode::kDense, 2, 2, 2, kMany},
                                     {"weight", Opcode::kWeight, 1, 4, 4, 4},
                                     {"project", Opcode::kProject, 2, 4, 1, 1},
                                     {"take", Opcode::kTake, 2, 2, 0, 0},
                                     {"attend", Opcode::kAttend, 5, 11, 9, 9},
                                     {"present", Opcode::kPresent, 1, 1, 1, 1},
                                     {"round_attention", Opcode::kRoundAttention, 0, 0, 0, 1},
                                     {"skip_rows", Opcode::kSkipRows, 1, 1, 1, 1},
                                     {"convolve", Opcode::kConvolve, 2, 4, 8, 13},
                                     {"pool", Opcode::kPool, 1, 2, 7, 12},
                                     {"overlap", Opcode::kOverlap, 1, 2, 5, 10},
                                     {"pad", Opcode::kPad, 2, 2, 4, 4},
                                     {"interpolate", Opcode::kInterpolate, 2, 2, 4, 4},
                                     {"channels_first", Opcode::kChannelsFirst, 1, 1, 0, 0},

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

bool is_shape(const Statement& statement, size_t i) {
  const Opcode opcode = statement.opcode;
  return i == 1 && (opcode == Opcode::kReshape || opcode == Opcode::kExpand || opcode == Opcode::kTile ||
                    opcode == Opcode::kInterpolate);
}

// Which of an `attend`'s operands are its lengths, or 0.
size_t first_length(const Statement& attend) {
  const Index given = attend.numbers[0];
  return given & kHasLengths ? kAttendOperands + (given & kHasMask) : 0;
}

// Shapes, weights and outputs are no tensors, and some operands must be inputs.
void check_operand(const Program& program, const Statement& statement, size_t i) {
  const size_t operand = static_cast<size_t>(statement.operands[i]);
  const Opcode opcode = statement.opcode, source = program.statements[operand].opcode;
  auto is_input = [&](Type type) { return source == Opcode::kInput && program.inputs[operand] == type; };
  bool fits = source != Opcode::kIntegers && source != Opcode::kOutput && source != Opcode::kWeight &&
              source != Opcode::kPresent && source != Opcode::kRoundAttention && source != Opcode::kSkipRows;
  if (is_shape(statement, i)) fits = source == Opcode::kIntegers || is_input(Type::kInt64);
  if ((opcode == Opcode::kProject || opcode == Opcode::kConvolve) && i == 1) fits = source == Opcode::kWeight;
  if (opcode == Opcode::kTake && i == 0) fits |= source == Opcode::kWeight;
  if (opcode == Opcode::kSkipRows) fits = is_input(Type::kBool);
  if (opcode == Opcode::kPresent) fits = source == Opcode::kAttend;
  if (opcode == Opcode::kAttend && (i == 3 || i == 4)) fits = is_input(Type::kFloat);
  if (opcode == Opcode::kAttend && first_length(statement) && i - first_length(statement) < 2)
    fits = is_input(Type::kInt32);
  require(fits, "wrong kind of operand");
}

Dependence dependence_on(const Statement& statement, size_t i) {
  if (is_shape(statement, i)) return Dependence::kContents;
  if (statement.opcode != Opcode::kAttend) return Dependence::kShape;
  if (i == 3 || i == 4) return Dependence::kShapeButPastLength;
  return i == kAttendOperands && statement.numbers[0] & kHasMask ? Dependence::kShapeButLastAxis
                                                                 : Dependence::kShape;
}

void append(Program& program, Statement statement) {
  const Opcode opcode = statement.opcode;
  const Index first = statement.numbers.empty() ? 0 : statement.numbers[0];
  if (opcode == Opcode::kAttend) {
    const size_t pairs = bool(first & kHasLengths) + bool(first & kHasRotation);
    require(statement.operands.size() ==
                kAttendOperands + bool(first & kHasMask) + bool(first & kHasSinks) + 2 * pairs,
            "wrong count of operands");
  }
  for (size_t i = 0; i < statement.operands.size(); ++i) {
    check_operand(program, statement, i);
    if (size_t(statement.operands[i]) >= program.inputs.size()) continue;
    Dependence& known = program.dependences[statement.operands[i]];
    const Dependence own = dependence_on(statement, i);
    known = known == Dependence::kNothing || known == own ? own : std::max({known, own, Dependence::kShape});
  }
  if (opcode == Opcode::kInput) {
    require(program.inputs.size() == program.statements.size(), "inputs must come first");
    program.inputs.push_back(type_numbered(first));
    program.dependences.push_back(Dependence::kNothing);
  } else if (opcode == Opcode::kOutput) {
    Type type = type_numbered(first);
    require(type == Type::kFloat || type == Type::kFloat16 || type == Type::kBool || is_codes(type),
            "an output is not float32, float16, bool or of 8 bits");
    program.outputs.push_back(type);
  } else if (opcode == Opcode::kPresent) {
    require(first == 0 || first == 1, "a present is neither keys nor values");
    program.outputs.push_back(Type::kFloat);
  }
  program.statements.push_back(std::move(statement));
}

void check_presents(const Program& program) {
  std::vector<std::array<int, 2>> counts(program.statements.size());
  for (const Statement& statement : program.statements) {
    if (statement.opcode == Opcode::kPresent) ++counts[statement.operands[0]][statement.numbers[0]];
  }
  for (size_t i = 0; i < counts.size(); ++i) {
    require(program.statements[i].opcode != Opcode::kAttend || counts[i] == std::array{1, 1},
            "an attend lacks a present, or has one twice");
  }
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
    case Type::kFloat16:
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

Program widened(Program program) {
  for (std::vector<Type>* types : {&program.inputs, &program.outputs})
    std::replace(types->begin(), types->end(), Type::kFloat16, Type::kFloat);
  for (Statement& statement : program.statements) {
    if (statement.opcode == Opcode::kOutput && statement.numbers[0] == Index(Type::kFloat16))
      statement.numbers[0] = Index(Type::kFloat);
  }
  return program;
}

Program decode(Index version, std::string_view text) {
  if (version < 1 || version > kFormatVersion) {
    throw Error("the kernel program has format version " + std::to_string(version) +
                ", but this library reads versions 1 to " + std::to_string(kFormatVersion));
  }
  Program program;
  try {
    while (!text.empty()) {
      require(program.statements.size() < kMaxStatements, "too many statements");
      append(program, parse(take_until(text, '\n'), program.statements.size()));
    }
    require(!program.outputs.empty(), "no output");
    check_presents(program);
  } catch (const Error& error) {
    throw Error("damaged kernel program, line " + std::to_string(program.statements.size() + 1) + ": " +
                error.what());
  }
  return program;
}

}  // namespace fusematch
