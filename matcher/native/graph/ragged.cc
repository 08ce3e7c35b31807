#include "graph/ragged.h"

#include <algorithm>
#include <map>
#include <set>

namespace fusematch {
namespace {

using Home = Buffer::Home;

Index count_of(const Walk& walk) { return View{walk.buffer, walk.offset, {walk.factors}}.size(0); }

std::optional<View> seen_as(const Walk& walk, const Shape& shape) {
  if (count_of(walk) != element_count(shape)) return {};
  return View{walk.buffer, walk.offset, {walk.factors}}.reshaped(shape);
}

// How a step would reach its tensors over live rows. Any access that is in neither stays as it is.
struct Reach {
  std::set<const Access*> packed;
  std::map<const Access*, Index> shifted;  // from a sequence's first live token, by this stride

  bool packs(const Access* access) const { return packed.count(access); }
};

class Packer {
 public:
  Packer(const Padding& padding, std::vector<Buffer>& buffers)
      : padding_(padding), rows_(padding.sequences * padding.tokens), buffers_(buffers) {}

  std::vector<Step> run(std::vector<Step>& steps) && {
    const std::vector<std::optional<Reach>> reaches = chosen(steps);
    // Inputs are packed first and outputs are spread last, so that no move breaks a chain.
    for (size_t i = 0; i < steps.size(); ++i) {
      for (const Access* read : reads_of(steps[i])) {
        if (reaches[i] && reaches[i]->packs(read) && buffers_[read->buffer].home == Home::kInput)
          pack(read->buffer);
      }
    }
    for (size_t i = 0; i < steps.size(); ++i) add(steps[i], reaches[i]);
    for (int buffer : std::set<int>(only_packed_)) {
      if (buffers_[buffer].home == Home::kOutput) spread(buffer);
    }
    return copies_.empty() ? std::vector<Step>{} : std::move(result_);
  }

 private:
  // The program vouches for its products and attentions. Other steps skip the rows that nothing reads.
  std::vector<std::optional<Reach>> chosen(const std::vector<Step>& steps) const {
    std::vector<std::optional<Reach>> reaches(steps.size());
    std::set<int> read_whole;
    for (size_t i = steps.size(); i-- > 0;) {
      std::optional<Reach>& reach = reaches[i];
      if (const ProductStep* product = with_weight(steps[i])) reach = reach_of(*product);
      if (const auto* attention = std::get_if<AttentionStep>(&steps[i])) reach = reach_of(*attention);
      const auto* rows = std::get_if<RowsStep>(&steps[i]);
      if (rows) reach = by_rows(*rows, rows->reads());
      for (const Access* write : writes_of(steps[i])) {
        const bool fits = reach && (reach->packs(write) || reach->shifted.count(write)) &&
                          count_of(*write) == buffers_[write->buffer].count;
        if (!fits || (rows && read_whole.count(write->buffer))) reach.reset();
      }
      for (const Access* read : reads_of(steps[i])) {
        if (!reach || !reach->packs(read)) read_whole.insert(read->buffer);
      }
    }
    return reaches;
  }

  std::optional<Reach> reach_of(const ProductStep& step) const {
    if (!std::holds_alternative<PlainRows>(step.left) || step.shape.m != rows_) return {};
    std::vector<bool> follows_product;
    for (const Instruction& instruction : step.code) {
      bool follows = instruction.kind == Instruction::Kind::kProduct;
      for (int operand : instruction.operands) follows |= follows_product[operand];
      if (!follows && !instruction.stores.empty()) return {};
      follows_product.push_back(follows);
    }
    std::vector<const Access*> reads = step.reads();
    reads.erase(std::find(reads.begin(), reads.end(), &step.right));
    return by_rows(step, reads);
  }

  // Each access must be of one token for each row, or the same for all rows.
  std::optional<Reach> by_rows(const RowProgram& step, std::vector<const Access*> accesses) const {
    auto looks_up = [](const Instruction& each) {
      return each.kind == Instruction::Kind::kLookup || each.kind == Instruction::Kind::kWindows;
    };
    if (step.rows != rows_ || std::any_of(step.code.begin(), step.code.end(), looks_up)) return {};
    for (const Access* write : step.writes()) accesses.push_back(write);
    Reach reach;
    for (const Access* access : accesses) {
      const Index count = count_of(*access);
      if (count == 1) continue;
      const std::optional<View> view = seen_as(*access, {padding_.sequences, padding_.tokens, count / rows_});
      if (view && is_by_tokens(*view, 1)) {
        reach.packed.insert(access);
      } else if (!view || stride_of(*view, 0) != 0 || stride_of(*view, 1) != 0) {
        return {};
      }
    }
    return reach;
  }

