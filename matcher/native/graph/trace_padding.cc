// `skip_rows`: the program's promise that the rows which a mask marks as dead need not be computed.
#include "graph/tracer.h"
#include "program/error.h"

namespace fusematch {

// A tensor that only broadcasts against the mask has other rows than the promise means, so then all are kept.
void Tracer::skip_rows(const Statement& statement) {
  const Shape mask = operand(statement, 0).shape();
  require(mask.size() == 2, "a mask of live rows has not two axes");
  require(values_.size() + 1 == program_.statements.size(), "skip_rows is not the last line");
  if (mask[0] < 1 || mask[1] < 2) return;
  for (const Statement& each : program_.statements) {
    if (each.opcode != Opcode::kProject && each.opcode != Opcode::kOutput) continue;
    const Shape shape = operand(each, 0).shape();
    const bool is_flat = shape.size() == 2 && shape[0] == mask[0] * mask[1] && mask[0] > 1;
    if (!is_flat && (shape.size() < 2 || part(shape, 0, 2) != mask)) return;
  }
  trace_.padding = Padding{size_t(statement.operands[0]), mask[0], mask[1], statement.numbers[0] == 1};
}

}  // namespace fusematch
