// A node's kernel program, decoded from text. docs/fused-model.md describes the format.
#pragma once

#include <string_view>
#include <vector>

#include "cpu/kernels/kernels.h"

namespace fusematch {

// The newest. Each version only adds instructions and types to the one before.
constexpr Index kFormatVersion = 3;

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
  kFloat16,
  kUint32 = 12,
  kUint64,
  kBfloat16 = 16,
};

// 0 for a type that no program takes.
Index size_of(Type type);
inline bool is_codes(Type type) { return type == Type::kUint8 || type == Type::kInt8; }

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
  kWeight,
  kProject,
  kTake,
  kAttend,
  kPresent,
  kRoundAttention,
  kSkipRows,
  kConvolve,
  kPool,
  kOverlap,
  kPad,
  kInterpolate,
  kChannelsFirst,
};

// The first number of `attend` says which operands follow its queries, keys, values and their two pasts.
constexpr size_t kAttendOperands = 5;
enum AttendOption {
  kHasMask = 1,
  kHasLengths = 2,
  kHasRotation = 4,
  kHasSinks = 8,
  kRotatesByPosition = 16,
  kNanIsZero = 32,
  kWindowStopsAtLastKey = 64,
  kRefusesShortMask = 128,
  kRefusesLongMask = 256,
  kOneColumnIsShort = 512,
  kFloorNeedsKeys = 1024
};

// What a plan needs to know of an input.
enum class Dependence { kNothing, kShapeButPastLength, kShapeButLastAxis, kShape, kContents };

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
  std::vector<Dependence> dependences;  // for each input
};

// Checks all that does not depend on shapes.
Program decode(Index version, std::string_view text);

// With float32 for each float16 input and output.
Program widened(Program program);

std::string_view name_of(MapOp op);
std::string_view name_of(RowOp op);
bool reduces(RowOp op);
// Programs hold a float as the integer with the same bits.
float float_from_bits(Index bits);

}  // namespace fusematch