  std::optional<Reach> reach_of(const AttentionStep& step) const {
    const Index sequences = padding_.sequences, tokens = padding_.tokens;
    if (!padding_.hides_keys || !step.context || step.shape.m != tokens || step.shape.n != tokens ||
        step.shape.batch % sequences || !step.RowProgram::writes().empty())
      return {};
    const std::vector<const Access*> reads = step.reads();
    Reach reach;
    auto add = [&](const Access& access, Index rows, Index cols, std::initializer_list<size_t> token_axes) {
      const std::optional<View> view = seen_as(access, {sequences, step.shape.batch / sequences, rows, cols});
      if (!view) return false;
      if (token_axes.size() == 1 && is_by_tokens(*view, *token_axes.begin()))
        return reach.packed.insert(&access).second;
      Index stride = 0;
      for (size_t axis : token_axes) {
        if (!stride_of(*view, axis)) return false;
        stride += *stride_of(*view, axis);
      }
      if (stride) reach.shifted[&access] = stride;
      auto shares = [&](const Access* other) { return other->buffer == access.buffer; };
      return !stride || is_given(access.buffer) || std::count_if(reads.begin(), reads.end(), shares) <= 1;
    };
    bool fits = add(step.queries, tokens, step.shape.k, {2}) && add(step.keys, step.shape.k, tokens, {3}) &&
                add(step.context->values, tokens, step.context->cols, {2});
    for (const Access& store : step.context->stores) fits &= add(store, tokens, step.context->cols, {2});
    for (const Access* read : step.RowProgram::reads()) fits &= add(*read, tokens, tokens, {2, 3});
    return fits ? std::optional(reach) : std::nullopt;
  }

  bool is_given(int buffer) const {
    return buffers_[buffer].home == Home::kInput || buffers_[buffer].home == Home::kConstants;
  }

  static std::optional<Index> stride_of(const View& view, size_t axis) {
    const Factors factors = coalesced(view.axes[axis]);
    if (factors.size() > 1) return {};
    return factors.empty() ? 0 : factors[0].stride;
  }

  // Whether the buffer is a row for each token, in order, and the view stays within its token's row.
  bool is_by_tokens(const View& view, size_t token_axis) const {
    const Buffer& buffer = buffers_[view.buffer];
    const Index width = buffer.count / rows_;
    if (!width || buffer.count % rows_ || size_of(buffer.type) > Index{sizeof(float)} ||
        buffer.home == Home::kZeroed || stride_of(view, token_axis) != width ||
        (padding_.sequences > 1 && stride_of(view, 0) != width * padding_.tokens))
      return false;
    Index lowest = view.offset, highest = view.offset;
    for (size_t axis = 1; axis < view.rank(); ++axis) {
      for (const Factor& factor : axis == token_axis ? Factors{} : view.axes[axis])
        (factor.stride < 0 ? lowest : highest) += (factor.size - 1) * factor.stride;
    }
    return lowest >= 0 && highest < width;
  }

  void add(Step& step, const std::optional<Reach>& reach) {
    std::map<int, Shift> shifts;
    auto redirect = [&](const Access* access, int buffer, Shift shift) {
      const_cast<Access*>(access)->buffer = shift.buffer = buffer;  // it is part of `step`
      shift.stride *= size_of(access->type);
      shifts[buffer] = shift;
    };
    for (const Access* read : reads_of(step)) {
      if (reach && reach->packs(read)) {
        redirect(read, pack(read->buffer), {0, buffers_[read->buffer].count / rows_, true});
        continue;
      }
      spread(read->buffer);
      if (!reach || !reach->shifted.count(read)) continue;
      // Under a number of its own, since another access may need another shift.
      const int buffer = is_given(read->buffer) ? added(buffers_[read->buffer]) : read->buffer;
      redirect(read, buffer, {0, reach->shifted.at(read), false});
    }
    for (const Access* write : reach ? writes_of(step) : std::vector<const Access*>{}) {
      if (!reach->packs(write)) {
        redirect(write, write->buffer, {0, reach->shifted.at(write), false});
        continue;
      }
      only_packed_.insert(write->buffer);
      const Index width = buffers_[write->buffer].count / rows_;
      redirect(write, copy_of(write->buffer), {0, width, true});
    }
    std::visit([&](Domain& domain) { domain.over_live_rows = bool(reach); }, step);
    if (auto* attention = std::get_if<AttentionStep>(&step)) {
      for (const auto& shift : shifts) attention->shifts.push_back(shift.second);
    }
    result_.push_back(std::move(step));
  }

  int added(Buffer buffer) {
    buffers_.push_back(buffer);
    return int(buffers_.size()) - 1;
  }

  int copy_of(int buffer) {
    return copies_[buffer] = added({Home::kShared, buffers_[buffer].type, buffers_[buffer].count, 0});
  }

  int pack(int buffer) {
    if (!copies_.count(buffer)) move(buffer, copy_of(buffer), false);
    return copies_[buffer];
  }

  void spread(int buffer) {
    if (only_packed_.erase(buffer)) move(copies_[buffer], buffer, true);
  }

  void move(int from, int to, bool spreads) {
    MoveStep step;
    step.rows = rows_, step.cols = buffers_[from].count / rows_, step.spreads = spreads;
    auto whole = [&](int buffer) {
      return Access({buffer, 0, {{buffers_[buffer].count, 1}}}, buffers_[buffer], step.cols);
    };
    step.from = whole(from), step.to = whole(to);
    result_.push_back(std::move(step));
  }

  const Padding& padding_;
  const Index rows_;
  std::vector<Buffer>& buffers_;
  std::map<int, int> copies_;  // the packed buffer for each that has one
  std::set<int> only_packed_;  // those of which only the copy is written so far
  std::vector<Step> result_;
};

}  // namespace

std::vector<Step> over_live_rows(std::vector<Step> steps, const Padding& padding,
                                 std::vector<Buffer>& buffers) {
  return Packer(padding, buffers).run(steps);
}

}  // namespace fusematch
