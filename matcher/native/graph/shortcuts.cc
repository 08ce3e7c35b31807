#include "graph/shortcuts.h"

namespace fusematch {
namespace {

using InstructionKind = Instruction::Kind;

// Adding a score to a number this low changes nothing, so a choice of it is a bias too.
constexpr float kAbsorbing = -1e30f;

// With fewer, rounding the keys and values costs more than it saves.
constexpr Index kQueriesWorthRounding = 32;

bool is_softmax(const Instruction& instruction) {
  const RowOp op = instruction.row;
  return instruction.kind == InstructionKind::kRow &&
         (op == RowOp::softmax || op == RowOp::softmax_or_zero || op == RowOp::softmax_above);
}

class Analysis {
 public:
  Analysis(const std::vector<Instruction>& code, const std::vector<float>& constants)
      : code_(code), constants_(constants) {}

  // Whether the result never falls as this operand rises.
  bool rises_with(const Instruction& instruction, size_t position) const {
    const MapOp op = instruction.map;
    return op == MapOp::min || op == MapOp::max || op == MapOp::tanh ||
           (op == MapOp::where && position != 0) || scale_of(instruction, position) > 0;
  }

  // The positive factor of this operand in the result, or 0 if there is none.
  float scale_of(const Instruction& instruction, size_t position) const {
    auto other = [&](size_t at) { return constant(code_[instruction.operands[at]]); };
    auto moderate = [](float number) { return number > 1e-10f && number < 1e10f ? number : 0; };
    switch (instruction.map) {
      case MapOp::add:
        return 1;
      case MapOp::sub:
        return position == 0;
      case MapOp::max:
        return other(1 - position) <= kAbsorbing;
      case MapOp::where:
        return position != 0 && other(3 - position) <= kAbsorbing;
      case MapOp::div:
        return position == 0 && moderate(other(1)) > 0 ? 1 / other(1) : 0;
      case MapOp::mul:
        return moderate(other(1 - position));
      case MapOp::mul_add:
        return position == 2 ? 1 : moderate(other(1 - position));
      default:
        return 0;
    }
  }

 private:
  // The one number that it loads, or else 0.
  float constant(const Instruction& source) const {
    if (source.kind != InstructionKind::kLoad || source.from.buffer != Trace::kConstants) return 0;
    for (const Factor& factor : source.from.factors) {
      if (factor.stride != 0) return 0;
    }
    return constants_[source.from.offset];
  }

  const std::vector<Instruction>& code_;
  const std::vector<float>& constants_;
};

}  // namespace

void find_shortcuts(AttentionStep& step, const Trace& trace) {
  const std::vector<Instruction>& code = step.code;
  ValueProduct& context = *step.context;
  context.divides_late =
      context.weights == int(code.size()) - 1 && is_softmax(code.back()) && code.back().stores.empty();
  if (!context.divides_late) return;

  const Analysis analysis(code, trace.constants);
  std::vector<bool> follows_score(code.size());
  std::vector<float> scales(code.size());
  bool rises = true, masked = false;
  context.same_mask = true;
  for (size_t i = 0; i + 1 < code.size(); ++i) {
    const Instruction& instruction = code[i];
    rises &= instruction.stores.empty() && instruction.kind != InstructionKind::kRow;
    follows_score[i] = instruction.kind == InstructionKind::kProduct;
    scales[i] = follows_score[i];
    for (size_t position = 0; position < instruction.operands.size(); ++position) {
      const int source = instruction.operands[position];
      if (!follows_score[source]) continue;
      const float scale = scales[source] * analysis.scale_of(instruction, position);
      scales[i] = !follows_score[i] && scale > 1e-6f && scale < 1e6f ? scale : 0;
      follows_score[i] = true;
      rises &= analysis.rises_with(instruction, position);
      context.biased |= instruction.map != MapOp::mul && instruction.map != MapOp::div;
    }
    if (instruction.kind != InstructionKind::kLoad) continue;
    const Access& from = instruction.from;
    masked |= !from.regular || from.col_stride != 0;
    context.same_mask &= from.is_even_over(step.shape.m) && from.rows.back().stride == 0;
  }
  context.skips_keys = rises && masked;
  // A floor below -1000 lies outside the range in which the scale is used.
  const bool has_floor = code.back().row == RowOp::softmax_above && !(code.back().parameter < -1000);
  context.scale = rises && !has_floor ? scales[code.back().operands[0]] : 0;

  const ProductShape& shape = step.shape;
  context.streamed = context.scale > 0 && shape.n >= kPanel && shape.m >= kQueriesWorthPacking;
  const bool worth_rounding = trace.attention == AttentionFormat::kInt16
                                  ? shape.m >= kQueriesWorthRounding && shape.k % 2 == 0
                                  : shape.m >= kTileLines;
  if (context.streamed && worth_rounding && step.keys.has_float_columns(shape.k) &&
      context.values.has_float_rows() && context.values.is_even_over(shape.n))
    context.format = trace.attention;
}

}  // namespace fusematch
