// Attention over a cache of keys and values. Its plan holds for any length of the past.
#pragma once

#include <optional>

#include "graph/access.h"

namespace fusematch {

// With at most this many queries for each head of keys, one pass copies the past and attends to it.
constexpr Index kFewQueries = 24;
constexpr Index kTaskQueryRows = 96;
constexpr Index kKeyBlock = 128;

struct CachedAttention {
  enum class Part { kBoth, kAppend, kAttend };
  Part part = Part::kBoth;

  Index batch = 0, heads = 0, key_heads = 0, queries = 0, new_keys = 0, head_size = 0, value_size = 0;
  float scale = 1, cap = 0;
  float floor = 0;                // a row with no score above it gives zeros
  bool floor_needs_keys = false;  // there is no floor unless some sequence has several
  bool nan_is_zero = false;
  float hidden = 0;            // the bias where a mask of truth values is false
  bool stretches_mask = true;  // if it has one column
  bool refuses_short_mask = false, refuses_long_mask = false;
  bool causal = false;
  bool window_stops = false;  // a query after its sequence's last key has the window of that key
  Index window = 0;           // how many keys a query sees, with its own; 0 for all
  Index rotary = 0;           // how many leading elements of a head rotate
  bool interleaved = false;
  Index table_rows = 0;  // if cos and sin have a row for each position, and not for each token

  Access q, k, v, result;
  std::optional<Access> cos, sin, sinks, mask;
  Shape mask_shape;  // of rank 4

  // Numbers of inputs, whose shapes or contents each run reads anew.
  int past_keys = -1, past_values = -1, mask_input = -1, lengths = -1, total = -1;
  Access past[2], present[2];  // keys, then values

  Index splits = 1;  // of the past, for each head of keys
  Access partials;   // what each split has summed
  Access cells;      // for each head of keys, a count of finished splits, or the largest key or value

  Index group() const { return heads / key_heads; }
  Index task_queries() const { return part == Part::kBoth ? queries : ceil_div(kTaskQueryRows, group()); }
  Index tasks() const {
    return batch * key_heads * (part == Part::kAttend ? ceil_div(queries, task_queries()) : splits);
  }
  Index partial_stride() const { return round_up(value_size, kPanel) + kPanel; }

  Index mask_length(const std::vector<Tensor>& inputs) const {
    return mask_input < 0 ? mask_shape[3] : inputs[mask_input].shape.back();
  }

  std::vector<const Access*> reads() const;
  std::vector<const Access*> writes() const;
};

// Where one sequence's keys are in this run.
struct Extent {
  Index past_slots, present_slots;  // the lengths of the two tensors
  Index past;                       // the new keys go here
  Index keys;                       // that count, with the new ones
  Index first_query;                // its position
};

Extent extent_of(const CachedAttention& attention, const std::vector<Tensor>& inputs, Index sequence);
// Throws unless every sequence of this run lies within its tensors. Returns the length of the present.
Index check_extents(const CachedAttention& attention, const std::vector<Tensor>& inputs);

}  // namespace fusematch
