#include "graph/shortcuts.h"

namespace fusematch {
namespace {

using Kind = Instruction::Kind;

// Adding a score to a number this low changes nothing, so a choice of it is a bias too.
constexpr float kAbsorbing = -1e30f;

bool is_softmax(const Instruction& instruction) {
  const RowOp op = instruction.row;
  return instruction.kind == Kind::kRow &&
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
           (op == MapOp::where && position != 0) || slope_of(instruction, position) > 0;
  }

  // The positive factor of this operand in the result, or 0 if there is none.
  float slope_of(const Instruction& instruction, size_t position) const {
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
    if (source.kind != Kind::kLoad || source.from.buffer != Trace::kConstants) return 0;
    for (const Factor& factor : source.from.factors) {
      if (factor.stride != 0) return 0;
    }
    return constants_[source.from.offset];
  }

  const std::vector<Instruction>& code_;
  const std::vector<float>& constants_;
};

}  // namespace

void find_shortcuts(Step& step, const std::vector<float>& constants) {
  const std::vector<Instruction>& code = step.code;
  Mix& mix = *step.mix;
  mix.divides_late =
      mix.weights == int(code.size()) - 1 && is_softmax(code.back()) && code.back().stores.empty();
  if (!mix.divides_late) return;

  const Analysis analysis(code, constants);
  std::vector<bool> follows_score(code.size());
  std::vector<float> slopes(code.size());
  bool rises = true, masked = false;
  mix.same_mask = true;
  for (size_t i = 0; i + 1 < code.size(); ++i) {
    const Instruction& instruction = code[i];
    rises &= instruction.stores.empty() && instruction.kind != Kind::kRow;
    follows_score[i] = instruction.kind == Kind::kProduct;
    slopes[i] = follows_score[i];
    for (size_t position = 0; position < instruction.operands.size(); ++position) {
      const int source = instruction.operands[position];
      if (!follows_score[source]) continue;
      const float slope = slopes[source] * analysis.slope_of(instruction, position);
      slopes[i] = !follows_score[i] && slope > 1e-6f && slope < 1e6f ? slope : 0;
      follows_score[i] = true;
      rises &= analysis.rises_with(instruction, position);
      mix.biased |= instruction.map != MapOp::mul && instruction.map != MapOp::div;
    }
    if (instruction.kind != Kind::kLoad) continue;
    const Access& from = instruction.from;
    masked |= !from.regular || from.col_stride != 0;
    mix.same_mask &= from.is_even_over(step.product.m) && from.rows.back().stride == 0;
  }
  mix.skips_keys = rises && masked;
  // A floor below -1000 lies outside the range in which the slope is used.
  const bool has_floor = code.back().row == RowOp::softmax_above && !(code.back().parameter < -1000);
  mix.slope = rises && !has_floor ? slopes[code.back().operands[0]] : 0;
}

// With fewer queries, rounding the keys and values costs more than it saves.
bool can_be_rounded(const Step& step) {
  constexpr Index kMinQueries = 32;
  const ProductShape& product = step.product;
  const Access &keys = step.b, &values = step.mix->values;
  return step.mix->slope > 0 && product.m >= kMinQueries && product.n >= kPanel && product.k % 2 == 0 &&
         keys.has_float_columns(product.k) && values.has_float_rows() && values.is_even_over(product.n);
}

}  // namespace fusematch
