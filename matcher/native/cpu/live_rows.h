// The live rows of one run of a ragged plan, and the tasks that they leave.
#pragma once

#include "cpu/worker.h"

namespace fusematch {

// A sequence keeps all tokens from its first live one to its last, so a mask's biases need no gathering.
class LiveRows {
 public:
  // False if so few rows are dead that packing the others would not pay.
  bool read(const Padding& padding, const std::vector<Tensor>& inputs);

  // A planned task's part of the live rows, which may be empty.
  Block share_of(const Job& job, const Block& task, Index threads) const;
  void move(const Worker& worker, const MoveStep& step, const Block& task) const;
  void attend(Worker& worker, const AttentionStep& step, const Block& task) const;

 private:
  struct Span {
    Index first, count;  // among its sequence's tokens
    Index packed;        // the row at which it starts among the live rows
  };

  std::vector<Span> spans_;
  Index tokens_ = 0, count_ = 0;
};

}  // namespace fusematch
