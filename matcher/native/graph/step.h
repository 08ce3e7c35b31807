// The third stage of planning: a group becomes a step, and each kind of step has one loop.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "graph/group.h"

namespace fusematch {

// Instruction i defines register i, which holds a block of a value or one number for each of its rows.
struct Instruction {
  enum class Kind { kProduct, kLoad, kMap, kRow, kLookup, kRange, kQuantize, kDecode, kEncode, kWindows };
  Kind kind = Kind::kLoad;
  MapOp map = MapOp::identity;
  RowOp row = RowOp::reduce_sum;
  float parameter = 0;
  std::vector<int> operands;
  bool per_row = false;
  bool spread = false;  // a load whose reader takes no uniform tile
  Access from;
  // A lookup's indices and table, the two numbers that a quantization goes by, or an image and its weights.
  // By those numbers kDecode loads codes, and kEncode stores its operand as codes.
  std::vector<Access> settings;
  const Operation* operation = nullptr;  // for those three; it lives in the plan
  Clamp clamp;                           // of a depthwise convolution, whose third setting is its bias
  std::vector<Access> stores;
  int temporary = 0;  // the block of scratch memory that it may use; a product has block 0
};

// What tasks divide among them. tiling.cc sets the sizes of blocks, and the offsets that end in `_at`, which
// are in a worker's scratch memory.
struct Domain {
  Index runs = 1, rows = 0, cols = 0;  // the rows are that many equal runs, and a task lies within one
  Index scratch = 0;
  bool over_live_rows = false;  // see ragged.h
};

struct RowProgram : Domain {
  std::vector<Instruction> code;
  int temporaries = 0;
  Index block_rows = 0, block_cols = 0;
  Index temporaries_at = 0, temporary_size = 0;
  Index temporary_stride = 0;  // 0 to follow each block's width

  std::vector<const Access*> reads() const;
  std::vector<const Access*> writes() const;
};

struct RowsStep : RowProgram {
  bool whole_rows = false;
};

// The row program is the product's epilogue.
struct ProductStep : RowProgram {
  ProductShape shape;
  LeftView left;
  Access right;
  Weight weight;
  std::optional<Access> addend;  // added to the tiles while they are in registers
  Clamp clamp;                   // and so is this
  std::vector<ChosenKernel> kernels;
  Index band_rows = 0, max_band_rows = 0;  // whose epilogue runs together, while they are in L1
  Index left_at = 0, right_at = 0, result_at = 0;

  std::vector<const Access*> reads() const;
};

// Also a plain product, which takes over where a result is not finite: a tile would spread that.
struct ToomCookStep : ProductStep {
  Index task_tiles = 0;
  Index point_cols = 0, slice = 0;                         // columns and channels of one multiplication
  Index band_strips = 0;                                   // whose epilogue runs together
  Index input_stride = 0, input_plane = 0, sum_plane = 0;  // between tiles, and between points
  Index inputs_at = 0, weights_at = 0, sums_at = 0, outputs_at = 0, patch_at = 0, halfway_at = 0;

  const Windows& windows() const { return std::get<WindowRows>(left).windows; }
};

// The second product of an attention, and what shortcuts.cc found out about its weights.
struct ValueProduct {
  int weights;  // the register
  Access values;
  Index cols;
  std::vector<Access> stores;
  bool divides_late = false;  // the weights are the last instruction, a softmax that nothing else reads
  bool skips_keys = false;    // and that softmax's operand never falls as the score rises
  bool same_mask = false;     // and all queries of a head have the same mask
  float scale = 0;            // if not 0, the softmax's operand is scale * score + bias
  bool biased = false;        // that bias is not known to be 0
  bool streamed = false;      // the exponentials may be taken in registers, in one pass over the keys
  AttentionFormat format = AttentionFormat::kFloat;
};

// How an attention over live rows finds a sequence's first live token in a buffer.
struct Shift {
  int buffer;
  Index stride;  // in bytes, from token to token
  bool packed;
};

// The row program works on the scores.
struct AttentionStep : RowProgram {
  ProductShape shape;  // of the scores
  Access queries, keys;
  std::optional<ValueProduct> context;
  std::vector<Shift> shifts;
  Index queries_at = 0, keys_at = 0, scores_at = 0, values_at = 0, statistics_at = 0;
  Index streamed_at = 0;
  Index rounded_at = 0;  // rounded keys and values, a panel of keys, channels' statistics, a block of scores

  std::vector<const Access*> reads() const;
  std::vector<const Access*> writes() const;
};

// Its rows are its tasks.
struct CacheStep : Domain, CachedAttention {
  Index queries_at = 0, keys_at = 0, scores_at = 0, values_at = 0, statistics_at = 0, sums_at = 0,
        spare_at = 0;
};

// Packs the live rows of a tensor together, or spreads them out again with zeros between them.
struct MoveStep : Domain {
  Access from, to;
  bool spreads = false;

  std::vector<const Access*> reads() const { return {&from}; }
  std::vector<const Access*> writes() const { return {&to}; }
};

using Step = std::variant<RowsStep, ProductStep, ToomCookStep, AttentionStep, CacheStep, MoveStep>;

Step make_step(const Group& group, const Trace& trace);

inline const Domain& domain_of(const Step& step) {
  return std::visit([](const Domain& domain) -> const Domain& { return domain; }, step);
}
// The step, if it multiplies by a packed weight.
inline const ProductStep* with_weight(const Step& step) {
  const ProductStep* product = std::get_if<ProductStep>(&step);
  return product && product->weight.format != Format::kComputed ? product : nullptr;
}
std::vector<const Access*> reads_of(const Step& step);
std::vector<const Access*> writes_of(const Step& step);

}  // namespace fusematch
