#include "graph/step.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "graph/shortcuts.h"

namespace fusematch {
namespace {

using Kind = Instruction::Kind;

// For elementwise work alone: the longest rows along which every operand has one stride.
Index free_cols(const Group& group) {
  Index cols = group.count;
  auto narrow = [&](const Walk& walk) {
    cols = walk.factors.empty() ? cols : std::gcd(cols, walk.factors.back().size);
  };
  for (const Operation* member : group.members) {
    for (const Walk& operand : member->operands) narrow(operand);
    narrow(member->result);
  }
  for (const auto& store : group.stores) narrow(store.second);
  return cols;
}

class StepBuilder {
 public:
  StepBuilder(const Group& group, const Trace& trace) : group_(group), trace_(trace) {
    step_.cols = group.cols ? group.cols : free_cols(group);
    step_.rows = group.count / step_.cols;
    step_.whole_rows = group.whole_rows;
  }

  Step run() && {
    for (const Operation* member : group_.members) {
      if (member->kind == Operation::Kind::kLookup) {
        add_lookup(*member);
      } else if (!member->gives_register()) {
        add_writer(*member);
      } else if (member->kind != Operation::Kind::kProduct) {
        if (!fold_into_product(*member)) add(*member);
      } else if (step_.code.empty()) {
        add_product(*member);
      } else {
        add_mix(*member);
      }
    }
    for (const auto& [buffer, place] : group_.stores) {
      if (auto found = registers_.find(buffer); found != registers_.end()) {
        Instruction& instruction = step_.code[found->second];
        instruction.stores.push_back(access(place, instruction.per_row ? step_.rows : step_.cols));
      } else {
        step_.mix->stores.push_back(access(place, step_.mix->cols));
      }
    }
    assign_temporaries();
    if (step_.mix) {
      find_shortcuts(step_, trace_.constants);
      step_.mix->rounded = trace_.rounds_attention && can_be_rounded(step_);
    }
    return std::move(step_);
  }

 private:
  Access access(const Walk& walk, Index cols) const { return {walk, trace_.buffers[walk.buffer], cols}; }

  int emit(Instruction instruction) {
    step_.code.push_back(std::move(instruction));
    return int(step_.code.size()) - 1;
  }

  void add_product(const Operation& operation) {
    step_.kind = group_.whole_rows ? Step::Kind::kAttention : Step::Kind::kMatmul;
    step_.product = operation.product;
    step_.weight = operation.weight;
    step_.quantization = operation.quantization;
    const bool quantized = operation.quantization.rounding != Rounding::kNone;
    step_.a = access(operation.operands[0], quantized ? operation.quantization.stride : operation.product.k);
    step_.b = access(operation.operands[1], operation.product.n);
    Instruction instruction;
    instruction.kind = Kind::kProduct;
    registers_[operation.result.buffer] = emit(instruction);
  }

  void add_mix(const Operation& operation) {
    const Index cols = operation.product.n;
    step_.mix =
        Mix{registers_.at(operation.operands[0].buffer), access(operation.operands[1], cols), cols, {}};
  }

  // A bias, if it is all that reads the product.
  bool fold_into_product(const Operation& operation) {
    if (step_.kind != Step::Kind::kMatmul || &operation != group_.members[1] || operation.map != MapOp::add ||
        step_.cols % kPanel != 0) {
      return false;
    }
    const int product = group_.members[0]->result.buffer;
    int readers = 0;
    for (const Operation* member : group_.members) {
      for (const Walk& operand : member->operands) readers += operand.buffer == product;
    }
    for (const auto& store : group_.stores) readers += store.first == product;
    const Access addend = access(operation.operands[operation.operands[0].buffer == product], step_.cols);
    if (readers != 1 || !addend.has_float_rows() || !addend.is_even_over(step_.product.m)) return false;
    step_.addend = addend;
    registers_[operation.result.buffer] = 0;
    return true;
  }

  int register_for(const Walk& operand, bool per_row, bool spread) {
    if (auto found = registers_.find(operand.buffer); found != registers_.end()) return found->second;
    Instruction load;
    load.per_row = per_row;
    load.spread = spread;
    load.from = access(operand, per_row ? step_.rows : step_.cols);
    return emit(std::move(load));
  }

