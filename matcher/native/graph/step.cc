#include "graph/step.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "graph/shortcuts.h"

namespace fusematch {
namespace {

using InstructionKind = Instruction::Kind;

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

bool takes_toom_cook(const Operation& product) { return product.windows && product.windows->toom_cook; }

class StepBuilder {
 public:
  StepBuilder(const Group& group, const Trace& trace)
      : group_(group), trace_(trace), first_(*group.members[0]) {
    step_.cols = group.cols ? group.cols : free_cols(group);
    step_.rows = group.count / step_.cols;
  }

  RowsStep rows() && {
    const bool is_depthwise = first_.windows && first_.windows->pooling == Pooling::kWeightedSum;
    return {program(is_depthwise ? start_with_depthwise() : 0), group_.whole_rows};
  }

  ToomCookStep toom_cook() && {
    ToomCookStep step{std::move(*this).product()};
    step.runs = first_.windows->batch;
    return step;
  }

  ProductStep product() && {
    start_with_product();
    ProductStep step;
    step.addend = folded_addend();
    size_t done = step.addend ? 2 : 1;
    if (first_.weight.format == Format::kFloat32 && !takes_toom_cook(first_)) step.clamp = folded_clamp(done);
    static_cast<RowProgram&>(step) = program(done);
    const ChosenKernel& kernel = first_.kernels[0];
    step.shape = first_.product, step.weight = first_.weight, step.kernels = first_.kernels;
    if (first_.windows) {
      step.left = window_rows();
    } else {
      step.left = PlainRows{access(first_.operands[0], kernel.quantize ? kernel.row_stride : step.shape.k)};
    }
    step.right = access(first_.operands[1], step.shape.n);
    return step;
  }

  AttentionStep attention() && {
    start_with_product();
    AttentionStep step;
    static_cast<RowProgram&>(step) = program(1);
    step.shape = first_.product, step.context = context_;
    step.queries = access(first_.operands[0], step.shape.k);
    step.keys = access(first_.operands[1], step.shape.n);
    if (step.context) find_shortcuts(step, trace_);
    return step;
  }

 private:
  // From the members after the first `done`.
  RowProgram program(size_t done) {
    for (size_t i = done; i < group_.members.size(); ++i) {
      const Operation& member = *group_.members[i];
      if (member.kind == Operation::Kind::kLookup) {
        add_lookup(member);
      } else if (member.kind == Operation::Kind::kWindows) {
        add_windows(member);
      } else if (member.kind == Operation::Kind::kProduct) {
        const Index cols = member.product.n;
        context_ = {registers_.at(member.operands[0].buffer), access(member.operands[1], cols), cols, {}};
      } else if (!add_conversion(member)) {
        member.gives_register() ? add(member) : add_writer(member);
      }
    }
    for (const auto& [buffer, place] : group_.stores) {
      if (auto found = registers_.find(buffer); found != registers_.end()) {
        Instruction& instruction = step_.code[found->second];
        instruction.stores.push_back(access(place, instruction.per_row ? step_.rows : step_.cols));
      } else {
        context_->stores.push_back(access(place, context_->cols));
      }
    }
    assign_temporaries();
    return std::move(step_);
  }

  Access access(const Walk& walk, Index cols) const { return {walk, trace_.buffers[walk.buffer], cols}; }

  int emit(Instruction instruction) {
    step_.code.push_back(std::move(instruction));
    return int(step_.code.size()) - 1;
  }

  void start_with_product() {
    Instruction instruction;
    instruction.kind = InstructionKind::kProduct;
    registers_[first_.result.buffer] = emit(instruction);
    step_.runs = first_.product.batch;
  }

  // Returns how many members the first instruction does.
  size_t start_with_depthwise() {
    add_windows(first_);
    size_t done = 1;
    if (const std::optional<Access> bias = next_addend(); bias && is_one_row(*bias)) {
      step_.code[0].settings.push_back(*bias);
      registers_[group_.members[done++]->result.buffer] = 0;
    }
    step_.code[0].clamp = folded_clamp(done);
    return done;
  }

  static bool is_one_row(const Access& access) {
    return access.rows.size() == 1 && (access.rows[0].stride == 0 || access.rows[0].size == 1);
  }

