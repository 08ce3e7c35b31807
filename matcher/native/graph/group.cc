#include "graph/group.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

namespace fusematch {
namespace {

using Kind = Operation::Kind;

// Attention keeps all keys and values of a head in each thread, which suits only short vectors.
constexpr Index kMaxHeadSize = 1024;

// For a copy that reads each element of a buffer once: where those elements go, in their own order.
std::optional<Walk> destination(const Operation& copy, Index source_count) {
  const Walk& from = copy.operands[0];
  if (copy.count != source_count || from.offset != 0) return std::nullopt;
  if (from.is_dense(copy.count)) return copy.result;
  if (!copy.result.is_dense(copy.count)) return std::nullopt;
  std::vector<std::pair<Index, Factor>> by_source_stride;
  Index stride = copy.count;
  for (const Factor& factor : from.factors) {
    stride /= factor.size;
    by_source_stride.push_back({factor.stride, {factor.size, stride}});
  }
  std::sort(by_source_stride.begin(), by_source_stride.end(),
            [](auto& a, auto& b) { return a.first > b.first; });
  Factors factors;
  stride = copy.count;
  for (const auto& [source_stride, factor] : by_source_stride) {
    if (source_stride != (stride /= factor.size)) return std::nullopt;
    factors.push_back(factor);
  }
  if (factors.back().stride != 1) return std::nullopt;  // reading across rows is faster than writing so
  return Walk{copy.result.buffer, 0, coalesced(factors)};
}

// If not, a product's epilogue can quantize each block of columns as it finishes it.
bool needs_whole_rows(const Quantization& how) {
  const bool in_blocks = how.rounding == Rounding::kBlocks || how.rounding == Rounding::kFine;
  return in_blocks ? kBlockCols % how.block != 0 : how.rounding == Rounding::kRow || how.weight_zeros;
}

class Grouper {
 public:
  explicit Grouper(const Trace& trace)
      : trace_(trace),
        maker_(trace.buffers.size(), -1),
        writers_(trace.buffers.size()),
        stored_(trace.buffers.size()),
        waiting_(trace.buffers.size()) {}

  std::vector<Group> run() && {
    for (const Operation& operation : trace_.operations) {
      if (waits_for_a_reader(operation)) {
        waiting_[operation.result.buffer] = &operation;
        continue;
      }
      add_what_waits_for(operation);
      operation.kind == Kind::kCopy ? add_copy(operation) : add(operation, host_of(operation));
    }
    return sorted();
  }

 private:
  // Codes in memory become floats where those are first read, so that only the bytes are stored.
  bool waits_for_a_reader(const Operation& operation) const {
    auto is_given = [&](const Walk& operand) {
      const Buffer::Home home = trace_.buffers[operand.buffer].home;
      return home == Buffer::Home::kInput || home == Buffer::Home::kConstants;
    };
    return operation.kind == Kind::kMap && operation.map == MapOp::dequantize &&
           trace_.buffers[operation.result.buffer].home == Buffer::Home::kShared &&
           std::all_of(operation.operands.begin(), operation.operands.end(), is_given);
  }

  void add_what_waits_for(const Operation& reader) {
    for (const Walk& operand : reader.operands) {
      if (const Operation* waiting = std::exchange(waiting_[operand.buffer], nullptr)) {
        const int host = reader.kind == Kind::kMap ? host_of(reader) : -1;
        add(*waiting, host >= 0 && fits(host, *waiting) ? host : -1);
      }
    }
  }

  void add_copy(const Operation& copy) {
    const int source = copy.operands[0].buffer;
    int group = maker_[source];
    if (auto place = group < 0 ? std::nullopt : destination(copy, trace_.buffers[source].count)) {
      groups_[group].stores.push_back({source, *place});
    } else {
      join(group = start(copy), copy);
    }
    writers_[copy.result.buffer].push_back(group);
  }

  // The group that the operation can join, or -1.
  int host_of(const Operation& operation) const {
    // A product is the better host, since its result is then never stored.
    auto merit = [&](int group) {
      return std::pair(
          groups_[group].kind == Group::Kind::kProduct || groups_[group].kind == Group::Kind::kAttention,
          group);
    };
    int best = -1;
    for (const Walk& operand : operation.operands) {
      const int group = maker_[operand.buffer];
      if (group >= 0 && (best < 0 || merit(group) > merit(best)) && fits(group, operation)) best = group;
    }
    return best;
  }

  void add(const Operation& operation, int best) {
    if (best < 0) best = start(operation);
    join(best, operation);
    if (operation.cached) {
      for (const Access* write : operation.cached->writes()) writers_[write->buffer] = {best};
      return;
    }
    const int buffer = operation.result.buffer;
    writers_[buffer] = {best};
    if (!operation.gives_register()) return;
    maker_[buffer] = best;
    if (trace_.buffers[buffer].home == Buffer::Home::kOutput) store(buffer);
  }

