// The second stage of planning: operations that can share one pass over memory form a group.
#pragma once

#include <utility>
#include <vector>

#include "graph/trace.h"

namespace fusematch {

// Works on `count` elements as rows of `cols`. Members pass values to each other without storing
// them; each such value has `count` elements, or one for each row.
struct Group {
  // An attention is a product of computed operands, then ops on its whole rows, and perhaps their product
  // with values.
  enum class Kind { kRows, kProduct, kAttention, kCachedAttention };
  Kind kind = Kind::kRows;
  std::vector<const Operation*> members;     // in order; only the first and the last may be products
  std::vector<std::pair<int, Walk>> stores;  // a member's buffer, and a place where its value must go
  Index count = 0;
  Index cols = 0;  // 0 while any will do
  bool whole_rows = false;
  bool closed = false;  // by the second product of an attention
};

// Each group comes after those whose stores it reads.
std::vector<Group> group_operations(const Trace& trace);

}  // namespace fusematch
