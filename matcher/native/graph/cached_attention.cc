#include "graph/cached_attention.h"

#include <algorithm>

#include "program/error.h"

namespace fusematch {
namespace {

Index integer_at(const Tensor& tensor, Index i) { return static_cast<const int32_t*>(tensor.data)[i]; }

}  // namespace

std::vector<const Access*> CachedAttention::reads() const {
  std::vector<const Access*> all = {&q, &k, &v};
  for (const auto* given : {&cos, &sin, &sinks, &mask}) {
    if (*given) all.push_back(&**given);
  }
  if (part == Part::kAttend) all.insert(all.end(), {&present[0], &present[1]});
  return all;
}

std::vector<const Access*> CachedAttention::writes() const {
  if (part == Part::kAttend) return {&result};
  if (part == Part::kAppend) return {&present[0], &present[1]};
  return {&present[0], &present[1], &result, &partials};
}

// With lengths, the cache may be a buffer with room to spare, as for GroupQueryAttention.
Extent extent_of(const CachedAttention& attention, const std::vector<Tensor>& inputs, Index sequence) {
  const Index slots = inputs[attention.past_keys].shape[2], added = attention.new_keys;
  if (attention.lengths < 0) return {slots, slots + added, slots, slots + added, slots};
  const Index total = integer_at(inputs[attention.total], 0);
  const Index keys = sequence < 0 ? total : integer_at(inputs[attention.lengths], sequence) + 1;
  const Index first_query = total == attention.queries ? 0 : keys - attention.queries;
  return {slots, std::max(slots, total), added ? first_query : keys, keys, first_query};
}

Index check_extents(const CachedAttention& attention, const std::vector<Tensor>& inputs) {
  require(inputs[attention.past_keys].shape[2] == inputs[attention.past_values].shape[2],
          "the past keys and values differ in length");
  for (Index sequence = 0; sequence < attention.batch; ++sequence) {
    const Extent extent = extent_of(attention, inputs, sequence);
    const Index end = extent.past + attention.new_keys;
    require(extent.first_query >= 0 && extent.past <= extent.past_slots && extent.keys >= 0 &&
                extent.keys <= end && end <= extent.present_slots,
            "a sequence's length does not fit its cache");
    require(!attention.table_rows || extent.first_query + attention.queries <= attention.table_rows,
            "a position lies beyond the rotary tables");
  }
  const Extent whole = extent_of(attention, inputs, -1);
  if (attention.mask) {
    const Index length = attention.mask_length(inputs);
    const bool refused = length < whole.keys ? attention.refuses_short_mask : attention.refuses_long_mask;
    require(length == whole.keys || (length == 1 && attention.stretches_mask) || !refused,
            "a mask is not as long as the keys");
  }
  const Index slots = whole.present_slots;
  element_count(
      {attention.batch, attention.key_heads, slots, std::max(attention.head_size, attention.value_size)});
  return slots;
}

}  // namespace fusematch
