// The first stage of planning: a program and its input shapes become operations on buffers.
//
// All shape checks happen here. Every walk of a trace lies inside its buffer, and no operation is empty.
#pragma once

#include <memory>
#include <vector>

#include "graph/cached_attention.h"
#include "graph/product.h"

namespace fusematch {

struct Operation {
  // A range notes how far its operand extends below and above 0, for a quantization by that range.
  enum class Kind { kCopy, kMap, kRow, kProduct, kLookup, kRange, kQuantize, kCachedAttention, kWindows };
  Kind kind;
  std::vector<Walk> operands;
  Walk result;  // all of a new buffer, except for a copy
  Index count;  // of the first operand where that is read by rows, or else of the result
  MapOp map = MapOp::identity;
  RowOp row = RowOp::reduce_sum;
  float parameter = 0;
  Index cols = 0;  // of those rows, or of a table's entries
  Index entries = 0;
  ProductShape product = {};
  Weight weight = {};
  std::vector<ChosenKernel> kernels = {};
  Quantization quantization = {};
  std::shared_ptr<const CachedAttention> cached = {};
  std::shared_ptr<const Windows> windows = {};  // of the first operand; a product may have them too

  // The others write their results to memory themselves.
  bool gives_register() const {
    if (kind == Kind::kWindows) return windows->work == Windows::Work::kPool;
    return kind != Kind::kRange && kind != Kind::kQuantize && kind != Kind::kCachedAttention;
  }
};

// What both products of an attention may be taken in.
enum class AttentionFormat { kFloat, kInt16, kBfloat16 };

// A padded batch, whose dead rows need not be computed.
struct Padding {
  size_t input;  // the mask of live rows
  Index sequences, tokens;
  bool hides_keys;  // no attention gives a dead key any weight for a live query
};

struct Trace {
  static constexpr int kConstants = 0;  // the number of that buffer

  std::vector<Buffer> buffers;
  std::vector<float> constants;
  std::vector<Operation> operations;
  std::vector<Shape> output_shapes;
  std::vector<CachedAttention> caches;
  AttentionFormat attention = AttentionFormat::kFloat;
  std::optional<Padding> padding;
};

Trace trace(const Program& program, const std::vector<Tensor>& inputs, const InstructionSet& set);

}  // namespace fusematch