  // Whether the member after the first `done` is elementwise, and is all that reads the last of those.
  bool only_follows(size_t done) const {
    if (done >= group_.members.size() || group_.members[done]->kind != Operation::Kind::kMap) return false;
    const int value = group_.members[done - 1]->result.buffer;
    int readers = 0, own = 0;
    for (const Operation* member : group_.members) {
      for (const Walk& operand : member->operands)
        (member == group_.members[done] ? own : readers) += operand.buffer == value;
    }
    for (const auto& store : group_.stores) readers += store.first == value;
    return own == 1 && readers == 0;
  }

  // What is added to the first member's result, if that sum is all that reads it.
  std::optional<Access> next_addend() const {
    if (!only_follows(1) || group_.members[1]->map != MapOp::add) return {};
    const std::vector<Walk>& operands = group_.members[1]->operands;
    const Access addend = access(operands[operands[0].buffer == first_.result.buffer], step_.cols);
    return addend.has_float_rows() ? std::optional(addend) : std::nullopt;
  }

  std::optional<Access> folded_addend() {
    const std::optional<Access> addend = step_.cols % kPanel ? std::nullopt : next_addend();
    if (!addend || !addend->is_even_over(first_.product.m) ||
        (takes_toom_cook(first_) && !is_one_row(*addend)))
      return {};
    registers_[group_.members[1]->result.buffer] = 0;
    return addend;
  }

  // A lower bound and then an upper one, as far as they come next. `done` moves past them.
  Clamp folded_clamp(size_t& done) {
    Clamp clamp;
    for (const MapOp op : {MapOp::relu, MapOp::max, MapOp::min}) {
      if (!only_follows(done) || group_.members[done]->map != op) continue;
      const Operation& member = *group_.members[done];
      const Walk& given = member.operands.back();
      const bool is_number =
          given.buffer == Trace::kConstants && given.factors == coalesced({{member.count, 0}});
      const float bound = op == MapOp::relu ? 0 : is_number ? trace_.constants[given.offset] : NAN;
      if (std::isnan(bound)) break;
      if (op == MapOp::min) clamp.high = bound;
      if (op != MapOp::min) clamp.low = std::max(clamp.low, bound);
      clamp.is_set = true;
      registers_[member.result.buffer] = 0;
      ++done;
    }
    return clamp;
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
    instruction.kind = InstructionKind::kLookup;
    instruction.operation = &operation;
    for (const Walk& operand : operation.operands)
      instruction.settings.push_back(access(operand, instruction.settings.empty() ? 1 : step_.cols));
    registers_[operation.result.buffer] = emit(std::move(instruction));
  }

  WindowRows window_rows() const {
    WindowRows rows{access(first_.operands[0], 1), *first_.windows, first_.quantization, {}};
    for (size_t i = 2; i < first_.operands.size(); ++i)
      rows.settings.push_back(access(first_.operands[i], 1));
    return rows;
  }

  void add_windows(const Operation& operation) {
    Instruction instruction;
    instruction.kind = InstructionKind::kWindows;
    instruction.operation = &operation;
    for (const Walk& operand : operation.operands) instruction.settings.push_back(access(operand, 1));
    if (!operation.gives_register()) instruction.stores = {access(operation.result, 1)};
    registers_[operation.result.buffer] = emit(std::move(instruction));
  }

  void add_writer(const Operation& operation) {
    const bool quantizes = operation.kind == Operation::Kind::kQuantize;
    Instruction instruction;
    instruction.kind = quantizes ? InstructionKind::kQuantize : InstructionKind::kRange;
    instruction.operation = &operation;
    instruction.operands = {register_for(operation.operands[0], false, true)};
    for (size_t i = 1; i < operation.operands.size(); ++i)
      instruction.settings.push_back(access(operation.operands[i], 1));
    instruction.stores = {access(operation.result, quantizes ? operation.quantization.stride : 1)};
    emit(std::move(instruction));
  }