  void add_lookup(const Operation& operation) {
    Instruction instruction;
    instruction.kind = Kind::kLookup;
    instruction.operation = &operation;
    for (const Walk& operand : operation.operands)
      instruction.settings.push_back(access(operand, instruction.settings.empty() ? 1 : step_.cols));
    registers_[operation.result.buffer] = emit(std::move(instruction));
  }

  void add_writer(const Operation& operation) {
    const bool quantizes = operation.kind == Operation::Kind::kQuantize;
    Instruction instruction;
    instruction.kind = quantizes ? Kind::kQuantize : Kind::kReach;
    instruction.operation = &operation;
    instruction.operands = {register_for(operation.operands[0], false, true)};
    for (size_t i = 1; i < operation.operands.size(); ++i)
      instruction.settings.push_back(access(operation.operands[i], 1));
    instruction.stores = {access(operation.result, quantizes ? operation.quantization.stride : 1)};
    emit(std::move(instruction));
  }

  void add(const Operation& operation) {
    const bool is_row = operation.kind == Operation::Kind::kRow;
    Instruction instruction;
    instruction.kind = is_row ? Kind::kRow : Kind::kMap;
    instruction.map = operation.map;
    instruction.row = operation.row;
    instruction.parameter = operation.parameter;
    instruction.per_row = is_row ? reduces(operation.row) : operation.count != group_.count;
    const bool per_row = instruction.per_row && !is_row;
    for (const Walk& operand : operation.operands)
      instruction.operands.push_back(register_for(operand, per_row, is_row || per_row));
    if (operation.kind == Operation::Kind::kCopy) {
      step_.code.back().stores.push_back(access(operation.result, step_.cols));
    } else {
      registers_[operation.result.buffer] = emit(std::move(instruction));
    }
  }

  void assign_temporaries() {
    std::vector<Instruction>& code = step_.code;
    std::vector<size_t> last_use(code.size());
    for (size_t i = 0; i < code.size(); ++i) {
      for (int operand : code[i].operands) last_use[operand] = i;
    }
    if (step_.mix) last_use[step_.mix->weights] = code.size();
    std::vector<int> vacant;
    for (size_t i = 0; i < code.size(); ++i) {
      // Writing over an operand is safe only if that is laid out like the result.
      auto release = [&](bool alike) {
        for (int operand : code[i].operands) {
          const Instruction& source = code[operand];
          if (last_use[operand] != i ||
              alike != (source.kind != Kind::kLoad && source.per_row == code[i].per_row))
            continue;
          vacant.push_back(source.temporary);
          last_use[operand] = 0;
        }
      };
      release(true);
      if (vacant.empty()) vacant.push_back(step_.temporaries++);
      code[i].temporary = vacant.back();
      vacant.pop_back();
      release(false);
    }
  }

  const Group& group_;
  const Trace& trace_;
  Step step_;
  std::map<int, int> registers_;  // by buffer
};

}  // namespace

std::vector<const Access*> Step::reads() const {
  if (cached) return cached->reads();
  std::vector<const Access*> all;
  if (kind != Kind::kRows) all = {&a, &b};
  if (addend) all.push_back(&*addend);
  if (mix) all.push_back(&mix->values);
  for (const Instruction& instruction : code) {
    if (instruction.kind == Instruction::Kind::kLoad) all.push_back(&instruction.from);
    for (const Access& setting : instruction.settings) all.push_back(&setting);
  }
  return all;
}

std::vector<const Access*> Step::writes() const {
  if (cached) return cached->writes();
  std::vector<const Access*> all;
  for (const Instruction& instruction : code) {
    for (const Access& store : instruction.stores) all.push_back(&store);
  }
  for (size_t i = 0; mix && i < mix->stores.size(); ++i) all.push_back(&mix->stores[i]);
  return all;
}

Step make_step(const Group& group, const Trace& trace) {
  if (!group.members[0]->cached) return StepBuilder(group, trace).run();
  Step step;
  step.kind = Step::Kind::kCachedAttention;
  step.cached = group.members[0]->cached;
  step.rows = group.count, step.cols = 1;
  return step;
}

}  // namespace fusematch