  int start(const Operation& operation) {
    Group& group = groups_.emplace_back();
    group.count = operation.count;
    if (operation.kind == Kind::kProduct)
      group.kind = Group::Kind::kProduct, group.cols = operation.product.n;
    if (operation.cached) group.kind = Group::Kind::kCachedAttention;
    needs_.emplace_back();
    return int(groups_.size()) - 1;
  }

  void join(int number, const Operation& operation) {
    Group& group = groups_[number];
    if (operation.kind == Kind::kRow) group.whole_rows = true;
    if (operation.kind == Kind::kRow && group.kind == Group::Kind::kProduct)
      group.kind = Group::Kind::kAttention;
    if (operation.kind == Kind::kQuantize) group.whole_rows |= needs_whole_rows(operation.quantization);
    if (operation.cols) group.cols = operation.cols;
    group.closed = operation.kind == Kind::kProduct && !group.members.empty();
    group.members.push_back(&operation);
    for (const Walk& operand : operation.operands) {
      if (maker_[operand.buffer] == number) continue;
      store(operand.buffer);
      needs_[number].insert(writers_[operand.buffer].begin(), writers_[operand.buffer].end());
    }
  }

  void store(int buffer) {
    if (maker_[buffer] < 0 || stored_[buffer]) return;
    stored_[buffer] = true;
    groups_[maker_[buffer]].stores.push_back(
        {buffer, View::dense(buffer, {trace_.buffers[buffer].count}).walk()});
  }

  bool fits(int number, const Operation& operation) const {
    const Group& group = groups_[number];
    if (group.closed || !fits_shape(group, operation)) return false;
    const Index count = operation.kind == Kind::kProduct ? group.count : operation.count;
    for (size_t i = 0; i < operation.operands.size(); ++i) {
      const Walk& operand = operation.operands[i];
      if (maker_[operand.buffer] != number) {
        if (depends_on(writers_[operand.buffer], number) || (operation.kind == Kind::kProduct && i == 0))
          return false;
        continue;
      }
      if (operation.kind == Kind::kProduct && i == 1) return false;
      const Index size = trace_.buffers[operand.buffer].count;
      const bool spreads_rows = operation.kind == Kind::kMap && size < count && operand.offset == 0 &&
                                operand.factors == coalesced({{size, 1}, {group.cols, 0}});
      if (!spreads_rows && !(size == count && operand.is_dense(count))) return false;
    }
    return true;
  }

  static bool fits_shape(const Group& group, const Operation& operation) {
    const Operation& first = *group.members[0];
    const bool has_product = first.kind == Kind::kProduct;
    switch (operation.kind) {
      case Kind::kMap:
        return operation.count == group.count ||
               (group.whole_rows && operation.count == group.count / group.cols);
      case Kind::kRow:
        return operation.count == group.count && (group.cols == 0 || group.cols == operation.cols) &&
               (!has_product ||
                (first.weight.format == Format::kComputed && first.product.k <= kMaxHeadSize));
      case Kind::kRange:
        return operation.count == group.count;
      case Kind::kQuantize:
        return operation.count == group.count && (group.cols == 0 || group.cols == operation.cols) &&
               !(has_product && needs_whole_rows(operation.quantization));
      case Kind::kCopy:
      case Kind::kLookup:
      case Kind::kCachedAttention:
      case Kind::kWindows:
        return false;
      default: {
        const ProductShape &scores = first.product, &values = operation.product;
        return group.kind == Group::Kind::kAttention && operation.weight.format == Format::kComputed &&
               values.batch == scores.batch && values.m == scores.m && values.k == scores.n &&
               values.n <= kMaxHeadSize;
      }
    }
  }

  // Whether any of these groups is the target or waits for it.
  bool depends_on(std::vector<int> pending, int target) const {
    std::vector<bool> seen(groups_.size());
    while (!pending.empty()) {
      const int group = pending.back();
      pending.pop_back();
      if (group == target) return true;
      if (!seen[group]) pending.insert(pending.end(), needs_[group].begin(), needs_[group].end());
      seen[group] = true;
    }
    return false;
  }

  std::vector<Group> sorted() {
    std::vector<Group> result;
    std::vector<bool> done(groups_.size());
    std::vector<int> pending;
    for (int group = int(groups_.size()); group-- > 0;) pending.push_back(group);
    while (!pending.empty()) {
      const int group = pending.back();
      auto need =
          std::find_if(needs_[group].begin(), needs_[group].end(), [&](int other) { return !done[other]; });
      if (need != needs_[group].end()) {
        pending.push_back(*need);
        continue;
      }
      if (!done[group]) result.push_back(std::move(groups_[group]));
      done[group] = true;
      pending.pop_back();
    }
    return result;
  }

  const Trace& trace_;
  std::vector<Group> groups_;
  std::vector<std::set<int>> needs_;       // by group
  std::vector<int> maker_;                 // by buffer: the group that has its value at hand, or -1
  std::vector<std::vector<int>> writers_;  // by buffer
  std::vector<bool> stored_;               // by buffer
  std::vector<const Operation*> waiting_;  // by the buffer that it makes
};

}  // namespace

std::vector<Group> group_operations(const Trace& trace) { return Grouper(trace).run(); }

}  // namespace fusematch
