#include "graph/access.h"

namespace fusematch {

Access::Access(const Walk& walk, const Buffer& source, Index columns)
    : Walk(walk), type(source.type), cols(columns) {
  regular = cols == 1 || factors.back().size % cols == 0;
  if (!regular) return;
  rows = factors;
  if (cols > 1) {
    col_stride = rows.back().stride;
    rows.back() = {rows.back().size / cols, col_stride * cols};
    if (rows.back().size == 1) rows.pop_back();
  }
  if (rows.empty()) rows.push_back({1, cols * col_stride});
}

}  // namespace fusematch
