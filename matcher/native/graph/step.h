// The third stage of planning: a group becomes a step, which one of the three kernels runs.
#pragma once

#include <optional>
#include <vector>

#include "graph/group.h"

namespace fusematch {

// Instruction i defines register i, which holds a block of a value or one number for each of its rows.
struct Instruction {
  enum class Kind { kProduct, kLoad, kMap, kRow, kLookup, kReach, kQuantize };
  Kind kind = Kind::kLoad;
  MapOp map = MapOp::identity;
  RowOp row = RowOp::reduce_sum;
  float parameter = 0;
  std::vector<int> operands;
  bool per_row = false;
  bool spread = false;  // a load whose reader takes no uniform tile
  Access from;
  std::vector<Access>
      settings;  // a lookup's indices and table, or the two numbers that a quantization goes by
  const Operation* operation = nullptr;  // for those two; it lives in the plan
  std::vector<Access> stores;
  int temporary = 0;  // the block of scratch memory that it may use; a product has block 0
};

// The second product of an attention.
struct Mix {
  int weights;  // the register
  Access values;
  Index cols;
  std::vector<Access> stores;
  bool divides_late = false;  // the weights are the last instruction, a softmax that nothing else reads
  bool skips_keys = false;    // and that softmax's operand never falls as the score rises
  bool same_mask = false;     // and all queries of a head have the same mask
  float slope = 0;            // if not 0, the softmax's operand is slope * score + bias
  bool biased = false;        // that bias is not known to be 0
  bool rounded = false;       // both products may be taken in int16
};

struct Step {
  enum class Kind { kRows, kMatmul, kAttention, kCachedAttention };
  Kind kind = Kind::kRows;
  Index rows = 0, cols = 0;
  bool whole_rows = false;
  std::vector<Instruction> code;
  int temporaries = 0;

  ProductShape product;
  Access a, b;
  Weight weight;
  Quantization quantization;     // of `a`
  std::optional<Access> addend;  // added to a matmul's tiles while they are in registers
  std::optional<Mix> mix;
  std::shared_ptr<const CachedAttention> cached;  // its tasks are the rows

  std::vector<const Access*> reads() const;
  std::vector<const Access*> writes() const;
};

Step make_step(const Group& group, const Trace& trace);

}  // namespace fusematch
