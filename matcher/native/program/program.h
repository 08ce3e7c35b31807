// A node's kernel program, decoded from text. docs/fused-model.md describes the format.
#pragma once

#include <string_view>
#include <vector>

#include "cpu/kernels/kernels.h"

namespace fusematch {

constexpr Index kFormatVersion = 1;

// Numbered as in ONNX.
enum class Type {
  kFloat = 1,
  kUint8,
  kInt8,
  kUint16,
  kInt16,
  kInt32,
  kInt64,
  kBool = 9,
  kUint32 = 12,
  kUint64,
  kBfloat16 = 16,
};

// 0 for a type that no program takes.
Index size_of(Type type);

enum class Opcode {
  kInput,
  kOutput,
  kConstant,
  kIntegers,
  kMap,
  kRow,
  kReshape,
  kExpand,
  kTile,
  kTranspose,
  kSqueeze,
  kUnsqueeze,
  kFlatten,
  kSlice,
  kSplit,
  kPick,
  kSplitAxis,
  kMergeAxes,
  kRepeatLike,
  kConcat,
  kBand,
  kPadKeys,
  kSize,
  kPositions,
  kMatmul,
  kContract,
  kDense,
};

// Statement i defines value i, and reads only earlier values.
struct Statement {
  Opcode opcode;
  MapOp map;
  RowOp row;
  std::vector<int> operands;
  std::vector<Index> numbers;
};

struct Program {
  std::vector<Statement> statements;
  std::vector<Type> inputs;
  std::vector<Type> outputs;
  std::vector<bool> shapes_data;  // for each input: its contents are a shape, so plans depend on them
};

// Checks all that does not depend on shapes.
Program decode(Index version, std::string_view text);

std::string_view name_of(MapOp op);
std::string_view name_of(RowOp op);
bool reduces(RowOp op);
// Programs hold a float as the integer with the same bits.
float float_from_bits(Index bits);

}  // namespace fusematch
