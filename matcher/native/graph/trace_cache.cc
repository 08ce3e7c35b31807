// The instructions of attention over a cache. docs/programs.md lists their operands.
#include <algorithm>

#include "graph/tracer.h"
#include "program/error.h"

namespace fusematch {
namespace {

using Part = CachedAttention::Part;

// Fixed, so that the number of threads does not change the order of a sum.
constexpr Index kSplitTasks = 12;
constexpr Index kMaxCachedHeadSize = 4096;

}  // namespace

View Tracer::attend(const Statement& statement) {
  const std::vector<Index>& numbers = statement.numbers;
  const Shape q = operand(statement, 0).shape(), k = operand(statement, 1).shape(),
              v = operand(statement, 2).shape();
  require(q.size() == 4 && k.size() == 4 && v.size() == 4 && q[0] == k[0] && q[3] == k[3] &&
              std::equal(k.begin(), k.begin() + 3, v.begin()) && k[1] > 0 && q[1] > 0 && q[1] % k[1] == 0,
          "queries, keys and values do not fit each other");
  require(std::min(q[3], v[3]) > 0 && std::max(q[3], v[3]) <= kMaxCachedHeadSize,
          "a head is empty or too wide");
  CachedAttention a;
  a.batch = q[0], a.heads = q[1], a.key_heads = k[1], a.queries = q[2], a.new_keys = k[2];
  a.head_size = q[3], a.value_size = v[3];
  a.scale = float_from_bits(numbers[1]), a.cap = float_from_bits(numbers[2]),
  a.floor = float_from_bits(numbers[3]);
  a.floor_needs_keys = numbers[0] & kFloorNeedsKeys;
  a.causal = numbers[4], a.window = std::clamp<Index>(numbers[5], 0, kMaxElements);
  a.window_stops = numbers[0] & kWindowStopsAtLastKey;
  a.interleaved = numbers[7];
  a.hidden = float_from_bits(numbers[8]), a.nan_is_zero = numbers[0] & kNanIsZero;
  a.q = access_to(operand(statement, 0), a.head_size);
  a.k = access_to(operand(statement, 1), a.head_size);
  a.v = access_to(operand(statement, 2), a.value_size);
  for (int i = 0; i < 2; ++i) {
    const int input = (i ? a.past_values : a.past_keys) = statement.operands[3 + i];
    const Shape &past = inputs_[input].shape, &fresh = i ? v : k;
    require(past.size() == 4 && past[0] == fresh[0] && past[1] == fresh[1] && past[3] == fresh[3],
            "the past does not fit the new keys or values");
    a.past[i].buffer = buffer_of_input(input);
    a.present[i].buffer = allocate({}).buffer;  // until `present` makes it an output
  }
  add_options(statement, a);

  const View result = allocate({a.batch, a.queries, a.heads, a.value_size});
  a.result = access_to(result, a.value_size);
  const Index key_heads = a.batch * a.key_heads;
  a.splits = ceil_div(kSplitTasks, std::max<Index>(key_heads, 1));
  a.cells.buffer = zeroed(checked_product(key_heads, kPanel));
  const bool few = a.queries > 0 && a.queries * a.group() <= kFewQueries && a.new_keys <= kFewQueries;
  if (few)
    a.partials.buffer = allocate({key_heads, a.splits, a.queries * a.group(), a.partial_stride()}).buffer;
  trace_.caches.push_back(a);
  caches_[int(values_.size())] = trace_.caches.size() - 1;
  for (Part part : few ? std::vector{Part::kBoth} : std::vector{Part::kAppend, Part::kAttend}) {
    a.part = part;
    if (!a.tasks()) continue;
    Operation operation{Operation::Kind::kCachedAttention, {}, Walk(), a.tasks()};
    for (const Access* read : a.reads()) operation.operands.push_back(*read);
    operation.cached = std::make_shared<CachedAttention>(a);
    trace_.operations.push_back(std::move(operation));
  }
  return result.transposed({0, 2, 1, 3});
}

void Tracer::add_options(const Statement& statement, CachedAttention& a) {
  const Index given = statement.numbers[0];
  const bool has_places = a.new_keys == a.queries || a.new_keys == 0;  // for each query and new key
  size_t next = kAttendOperands;
  if (given & kHasMask) {
    const int value = statement.operands[next++];
    View mask = values_[value];
    require(mask.rank() >= 1 && mask.rank() <= 4, "a mask has no axes, or too many");
    a.mask_shape = mask.shape();
    a.mask_shape.insert(a.mask_shape.begin(), 4 - mask.rank(), 1);
    const Shape rows = {a.batch, a.heads, a.queries};
    require(broadcast({a.mask_shape.begin(), a.mask_shape.end() - 1}, rows) == rows,
            "a mask does not fit the scores");
    a.stretches_mask = !(given & kOneColumnIsShort);
    a.refuses_short_mask = given & kRefusesShortMask, a.refuses_long_mask = given & kRefusesLongMask;
    if (program_.statements[value].opcode == Opcode::kInput) a.mask_input = value;
    const int buffer = a.mask_input >= 0 ? buffer_of_input(value) : contiguous(mask).buffer;
    a.mask = Access({buffer, 0, {{kMaxElements, 1}}}, trace_.buffers[buffer], kMaxElements);  // one long row
  }
  if (given & kHasLengths) {
    a.lengths = statement.operands[next++], a.total = statement.operands[next++];
    require(element_count(inputs_[a.lengths].shape) == a.batch &&
                element_count(inputs_[a.total].shape) == 1 && has_places,
            "the lengths do not fit the queries and keys");
  }
  if (given & kHasRotation) {
    const Shape shape = operand(statement, next).shape();
    a.rotary = statement.numbers[6];
    require(!shape.empty() && shape == operand(statement, next + 1).shape() && a.rotary > 0 &&
                a.rotary % 2 == 0 && a.rotary <= a.head_size &&
                (shape.back() == a.rotary || shape.back() == a.rotary / 2) && has_places,
            "the rotary tables do not fit the heads");
    const bool by_position = given & kRotatesByPosition;
    require(!by_position || (shape.size() == 2 && shape[0] > 0), "a rotary table is no matrix");
    a.table_rows = by_position ? shape[0] : 0;
    for (std::optional<Access>* table : {&a.cos, &a.sin}) {
      const View& view = operand(statement, next++);
      *table = access_to(by_position ? view : view.broadcast_to({a.batch, 1, a.queries, shape.back()}),
                         shape.back());
    }
  }
  if (given & kHasSinks) a.sinks = access_to(operand(statement, next).broadcast_to({a.heads}), 1);
}

// Makes the keys (0) or the values (1) of an `attend` the next output. Each run fills in their length.
void Tracer::present(const Statement& statement) {
  const CachedAttention& a = trace_.caches[caches_.at(statement.operands[0])];
  const Index which = statement.numbers[0];
  trace_.buffers[a.present[which].buffer] = {Buffer::Home::kOutput, Type::kFloat, 0,
                                             Index(trace_.output_shapes.size())};
  trace_.output_shapes.push_back({a.batch, a.key_heads, -1, which ? a.value_size : a.head_size});
}

Access Tracer::access_to(const View& view, Index cols) const {
  if (element_count(view.shape()) == 0)
    return Access({Trace::kConstants, 0, {}}, trace_.buffers[Trace::kConstants], 1);
  return {view.walk(), trace_.buffers[view.buffer], cols};
}

}  // namespace fusematch