  // By one scale and zero point, codes are converted on their way from or to memory.
  bool add_conversion(const Operation& operation) {
    const bool decodes = operation.map == MapOp::dequantize;
    if (!decodes && operation.map != MapOp::to_uint8 && operation.map != MapOp::to_int8) return false;
    if (operation.count != group_.count || group_.kind == Group::Kind::kAttention) return false;
    Instruction instruction;
    for (size_t i = 1; i < 3; ++i) {
      const Walk& setting = operation.operands[i];
      if (registers_.count(setting.buffer) || setting.factors != coalesced({{operation.count, 0}}))
        return false;
      instruction.settings.push_back(access({setting.buffer, setting.offset, {}}, 1));
    }
    const Walk& x = operation.operands[0];
    const int result = operation.result.buffer;
    if (decodes) {
      if (registers_.count(x.buffer) || !is_codes(trace_.buffers[x.buffer].type)) return false;
      instruction.kind = InstructionKind::kDecode;
      instruction.from = access(x, step_.cols);
    } else {
      for (const Operation* member : group_.members) {
        for (const Walk& operand : member->operands) {
          if (operand.buffer == result) return false;
        }
      }
      for (const auto& [buffer, place] : group_.stores) {
        if (buffer == result && trace_.buffers[place.buffer].type != trace_.buffers[result].type)
          return false;
      }
      if (auto found = registers_.find(x.buffer);
          found != registers_.end() && step_.code[found->second].per_row)
        return false;
      instruction.kind = InstructionKind::kEncode;
      instruction.operands = {register_for(x, false, false)};
    }
    registers_[result] = emit(std::move(instruction));
    return true;
  }

  void add(const Operation& operation) {
    const bool is_row = operation.kind == Operation::Kind::kRow;
    Instruction instruction;
    instruction.kind = is_row ? InstructionKind::kRow : InstructionKind::kMap;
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
    if (context_) last_use[context_->weights] = code.size();
    std::vector<int> vacant;
    for (size_t i = 0; i < code.size(); ++i) {
      // Writing over an operand is safe only if that is laid out like the result.
      auto release = [&](bool alike) {
        for (int operand : code[i].operands) {
          const Instruction& source = code[operand];
          if (last_use[operand] != i ||
              alike != (source.kind != InstructionKind::kLoad && source.per_row == code[i].per_row))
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
  const Operation& first_;
  RowProgram step_;
  std::optional<ValueProduct> context_;
  std::map<int, int> registers_;  // by buffer
};

}  // namespace

std::vector<const Access*> RowProgram::reads() const {
  std::vector<const Access*> all;
  for (const Instruction& instruction : code) {
    if (instruction.kind == InstructionKind::kLoad || instruction.kind == InstructionKind::kDecode)
      all.push_back(&instruction.from);
    for (const Access& setting : instruction.settings) all.push_back(&setting);
  }
  return all;
}

std::vector<const Access*> RowProgram::writes() const {
  std::vector<const Access*> all;
  for (const Instruction& instruction : code) {
    for (const Access& store : instruction.stores) all.push_back(&store);
  }
  return all;
}

std::vector<const Access*> ProductStep::reads() const {
  std::vector<const Access*> all = std::visit([](const auto& view) { return view.reads(); }, left);
  for (const Access* read : RowProgram::reads()) all.push_back(read);
  all.push_back(&right);
  if (addend) all.push_back(&*addend);
  return all;
}

std::vector<const Access*> AttentionStep::reads() const {
  std::vector<const Access*> all = RowProgram::reads();
  all.insert(all.end(), {&queries, &keys});
  if (context) all.push_back(&context->values);
  return all;
}

std::vector<const Access*> AttentionStep::writes() const {
  std::vector<const Access*> all = RowProgram::writes();
  for (size_t i = 0; context && i < context->stores.size(); ++i) all.push_back(&context->stores[i]);
  return all;
}

std::vector<const Access*> reads_of(const Step& step) {
  return std::visit([](const auto& own) { return own.reads(); }, step);
}

std::vector<const Access*> writes_of(const Step& step) {
  return std::visit([](const auto& own) { return own.writes(); }, step);
}

Step make_step(const Group& group, const Trace& trace) {
  if (group.kind == Group::Kind::kCachedAttention)
    return CacheStep{{1, group.count, 1}, *group.members[0]->cached};
  if (group.kind == Group::Kind::kAttention) return StepBuilder(group, trace).attention();
  if (group.kind == Group::Kind::kProduct && takes_toom_cook(*group.members[0]))
    return StepBuilder(group, trace).toom_cook();
  if (group.kind == Group::Kind::kProduct) return StepBuilder(group, trace).product();
  return StepBuilder(group, trace).rows();
}

}  // namespace fusematch
